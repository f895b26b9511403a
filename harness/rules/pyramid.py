"""Whether the feature maps, the anchors on them and the image's size agree."""

from collections.abc import Iterator

from harness.config.document import Field
from harness.findings.finding import Finding, Fix
from harness.rules.context import Context
from harness.rules.rule import rule
from harness.rules.values import is_sound
from harness.specs.backbones import (
    TOP_BACKBONE_LEVEL,
    feature_levels,
    fits_pyramid,
    pyramid_stride,
)
from harness.specs.resizers import build_resizer, round_up


def anchor_generator(model: Field) -> Field | None:
    return (
        model / ("anchor_generator" if model.name == "ssd" else "first_stage_anchor_generator")
    ).choice()


@rule("fpn-levels")
def levels_agree(context: Context) -> Iterator[Finding]:
    """The levels of the feature pyramid and of the anchors do not agree.

    If they are equal in number and shifted, the OD API trains without an error, on anchors of the
    wrong size and place. Give both the same `min_level` and `max_level`, with level 5 among them.
    """
    model, extractor = context.supported_model, context.extractor
    if not (model and extractor and is_sound(model / "feature_extractor")):
        return
    levels = feature_levels(context.root.value.model)
    span = f"{levels.start} to {levels.stop - 1}"
    if extractor.neck in ("fpn", "bifpn") and TOP_BACKBONE_LEVEL not in levels:
        yield (model / "feature_extractor" / extractor.neck).finding(
            "error",
            "fpn-levels",
            f"levels {span} leave out level {TOP_BACKBONE_LEVEL}, the backbone's last map",
            "the OD API would fail, or quietly build the pyramid from the wrong maps",
            f"fix: make min_level at most {TOP_BACKBONE_LEVEL}, and max_level at least that",
        )
    anchors = anchor_generator(model)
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
    Inception v2 has a stride of 16 whatever `first_stage_features_stride` says.
    """
    model = context.supported_model
    anchors = anchor_generator(model) if model and model.name == "faster_rcnn" else None
    if not (anchors and anchors.name == "grid_anchor_generator"):
        return
    levels = feature_levels(context.root.value.model)
    stride = 2 ** min(levels.start, TOP_BACKBONE_LEVEL)
    wrong = [f for name in ("height", "width") if (f := anchors / f"{name}_stride").value != stride]
    if wrong and len(levels) == 1:
        edits = tuple(field.assign(str(stride)) for field in wrong)
        yield wrong[0].finding(
            "warning",
            "anchor-stride",
            f"anchors are {wrong[0].value} pixels apart, but the map's cells are {stride}",
            "they will not lie where their features are",
            fix=Fix(f"set both strides to {stride}", edits, changes_learning=True),
        )


@rule("fpn-input-size")
def input_size_fits(context: Context) -> Iterator[Finding]:
    """The feature pyramid cannot take images of this size.

    It doubles each map and adds it to the next finer one, so the sizes must halve evenly: 320 works
    and 300 does not. `--fix` and `train` take the next larger size that works.
    """
    if not (model := context.supported_model):
        return
    config, resizer = context.root.value.model, (model / "image_resizer").choice()
    if not (resizer and is_sound(resizer) and is_sound(model / "feature_extractor")):
        return
    if not (canvas := build_resizer(model.value.image_resizer).canvas):
        return  # Free sizes are padded to the stride as they come.
    names = ("height", "width") if resizer.name == "fixed_shape_resizer" else ("max_dimension",)
    wrong = [resizer / name for name in names if not fits_pyramid((resizer / name).value, config)]
    if not wrong:
        return
    stride = pyramid_stride(config)
    larger = {side.name: round_up(side.value, stride) for side in wrong}
    fix = None
    if all(fits_pyramid(side, config) for side in larger.values()):
        edits = tuple(side.assign(str(larger[side.name])) for side in wrong)
        summary = "set " + " and ".join(f"{name} to {side}" for name, side in larger.items())
        fix = Fix(summary, edits, changes_learning=True)
    yield resizer.finding(
        "error",
        "fpn-input-size",
        f"this FPN cannot take images of {canvas[0]} x {canvas[1]}",
        "its coarser maps, doubled, would not be the size of the maps that they are added to",
        f"{'or' if fix else 'fix'}: {max(stride, wrong[0].value // stride * stride)}, "
        f"any other multiple of {stride}, or pad_to_multiple: {stride} in feature_extractor",
        fix=fix,
    )
