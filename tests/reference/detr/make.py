"""Stores what transformers computes. It needs PyTorch, transformers, SciPy and Pillow.

python tests/reference/detr/make.py PATH/TO/matplotlib/mpl-data/sample_data/grace_hopper.jpg
"""

import json
import re
import sys
import tempfile
from pathlib import Path

import inputs
import numpy as np
import torch
import transformers
from huggingface_hub import hf_hub_download
from PIL import Image
from safetensors.torch import load_file, save_file
from transformers import AutoImageProcessor, DetrConfig, DetrForObjectDetection, ResNetConfig

HERE, NAME = Path(__file__).parent, "facebook/detr-resnet-50"


def numbers(model, images, batch):
    mask = torch.zeros(images.shape[:3], dtype=torch.long)
    for number, ((height, width), *_) in enumerate(batch):
        mask[number, :height, :width] = 1
    labels = [
        {"class_labels": torch.tensor(c).long(), "boxes": torch.tensor(boxes).reshape(-1, 4)}
        for _, c, boxes in batch
    ]
    model.eval().requires_grad_(True)
    outputs = model(torch.tensor(images).permute(0, 3, 1, 2), mask, labels=labels)
    outputs.loss.backward()
    keys, rows, shapes = [], [], []
    for key, weight in model.named_parameters():
        gradient = weight.grad.double().numpy()
        products = [np.vdot(gradient, each) for each in inputs.directions(key, gradient.shape)]
        keys.append(key)
        shapes.append(json.dumps(gradient.shape))
        rows.append([np.linalg.norm(gradient), *products])
    terms = [outputs.loss_dict[name].item() for name in ("loss_ce", "loss_bbox", "loss_giou")]
    return {
        "logits": outputs.logits.detach().numpy(),
        "boxes": outputs.pred_boxes.detach().numpy(),
        "losses": [*terms, outputs.loss.item()],
        "keys": keys,
        "shapes": shapes,
        "gradients": np.float32(rows),
    }


def tiny(folder):
    backbone = {"embedding_size": 8, "hidden_sizes": [8, 16, 32, 64], "depths": [2] * 4}
    config = DetrConfig(
        backbone_config=ResNetConfig(**backbone, layer_type="basic", out_features=["stage4"]),
        encoder_layers=2,
        encoder_ffn_dim=24,
        encoder_attention_heads=2,
        decoder_layers=3,
        decoder_ffn_dim=20,
        decoder_attention_heads=4,
        d_model=16,
        num_queries=6,
        id2label={0: "Square", 1: "kite", 2: "circle"},
        auxiliary_loss=True,
    )
    DetrForObjectDetection(config).save_pretrained(folder)
    AutoImageProcessor.from_pretrained(NAME, size={"height": 64, "width": 96}).save_pretrained(
        folder
    )
    weights = folder / "model.safetensors"
    shapes = {key: list(tensor.shape) for key, tensor in load_file(weights).items()}
    save_file({k: torch.tensor(inputs.tiny_weight(k, s)) for k, s in shapes.items()}, weights)
    files = {path.name: path.read_text() for path in folder.glob("*.json")}
    model = DetrForObjectDetection.from_pretrained(folder)
    found = numbers(model, inputs.tiny_images(), inputs.TINY_BATCH)
    return found | {"files": json.dumps(files), "stored": json.dumps(shapes)}


def without_timm(key):
    """Renames a key for transformers' own ResNet, which is the same network as timm's."""
    for pattern, new in [
        (r"model\.conv1\.", "model.embedder.embedder.convolution."),
        (r"model\.bn1\.", "model.embedder.embedder.normalization."),
        (r"\.layer(\d)\.", lambda match: f".encoder.stages.{int(match[1]) - 1}.layers."),
        (r"\.conv(\d)\.", lambda match: f".layer.{int(match[1]) - 1}.convolution."),
        (r"\.bn(\d)\.", lambda match: f".layer.{int(match[1]) - 1}.normalization."),
        (r"downsample\.0", "shortcut.convolution"),
        (r"downsample\.1", "shortcut.normalization"),
    ]:
        key = re.sub(pattern, new, key)
    return key


def published(folder, path):
    config = json.loads(Path(hf_hub_download(NAME, "config.json")).read_text())
    config |= {"backbone": None, "backbone_config": {"model_type": "resnet", "out_indices": [4]}}
    (folder / "config.json").write_text(json.dumps(config))
    stored = load_file(hf_hub_download(NAME, "model.safetensors"))
    save_file({without_timm(k): v for k, v in stored.items()}, folder / "model.safetensors")
    model, loaded = DetrForObjectDetection.from_pretrained(folder, output_loading_info=True)
    assert not loaded["missing_keys"], loaded
    found = numbers(model, inputs.photograph(path), inputs.PHOTOGRAPH_BATCH)
    processor, image = AutoImageProcessor.from_pretrained(NAME), Image.open(path)
    with torch.no_grad():
        outputs = model(**processor(image, return_tensors="pt"))
    [detections] = processor.post_process_object_detection(outputs, 0.9, [image.size[::-1]])
    return found | {f"detected_{name}": values.numpy() for name, values in detections.items()}


if __name__ == "__main__":
    for name, make in {"tiny": tiny, "published": lambda to: published(to, sys.argv[1])}.items():
        with tempfile.TemporaryDirectory() as scratch:
            found = make(Path(scratch))
        np.savez_compressed(HERE / f"{name}.npz", version=transformers.__version__, **found)
