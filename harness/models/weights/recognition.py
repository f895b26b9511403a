"""Which network a checkpoint holds, and the config fields that would make a model fit it.

Each field leaves a mark on the variables' names or shapes. The same mark is read from the
checkpoint and from the model, and where they differ, the checkpoint's is the value to set.
"""

import math
import re
from collections.abc import Iterator, Mapping

from harness.config.checkpoint_kinds import Kind, checkpoint_kind
from harness.models.weights.naming import (
    PER_MAP_BOX_HEAD,
    InferredFields,
    VariableShapes,
    architecture_names,
    backbone_names,
    differences,
)
from harness.models.weights.readers import StoredWeights
from harness.specs.architectures import ARCHITECTURES
from harness.specs.backbones import EXTRACTORS, Extractor, Neck, RecognizedModel, families

BackboneKind = tuple[str, int, str]  # a family, a size and a variant

EXTRA_MAP = r".*_Conv2d_(\d)_3x3_s2_.*"
COARSE_LEVEL = r"bottom_up_(?:Conv2d_|block)(\d+).*"

_MULTIPLIER = "feature_extractor.depth_multiplier"
_NECK_MARKS: dict[Neck, str] = {
    "fpn": r"projection_1/.*",
    "bifpn": r"node_\d+/.*",
    "extra_maps": r".*_3x3_s2_.*",
    "upsampling": r"upsampling/.*",
    "deconvolution": r"deconvolution/.*",
}
_ARCHITECTURE_FOR_A_CLASSIFIER = next(iter(ARCHITECTURES))  # SSD
_NECKS_FOR_A_CLASSIFIER = ("fpn", "bifpn", "extra_maps", "upsampling", "deconvolution", "none")
_HYPERPARAMS = {
    "backbone": "feature_extractor's conv_hyperparams, "
    "with override_base_feature_extractor_hyperparams: true",
    "neck": "feature_extractor's conv_hyperparams",
    "predictor": "the predictor's conv_hyperparams",
}


def recognise(prefix: str) -> RecognizedModel | None:
    """Identifies a checkpoint's extractor, or returns None. It reads no weights."""
    first = next(iter(EXTRACTORS.values()))
    if not (family := backbone_of(StoredWeights(prefix, first).layout)):
        return None
    # TensorFlow 1's names follow from the extractor, so each guess reads them better.
    of_family = {name: row for name, row in EXTRACTORS.items() if row.backbone.family == family}
    stored = StoredWeights(prefix, next(iter(of_family.values())))
    layout, has_neck = stored.layout, checkpoint_kind(prefix) is not Kind.CLASSIFIER
    backbone, neck = backbone_in(layout, family), neck_of(layout)
    rows = {name: row for name, row in of_family.items() if backbone_in_spec(row) == backbone}
    necks = {row.neck for row in rows.values()}
    if neck == "none" and "extra_maps" in necks and not _marked_architecture(layout):
        neck = "extra_maps"  # An SSD of one or two layers has none of them.
    has_neck = has_neck and neck in necks

    def distance(name: str) -> tuple[int, ...]:
        row = rows[name]
        if not has_neck:
            is_other = row.architecture != _ARCHITECTURE_FOR_A_CLASSIFIER
            return is_other, _NECKS_FOR_A_CLASSIFIER.index(row.neck), row.tf1
        is_other = row.architecture != stored_architecture(layout, neck)
        return row.neck != neck, is_other, row.tf1 != stored.is_tf1_network

    if not (name := min(rows, key=distance, default=None)):
        return None
    extractor = rows[name]
    layout = StoredWeights(prefix, extractor).layout
    marks = _width_marks(layout, extractor)
    if has_neck:
        marks |= _neck_marks(layout, extractor, marks)
    is_grayscale = layout.shape(f"{backbone_names(family).stem}/kernel")[2:3] == [1]
    fields = {p.removeprefix("feature_extractor."): v for p, v in marks.items() if v is not None}
    return RecognizedModel(name, has_neck, is_grayscale, fields)


def backbone_of(layout: VariableShapes) -> str | None:
    """Returns the family. A later one wins, since ResNet v2 has the names of v1 too."""
    marked = (name for name in reversed(families()) if layout.names(backbone_names(name).mark))
    return next(marked, None)


def backbone_in(layout: VariableShapes, family: str) -> BackboneKind:
    names = backbone_names(family)
    return family, names.size_of(layout), names.variant_of(layout)


def backbone_in_spec(extractor: Extractor) -> BackboneKind:
    return extractor.backbone.family, extractor.backbone.size, extractor.backbone.variant


