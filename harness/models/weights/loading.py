"""Setting a model's variables from stored weights. Class heads are matched by name where known.

Nothing is left out silently.
"""

import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

import tensorflow as tf

from harness.config import messages
from harness.config.label_map import LabelMap
from harness.config.paths import checkpoint_type, is_timm_source, local_weights
from harness.config.schema import active, chosen
from harness.findings.finding import HarnessError, stop
from harness.models.detector import Detector
from harness.models.weights.naming import (
    ClassAxis,
    VariableShapes,
    architecture_names,
    backbone_names,
)
from harness.models.weights.readers import AVERAGE_SUFFIX, StoredWeights, TimmWeights
from harness.models.weights.recognition import backbone_of, changes
from harness.runs.provenance import Provenance, read_provenance
from harness.specs import model_garden
from harness.specs.backbones import families
from harness.text import plural

Weights = StoredWeights | TimmWeights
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
_CLASS_WEIGHTS = ("kernel", "pointwise_kernel", "bias")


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


def load_for_fine_tuning(
    model: Detector, train_config: messages.TrainConfig, run: Provenance | None = None
) -> str:
    """Restores what `fine_tune_checkpoint_type` selects, and says what is left fresh.

    Given the `run` that is starting, classes are matched by name where the checkpoint has names.
    """
    source, kind = local_weights(train_config.fine_tune_checkpoint), checkpoint_type(train_config)
    weights = (
        TimmWeights(source) if is_timm_source(source) else open_checkpoint(source, model, kind)
    )
    variables = model.variables(_PARTS_RESTORED[kind])
    optional = model.variables(("unused_layers",))
    if kind == "detection" and train_config.load_all_detection_checkpoint_vars:
        optional |= model.variables(("predictor",))
    heads = NO_HEADS
    has_predictor = model.variables(("predictor",)).keys() <= variables.keys() | optional.keys()
    if run and has_predictor and isinstance(weights, StoredWeights):
        heads = _heads_by_name(weights, model, run)
    fitting = {name for name, v in optional.items() if not _misfit(weights, name, v)}
    fitting = (fitting - heads.variables) | heads.values.keys()
    variables |= {name: v for name, v in optional.items() if name in fitting}
    unscaled = {name for name in variables if _is_unscaled(weights, name)}
    loaded = {n: v for n, v in variables.items() if n not in unscaled and n not in heads.values}

    if isinstance(weights, TimmWeights):
        unused = {"backbone": weights.unused_layers(loaded)}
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
    said += [heads.summary] if heads.values and heads.summary else []
    said += [_fresh(model, variables, heads.new_classes if heads.values else [])]
    if unscaled:
        norms = plural(len(unscaled), "batch norm")
        said.insert(1, f"it has no gamma for {norms}, so that starts at 1")
    if isinstance(weights, StoredWeights) and weights.matching(_QUANTIZATION_RANGE):
        said.insert(1, "its quantization ranges are left out, as the model is in float")
    return "; ".join(said)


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
    if not failing:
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


class ClassHeads(NamedTuple):
    variables: set[str]  # all of the model's that have an entry for each class
    values: dict[str, Any]  # for those that the checkpoint fits, whatever its classes
    summary: str  # empty if the classes are the same, in the same order
    new_classes: list[str]


NO_HEADS = ClassHeads(set(), {}, "", [])


def _heads_by_name(stored: StoredWeights, model: Detector, run: Provenance) -> ClassHeads:
    """Returns the model's class heads, with the stored entries of each class whose name matches.

    Another tool's checkpoint has no names, so its heads can only be loaded by id.
    """
    trained = read_provenance(Path(stored.source)) if stored.is_ours else None
    config, classes = run.config, run.classes
    if not (trained and trained.classes and classes):
        return NO_HEADS
    if chosen(trained.config.model) != chosen(config.model):
        return NO_HEADS
    names, own = architecture_names(model.extractor.architecture), model.variables(("predictor",))
    layers = {name.rpartition("/")[0] for name in own}
    axes, old_axes = (names.class_axes(c.model, layers) for c in (config, trained.config))
    old_ids = _old_ids(classes, trained.classes, active(trained.config.model).num_classes)
    variables = {f"{layer}/{weight}" for layer in axes for weight in _CLASS_WEIGHTS} & own.keys()
    values: dict[str, Any] = {}
    for name in variables:
        layer, key = name.rpartition("/")[0], stored.key_of(name)
        if key and layer in old_axes:
            value = _merged(own[name], axes[layer], stored.read(key), old_axes[layer], old_ids)
            values |= {} if value is None else {name: value}
    new = [name for number, name in classes.names.items() if number not in old_ids]
    moved = sum(new_id != old_id for new_id, old_id in old_ids.items())
    summary = f"{plural(len(old_ids), 'class')} matched by name" if new or moved else ""
    summary += f", {moved} of them under another id" if moved else ""
    return ClassHeads(variables, values, summary, new)


def _old_ids(classes: LabelMap, trained: LabelMap, old_count: int) -> dict[int, int]:
    return {new: old for new, old in classes.ids_in(trained).items() if old <= old_count}


def _merged(
    variable: tf.Variable, axis: ClassAxis, stored: Any, old_axis: ClassAxis, ids: dict[int, int]
) -> Any:
    """Copies matched classes' entries in. Returns None if more differs, such as the anchors."""
    fresh = variable.numpy()
    new, old = axis.split(fresh), old_axis.split(stored)
    if new is None or old is None or new.shape[:-2] != old.shape[:-2]:
        return None
    if axis.has_background and old_axis.has_background:
        new[..., 0, :] = old[..., 0, :]
    for new_id, old_id in ids.items():
        new[..., axis.slot(new_id), :] = old[..., old_axis.slot(old_id), :]
    return new.reshape(fresh.shape)
