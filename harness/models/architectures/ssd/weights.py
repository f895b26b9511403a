"""What an SSD's variables are called in checkpoints, and what they show of its config."""

import re
from collections.abc import Callable, Iterator

from harness.config import messages
from harness.models.weights.naming import (
    PER_MAP_BOX_HEAD,
    ArchitectureNames,
    ClassAxis,
    InferredFields,
    VariableShapes,
    anchor_changes,
    anchors_per_cell,
    differences,
)
from harness.specs.backbones import Extractor

_TOWERS = ("BoxPredictionTower/conv2d_{}", "PredictionTower/conv2d_{}")


class SsdNames(ArchitectureNames):
    tf1_renames = (
        (
            r"(?:Convolutional(?:Box|Class)Head|SharedConvolutions)_(\d+)/(.*)",
            r"BoxPredictor_\1/\2",
        ),
        (r"((?:smoothing|bottom_up)_\w+?)(_depthwise)?_conv", r"\1"),
        (r"(.*)_conv", r"\1"),
    )

    def predictor_changes(self, stored: VariableShapes, own: VariableShapes) -> Iterator[str]:
        if (kind := _predictor_kind(stored)) != _predictor_kind(own):
            if kind:
                yield f"set box_predictor to a {kind}"
            return
        if (slots := _class_slots(stored)) and slots != _class_slots(own):
            yield f"set num_classes: {slots - 1} ({slots} if add_background_class is false)"
        yield from anchor_changes(stored, own, "anchor_generator")
        yield from differences(_marks, stored, own)

    def class_axes(self, model: messages.DetectionModel, layers: set[str]) -> dict[str, ClassAxis]:
        axis = ClassAxis(model.ssd.num_classes, model.ssd.add_background_class)
        return {layer: axis for layer in layers if layer.split("/")[-1] == "ClassPredictor"}

    def differs_by_version(self, is_stored: Callable[[str], object], extractor: Extractor) -> bool:
        return extractor.neck == "fpn" and bool(is_stored("projection_1/kernel"))


NAMES = SsdNames()


def _predictor_kind(layout: VariableShapes) -> str | None:
    if layout.filters(PER_MAP_BOX_HEAD.format(0)):
        return "convolutional_box_predictor"
    return "weight_shared_convolutional_box_predictor" if layout.filters("BoxPredictor") else None


def _class_slots(layout: VariableShapes) -> int | None:
    scores = layout.filters("ConvolutionalClassHead_0/ClassPredictor", "ClassPredictor")
    anchors = anchors_per_cell(layout)
    return scores // anchors[0] if scores and anchors and anchors[0] else None


def _marks(layout: VariableShapes) -> InferredFields:
    if layout.filters(head := PER_MAP_BOX_HEAD.format(0)):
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
