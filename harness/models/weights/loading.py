"""Setting a model's variables from stored weights. Class heads are matched by name where known.

Nothing is left out silently.
"""

import json
import operator
import re
from collections.abc import Iterable
from pathlib import Path

import tensorflow as tf

from harness.config import messages
from harness.config.paths import checkpoint_type, is_safetensors, local_weights
from harness.config.schema import active, chosen
from harness.findings.finding import HarnessError, stop
from harness.models.detector import Detector
from harness.models.weights.classes import NO_HEADS, heads_by_name, trained_as
from harness.models.weights.naming import (
    VariableShapes,
    architecture_names,
    backbone_names,
)
from harness.models.weights.readers import (
    AVERAGE_SUFFIX,
    StoredWeights,
    TimmWeights,
    TransformersWeights,
)
from harness.models.weights.recognition import backbone_of, changes
from harness.runs.provenance import Provenance, read_provenance
from harness.specs import model_garden
from harness.specs.architectures import ARCHITECTURES
from harness.specs.backbones import families
from harness.specs.published import Published, open_published
from harness.text import plural

Weights = StoredWeights | TimmWeights | TransformersWeights
Variables = dict[str, tf.Variable]
ByPart = dict[str, list[str]]

_PARTS_RESTORED = {
    "classification": ("backbone",),
    "detection": ("backbone", "neck"),
    "full": ("backbone", "neck", "predictor"),
}
# Layers that a deeper one has, in our names and TensorFlow 1's. Each backbone names its own.
_OPTIONAL_LAYERS = {
    "neck": r"node_\d+/.+",
    # Every map's head has the same layers, so the first speaks for all.
    "predictor": r"(Box|Class)?PredictionTower/conv2d_\d+"
    r"|(SharedConvolutions|BoxPredictor|Convolutional\w+Head)_0/(Conv2d_\w+|\w+_depthwise)",
}
_MOST_NAMED = 5
_KERNEL = r"(\w+_)?(kernel|weights)"
_QUANTIZATION_RANGE = r"\w+_quant/(min|max)"


def assign(weights: Weights, variables: Variables, *remedies: str) -> None:
    """Sets every variable, or stops and says which do not fit."""
    if misfits := [*filter(None, (_misfit(weights, *entry) for entry in variables.items()))]:
        count = f"{len(misfits)} of the {plural(len(variables), 'variable')}"
        raise _mismatch(
            weights, f"it does not fit {count} to be loaded", *misfits[:3], *_offered(remedies)
        )
    for name, variable in variables.items():
        variable.assign(weights.read(str(weights.key_of(name))))


def open_checkpoint(prefix: str, model: Detector, kind: str = "full") -> StoredWeights:
    """Stops if its weights would fit the model's shapes, and yet belong to another network."""
    stored = StoredWeights(prefix, model.extractor)
    if stored.is_timm != model.timm:
        variant = "TIMM" if stored.is_timm else "OD_API"
        remedy = f"fix: set harness {{ backbone_variant: {variant} }}"
        if ARCHITECTURES[model.extractor.architecture].transformers_type:
            remedy = "fix: start from weights of this architecture"
        raise _mismatch(stored, "its ResNet has other strides and another input range", remedy)
    is_gardens = bool(stored.matching(r"backbone/layer_with_weights-0/.*"))
    if is_gardens != (model.extractor.backbone.family == model_garden.FAMILY):
        verb, edit = ("is", "name it as") if is_gardens else ("is not", "remove")
        remedy = f"fix: {edit} model_garden_backbone in the harness block"
        raise _mismatch(stored, f"its backbone {verb} one of Model Garden's", remedy)
    if kind == "classification":
        return stored
    extractor = model.extractor
    if backbone_of(stored.layout) not in (None, extractor.backbone.family):
        return stored  # None of it will fit, and the advice then is to change the extractor.
    names = architecture_names(extractor.architecture)
    is_other_version = stored.is_tf1_network != extractor.tf1
    if is_other_version and names.differs_by_version(stored.key_of, extractor):
        raise _other_version(stored)
    if advice := _depthwise_advice(stored, model):
        message = "its extra feature maps and the model's differ in whether they are depthwise"
        raise _mismatch(stored, message, f"fix: {advice}")
    return stored


def load_for_evaluation(model: Detector, prefix: str, *, averaged: bool) -> None:
    remedy = "use the config that it was trained with"
    stored, parts = open_checkpoint(prefix, model), _PARTS_RESTORED["full"]
    variables = model.variables(parts)
    unused = {part: _unused_weights(stored, model, part) for part in parts}
    fields = _fields_to_change(stored, model, _failing(stored, model, variables, unused))
    _refuse_unused(stored, unused, *fields, remedy)
    if averaged:
        remedy += ", and use_moving_averages only if that run kept them"
        variables = {
            name + AVERAGE_SUFFIX if v.trainable else name: v for name, v in variables.items()
        }
    assign(stored, variables, *fields, remedy)


