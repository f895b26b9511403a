"""SSD (Liu et al., 2016), and with it RetinaNet and EfficientDet."""

from harness.specs.architectures.base import Architecture


class Ssd(Architecture):
    name = "ssd"
    title = "SSD"
    exports_to_tflite = True
