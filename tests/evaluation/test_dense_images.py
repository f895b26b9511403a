"""A perfect model on an image of 150 objects, of which COCO's own metrics count 100."""

import json

import pytest

from harness.evaluation.metrics.names import MAP
from harness.tools.report.analysis import Analysis, Split
from tests.evaluation.support import NAMES, grid, image
from tests.support import SHARED, needs_shared, run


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
