"""The config fields that would make a model fit a checkpoint.

Each field leaves a mark on the variables' names or shapes. The same mark is read from the
checkpoint and from the model, and where they differ, the checkpoint's is the value to set.
"""

import itertools
import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace

from harness.specs.backbones import EXTRACTORS, Extractor, Neck


@dataclass(frozen=True)
class Layout:
    """The variables of a checkpoint or of a model."""

    shape: Callable[[str], list[int]]  # by our name; empty if there is no such variable
    names: Callable[[str], list[str]]  # those that fit a pattern, as their writer had them

    @classmethod
    def of(cls, shapes: Mapping[str, list[int]]) -> "Layout":
        return cls(
            lambda name: shapes.get(name, []),
            lambda pattern: [name for name in shapes if re.fullmatch(pattern, name)],
        )

    def filters(self, *layers: str) -> int | None:
        """Of the first of these layers that is there."""
        names = (f"{layer}/{kind}" for layer in layers for kind in ("pointwise_kernel", "kernel"))
        return next((shape[-1] for shape in map(self.shape, names) if shape), None)

    def kernel_size(self, *layers: str) -> int | None:
        names = (f"{layer}/{kind}" for layer in layers for kind in ("depthwise_kernel", "kernel"))
        return next((shape[0] for shape in map(self.shape, names) if shape), None)

    def count(self, *templates: str, start: int = 0) -> int:
        """How many layers there are in a row, with a number in place of {}."""
        numbers = itertools.count(start)
        missing = (n for n in numbers if not self.filters(*(t.format(n) for t in templates)))
        return next(missing) - start


# A field, and its value. None where the layout does not show it.
_Marks = dict[str, object]

_BACKBONE_MARKS = {
    "mobilenet_v1": r"MobilenetV1/.*|conv_dw_1/.*",
    "mobilenet_v2": r"MobilenetV2/.*|expanded_conv_depthwise/.*",
    "inception_v2": r"InceptionV2/.*|Conv2d_1a_7x7/.*",
    "resnet": r"resnet_v1_\d+/.*|conv2_block1_1_conv/.*",
    "efficientnet": r"stem_conv2d/.*",
}
_NECK_MARKS: dict[Neck, str] = {
    "fpn": r"projection_1/.*",
    "bifpn": r"node_\d+/.*",
    "extra_maps": r".*_3x3_s2_.*",
}
# A wide layer of each backbone, and its filters at a depth_multiplier of 1.
_FULL_WIDTHS = {
    "conv_pw_11": 512,
    "block_16_project": 320,
    "conv5_block1_1_conv": 512,
    "Mixed_5c/Branch_0/Conv2d_0a_1x1": 352,
}
_EFFICIENTNET_WIDTHS = {320: 1, 352: 2, 384: 3, 448: 4, 512: 5, 576: 6, 640: 7}
_BOX_HEAD = "ConvolutionalBoxHead_{}/BoxEncodingPredictor"
_TOWERS = ("BoxPredictionTower/conv2d_{}", "PredictionTower/conv2d_{}")
_HYPERPARAMS = {
    "backbone": "feature_extractor's conv_hyperparams, "
    "with override_base_feature_extractor_hyperparams: true",
    "neck": "feature_extractor's conv_hyperparams",
    "predictor": "the predictor's conv_hyperparams",
}


def changes(
    stored: Layout, own: Layout, extractor: Extractor, failing: Mapping[str, list[str]]
) -> list[str]:
    """What to change. `failing` has, by part, the variables that misfit or have no place."""
    if other := _other_extractor(stored, extractor, with_neck=bool(failing.get("neck"))):
        return [other]
    # The backbone's widths reach every later part, whose own fields may well be right.
    if failing.get("backbone") and (found := [*_backbone(stored, own, extractor)]):
        return found
    found = [*_neck(stored, own, extractor)] if failing.get("neck") else []
    found += _predictor(stored, own, extractor) if failing.get("predictor") else []
    return found or [
        change for part, names in failing.items() for change in _norms(stored, own, part, names)
    ]


def _differences(marks: Callable[[Layout], _Marks], stored: Layout, own: Layout) -> Iterator[str]:
    ours = marks(own)
    for field, value in marks(stored).items():
        if None not in (value, ours.get(field)) and value != ours[field]:
            yield f"set {field}: {str(value).lower()}"


def backbone_of(layout: Layout) -> str | None:
    return next((name for name, mark in _BACKBONE_MARKS.items() if layout.names(mark)), None)