def load_published(model: Detector, published: Published) -> None:
    """Sets every variable of the model that was built from those settings."""
    weights, remedy = _open_published(published, model), "use the files that were saved together"
    assign(weights, model.variables(_PARTS_RESTORED["full"]), remedy)
    _refuse_unused(weights, {"neck": weights.unused_keys()}, remedy)


def load_for_fine_tuning(
    model: Detector, train_config: messages.TrainConfig, run: Provenance | None = None
) -> str:
    """Restores what `fine_tune_checkpoint_type` selects, and says what is left fresh.

    Given the `run` that is starting, classes are matched by name where the checkpoint has names.
    """
    kind = checkpoint_type(train_config)
    weights = _open(train_config.fine_tune_checkpoint, model, kind)
    if run and kind != "classification" and not isinstance(weights, TimmWeights):
        _require_same_network(weights, run.config.model)
    is_averaged = isinstance(weights, StoredWeights) and _take_scored_weights(weights)
    variables = model.variables(_PARTS_RESTORED[kind])
    optional = model.variables(("unused_layers",))
    if kind == "detection" and train_config.load_all_detection_checkpoint_vars:
        optional |= model.variables(("predictor",))
    heads = NO_HEADS
    has_predictor = model.variables(("predictor",)).keys() <= variables.keys() | optional.keys()
    if run and has_predictor and not isinstance(weights, TimmWeights):
        heads = heads_by_name(weights, model, run)
    fitting = {name for name, v in optional.items() if not _misfit(weights, name, v)}
    fitting = (fitting - heads.variables) | heads.values.keys()
    variables |= {name: v for name, v in optional.items() if name in fitting}
    unscaled = {name for name in variables if _is_unscaled(weights, name)}
    loaded = {n: v for n, v in variables.items() if n not in unscaled and n not in heads.values}

    if isinstance(weights, TimmWeights):
        unused = {"backbone": weights.unused_layers(loaded)}
    elif isinstance(weights, TransformersWeights):
        unused = {"neck": weights.unused_keys()}
    else:
        unused = {part: _unused_weights(weights, model, part) for part in _PARTS_RESTORED[kind]}
    failing = _failing(weights, model, loaded, unused)
    remedies = _fields_to_change(weights, model, failing)
    if list(failing) == ["predictor"]:  # Most often, new classes are the point of fine-tuning.
        remedies.insert(0, 'set fine_tune_checkpoint_type: "detection", for a fresh predictor')
    else:
        remedies.append("use weights of this feature extractor, with the same depths")
    assign(weights, loaded, *remedies)
    _refuse_unused(weights, unused, *remedies)
    for name, value in heads.values.items():
        variables[name].assign(value)
    said = [f"{plural(len(variables) - len(unscaled), 'variable')} loaded"]
    said += ["they are the moving averages, which that run was scored with"] if is_averaged else []
    said += [heads.summary] if heads.values and heads.summary else []
    said += [_fresh(model, variables, heads.new_classes if heads.values else [])]
    if unscaled:
        norms = plural(len(unscaled), "batch norm")
        said.insert(1, f"it has no gamma for {norms}, so that starts at 1")
    if isinstance(weights, StoredWeights) and weights.matching(_QUANTIZATION_RANGE):
        said.insert(1, "its quantization ranges are left out, as the model is in float")
    return "; ".join(said)


def _open(source: str, model: Detector, kind: str) -> Weights:
    if not is_safetensors(source):
        return open_checkpoint(local_weights(source), model, kind)
    if ARCHITECTURES[model.extractor.architecture].transformers_type:
        return _open_published(open_published(source), model)
    return TimmWeights(local_weights(source))


def _open_published(published: Published, model: Detector) -> TransformersWeights:
    names = architecture_names(model.extractor.architecture)
    return TransformersWeights(published, names, model.variables())


def _require_same_network(
    weights: StoredWeights | TransformersWeights, model: messages.DetectionModel
) -> None:
    """Stops if a field differs that gives the weights their meaning, even if no shape shows it."""
    spec = ARCHITECTURES[str(chosen(model))]
    if not (spec.fixed_by_weights and (trained := trained_as(weights))):
        return
    if chosen(trained) != chosen(model):
        message = f"it is a {chosen(trained)} model, and this config has a {spec.name} one"
        raise _mismatch(weights, message, "fix: harness init writes a config that fits it")
    edits = []
    for path in spec.fixed_by_weights:
        theirs, ours = (operator.attrgetter(path)(active(block)) for block in (trained, model))
        if theirs != ours:
            edits.append(f"set {path}: {json.dumps(theirs, default=list)}")
    if edits:
        raise _mismatch(weights, "it was trained as another network", f"fix: {'; '.join(edits)}")


def _take_scored_weights(stored: StoredWeights) -> bool:
    """Switches to the moving averages if they gave its run's scores. Returns whether it did."""
    trained = read_provenance(Path(stored.source)) if stored.is_ours else None
    if not (trained and trained.config.eval_config.use_moving_averages):
        return False
    stored.use_averages()
    return True


