"""CPU time to turn one image's raw outputs into detections, beside TensorFlow's combined op."""

import time
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from benchmarks.measuring import Figures, Setting, compare
from harness.cli.main import prepare_process

# The image's side, anchors in a cell, classes, and the IoU threshold of the stock config.
_MODELS = {
    "FPNLite 320": (320, 6, 90, 0.6),
    "EfficientDet D0": (512, 9, 90, 0.5),
    "FPNLite 320, 3 classes": (320, 6, 3, 0.6),
}
_IMAGES, _OBJECTS = 8, 7  # COCO has about as many objects in an image.


def suppression(setting: Setting) -> None:
    prepare_process()

    import tensorflow as tf

    for name, (side, per_cell, classes, iou_threshold) in _MODELS.items():
        ways = _ways(iou_threshold)
        for scene, objects in {"noise": 0, "objects": _OBJECTS}.items():
            outputs = [raw_outputs(side, per_cell, classes, objects, n) for n in range(_IMAGES)]
            with tf.device("CPU:0"):
                images = tf.nest.map_structure(tf.constant, outputs)
                timed = {w: partial(_timed, f"{name}, {scene}", ways[w], images) for w in ways}
                compare(setting.repeats, timed)


def _ways(iou_threshold: float) -> dict[str, Callable[..., Any]]:
    import tensorflow as tf

    from harness.models.ops.postprocess import Postprocessor, suppress_on_cpu

    def combined(boxes: Any, logits: Any) -> Any:
        scores = tf.sigmoid(logits)[..., 1:]
        return tf.image.combined_non_max_suppression(boxes, scores, 100, 100, iou_threshold, 1e-8)

    ours = partial(
        Postprocessor,
        to_scores=tf.sigmoid,
        score_threshold=1e-8,
        iou_threshold=iou_threshold,
        max_per_class=100,
        max_total=100,
    )
    ways = {
        "ours on a CPU": ours(suppress=suppress_on_cpu).__call__,
        "ours for any device": ours().__call__,
        "combined op": combined,
    }
    return {name: tf.function(way, autograph=False) for name, way in ways.items()}


def _timed(name: str, detect: Callable[..., Any], images: list[Any]) -> Figures:
    detect(*images[0])
    started = time.process_time()
    for image in images:
        detect(*image)
    return {f"{name}, CPU ms": (time.process_time() - started) * 1000 / len(images)}


def _anchors(side: int, per_cell: int) -> Any:
    """Centres and sizes, as fractions, on levels 3 to 7."""
    octave = 2 ** (np.arange(per_cell // 3) / (per_cell // 3))
    shapes = np.array([(s / r**0.5, s * r**0.5) for r in (1, 2, 0.5) for s in octave])
    levels = []
    for stride in 2 ** np.arange(3, 8):
        cells = np.arange(stride / 2, side + stride / 2, stride)
        centres = np.stack(np.meshgrid(cells, cells, indexing="ij"), -1).reshape(-1, 1, 2)
        levels.append(np.concatenate(np.broadcast_arrays(centres, shapes * 4 * stride), -1))
    return np.concatenate(levels).reshape(-1, 4) / side


def raw_outputs(side: int, per_cell: int, classes: int, objects: int, seed: int) -> Any:
    """Noise, as from first weights. Anchors near an object score high, and move onto it."""
    random, anchors = np.random.default_rng(seed), _anchors(side, per_cell)
    logits = random.normal(-4.6, 0.3, (len(anchors), classes + 1))
    boxes = anchors.copy()
    for _ in range(objects):
        truth = np.concatenate([random.uniform(0.2, 0.8, 2), random.uniform(0.1, 0.5, 2)])
        shifts = (anchors[:, :2] - truth[:2]) / truth[2:], np.log(anchors[:, 2:] / truth[2:]) / 2
        nearness = np.exp(-4 * np.square(np.hstack(shifts)).sum(1))[:, None]
        likeness = random.uniform(0, 1.5, classes + 1)
        likeness[random.integers(1, classes + 1)] = 6
        logits += nearness * likeness
        boxes += np.minimum(3 * nearness, 0.95) * (truth - boxes)
    corners = np.hstack([boxes[:, :2] - boxes[:, 2:] / 2, boxes[:, :2] + boxes[:, 2:] / 2])
    return np.float32(corners[None, :, None]), np.float32(logits[None])