def neck_of(layout: VariableShapes) -> Neck:
    return next((neck for neck, mark in _NECK_MARKS.items() if layout.names(mark)), "none")


def stored_architecture(layout: VariableShapes, neck: Neck) -> str:
    """Returns the architecture that left its mark, or else the first that can have this neck."""
    with_neck = {row.architecture for row in EXTRACTORS.values() if row.neck == neck}
    return _marked_architecture(layout) or next(n for n in ARCHITECTURES if n in with_neck)


def _marked_architecture(layout: VariableShapes) -> str | None:
    return next((n for n in ARCHITECTURES if layout.names(architecture_names(n).mark)), None)


def backbone_marks(layout: VariableShapes, extractor: Extractor) -> InferredFields:
    names = backbone_names(extractor.backbone.family)
    layer, full = names.wide_layer
    multiplier = round(width / full, 2) if (width := layout.filters(layer)) else None
    return {_MULTIPLIER: multiplier, **names.other_marks(layout)}


def fpn_marks(layout: VariableShapes, extractor: Extractor) -> InferredFields:
    separable = layout.shape("smoothing_1_depthwise_conv/pointwise_kernel")
    is_there = separable or layout.filters("smoothing_1_conv")
    laterals, top = layout.count("projection_{}", start=1), extractor.backbone.top_level
    return {
        "feature_extractor.fpn.min_level": top + 1 - laterals if laterals else None,
        "feature_extractor.use_depthwise": bool(separable) if is_there else None,
    }


def bifpn_marks(layout: VariableShapes) -> InferredFields:
    names = layout.names(r"node_\d+/\w+/post_combine/separable_conv/pointwise_kernel")
    if not (places := [re.findall(r"\d+", name) for name in names]):
        return {}
    return {
        "feature_extractor.bifpn.min_level": min(int(place[2]) for place in places),
        "feature_extractor.bifpn.max_level": max(int(place[2]) for place in places),
        "feature_extractor.bifpn.num_iterations": max(int(place[1]) for place in places),
        "feature_extractor.bifpn.num_filters": layout.filters(names[0].rpartition("/")[0]),
    }


def count_maps(layout: VariableShapes, pattern: str) -> int:
    return len({match[1] for name in layout.names(pattern) if (match := re.match(pattern, name))})


def _width_marks(layout: VariableShapes, extractor: Extractor) -> InferredFields:
    if not ARCHITECTURES[extractor.architecture].has_depth_multiplier:
        return {}
    marks = backbone_marks(layout, extractor)
    if marks[_MULTIPLIER] == 1 or not extractor.takes_depth_multiplier:
        return marks | {_MULTIPLIER: None}
    least = layout.filters(backbone_names(extractor.backbone.family).narrow_layer)
    return marks | {"min_depth": least}


def _neck_marks(
    layout: VariableShapes, extractor: Extractor, widths: InferredFields
) -> InferredFields:
    marks: InferredFields = {}
    if extractor.neck == "extra_maps":
        marks["num_layers"] = layout.count(PER_MAP_BOX_HEAD) or 2 + count_maps(layout, EXTRA_MAP)
        marks["use_depthwise"] = bool(layout.names(r".*_3x3_s2_\d+_depthwise.*"))
    elif extractor.neck == "upsampling":
        marks["use_separable_conv"] = bool(layout.shape("upsampling/smoothing_1/pointwise_kernel"))
    elif extractor.neck == "bifpn":
        marks = bifpn_marks(layout)
        marks["bifpn.combine_method"] = None if layout.names(".*/bifpn_combine_weights") else "sum"
    elif extractor.neck == "fpn":
        multiplier = float(str(widths.get(_MULTIPLIER) or 1))
        marks = fpn_marks(layout, extractor)
        marks["fpn.max_level"] = extractor.backbone.top_level + count_maps(layout, COARSE_LEVEL)
        marks["fpn.additional_layer_depth"] = math.ceil(
            (layout.filters("projection_1") or 0) / multiplier
        )
    layers = r"(smoothing_1|.*_3x3_s2_|node_).*"
    if extractor.neck != "upsampling" and layout.names(f"{layers}/moving_mean"):
        marks["conv_hyperparams.batch_norm.scale"] = bool(layout.names(f"{layers}/gamma"))
    return marks


