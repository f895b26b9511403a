"""Keypoint metrics against pycocotools'."""

import contextlib
import io

import numpy as np
import pytest
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from harness.config.schema import message_class
from harness.evaluation.metrics.keypoints import keypoint_metrics
from harness.evaluation.metrics.scored_image import ScoredImage
from harness.specs.architectures.base import KeypointSet
from harness.structures import Detections, Instances
from tests.evaluation.support import grid

SIZE = 300, 400
POINTS = KeypointSet(2, ("person",), ("a", "b", "c"), ids=(1, 2, 4), places=(0, 1, 2))
CONFIG = message_class("CocoKeypointMetrics")(
    class_label="person", keypoint_label_to_sigmas={"a": 0.03, "b": 0.1}
)


def drawn_image(random):
    count = random.integers(0, 7)
    corners, sides = random.uniform(0, 0.5, (count, 2)), random.uniform(0.05, 0.5, (count, 2))
    boxes = np.hstack([corners, corners + sides])
    points = corners[:, None] + random.random((count, 5, 2)) * sides[:, None]
    rows = random.integers(0, count, 40) if count else np.zeros(0, int)
    noise = random.normal(size=(len(rows), 3, 2)) * random.uniform(0, 0.05, (len(rows), 1, 1))
    found = Detections(
        boxes=boxes[rows],
        classes=random.choice([1, 2, 2, 2], len(rows)),
        scores=random.random(len(rows)),
        keypoints=points[rows][:, POINTS.ids] + noise,
    )
    points[random.random((count, 5)) < 0.4] = np.nan
    truth = Instances(
        boxes=boxes,
        classes=random.choice([1, 2, 2], count),
        weights=np.ones(count),
        is_crowd=random.random(count) < 0.1,
        keypoints=points,
    )
    return ScoredImage(SIZE, truth, found), random.choice([0, 0, 900, 5000, 20000], count)


def as_coco(images, side):
    rows = []
    for number, (image, areas) in enumerate(images):
        table = getattr(image, side)
        for row in np.flatnonzero(table.classes == POINTS.class_id):
            top, left, bottom, right = table.boxes[row] * np.tile(SIZE, 2)
            points = table.keypoints[row, POINTS.ids if side == "truth" else POINTS.places] * SIZE
            flags = 2 * ~np.isnan(points[:, 0])
            entry = {
                "id": len(rows) + 1,
                "image_id": number,
                "category_id": 1,
                "bbox": [left, top, right - left, bottom - top],
                "area": (right - left) * (bottom - top),
                "keypoints": np.column_stack([np.nan_to_num(points[:, ::-1]), flags]).ravel(),
                "num_keypoints": np.count_nonzero(flags),
            }
            if side == "truth":
                entry |= {"iscrowd": table.is_crowd[row], "area": areas[row] or entry["area"]}
            rows.append(entry | ({} if side == "truth" else {"score": table.scores[row]}))
    coco = COCO()
    ids = [{"id": number} for number in range(len(images))]
    coco.dataset = {"images": ids, "categories": [{"id": 1}], "annotations": rows}
    coco.createIndex()
    return coco


@pytest.mark.parametrize("seed", range(3))
def test_they_are_pycocotools(seed):
    random = np.random.default_rng(seed)
    images = [drawn_image(random) for _ in range(25)]
    with contextlib.redirect_stdout(io.StringIO()):
        theirs = COCOeval(as_coco(images, "truth"), as_coco(images, "detections"), "keypoints")
        theirs.params.kpt_oks_sigmas = np.array([0.03, 0.1, 0.05])
        theirs.evaluate()
        theirs.accumulate()
        theirs.summarize()
    ours = keypoint_metrics(images, POINTS, CONFIG)
    assert 0.05 < ours["Keypoints_Precision/mAP ByCategory/person"] < 0.95
    assert list(ours)[6] == "Keypoints_Recall/AR@10 ByCategory/person"
    np.testing.assert_allclose(list(ours.values()), theirs.stats, atol=1e-9)


@pytest.mark.parametrize(
    ("count", "expected", "of_all"), [(20, 1, None), (40, 51 / 101, 1), (150, 1, 1)]
)
def test_a_perfect_model_has_a_score_of_1_however_many_objects(count, expected, of_all):
    """From 21 to 100 objects, the usual figure stays COCO's, which counts 20 detections."""
    boxes, classes = grid(count), np.full(count, 2)
    points = np.repeat(boxes[:, None, :2] + 0.02, 5, 1)
    ones, no_crowd = np.ones(count), np.zeros(count, bool)
    truth = Instances(
        boxes=boxes, classes=classes, weights=ones, is_crowd=no_crowd, keypoints=points
    )
    found = Detections(boxes=boxes, classes=classes, scores=ones, keypoints=points[:, :3])
    ours = keypoint_metrics([(ScoredImage(SIZE, truth, found), np.zeros(count))], POINTS, CONFIG)
    assert ours["Keypoints_Precision/mAP ByCategory/person"] == pytest.approx(expected)
    assert ours.get("Keypoints_Precision/mAP (all detections) ByCategory/person") == of_all
