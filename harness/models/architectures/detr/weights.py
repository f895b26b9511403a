"""DETR's variables, as our checkpoints and those of transformers name them."""

import re
from typing import Any

import numpy as np

from harness.config import messages
from harness.models.weights.naming import ArchitectureNames, ClassAxis, timm_key, torch_key

_BACKBONES = "model.backbone.conv_encoder.model.", "model.backbone.model."
_HEADS = {"class_head": "class_labels_classifier", "box_head": "bbox_predictor"}
_ANY_OBJECT = 2.5  # The published head's mean logit is about 12 below that of an object's class.


class DetrNames(ArchitectureNames):
    mark = r"decoder/queries/embeddings"
    optional_layers = r"(en|de)coder/layer_\d+/.+"
    transformers_extras = r".*\.num_batches_tracked"

    def class_axes(self, model: messages.DetectionModel, layers: set[str]) -> dict[str, ClassAxis]:
        axis = ClassAxis(model.detr.num_classes, has_background=True, any_object=_ANY_OBJECT)
        return {"class_head": axis}

    def transformers_keys(self, name: str) -> list[str]:
        if key := timm_key(name):
            return [scope + inner for scope in _BACKBONES for inner in (key, _own_resnet_key(key))]
        if re.fullmatch(self.mark, name):
            return ["model.query_position_embeddings.weight"]
        part, *inner, weight = re.sub(r"/layer_(\d+)", r"/layers/\1", name).split("/")
        key = torch_key(".".join([_HEADS.get(part, f"model.{part}"), *inner]), weight)
        return [key, key.replace(".out_proj.", ".o_proj.").replace(".fc", ".mlp.fc")]

    def from_transformers(self, name: str, values: Any) -> Any:
        values = super().from_transformers(name, values)
        is_by_class = name.startswith("class_head/")
        return np.roll(values, 1, -1) if is_by_class else values  # Their background is last.


NAMES = DetrNames()


def _own_resnet_key(key: str) -> str:
    """Turns timm's key into that of transformers' own ResNet."""
    layer, _, weight = key.rpartition(".")
    kind = "normalization" if re.search(r"bn\d|downsample\.1", layer) else "convolution"
    if not (block := re.fullmatch(r"layer(\d)\.(\d+)\.(?:[a-z]+(\d)|downsample\.\d)", layer)):
        return f"embedder.embedder.{kind}.{weight}"
    unit = f"layer.{int(block[3]) - 1}" if block[3] else "shortcut"
    return f"encoder.stages.{int(block[1]) - 1}.layers.{block[2]}.{unit}.{kind}.{weight}"