def _other_extractor(stored: Layout, extractor: Extractor, *, with_neck: bool) -> str | None:
    if not (backbone := backbone_of(stored)):
        return None
    wanted = replace(extractor, backbone=backbone, size=_size(stored, backbone))
    is_same_backbone = wanted == extractor
    if with_neck:
        necks = [neck for neck, mark in _NECK_MARKS.items() if stored.names(mark)]
        neck: Neck = necks[0] if necks else "none"
        has_two_stages = stored.names(r"(RPNConv|dense_1|FirstStageFeatureExtractor)/.*")
        is_ssd = neck != "none" and not has_two_stages
        wanted = replace(wanted, model="ssd" if is_ssd else "faster_rcnn", neck=neck)
    if wanted == extractor:
        return None
    for tf1 in (extractor.tf1, not extractor.tf1):
        for name, other in EXTRACTORS.items():
            if other == replace(wanted, tf1=tf1):
                where = "" if other.model == extractor.model else f", in a {other.model} model"
                return f'set feature_extractor.type: "{name}"{where}'
    if is_same_backbone:
        return 'set fine_tune_checkpoint_type: "classification", as only its backbone fits'
    return f"set feature_extractor.type to one with its backbone, {backbone}"


def _size(stored: Layout, backbone: str) -> int:
    if backbone == "efficientnet":
        if not stored.filters("stack_0/block_1/project_conv2d"):
            return 0
        return _EFFICIENTNET_WIDTHS.get(stored.filters("stack_6/block_0/project_conv2d") or 0, 0)
    if backbone != "resnet":
        return 0
    if names := stored.names(r"resnet_v1_\d+/.*"):
        return int(names[0].partition("/")[0].removeprefix("resnet_v1_"))
    blocks = stored.count("conv4_block{}_1_conv", start=1)
    if stored.filters("conv2_block1_3_conv"):
        return {6: 50, 23: 101, 36: 152}.get(blocks, 0)
    return {2: 18, 6: 34}.get(blocks, 0)


def _backbone(stored: Layout, own: Layout, extractor: Extractor) -> Iterator[str]:
    def multiplier(layout: Layout) -> _Marks:
        ratios = (n / full for name, full in _FULL_WIDTHS.items() if (n := layout.filters(name)))
        return {"feature_extractor.depth_multiplier": next((round(r, 2) for r in ratios), None)}

    def lite(layout: Layout) -> _Marks:
        """It narrows the end of a MobileNetV1 under an FPN."""
        last, earlier = layout.filters("conv_pw_13"), layout.filters("conv_pw_11")
        return {"feature_extractor.use_depthwise": last and earlier and last < earlier}

    for stem in ("conv1", "Conv1", "conv1_conv", "stem_conv2d"):
        theirs, ours = (layout.shape(f"{stem}/kernel")[2:3] for layout in (stored, own))
        if theirs and ours and theirs != ours:
            yield f"set the image_resizer's convert_to_grayscale: {str(theirs == [1]).lower()}"
    if extractor.model != "ssd":
        return
    widths = [*_differences(multiplier, stored, own), *_differences(lite, stored, own)]
    yield from widths
    narrow = ("conv1", "expanded_conv_project", "conv1_conv")
    theirs_least, our_least = stored.filters(*narrow), own.filters(*narrow)
    if not widths and theirs_least and theirs_least != our_least:
        yield f"set feature_extractor.min_depth: {theirs_least}"


def _neck(stored: Layout, own: Layout, extractor: Extractor) -> Iterator[str]:
    def fpn(layout: Layout) -> _Marks:
        separable = layout.shape("smoothing_1_depthwise_conv/pointwise_kernel")
        is_there = separable or layout.filters("smoothing_1_conv")
        laterals = layout.count("projection_{}", start=1)
        return {
            "feature_extractor.fpn.min_level": 6 - laterals if laterals else None,
            "feature_extractor.use_depthwise": bool(separable) if is_there else None,
        }

    def bifpn(layout: Layout) -> _Marks:
        names = layout.names(r"node_\d+/\w+/post_combine/separable_conv/pointwise_kernel")
        places = [re.findall(r"\d+", name) for name in names]
        if not places:
            return {}
        return {
            "feature_extractor.bifpn.min_level": min(int(place[2]) for place in places),
            "feature_extractor.bifpn.max_level": max(int(place[2]) for place in places),
            "feature_extractor.bifpn.num_iterations": max(int(place[1]) for place in places),
            "feature_extractor.bifpn.num_filters": layout.filters(names[0].rpartition("/")[0]),
        }

    def lacks_maps(pattern: str) -> int | None:
        """How many it has, if that is too few. More do no harm."""
        theirs, ours = (
            len({match[1] for name in layout.names(pattern) if (match := re.match(pattern, name))})
            for layout in (stored, own)
        )
        return theirs if theirs < ours else None

    if extractor.neck == "extra_maps":
        if (count := lacks_maps(r".*_Conv2d_(\d)_3x3_s2_.*")) is not None:
            yield f"set feature_extractor.num_layers: {2 + count}"
    elif extractor.neck == "bifpn":
        yield from _differences(bifpn, stored, own)
        is_weighted = bool(stored.names(".*/bifpn_combine_weights"))
        if bifpn(stored) and is_weighted != bool(own.names(".*/bifpn_combine_weights")):
            method = "to the weighted one that it had" if is_weighted else 'to "sum"'
            yield f"set feature_extractor.bifpn.combine_method {method}"
    elif depth := stored.filters("projection_1"):
        yield from _differences(fpn, stored, own)
        if (count := lacks_maps(r"bottom_up_(?:Conv2d_|block)(\d+).*")) is not None:
            yield f"set feature_extractor.fpn.max_level: {5 + count}"
        if depth != own.filters("projection_1"):
            scaled = ", divided by any depth_multiplier" if extractor.model == "ssd" else ""
            yield f"set feature_extractor.fpn.additional_layer_depth: {depth}{scaled}"
        elif stored.shape("dense/kernel") != own.shape("dense/kernel"):
            yield "set initial_crop_size, maxpool_kernel_size and maxpool_stride as it had them"