def changes(
    stored: VariableShapes,
    own: VariableShapes,
    extractor: Extractor,
    failing: Mapping[str, list[str]],
) -> list[str]:
    """Returns what to change. `failing` has, by part, variables that misfit or have no place."""
    if other := _other_extractor(stored, extractor, with_neck=bool(failing.get("neck"))):
        return [other]
    # The backbone's widths reach every later part, whose own fields may well be right.
    if failing.get("backbone") and (found := [*_backbone(stored, own, extractor)]):
        return found
    found = [*_neck(stored, own, extractor)] if failing.get("neck") else []
    if failing.get("predictor"):
        found += architecture_names(extractor.architecture).predictor_changes(stored, own)
    return found or [
        change for part, names in failing.items() for change in _norms(stored, own, part, names)
    ]


def _other_extractor(
    stored: VariableShapes, extractor: Extractor, *, with_neck: bool
) -> str | None:
    def network(row: Extractor) -> tuple[str, Neck, BackboneKind]:
        return row.architecture, row.neck, backbone_in_spec(row)

    if not (family := backbone_of(stored)):
        return None
    found = backbone_in(stored, family)
    architecture, neck = extractor.architecture, extractor.neck
    if with_neck:
        neck = neck_of(stored)
        architecture = stored_architecture(stored, neck)
    if (wanted := (architecture, neck, found)) == network(extractor):
        return None
    for tf1 in (extractor.tf1, not extractor.tf1):
        for name, other in EXTRACTORS.items():
            if network(other) == wanted and other.tf1 == tf1:
                is_same = architecture == extractor.architecture
                where = "" if is_same else f", in a {architecture} model"
                return f'set feature_extractor.type: "{name}"{where}'
    if found == backbone_in_spec(extractor):
        return 'set fine_tune_checkpoint_type: "classification", as only its backbone fits'
    return f"set feature_extractor.type to one with its backbone, {family}"


def _backbone(stored: VariableShapes, own: VariableShapes, extractor: Extractor) -> Iterator[str]:
    names = backbone_names(extractor.backbone.family)
    theirs, ours = (layout.shape(f"{names.stem}/kernel")[2:3] for layout in (stored, own))
    if theirs and ours and theirs != ours:
        yield f"set the image_resizer's convert_to_grayscale: {str(theirs == [1]).lower()}"
    if not ARCHITECTURES[extractor.architecture].has_depth_multiplier:
        return
    widths = [*differences(lambda layout: backbone_marks(layout, extractor), stored, own)]
    yield from widths
    least = stored.filters(names.narrow_layer)
    if not widths and least and least != own.filters(names.narrow_layer):
        yield f"set feature_extractor.min_depth: {least}"


def _neck(stored: VariableShapes, own: VariableShapes, extractor: Extractor) -> Iterator[str]:
    top = extractor.backbone.top_level

    def lacks_maps(pattern: str) -> int | None:
        """Returns how many maps the checkpoint has, if that is too few. More do no harm."""
        theirs, ours = count_maps(stored, pattern), count_maps(own, pattern)
        return theirs if theirs < ours else None

    if extractor.neck == "extra_maps":
        if (count := lacks_maps(EXTRA_MAP)) is not None:
            yield f"set feature_extractor.num_layers: {2 + count}"
    elif extractor.neck == "upsampling":
        theirs, ours = (
            bool(layout.shape("upsampling/smoothing_1/pointwise_kernel"))
            for layout in (stored, own)
        )
        if theirs != ours:
            yield (
                "set feature_extractor.use_separable_conv: true"
                if theirs
                else 'set feature_extractor.type: "mobilenet_v2_fpn", without use_separable_conv'
            )
    elif extractor.neck == "bifpn":
        yield from differences(bifpn_marks, stored, own)
        is_weighted = bool(stored.names(".*/bifpn_combine_weights"))
        if bifpn_marks(stored) and is_weighted != bool(own.names(".*/bifpn_combine_weights")):
            method = "to the weighted one that it had" if is_weighted else 'to "sum"'
            yield f"set feature_extractor.bifpn.combine_method {method}"
    elif depth := stored.filters("projection_1"):
        yield from differences(lambda layout: fpn_marks(layout, extractor), stored, own)
        if (count := lacks_maps(COARSE_LEVEL)) is not None:
            yield f"set feature_extractor.fpn.max_level: {top + count}"
        if depth != own.filters("projection_1"):
            is_scaled = ARCHITECTURES[extractor.architecture].has_depth_multiplier
            scaled = ", divided by any depth_multiplier" if is_scaled else ""
            yield f"set feature_extractor.fpn.additional_layer_depth: {depth}{scaled}"
        elif stored.shape("dense/kernel") != own.shape("dense/kernel"):
            yield "set initial_crop_size, maxpool_kernel_size and maxpool_stride as it had them"


def _norms(stored: VariableShapes, own: VariableShapes, part: str, names: list[str]) -> list[str]:
    """Returns the batch-norm and bias fields to change, for weights that only one side has."""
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
