"""A tiny model of each architecture, and drawn records to run it on."""

import io
from importlib import resources
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from harness.config.source import Source
from harness.records.example import CORNER_KEYS, IMAGE_KEY, SIZE_KEYS, TEXT_KEY, serialize
from harness.records.framing import frame
from harness.records.masks import MASK_KEY
from harness.rules import engine

_MASK_HEAD = "model.faster_rcnn.second_stage_box_predictor.mask_rcnn_box_predictor"
_WITH_MASKS = (
    "model.faster_rcnn.number_of_stages=3",
    "model.faster_rcnn.second_stage_mask_prediction_loss_weight=0.1",
    f"{_MASK_HEAD}.predict_instance_masks=true",
    f"{_MASK_HEAD}.mask_prediction_conv_depth=8",
    f"{_MASK_HEAD}.conv_hyperparams={{ initializer {{ variance_scaling_initializer {{}} }} }}",
    "eval_config.metrics_set=['coco_detection_metrics', 'coco_mask_metrics']",
    *(
        f"{reader}_input_reader.{setting}"
        for reader in ("train", "eval")
        for setting in ("load_instance_masks=true", "mask_type=PNG_MASKS")
    ),
)
# By name: the file of its model block, a replica's images, and the changes to the config.
MODELS: dict[str, tuple[str, int, tuple[str, ...]]] = {
    "ssd": ("ssd.config", 2, ()),
    "faster_rcnn": ("faster_rcnn.config", 1, ()),
    "mask_rcnn": ("faster_rcnn.config", 1, _WITH_MASKS),
    "center_net": ("center_net.config", 2, ()),
    "detr": ("detr.config", 2, ()),
    "d_fine": ("d_fine.config", 2, ()),
}

_CLASSES = ("red", "green")
_SIDE = 64


def write_project(folder: Path, model: str, replicas: int) -> Source:
    """Writes the records, label map and config into an empty folder, and returns the config."""
    name, images, overrides = MODELS[model]
    batch_size, random = images * replicas, np.random.default_rng(0)
    for side, count in (("train", 3 * batch_size), ("eval", batch_size)):
        examples = (_draw(random, f"{side}_{number}.png") for number in range(count))
        (folder / f"{side}.record").write_bytes(b"".join(frame(serialize(e)) for e in examples))
    items = (f'item {{ id: {number} name: "{text}" }}\n' for number, text in enumerate(_CLASSES, 1))
    (folder / "labels.pbtxt").write_text("".join(items))
    parts = (resources.files(__package__).joinpath(each) for each in (name, "run.config"))
    (config := folder / "tiny.config").write_text("".join(p.read_text("utf-8") for p in parts))
    return engine.load(config, [*overrides, f"train_config.batch_size={batch_size}"])


def _draw(random: np.random.Generator, name: str) -> dict[str, list[Any]]:
    """Draws a box of each class on noise, since flat colour would give scores that tie.

    Each nearly fills a quarter of the image, so that no overlap is near a matcher's threshold. The
    contrast is low, since a ResNet does not scale its pixels, and float16 would overflow.
    """
    pixels, half = random.integers(100, 116, (_SIDE, _SIDE, 3), np.uint8), _SIDE // 2
    boxes, masks = [], []
    for channel, quarter in enumerate(random.permutation(4)[: len(_CLASSES)]):
        corner = np.array(divmod(quarter, 2)) * half
        top, left = corner + random.integers(0, 3, 2)
        bottom, right = corner + half - random.integers(0, 3, 2)
        mask = np.zeros((_SIDE, _SIDE), np.uint8)
        mask[top:bottom, left:right] = 1
        pixels[..., channel] += 16 * mask
        boxes.append([top, left, bottom, right])
        masks.append(_png(mask))
    return {
        IMAGE_KEY: [_png(pixels)],
        "image/filename": [name],
        TEXT_KEY: list(_CLASSES),
        MASK_KEY: masks,
        **{key: [_SIDE] for key in SIZE_KEYS},
        **dict(zip(CORNER_KEYS, (np.transpose(boxes) / _SIDE).tolist(), strict=True)),
    }


def _png(pixels: Any) -> bytes:
    data = io.BytesIO()
    Image.fromarray(pixels).save(data, "PNG")
    return data.getvalue()
