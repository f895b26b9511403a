"""How checkpoints name D-FINE's variables. Ours are those of transformers, but for these."""

import re
from typing import Any

from harness.config import messages
from harness.models.weights.naming import ArchitectureNames, ClassAxis, from_torch, torch_key

_EMBEDDING = "denoising_class_embed"

# A pattern for the start of our layer's name, with dots, and what it may be there.
_PREFIXES = {
    r"backbone\.embedder": ["model.backbone.model.embedder"],
    r"backbone\.stages": ["model.backbone.model.encoder.stages"],
    r"(en|de)coder\.input_proj\.(\d+)\.conv": [r"model.\1coder_input_proj.\2.0"],
    r"(en|de)coder\.input_proj\.(\d+)\.norm": [r"model.\1coder_input_proj.\2.1"],
    r"encoder\.layers": ["model.encoder.encoder.0.layers", "model.encoder.aifi.0.layers"],
    r"proposals\.projection": ["model.enc_output.0"],
    r"proposals\.norm": ["model.enc_output.1"],
    r"proposals\.class_embed": ["model.enc_score_head"],
    r"proposals\.bbox_embed": ["model.enc_bbox_head"],
    r"decoder\.(class|bbox)_embed": [r"model.decoder.\1_embed", r"\1_embed"],  # tied copies
    "": ["model."],
}
# What transformers 5 calls these inside itself, and saves if it is told to.
_RENAMED = {"out_proj": "o_proj", "fc1": "mlp.layers.0", "fc2": "mlp.layers.1"}


class DFineNames(ArchitectureNames):
    mark = r"decoder/pre_bbox_head/.*"
    optional_layers = r"(en|de)coder/(layers/.+|\w+_blocks/.+|input_proj/.+)"
    # They follow from the config, count steps, or serve only a training with denoising.
    transformers_extras = rf".*\.(num_points_scale|num_batches_tracked|{_EMBEDDING}\.weight)"

    def transformers_keys(self, name: str) -> list[str]:
        layer, _, weight = name.rpartition("/")
        layer = re.sub(r"/layer_(\d)$", r"/layers/\1", layer).replace("/", ".")
        pattern = next(pattern for pattern in _PREFIXES if re.match(pattern, layer))
        layers = [re.sub(f"^{pattern}", start, layer) for start in _PREFIXES[pattern]]
        if (last := layer.rpartition(".")[2]) in _RENAMED:
            layers += [one.removesuffix(last) + _RENAMED[last] for one in layers]
        return [torch_key(one, weight) for one in layers]

    def from_transformers(self, name: str, values: Any) -> Any:
        # The embedding's last row is for padding, which is zeros here, as the authors have it.
        return from_torch(name, values[:-1] if name.startswith(_EMBEDDING) else values)

    def class_axes(self, model: messages.DetectionModel, layers: set[str]) -> dict[str, ClassAxis]:
        return dict.fromkeys(layers, ClassAxis(model.d_fine.num_classes))


NAMES = DFineNames()
