"""Finding anchors, and if need be a larger input, that fit the boxes of every class."""

import copy
import math
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence

import numpy as np

from harness.config import messages
from harness.config.schema import Message, active, chosen
from harness.records.dataset import Dataset
from harness.rules.anchor_fit import Coverage, coverage
from harness.rules.model import are_many, missed_classes
from harness.specs.architectures import architecture_of
from harness.specs.architectures.base import Architecture
from harness.specs.resizers import round_up

LARGEST_SIDE = 1280  # of a square with the input's area
_GROWTH = (1.25, 1.5, 2, 2.5, 3, 4, 6, 8, 12, 20)
_SIDE_FIELDS = ("height", "width", "min_dimension", "max_dimension")
_ANCHOR_SCALES = (4.0, 3.0, 2.5, 2.0, 1.5, 6.0, 8.0)
_MOST_OBLONG = 4  # as a power of 2
_WORTHWHILE = 0.02  # the fraction of boxes that later, less usual anchors must win


def refit(
    model: messages.DetectionModel,
    data: Dataset,
    multiple: int | None,
    levels: Sequence[range] = (),
) -> messages.DetectionModel:
    """Returns `model` itself if its anchors fit, and else a copy with better ones.

    The input grows, to a `multiple`, only as far as other anchors are not enough, and with None it
    keeps its size. `levels` are those that multiscale anchors may have besides their own.
    """
    if not (own := _judge(model, data)) or _fits(own):
        return model
    best, best_score = model, _score(own)
    # The classes' own shapes are a last resort, tried only where the usual ratios fit at no size.
    for ratios_for in (_usual_ratios, _own_ratios):
        for grown, found in _inputs_to_try(model, data, multiple):
            others = _other_anchors(grown, found, levels, ratios_for(found))
            tried = [(one, _judge(one, data)) for one in others]
            judged = [(grown, found), *((one, result) for one, result in tried if result)]
            fitting = [entry for entry in judged if _fits(entry[1])]
            scores = [(one, _score(result)) for one, result in fitting or judged]
            highest = max(score for _, score in scores)
            if fitting:
                return next(one for one, score in scores if score >= highest - _WORTHWHILE)
            if highest > best_score + _WORTHWHILE:
                best, best_score = max(scores, key=lambda entry: entry[1])
    return best


def misses_classes(spec: Architecture | None, data: Dataset) -> bool:
    """Returns whether lint would name too many classes for a model to keep these anchors."""
    found = coverage(data, spec, thinned=True)
    return bool(found and are_many(missed_classes(found), found.by_class()))


def fits_classes(spec: Architecture, data: Dataset, ids: Collection[int]) -> bool:
    """Returns whether the data has boxes of any of these classes that the anchors do not miss."""
    found = coverage(data, spec, thinned=True)
    if not found:
        return False
    missed = {fit.number for fit in missed_classes(found)}
    return any(fit.number in ids and fit.number not in missed for fit in found.by_class())


def anchors_of(model: messages.DetectionModel) -> Message | None:
    """Returns the block of its anchor generator, if it has anchors."""
    field = architecture_of(model).anchor_field
    return getattr(active(model), field) if field else None


def _judge(model: messages.DetectionModel, data: Dataset) -> Coverage | None:
    return coverage(data, architecture_of(model), thinned=True)


def _fits(found: Coverage) -> bool:
    classes = found.by_class()
    return not are_many([fit for fit in classes if fit.is_poor], classes)


def _score(found: Coverage) -> float:
    """Returns the fraction of boxes that an anchor fits, with each class counting alike."""
    return 1 - float(np.mean([fit.missed for fit in found.by_class()]))


def _usual_ratios(found: Coverage) -> list[float]:
    powers = np.round(np.log2([fit.width / fit.height for fit in found.by_class()]))
    return [2.0**n for n in sorted({-1, 0, 1, *powers.clip(-_MOST_OBLONG, _MOST_OBLONG)})]


def _own_ratios(found: Coverage) -> list[float]:
    """Returns each class's width over height. Those within half a power of 2 share a ratio."""
    alike = defaultdict(list)
    for ratio in (fit.width / fit.height for fit in found.by_class()):
        alike[round(2 * math.log2(ratio))].append(ratio)
    return sorted({float(f"{np.median(ratios):.2g}") for ratios in alike.values()})


def _inputs_to_try(
    model: messages.DetectionModel, data: Dataset, multiple: int | None
) -> Iterator[tuple[messages.DetectionModel, Coverage]]:
    for grown in _larger_inputs(model, multiple):
        if found := _judge(grown, data):
            side = math.sqrt(np.median(found.placed.canvases.prod(1)))
            if side > LARGEST_SIDE and grown != model:
                return
            yield grown, found


def _larger_inputs(
    model: messages.DetectionModel, multiple: int | None
) -> Iterator[messages.DetectionModel]:
    yield model
    if multiple is None:
        return
    block = active(model).image_resizer
    fields = active(block).DESCRIPTOR.fields_by_name if chosen(block) else {}
    names = [name for name in _SIDE_FIELDS if name in fields]
    for growth in _GROWTH if names else ():
        grown = copy.deepcopy(model)
        resizer = active(active(grown).image_resizer)
        for name in names:
            setattr(resizer, name, round_up(round(getattr(resizer, name) * growth), multiple))
        yield grown


def _other_anchors(
    model: messages.DetectionModel, found: Coverage, levels: Sequence[range], ratios: list[float]
) -> Iterator[messages.DetectionModel]:
    """Yields copies of the model with other anchors of the same kind, the most usual first."""
    sides = [math.sqrt(fit.height * fit.width) for fit in found.by_class()]

    def with_anchors(**values: object) -> messages.DetectionModel:
        changed = copy.deepcopy(model)
        block = active(anchors_of(changed))
        for name in ("aspect_ratios", *values):
            block.ClearField(name)
        block.MergeFrom(type(block)(aspect_ratios=ratios, **values))
        return changed

    kind, own = chosen(anchors_of(model)), active(anchors_of(model))
    if kind == "multiscale_anchor_generator":
        for span in [range(own.min_level, own.max_level + 1), *levels]:
            for scale in _ANCHOR_SCALES:
                yield with_anchors(min_level=span[0], max_level=span[-1], anchor_scale=scale)
    elif kind == "grid_anchor_generator":
        base = math.sqrt(own.height * own.width)
        first, last = (round(2 * math.log2(side / base)) for side in (min(sides), max(sides)))
        yield with_anchors(scales=[round(2 ** (n / 2), 3) for n in range(first - 1, last + 2)])
    else:
        smallest = min(sides) / float(np.median(found.placed.canvases.min(1)))
        for lowest in (min(factor * smallest, 0.2) for factor in (1, 0.8, 1.2)):
            scales = np.geomspace(lowest, 0.9, own.num_layers).round(4).tolist()
            yield with_anchors(scales=scales, reduce_boxes_in_lowest_layer=False)
