"""What must agree in a model: its settings, its maps, its anchors, the images and their boxes."""

import difflib
import importlib.util
from collections.abc import Iterator
from typing import TYPE_CHECKING

from harness.findings.finding import Finding, Fix
from harness.rules.context import Context, rule
from harness.rules.values import is_sound
from harness.specs.architectures.base import conflict
from harness.specs.model_garden import INSTALL, NETWORKS
from harness.specs.resizers import build_resizer, round_up
from harness.text import plural

if TYPE_CHECKING:
    from harness.rules.anchor_fit import ClassFit, Coverage

_GARDEN_CODE = "model-garden-backbone"
_FIT_CODE = "anchors-miss-boxes"
_GO_ON = f"or: to train anyway, end this line with # harness: ignore[{_FIT_CODE}]"

_MOST, _NEARLY_ALL = 0.8, 0.9
_FAR = 0.25  # the IoU of a box with an anchor of twice its side
_FEW_CLASSES = 0.05  # Stock anchors miss a few of COCO's classes, and are still worth training.
_NAMED_CLASSES = 10
_MOST_SHAPES = 100  # for each cell; beyond it a mistyped number would keep lint busy


@rule("fields-conflict")
def parts_agree(context: Context) -> Iterator[Finding]:
    """Two settings contradict each other.

    The finding names them, and says which to change.
    """
    model, spec = context.supported_model, context.architecture
    if not (model and spec):
        return
    pad_value = model / "image_resizer" / "keep_aspect_ratio_resizer" / "per_channel_pad_value"
    if len(pad_value.value) not in (0, 3):
        yield conflict(pad_value, "images have 3 channels to pad", "give 3 values")
    yield from spec.conflicts(model)
    anchors = spec.anchor_generator(model)
    if anchors and is_sound(anchors) and is_sound(model / "feature_extractor"):
        yield from spec.anchor_conflicts(anchors)


@rule(None, training_only=True)
def differences_are_named(context: Context) -> Iterator[Finding]:
    if context.supported_model and context.architecture:
        yield from context.architecture.changed_fields(context.supported_model)


@rule(None, training_only=True)
def moving_averages_kept(context: Context) -> Iterator[Finding]:
    wanted = context.root / "eval_config" / "use_moving_averages"
    if wanted.value and not context.train_config.value.optimizer.use_moving_average:
        message = "evaluation asks for moving averages, which the optimizer does not keep"
        yield conflict(wanted, message, "remove this, or set use_moving_average in the optimizer")


@rule("fpn-levels")
def levels_agree(context: Context) -> Iterator[Finding]:
    """The levels of the feature pyramid and of the anchors do not agree.

    If they are equal in number and shifted, the OD API trains without an error, on anchors of the
    wrong size and place. Give both the same `min_level` and `max_level`, with level 5 among them.
    """
    model, spec = context.supported_model, context.architecture
    if not (model and spec and is_sound(model / "feature_extractor")):
        return
    levels, neck, backbone = spec.levels, spec.extractor.neck, spec.extractor.backbone
    finest, top = min(backbone.widths), backbone.top_level
    span = f"{levels.start} to {levels.stop - 1}"
    if neck in ("fpn", "bifpn") and top not in levels:
        yield (model / "feature_extractor" / neck).finding(
            "error",
            "fpn-levels",
            f"levels {span} leave out level {top}, the backbone's last map",
            "the OD API would fail, or silently build the pyramid from the wrong maps",
            f"fix: make min_level at most {top}, and max_level at least that",
        )
    elif neck in ("fpn", "bifpn") and levels.start < finest:
        message = f"levels {span} start below level {finest}, the backbone's first map"
        remedy = f"fix: make min_level at least {finest}"
        yield (model / "feature_extractor" / neck).finding("error", "fpn-levels", message, remedy)
    anchors = spec.anchor_generator(model)
    if anchors and anchors.name == "multiscale_anchor_generator":
        low, high = anchors.value.min_level, anchors.value.max_level
        if range(low, high + 1) != levels:
            yield anchors.finding(
                "error",
                "fpn-levels",
                f"anchors are for levels {low} to {high}, but the maps are of levels {span}",
                "each level's predictions would be read against another level's anchors",
                "fix: give both the same min_level and max_level",
            )


@rule("anchor-stride")
def grid_follows_the_map(context: Context) -> Iterator[Finding]:
    """Grid anchors are not spaced as the cells of the feature map are.

    They then cover only part of the image, or run past it, and objects elsewhere are never found.
    Inception v2 has a stride of 16 whatever `first_stage_features_stride` says. `--fix` and
    `train` set the map's stride.
    """
    model, spec = context.supported_model, context.architecture
    if not (model and spec and spec.takes_grid_anchors):
        return
    anchors, levels = spec.anchor_generator(model), spec.levels
    if not (anchors and anchors.name == "grid_anchor_generator"):
        return
    stride = 2 ** min(levels.start, spec.extractor.backbone.top_level)
    wrong = [f for name in ("height", "width") if (f := anchors / f"{name}_stride").value != stride]
    if wrong and len(levels) == 1:
        values = [(field, str(stride)) for field in wrong]
        yield wrong[0].finding(
            "warning",
            "anchor-stride",
            f"anchors are {wrong[0].value} pixels apart, but the map's cells are {stride}",
            "they will not lie where their features are",
            fix=context.patch(f"set both strides to {stride}", *values, binding=True),
        )


