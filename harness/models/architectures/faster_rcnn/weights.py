"""What a Faster R-CNN's variables are called in checkpoints, and what they show of its config."""

import re
from collections.abc import Callable, Iterator

from harness.config import messages
from harness.models.weights.naming import (
    ArchitectureNames,
    ClassAxis,
    InferredFields,
    VariableShapes,
    anchor_changes,
    backbone_names,
    differences,
)
from harness.specs.backbones import Extractor


class FasterRcnnNames(ArchitectureNames):
    mark = r"(RPNConv|dense_1|FirstStageFeatureExtractor)/.*"
    tf1_renames = (
        (r"RPN(Conv)?", r"Conv"),
        (r"Convolutional(?:Box|Class)Head_0/(.*)", r"FirstStageBoxPredictor/\1"),
        (r"(.*)_dense", r"SecondStageBoxPredictor/\1"),
        (r"Mask(Conv(?:_\d+)?)", r"SecondStageBoxPredictor/\1"),
    )

    def predictor_changes(self, stored: VariableShapes, own: VariableShapes) -> Iterator[str]:
        slots = stored.filters("ClassPredictor_dense")
        if slots and slots != own.filters("ClassPredictor_dense"):
            yield f"set num_classes: {slots - 1}"
        yield from anchor_changes(stored, own, "first_stage_anchor_generator")
        yield from differences(_marks, stored, own)
        if own.filters("MaskConv") and not stored.filters("MaskConv"):
            yield "use a Mask R-CNN's checkpoint, as this one has no mask head"

    def class_axes(self, model: messages.DetectionModel, layers: set[str]) -> dict[str, ClassAxis]:
        count = model.faster_rcnn.num_classes
        predictor = model.faster_rcnn.second_stage_box_predictor.mask_rcnn_box_predictor
        axes = {"ClassPredictor_dense": ClassAxis(count, has_background=True)}
        if not predictor.share_box_across_classes:
            axes["BoxEncodingPredictor_dense"] = ClassAxis(count, width=4)
        convs = [layer for layer in layers if re.fullmatch(r"MaskConv(_\d+)?", layer)]
        if convs and not predictor.masks_are_class_agnostic:
            axes[max(convs, key=lambda name: (len(name), name))] = ClassAxis(count)
        return axes

    def differs_by_version(self, is_stored: Callable[[str], object], extractor: Extractor) -> bool:
        if extractor.neck != "none" or is_stored("projection_1/kernel"):
            return False
        backbone = backbone_names(extractor.backbone.family)
        return backbone.tf1_strides_differ and bool(is_stored("RPNConv/kernel"))

    def extractor_scope(self, name: str, extractor: Extractor) -> str:
        last_level = backbone_names(extractor.backbone.family).last_level
        on_crops = r"dense|freezable" if extractor.neck == "fpn" else last_level
        return f"{'Second' if re.match(on_crops, name) else 'First'}StageFeatureExtractor"


NAMES = FasterRcnnNames()


def _marks(layout: VariableShapes) -> InferredFields:
    boxes = layout.filters("BoxEncodingPredictor_dense")
    has_classes = (layout.filters("ClassPredictor_dense") or 0) > 2  # With one, both look alike.
    mask_convs = 1 + layout.count("MaskConv_{}", start=1) if layout.filters("MaskConv") else 0
    masks = layout.filters(f"MaskConv_{mask_convs - 1}", "MaskConv")
    return {
        "first_stage_box_predictor_depth": layout.filters("RPNConv"),
        "first_stage_box_predictor_kernel_size": layout.kernel_size("RPNConv"),
        "share_box_across_classes": boxes == 4 if has_classes else None,
        "mask_prediction_num_conv_layers": mask_convs or None,
        "mask_prediction_conv_depth": layout.filters("MaskConv") if mask_convs > 1 else None,
        "masks_are_class_agnostic": masks == 1 if has_classes and masks else None,
    }
