import numpy as np
import pytest
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from harness.evaluation.metrics import coco
from harness.evaluation.metrics.coco import CocoScorer
from harness.evaluation.metrics.names import MAP, metric_lines
from tests.evaluation.support import MAP_50, grid, image, random_images

BOXES = np.float32([[0, 0, 0.5, 0.5], [0.5, 0.5, 1, 1]])


def score(boxes, classes, flag="", size=(400, 400)):
    scorer = CocoScorer(num_classes=3)
    detections = [(box, class_id, 1) for box, class_id in zip(boxes, classes, strict=True)]
    scorer.add(image([(BOXES[0], 1), (BOXES[1], 2, flag)], detections, size))
    return scorer.metrics()


@pytest.mark.parametrize(
    ("boxes", "classes", "expected"),
    [
        (BOXES, [1, 2], (1, 1)),
        (BOXES, [1, 3], (0.5, 0.5)),
        (BOXES - [0, 0, 0, 0.19], [1, 2], (0.3, 1)),  # an IoU of 0.62 passes 3 of 10 thresholds
        (BOXES[:0], [], (0, 0)),
    ],
)
def test_mean_average_precision(boxes, classes, expected):
    metrics = score(boxes, classes)
    assert (metrics[MAP], metrics[MAP_50]) == pytest.approx(expected)


@pytest.mark.parametrize(("flag", "expected"), [("crowd", 1), ("difficult", 0.5)])
def test_a_crowd_need_not_be_found_and_a_difficult_object_must(flag, expected):
    assert score(BOXES[:1], [1], flag)[MAP] == pytest.approx(expected)


def test_sizes_are_in_the_images_own_pixels_and_an_empty_one_is_not_a_number():
    lines = metric_lines(score(BOXES, [1, 2], size=(40, 40)))
    assert lines[3].split()[1:] == ["(small)", "1.0000"]
    assert lines[5].endswith("n/a: no large objects")


def by_pycocotools(images, classes, limit=100):
    """As its own demo runs it: all classes at once, with the results through `loadRes`."""
    truths, results = [], []
    for number, ((height, width), truth, found) in enumerate(images):

        def entry(box, label, number=number, height=height, width=width):
            top, left, bottom, right = box.tolist()
            bbox = [left * width, top * height, (right - left) * width, (bottom - top) * height]
            return {"image_id": number, "category_id": int(label), "bbox": bbox}

        for box, label, is_crowd in zip(truth.boxes, truth.classes, truth.is_crowd, strict=True):
            row = entry(box, label) | {"id": len(truths) + 1, "iscrowd": int(is_crowd)}
            truths.append(row | {"area": row["bbox"][2] * row["bbox"][3]})
        rows = zip(found.boxes, found.classes, found.scores.tolist(), strict=True)
        results += [entry(box, label) | {"score": value} for box, label, value in rows]
    labels = COCO()
    labels.dataset = {
        "info": {},
        "images": [{"id": number} for number in range(len(images))],
        "categories": [{"id": number + 1} for number in range(classes)],
        "annotations": truths,
    }
    labels.createIndex()
    evaluation = COCOeval(labels, labels.loadRes(results), "bbox")
    evaluation.params.maxDets = [1, 10, limit]
    evaluation.evaluate()
    evaluation.accumulate()
    evaluation.summarize()
    return evaluation


@pytest.mark.parametrize(("classes", "detections"), [(6, 30), (1, 120)])
def test_every_metric_and_each_classes_ap_are_those_of_pycocotools(classes, detections):
    images = [*random_images(25, classes, detections), image(), image([(BOXES[0], 1)])]
    images.append(image([(BOXES[0], classes + 1, "crowd")], [(BOXES[1], classes + 2, 0.9)]))
    expected, scorer = by_pycocotools(images, classes + 2), CocoScorer(classes + 2, images)
    assert expected.stats.min() > 0.01
    assert list(scorer.metrics().values()) == pytest.approx(expected.stats.tolist(), abs=1e-12)
    per_class = expected.eval["precision"][..., 0, -1].mean((0, 1))[:classes].tolist()
    found = [metrics[MAP] for metrics in scorer.by_class().values()]
    assert found == pytest.approx([*per_class, None, None], abs=1e-12)


def test_ties_and_borders_fall_as_in_pycocotools():
    """On a coarse grid, overlaps equal each other and the thresholds, and areas the size limits."""
    rng = np.random.default_rng(0)

    def boxes(count):
        corners, sides = rng.integers(0, 3, (count, 2)), rng.integers(1, 7, (count, 2))
        return np.hstack([corners, corners + sides]) / 8

    images = []
    for _ in range(40):
        objects = [(box, 1, rng.choice(["", "", "", "crowd"])) for box in boxes(8)]
        detections = [(box, 1, rng.integers(4) / 4) for box in boxes(14)]
        images.append(image(objects, detections, size=(128, 128)))
    expected = by_pycocotools(images, 1).stats.tolist()
    assert list(CocoScorer(1, images).metrics().values()) == pytest.approx(expected, abs=1e-12)


@pytest.mark.parametrize(("objects", "limit"), [(100, 100), (101, 1000), (240, 1000)])
def test_over_100_objects_every_detection_counts_and_up_to_100_cocos_limit_holds(objects, limit):
    rng, boxes = np.random.default_rng(0), grid(objects)
    found = [(box + rng.normal(0, 0.003, 4), 1, rng.random()) for box in [*boxes, *boxes]]
    images = [image([*((box, 1) for box in boxes), ([0, 0, 0.1, 0.1], 1, "crowd")], found)]
    theirs, ours = by_pycocotools(images, 1, limit), CocoScorer(1, images).metrics()
    expected = [theirs.eval["precision"][..., 0, -1].mean(), *theirs.stats[1:].tolist()]
    values = [-1 if value is None else value for value in ours.values()]
    assert values == pytest.approx(expected, abs=1e-12)
    assert ours[MAP_50] != pytest.approx(by_pycocotools(images, 1, 1100 - limit).stats[1], abs=0.01)


def test_matching_images_together_gives_what_matching_each_alone_gives(monkeypatch):
    images = [image(), *random_images(40, 3, 130, seed=5), image()]
    together = CocoScorer(3, images).by_class()
    for part in (1, 7):
        monkeypatch.setattr(coco, "_PART", part)
        assert CocoScorer(3, images).by_class() == together