@rule("fpn-input-size")
def input_size_fits(context: Context) -> Iterator[Finding]:
    """The feature pyramid cannot take images of this size.

    It doubles each map and adds it to the next finer one, so the sizes must halve evenly: 320 works
    and 300 does not. `--fix` and `train` take the next larger size that works.
    """
    model, spec = context.supported_model, context.architecture
    if not (model and spec):
        return
    resizer = (model / "image_resizer").choice()
    if not (resizer and is_sound(resizer) and is_sound(model / "feature_extractor")):
        return
    if not (canvas := build_resizer(model.value.image_resizer).canvas):
        return  # Free sizes are padded to the stride as they come.
    names = ("height", "width") if resizer.name == "fixed_shape_resizer" else ("max_dimension",)
    wrong = [resizer / name for name in names if not spec.takes_side((resizer / name).value)]
    if not wrong:
        return
    stride = spec.pyramid_stride
    larger = {side.name: round_up(side.value, stride) for side in wrong}
    fix = None
    if all(map(spec.takes_side, larger.values())):
        edits = tuple(side.assign(str(larger[side.name])) for side in wrong)
        summary = "set " + " and ".join(f"{name} to {side}" for name, side in larger.items())
        fix = Fix(summary, edits, changes_learning=True)
    network = "FPN" if spec.extractor.neck == "fpn" else "model"
    padding = f", or pad_to_multiple: {stride} in feature_extractor"
    yield resizer.finding(
        "error",
        "fpn-input-size",
        f"this {network} cannot take images of {canvas[0]} x {canvas[1]}",
        "its coarser maps, doubled, would not be the size of the maps that they are added to",
        f"{'or' if fix else 'fix'}: {max(stride, wrong[0].value // stride * stride)}, "
        f"any other multiple of {stride}{padding if spec.has_pad_to_multiple else ''}",
        fix=fix,
    )


@rule(_GARDEN_CODE)
def backbone_fits(context: Context) -> Iterator[Finding]:
    """One of Model Garden's networks takes the place of the feature extractor's backbone.

    `feature_extractor.type` then chooses only the FPN. The network keeps its own activations,
    batch-norm epsilon and input range. It is an error if the name is unknown, the extractor has no
    FPN, or tf-models-official is not installed.
    """
    field = context.root / "harness" / "model_garden_backbone"
    if not (field.value and context.extractor):
        return
    name = field.value
    if name not in NETWORKS:
        by_letters = {known.lower(): known for known in NETWORKS}
        close = difflib.get_close_matches(name.lower(), by_letters, 3, cutoff=0)
        nearest = " or ".join(map(by_letters.__getitem__, close))
        remedy = f"fix: use {nearest}; docs/reference/models.md lists them all"
        message = f'"{name}" is not among the Model Garden backbones that this version takes'
        yield field.finding("error", _GARDEN_CODE, message, remedy)
    elif context.extractor.neck != "fpn":
        message = f"{name} goes under an FPN, and {context.extractor_type} has none that takes it"
        remedy = "fix: use ssd_mobilenet_v2_fpn_keras or faster_rcnn_resnet50_fpn_keras as the type"
        yield field.finding("error", _GARDEN_CODE, message, remedy)
    elif importlib.util.find_spec("official") is None:
        message = f"{name} needs Model Garden, which is not installed"
        yield field.finding("error", _GARDEN_CODE, message, f"fix: {INSTALL}")
    else:
        message = f"{name} replaces the backbone of {context.extractor_type}"
        kept = "it keeps its own activations, batch-norm epsilon and input range"
        yield field.finding("note", _GARDEN_CODE, message, kept)


@rule(_FIT_CODE, training_only=True, may_be_meant=True)
def anchors_fit_each_class(context: Context) -> Iterator[Finding]:
    """Most boxes of a class have an IoU below 0.5 with every anchor.

    Without `force_match_for_each_row`, such a box is taught as background. With it, the box gets
    its nearest anchor, which teaches little if that is far off: it is a warning once four in five
    of a class's boxes are missed. A new run is refused if a class's boxes get no anchor, or if
    nine in ten are missed at a median IoU under 0.25, unless such classes are fewer than one in
    twenty. `harness init` writes a size and anchors that fit.
    """
    model, spec = context.supported_model, context.architecture
    anchors = spec.anchor_generator(model) if model and spec else None
    dataset = context.examples(context.train_reader)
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
    label_map = context.label_map(context.train_reader)
    names = label_map.names if label_map else {}
    rows = [
        f"{names.get(fit.number, f'class {fit.number}')}: {fit.missed:.0%} of "
        f"{plural(boxes[fit.number], 'box')}; the median one is {fit.width:.0f} x {fit.height:.0f} "
        f"pixels after resizing, with a best IoU of {fit.overlap:.2f}"
        for fit in poor[:_NAMED_CLASSES]
    ]
    yield anchors.finding(
        "error" if is_refused else "warning",
        _FIT_CODE,
        f"no anchor fits most boxes of {len(poor)} of the {plural(len(fits), 'class')}, "
        f"and {missed:.0%} of all boxes",
        *rows,
        *([f"and {len(poor) - len(rows):,} more"] if len(poor) > len(rows) else []),
        "such a box gets only its nearest anchor, and is rarely found"
        if found.is_forced
        else "such a box gets no anchor, and is taught as background",
        "fix: give anchors of those sizes and shapes, or a larger image_resizer for small boxes; "
        "harness init chooses both",
        *([_GO_ON] if is_refused else []),
    )


def missed_classes(found: "Coverage") -> "list[ClassFit]":
    """Returns the classes that lint names, the worst first."""
    poor = (fit for fit in found.by_class() if fit.is_poor)
    named = (fit for fit in poor if fit.missed >= _MOST or not found.is_forced)
    return sorted(named, key=lambda fit: fit.overlap)


def are_many(some: "list[ClassFit]", every: "list[ClassFit]") -> bool:
    """Tells whether these classes are too large a part of all to be given up."""
    return len(some) >= _FEW_CLASSES * len(every)
