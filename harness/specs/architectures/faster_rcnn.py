"""Faster R-CNN (Ren et al., 2015)."""

from harness.specs.architectures.base import Architecture


class FasterRcnn(Architecture):
    name = "faster_rcnn"
    title = "Faster R-CNN"
    exports_to_tflite = False
