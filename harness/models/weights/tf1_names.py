"""What each of our variables is called in the OD API on TensorFlow 1."""

import re

from harness.specs.backbones import Extractor

_WEIGHTS = {
    "kernel": "weights",
    "bias": "biases",
    "depthwise_kernel": "depthwise_weights",
    "pointwise_kernel": "pointwise_weights",
}
_NORM = re.compile(r"^bn_|_(BN|bn|batchnorm|norm)$|BatchNorm$(?<=RPNBatchNorm)")

# A pattern for a layer's name without its batch-norm ending, and what it becomes.
_BACKBONES = {
    "mobilenet_v1": [
        (r"conv1", r"Conv2d_0"),
        (r"conv_dw_(\d+)", r"Conv2d_\1_depthwise"),
        (r"conv_pw_(\d+)", r"Conv2d_\1_pointwise"),
    ],
    "mobilenet_v2": [
        (r"Conv1", r"Conv"),
        (r"Conv_1", r"Conv_1"),
        (r"expanded_conv_(\w+)", r"expanded_conv/\1"),
        (r"block_(\d+)_(\w+)", r"expanded_conv_\1/\2"),
    ],
    "inception_v2": [(r"(Conv2d_\w+|Mixed_\w\w)(/.*)?", r"\g<0>")],
    "resnet": [
        (r"conv1(_conv)?", r"conv1"),
        *(
            (
                rf"conv{level}_block(\d+)_{place}(_conv)?",
                rf"block{level - 1}/unit_\1/bottleneck_v1/{name}",
            )
            for level in range(2, 6)
            for place, name in enumerate(["shortcut", "conv1", "conv2", "conv3"])
        ),
    ],
}
_SCOPES = {
    "mobilenet_v1": "MobilenetV1",
    "mobilenet_v2": "MobilenetV2",
    "inception_v2": "InceptionV2",
}
_HEADS = {
    "ssd": [
        (
            r"(?:Convolutional(?:Box|Class)Head|SharedConvolutions)_(\d+)/(.*)",
            r"BoxPredictor_\1/\2",
        ),
        (r"((?:smoothing|bottom_up)_\w+?)(_depthwise)?_conv", r"\1"),
        (r"(.*)_conv", r"\1"),
    ],
    "faster_rcnn": [
        (r"RPN(Conv)?", r"Conv"),
        (r"Convolutional(?:Box|Class)Head_0/(.*)", r"FirstStageBoxPredictor/\1"),
        (r"(.*)_dense", r"SecondStageBoxPredictor/\1"),
    ],
}


def tf1_name(name: str, extractor: Extractor) -> str:
    """Without the scopes before it, such as FeatureExtractor/."""
    layer, _, weight = name.rpartition("/")
    layer, is_norm = _NORM.subn("", layer)
    scope = _SCOPES.get(extractor.backbone, f"resnet_v1_{extractor.size}")
    in_backbone = [(old, f"{scope}/{new}") for old, new in _BACKBONES.get(extractor.backbone, [])]
    for pattern, replacement in in_backbone + _HEADS[extractor.model]:
        if match := re.fullmatch(pattern, layer):
            layer = match.expand(replacement)
            break
    return f"{layer}{'/BatchNorm' * is_norm}/{_WEIGHTS.get(weight, weight)}"
