"""Carrying each class's outputs over from a stored detector, by the class's name."""

import math
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from harness.config import messages
from harness.config.label_map import LabelMap, spelling
from harness.config.schema import active, chosen
from harness.models.detector import Detector
from harness.models.weights.naming import ClassAxis, architecture_names
from harness.models.weights.readers import StoredWeights, TransformersWeights
from harness.runs.provenance import Provenance, read_provenance
from harness.specs.architectures import published_model
from harness.text import plural

_CLASS_WEIGHTS = ("kernel", "pointwise_kernel", "bias")
_NEW_ODDS = 0.02  # of all new classes together, over those of the likeliest old class


class ClassHeads(NamedTuple):
    variables: set[str]  # all of the model's that have an entry for each class
    values: dict[str, Any]  # for those that the checkpoint fits, whatever its classes
    summary: str  # empty if the classes are the same, in the same order
    new_classes: list[str]


NO_HEADS = ClassHeads(set(), {}, "", [])


def trained_as(stored: StoredWeights | TransformersWeights) -> messages.DetectionModel | None:
    """Returns the model block that the weights were trained in, if they tell."""
    if isinstance(stored, TransformersWeights):
        return published_model(stored.published)
    trained = read_provenance(Path(stored.source)) if stored.is_ours else None
    return trained.config.model if trained else None


def heads_by_name(
    stored: StoredWeights | TransformersWeights, model: Detector, run: Provenance
) -> ClassHeads:
    """Returns the model's class heads, with the stored entries of each class whose name matches.

    An OD API checkpoint has no names, so its heads can only be loaded by id.
    """
    trained, config, classes = trained_as(stored), run.config, run.classes
    if not (trained and classes and chosen(trained) == chosen(config.model)):
        return NO_HEADS
    if (old_ids := _old_ids(classes, stored, active(trained).num_classes)) is None:
        return NO_HEADS
    names, own = architecture_names(model.extractor.architecture), model.variables(("predictor",))
    layers = {name.rpartition("/")[0] for name in own}
    axes, old_axes = (names.class_axes(block, layers) for block in (config.model, trained))
    variables = {f"{layer}/{weight}" for layer in axes for weight in _CLASS_WEIGHTS} & own.keys()
    values: dict[str, Any] = {}
    for name in variables:
        layer, key = name.rpartition("/")[0], stored.key_of(name)
        if key and layer in old_axes:
            old, is_bias = stored.read(key), name.endswith("/bias")
            value = _merged(own[name], axes[layer], old, old_axes[layer], old_ids)
            if value is not None and old_ids:
                is_score = axes[layer].width == 1 and not layer.startswith("MaskConv")
                _start_new(axes[layer], value, old_ids, lowers=is_score and is_bias)
            elif value is not None:
                _start_as_any_object(axes[layer], value, old_axes[layer], old, is_bias=is_bias)
            values |= {} if value is None else {name: value}
    new = [name for number, name in classes.names.items() if number not in old_ids]
    moved = sum(new_id != old_id for new_id, old_id in old_ids.items())
    summary = f"{plural(len(old_ids), 'class')} matched by name" if new or moved else ""
    summary += f", {moved} of them under another id" if moved else ""
    return ClassHeads(variables, values, summary, new)


def _old_ids(
    classes: LabelMap, stored: StoredWeights | TransformersWeights, old_count: int
) -> dict[int, int] | None:
    """Maps the id of each class that the weights know to theirs. None if they have no names."""
    if isinstance(stored, TransformersWeights):  # Someone else chose how its names are written.
        names = stored.published.trained_classes.items()
        known = {spelling(name): old for old, name in names} | {name: old for old, name in names}
        ids = classes.ids.items()
        found = ((new, known.get(text) or known.get(spelling(text))) for text, new in ids)
        return {new: old for new, old in found if new and old}
    trained = read_provenance(Path(stored.source))
    if not (trained and trained.classes):
        return None
    return {new: old for new, old in classes.ids_in(trained.classes).items() if old <= old_count}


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


def _start_new(axis: ClassAxis, values: Any, ids: dict[int, int], *, lowers: bool) -> None:
    """Starts each new class as the mean of the old ones and, with `lowers`, as far less likely.

    A mean logit is never above the highest. So under softmax the new classes take almost none of
    an old class's probability, and under sigmoid they do not push its detections off the list.
    """
    new = [axis.slot(number) for number in range(1, axis.classes + 1) if number not in ids]
    if new:
        slots = axis.split(values)
        mean = np.mean(slots[..., [*map(axis.slot, ids)], :], axis=-2, keepdims=True)
        slots[..., new, :] = mean + (math.log(_NEW_ODDS / len(new)) if lowers else 0)


def _start_as_any_object(
    axis: ClassAxis, values: Any, old_axis: ClassAxis, stored: Any, *, is_bias: bool
) -> None:
    """Starts every class at an equal share of the old classes' score, if the head asks for that.

    The queries that stood for an object then still do, and only its class is left to learn.
    """
    if axis.any_object is not None:
        mean = np.mean(old_axis.split(stored)[..., old_axis.slot(1) :, :], axis=-2, keepdims=True)
        shift = axis.any_object * math.log(old_axis.classes) - math.log(axis.classes)
        axis.split(values)[..., axis.slot(1) :, :] = mean + (shift if is_bias else 0)
