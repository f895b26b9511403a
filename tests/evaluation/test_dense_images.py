"""Images with hundreds or thousands of objects, of which COCO's own metrics count 100."""

import json
import tracemalloc

import numpy as np
import pytest

from harness.boxes import iou
from harness.evaluation.analysis.confusion import count_confusion
from harness.evaluation.metrics.names import MAP
from harness.tools.report.analysis import Analysis, Split
from tests.evaluation.support import NAMES, grid, image
from tests.support import SHARED, needs_shared, run
from tests.tiles import scattered


def test_the_reports_analysis_counts_every_object(project):
    dense = image([(box, 1) for box in grid(150)], [(box, 1, 0.9) for box in grid(150)])
    found = Analysis(Split("evaluation", project.job().eval_data, {0: dense}), None, NAMES)
    assert (found.map, found.threshold.recall, found.classes[0].objects) == (1, 1, 150)


@needs_shared
@pytest.mark.tensorflow
def test_eval_scores_and_writes_every_detection(tmp_path):
    case, written = SHARED / "cases/unwarned-more-objects-than-metrics-count", tmp_path / "all.json"
    outcome = run("eval", "--model", case / "model.onnx", "--detections", written, "--format=json")
    metrics = json.loads(outcome.out)["metrics"]
    assert metrics[MAP] == metrics["DetectionBoxes_Recall/AR@100"] == 1
    assert len(json.loads(written.read_text())) == 150


def test_thousands_of_objects_are_scored_in_memory_that_is_in_step(project):
    size = 3000, 3000
    boxes = (scattered(size, 8000) / 3000).tolist()
    dense = image([(box, 1) for box in boxes], [(box, 1, 0.9) for box in boxes[:6000]])
    split = Split("evaluation", project.job().eval_data, {0: dense})
    tracemalloc.start()
    found = Analysis(split, None, NAMES)
    figures = found.threshold.recall, round(found.map, 2), count_confusion([dense], 0.5)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert figures == (0.75, 0.75, {(1, 1): 6000, (1, 0): 2000})
    assert peak < 30e6  # One float for each pair would take 384 MB.


def test_every_two_boxes_that_overlap_are_paired():
    rng = np.random.RandomState(0)
    corners = rng.rand(2, 700, 2)
    true, found = np.concatenate([corners, corners + rng.rand(2, 700, 2) ** 8], -1).tolist()
    scored = image([(box, 1) for box in true], [(box, 1, 0.9) for box in found])
    pairs = scored.pairs(1e-9)
    expected = np.argwhere(iou(scored.detections.boxes[:, None], scored.truth.boxes) >= 1e-9)
    assert sorted(np.column_stack(pairs[:2]).tolist()) == expected.tolist()