def _is_unscaled(weights: Weights, name: str) -> bool:
    """Returns whether this is a gamma that Slim left out, which is the same as a gamma of 1."""
    layer, _, weight = name.rpartition("/")
    if weight != "gamma" or not (isinstance(weights, StoredWeights) and weights.is_tf1):
        return False
    return not weights.key_of(name) and bool(weights.key_of(f"{layer}/moving_mean"))


def _unused_weights(stored: StoredWeights, model: Detector, part: str) -> list[str]:
    """Returns the stored names that this part of the model would leave out of a network's middle.

    A deeper network holds every variable of a shallower one, so no shape shows the difference. A
    classifier, optimizer slots and maps coarser than the model's last do not count.
    """
    own = model.variables()
    used = set(map(stored.key_of, own))
    if part == "backbone":
        layers = "|".join(backbone_names(family).optional_layers for family in families())
        weights = ["gamma", "beta"]  # Keras's own ResNet has biases, which the OD API leaves out.
    else:
        layers, weights = _OPTIONAL_LAYERS[part], ["gamma", "beta", "bias"]
        if part == "neck":
            layers += f"|{architecture_names(model.extractor.architecture).optional_layers}"
    found = {name for name, key in stored.matching(f"({layers})/{_KERNEL}") if key not in used}
    for layer in {name.rpartition("/")[0] for name in model.variables((part,))}:
        names = (f"{layer}/{weight}" for weight in weights)
        found.update(name for name in names if name not in own and stored.key_of(name))
    return sorted(found)


def _failing(weights: Weights, model: Detector, variables: Variables, unused: ByPart) -> ByPart:
    """Returns, by part, the variables that do not fit and the stored ones that have no place."""
    misfits = {name for name, variable in variables.items() if _misfit(weights, name, variable)}
    by_part = {
        part: [name for name in model.variables((part,)) if name in misfits] + names
        for part, names in unused.items()
    }
    return {part: names for part, names in by_part.items() if names}


def _fields_to_change(weights: Weights, model: Detector, failing: ByPart) -> list[str]:
    """Returns one remedy that holds every change, or none if no field explains the failure."""
    if not failing or isinstance(weights, TransformersWeights):
        return []
    own = VariableShapes.of({name: v.shape.as_list() for name, v in model.variables().items()})
    stored = weights.layout if isinstance(weights, StoredWeights) else weights.layout_for(own)
    found = changes(stored, own, model.extractor, failing)
    return ["; ".join(found)] if found else []


def _offered(remedies: Iterable[str]) -> list[str]:
    return [f"{'or' if place else 'fix'}: {remedy}" for place, remedy in enumerate(remedies)]


def _refuse_unused(weights: Weights, by_part: ByPart, *remedies: str) -> None:
    if unused := sorted(name for names in by_part.values() for name in names):
        layers = {re.sub(r"[./]\w+$", "", name) for name in unused}
        raise _mismatch(
            weights,
            f"it has weights for {plural(len(layers), 'layer')} that this model has no place for",
            f"such as {unused[0]}; the layers after them would get inputs that they never saw",
            *_offered(remedies),
        )


def _fresh(model: Detector, loaded: Variables, new_classes: list[str]) -> str:
    parts = [f'class "{name}"' for name in new_classes[:_MOST_NAMED]]
    if others := new_classes[_MOST_NAMED:]:
        parts.append(plural(len(others), "other class"))
    for part in _PARTS_RESTORED["full"]:
        names = model.variables((part,))
        layers = dict.fromkeys(name.rpartition("/")[0] for name in names if name not in loaded)
        if layers and not loaded.keys() & names.keys():
            parts.append(f"the {part} ({plural(len(names), 'variable')})")
        else:
            parts += layers
    return f"starting fresh: {', '.join(parts)}" if parts else "none starts fresh"


def _depthwise_advice(stored: StoredWeights, model: Detector) -> str | None:
    # The zoo's ssd_mobilenet_v2 has depthwise extra maps, though its stock config has not.
    depthwise = r".*_3x3_s2_\d+_depthwise.*"
    names = model.variables(("neck",))
    if model.extractor.neck != "extra_maps" or not (names and stored.matching(".*_3x3_s2_.*")):
        return None
    is_stored = bool(stored.matching(depthwise))
    if is_stored == any(re.fullmatch(depthwise, name) for name in names):
        return None
    return f"set use_depthwise: {str(is_stored).lower()} in feature_extractor"


def _other_version(stored: StoredWeights) -> HarnessError:
    version, change = (1, "remove _keras from") if stored.is_tf1_network else (2, "add _keras to")
    origin = "was trained under a name from" if stored.is_ours else "is from"
    message = f"it {origin} TensorFlow {version}, where this extractor is a different network"
    return _mismatch(stored, message, f"fix: {change} the feature extractor's type")


def _misfit(weights: Weights, name: str, variable: tf.Variable) -> str | None:
    if (key := weights.key_of(name)) is None:
        return f"{name} is not in it"
    stored, wanted = weights.shape(key), variable.shape.as_list()
    return None if stored == wanted else f"{name} is {stored} in it, and {wanted} in the model"


def _mismatch(weights: Weights, message: str, *details: str) -> HarnessError:
    return stop("checkpoint-mismatch", message, *details, file=weights.source)
