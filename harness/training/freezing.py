"""Which variables train, under `freeze_variables` and `update_trainable_variables`."""

import re

import tensorflow as tf

from harness.config import messages
from harness.findings.finding import stop
from harness.models.detector import PARTS, Detector
from harness.models.weights.naming import architecture_names, tf1_name


def trained_variables(
    model: Detector, train_config: messages.TrainConfig
) -> dict[str, tf.Variable]:
    """As on TensorFlow 1, a pattern must match from the start of one of a variable's names."""
    variables = {name: v for name, v in model.variables().items() if v.trainable}
    names = {
        name: _known_as(model, part, name)
        for part in PARTS
        for name in model.variables((part,))
        if name in variables
    }

    def matching(field: str) -> set[str]:
        found: set[str] = set()
        for pattern in getattr(train_config, field):
            matches = {
                name for name in names if any(re.match(pattern, known) for known in names[name])
            }
            if not matches:
                first, *_, last = (known[-1] for known in names.values())
                raise stop(
                    "pattern-matches-nothing",
                    f'"{pattern}" in {field} matches no variable',
                    f"their names run from {first} to {last}",
                    'fix: match from the start of a name, as ".*FeatureExtractor.*" does',
                )
            found |= matches
        return found

    updated = matching("update_trainable_variables") or set(variables)
    updated -= matching("freeze_variables")
    if not updated:
        message = "freeze_variables leaves no variable to train"
        raise stop("pattern-matches-nothing", message, "fix: narrow its patterns")
    return {name: variable for name, variable in variables.items() if name in updated}


def _known_as(model: Detector, part: str, name: str) -> list[str]:
    old_name = tf1_name(name, model.extractor)
    if part == "predictor":
        return [
            name,
            f"BoxPredictor/{name}",
            f"WeightSharedConvolutionalBoxPredictor/{name}",
            old_name,
        ]
    scope = architecture_names(model.extractor.architecture).extractor_scope(name, model.extractor)
    return [name, old_name, f"feature_extractor/{name}", f"{scope}/{name}", f"{scope}/{old_name}"]
