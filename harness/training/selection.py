"""Which variables train, and at what rate and decay, by the patterns that a config gives."""

import re
from collections.abc import Iterable
from typing import NamedTuple

import tensorflow as tf

from harness.config import messages
from harness.findings.finding import stop
from harness.models.detector import PARTS, Detector
from harness.models.weights.naming import architecture_names, tf1_name


class Pace(NamedTuple):
    rate_factor: float
    weight_decay: float  # decoupled


def trained_variables(
    model: Detector, train_config: messages.TrainConfig
) -> dict[str, tf.Variable]:
    """Returns the variables that train. As on TensorFlow 1, patterns match from a name's start."""
    variables = {name: v for name, v in model.variables().items() if v.trainable}
    updated = _matching(
        model, train_config.update_trainable_variables, "update_trainable_variables"
    ) or set(variables)
    updated -= _matching(model, train_config.freeze_variables, "freeze_variables")
    if not updated:
        message = "freeze_variables leaves no variable to train"
        raise stop("pattern-matches-nothing", message, "fix: narrow its patterns")
    return {name: variable for name, variable in variables.items() if name in updated}


def paces(model: Detector, settings: messages.HarnessConfig) -> dict[str, Pace]:
    """Returns each variable's pace, or nothing if all just follow the optimizer."""
    if not (settings.weight_decay or settings.parameter_groups):
        return {}
    found = dict.fromkeys(model.variables(), Pace(1.0, settings.weight_decay))
    for group in reversed(settings.parameter_groups):
        decay = (group if group.HasField("weight_decay") else settings).weight_decay
        # A group may name batch norms that the model block has fixed.
        names = _matching(model, group.variables, "parameter_groups", fixed_too=True)
        found |= dict.fromkeys(names, Pace(group.learning_rate_factor, decay))
    return found


def _matching(
    model: Detector, patterns: Iterable[str], field: str, *, fixed_too: bool = False
) -> set[str]:
    """Names the trainable variables that any pattern matches. Each must match one."""
    names = {
        name: _known_as(model, part, name)
        for part in PARTS
        for name, variable in model.variables((part,)).items()
        if variable.trainable or fixed_too
    }
    found: set[str] = set()
    for pattern in patterns:
        matches = {name for name in names if any(re.match(pattern, known) for known in names[name])}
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
