"""Mask metrics against pycocotools, on masks that TensorFlow has pasted and resized."""

from dataclasses import replace

import numpy as np
import pytest
import tensorflow as tf
from pycocotools import mask as rle
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from harness.evaluation.metrics.coco import match_masks
from harness.evaluation.result import score
from harness.images.masks import pasted
from harness.specs.resizers import FixedShape
from tests.evaluation.support import NAMES, grid, image, random_images
from tests.support import small_config

pytestmark = pytest.mark.tensorflow

RESIZER = FixedShape(size=(150, 333))


def blobs(count, rng):
    distances = np.hypot(*np.meshgrid(*[np.linspace(-1, 1, 9)] * 2))
    return np.float32(1.5 - distances + rng.normal(0, 0.2, (count, 9, 9))).clip(0, 1)


def with_masks(scored, rng):
    found = replace(scored.detections, masks=blobs(len(scored.detections), rng))
    truth = replace(scored.truth, masks=blobs(len(scored.truth), rng))
    return scored._replace(detections=found), pasted(truth, scored.size)


def encoded(mask):
    return rle.encode(np.asfortranarray(mask, np.uint8))


def test_pasting_samples_as_crop_and_resize_does():
    scored, _ = with_masks(next(random_images(1, 3, 20)), np.random.default_rng(0))
    found = scored.detections
    corners, sides = found.boxes[:, :2], found.boxes[:, 2:] - found.boxes[:, :2]
    windows = np.hstack([-corners / sides, (1 - corners) / sides])
    wanted = tf.image.crop_and_resize(found.masks[..., None], windows, range(20), scored.size)
    wanted = wanted.numpy()[..., 0] > 0.5
    assert (pasted(found, scored.size) != wanted).sum() <= 1e-4 * wanted.sum() > 1


def test_every_metric_is_that_of_pycocotools():
    rng = np.random.default_rng(0)
    images = [with_masks(each, rng) for each in [*random_images(12, 3, 25), image()]]
    truths, results = [], []
    for number, ((size, truth, found), masks) in enumerate(images):
        for row, mask in enumerate(masks):
            resize = tf.raw_ops.ResizeNearestNeighbor
            given = resize(images=np.uint8(mask)[None, ..., None], size=RESIZER.size)
            back = resize(images=given, size=size, align_corners=True).numpy()[0, ..., 0]
            area = np.prod((truth.boxes[row, 2:] - truth.boxes[row, :2]) * size)
            entry = {"image_id": number, "category_id": int(truth.classes[row]), "area": area}
            entry |= {"id": len(truths) + 1, "iscrowd": int(truth.is_crowd[row])}
            truths.append(entry | {"segmentation": encoded(back)})
        for row, mask in enumerate(pasted(found, size)):
            entry = {"image_id": number, "category_id": int(found.classes[row])}
            results.append(entry | {"score": found.scores[row], "segmentation": encoded(mask)})
    coco = COCO()
    coco.dataset = {
        "info": {},
        "images": [
            {"id": number, "height": each.size[0], "width": each.size[1]}
            for number, (each, _) in enumerate(images)
        ],
        "categories": [{"id": class_id} for class_id in NAMES],
        "annotations": truths,
    }
    coco.createIndex()
    expected = COCOeval(coco, coco.loadRes(results), "segm")
    expected.evaluate()
    expected.accumulate()
    expected.summarize()
    assert expected.stats.min() > 0.01

    settings = small_config("eval_config.include_metrics_per_category=true").eval_config
    matches = [match_masks(each, masks, RESIZER) for each, masks in images]
    metrics, _ = score([each for each, _ in images], settings, NAMES, matches)
    ours = {name: value for name, value in metrics.items() if name.startswith("DetectionMasks_")}
    assert list(ours.values())[:12] == pytest.approx(expected.stats)
    assert list(ours)[1] == "DetectionMasks_Precision/mAP@.50IOU"
    assert list(ours)[12:] == [
        f"DetectionMasks_PerformanceByCategory/mAP/{name}" for name in NAMES.values()
    ]


def test_a_perfect_model_scores_1_on_150_masks():
    boxes = grid(150)
    scored = image([(box, 1) for box in boxes], [(box, 1, 0.9) for box in boxes], (320, 320))
    found = replace(scored.detections, masks=np.ones((150, 9, 9), np.float32))
    scored, stored = scored._replace(detections=found), pasted(found, scored.size)
    matches = [match_masks(scored, stored, FixedShape(size=scored.size))]
    metrics, _ = score([scored], small_config().eval_config, NAMES, matches)
    assert metrics["DetectionMasks_Precision/mAP"] == metrics["DetectionMasks_Recall/AR@100"] == 1