def _predictor(stored: Layout, own: Layout, extractor: Extractor) -> Iterator[str]:
    is_ssd = extractor.model == "ssd"
    kind = _predictor_kind(stored)
    if is_ssd and kind != _predictor_kind(own):
        if kind:
            yield f"set box_predictor to a {kind}"
        return
    theirs, ours = _class_slots(stored, is_ssd), _class_slots(own, is_ssd)
    if theirs and theirs != ours:
        unless = f" ({theirs} if add_background_class is false)" if is_ssd else ""
        yield f"set num_classes: {theirs - 1}{unless}"
    anchors = _anchors(stored)
    if any(one != other for one, other in zip(anchors, _anchors(own), strict=False)):
        counts = ", ".join(map(str, anchors if len(set(anchors)) > 1 else anchors[:1]))
        generator = "anchor_generator" if is_ssd else "first_stage_anchor_generator"
        yield f"set {generator}'s aspect_ratios and scales for {counts} anchors at each location"
    yield from _differences(_ssd_marks if is_ssd else _two_stage_marks, stored, own)


def _predictor_kind(layout: Layout) -> str | None:
    if layout.filters(_BOX_HEAD.format(0)):
        return "convolutional_box_predictor"
    return "weight_shared_convolutional_box_predictor" if layout.filters("BoxPredictor") else None


def _anchors(layout: Layout) -> list[int]:
    heads = [_BOX_HEAD.format(number) for number in range(layout.count(_BOX_HEAD))]
    return [filters // 4 for filters in map(layout.filters, heads or ["BoxPredictor"]) if filters]


def _class_slots(layout: Layout, is_ssd: bool) -> int | None:
    if not is_ssd:
        return layout.filters("ClassPredictor_dense")
    scores = layout.filters("ConvolutionalClassHead_0/ClassPredictor", "ClassPredictor")
    anchors = _anchors(layout)
    return scores // anchors[0] if scores and anchors and anchors[0] else None


def _ssd_marks(layout: Layout) -> _Marks:
    if layout.filters(head := _BOX_HEAD.format(0)):
        extra = {*layout.names(r"(SharedConvolutions|BoxPredictor)_0/Conv2d_\w+/(kernel|weights)")}
        return {
            "the box_predictor's kernel_size": layout.kernel_size(f"{head}_depthwise", head),
            "the box_predictor's use_depthwise": bool(layout.kernel_size(f"{head}_depthwise")),
            "the box_predictor's num_layers_before_predictor": len(extra),
            "the box_predictor's min_depth and max_depth": next(
                (int(re.findall(r"\d+", name)[-1]) for name in extra), None
            ),
        }
    layers, first = layout.count(*_TOWERS), [tower.format(0) for tower in _TOWERS]
    is_shared = bool(layout.filters(first[1])) if layers else None
    return {
        "the box_predictor's kernel_size": layout.kernel_size("BoxPredictor"),
        "the box_predictor's use_depthwise": bool(layout.shape("BoxPredictor/pointwise_kernel")),
        "the box_predictor's num_layers_before_predictor": layers,
        "the box_predictor's depth": layout.filters(*first),
        "the box_predictor's share_prediction_tower": is_shared,
    }


def _two_stage_marks(layout: Layout) -> _Marks:
    boxes = layout.filters("BoxEncodingPredictor_dense")
    has_classes = (layout.filters("ClassPredictor_dense") or 0) > 2  # With one, both look alike.
    return {
        "first_stage_box_predictor_depth": layout.filters("RPNConv"),
        "first_stage_box_predictor_kernel_size": layout.kernel_size("RPNConv"),
        "share_box_across_classes": boxes == 4 if has_classes else None,
    }


def _norms(stored: Layout, own: Layout, part: str, names: list[str]) -> list[str]:
    """For weights that only one side has."""
    lone = {
        name.rpartition("/")[2]: bool(stored.shape(name))
        for name in names
        if bool(stored.shape(name)) != bool(own.shape(name))
    }
    if any("kernel" in name or "weights" in name for name in names):
        return []  # Whole layers differ, and their norms with them.
    where = _HYPERPARAMS[part]
    if "moving_mean" in lone:
        return [f"remove batch_norm from {where}"]
    if lone.get("bias") is False:
        return [f"set batch_norm and force_use_bias as it had them, in {where}"]
    fields = {"gamma": "batch_norm.scale", "beta": "batch_norm.center", "bias": "force_use_bias"}
    return [
        f"set {field}: {str(lone[weight]).lower()} in {where}"
        for weight, field in fields.items()
        if weight in lone
    ]
