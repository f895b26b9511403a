"""Whether a model's anchors fit the training boxes of each class."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

from harness.findings.finding import Finding
from harness.rules.context import Context, rule
from harness.rules.values import is_sound
from harness.text import plural

if TYPE_CHECKING:
    from harness.rules.anchor_fit import ClassFit, Coverage

CODE = "anchors-miss-boxes"
_GO_ON = f"or: to train all the same, end this line with # harness: ignore[{CODE}]"

_MOST, _NEARLY_ALL = 0.8, 0.9
_FAR = 0.25  # the IoU of a box with an anchor of twice its side
_FEW_CLASSES = 0.05  # Stock anchors miss a few of COCO's classes, and are still worth training.
_NAMED_CLASSES = 10
_MOST_SHAPES = 100  # for each cell; beyond it a mistyped number would keep lint busy


@rule(CODE, training_only=True, may_be_meant=True)
def anchors_fit_each_class(context: Context) -> Iterator[Finding]:
    """Most boxes of a class overlap no anchor by half.

    Without `force_match_for_each_row`, such a box is taught as background. With it, the box gets
    its nearest anchor, which teaches little if that is far off: it is a warning once four in five
    of a class's boxes are missed. A new run is refused if a class's boxes get no anchor, or if
    nine in ten are missed at a median IoU under 0.25, unless such classes are fewer than one in
    twenty. `harness init` writes a size and anchors that fit.
    """
    model, spec = context.supported_model, context.architecture
    anchors = spec.anchor_generator(model) if model and spec else None
    dataset = context.dataset(context.train_reader)
    if not (model and spec and anchors and dataset and is_sound(model)):
        return
    counts = (getattr(anchors.value, name, 0) for name in ("scales_per_octave", "num_layers"))
    if max(counts) > _MOST_SHAPES or any(spec.anchor_conflicts(anchors)):
        return
    from harness.rules.anchor_fit import coverage
    from harness.rules.tallies import boxes_by_class

    if not (found := coverage(dataset, spec, thinned=True)):
        return
    fits, boxes = found.by_class(), boxes_by_class(dataset)
    if not (poor := missed_classes(found)):
        return
    missed = sum(fit.missed * boxes[fit.number] for fit in fits) / dataset.box_count
    lost = [
        fit
        for fit in poor
        if not found.is_forced or (fit.missed >= _NEARLY_ALL and fit.overlap < _FAR)
    ]
    # A run that has begun cannot take other anchors.
    is_refused = are_many(lost, fits) and not context.options.resuming
    label_map = context.read_label_map(context.train_reader)[0]
    names = label_map.names if label_map else {}
    rows = [
        f"{names.get(fit.number, f'class {fit.number}')}: {fit.missed:.0%} of "
        f"{plural(boxes[fit.number], 'box')}; the median one is {fit.width:.0f} x {fit.height:.0f} "
        f"pixels after resizing, with a best IoU of {fit.overlap:.2f}"
        for fit in poor[:_NAMED_CLASSES]
    ]
    yield anchors.finding(
        "error" if is_refused else "warning",
        CODE,
        f"no anchor fits most boxes of {len(poor)} of the {plural(len(fits), 'class')}, "
        f"and {missed:.0%} of all boxes",
        *rows,
        *([f"and {len(poor) - len(rows):,} more"] if len(poor) > len(rows) else []),
        "such a box gets only its nearest anchor, and is seldom found"
        if found.is_forced
        else "such a box gets no anchor, and is taught as background",
        "fix: give anchors of those sizes and shapes, or a larger image_resizer for small boxes; "
        "harness init chooses both",
        *([_GO_ON] if is_refused else []),
    )


def missed_classes(found: "Coverage") -> "list[ClassFit]":
    """Those that lint names, the worst first."""
    poor = (fit for fit in found.by_class() if fit.is_poor)
    named = (fit for fit in poor if fit.missed >= _MOST or not found.is_forced)
    return sorted(named, key=lambda fit: fit.overlap)


def are_many(some: "list[ClassFit]", every: "list[ClassFit]") -> bool:
    """Whether these classes are too large a part of all to be given up."""
    return len(some) >= _FEW_CLASSES * len(every)
