"""The OD API's checkpoint scores here what it scores there, by every metric."""

import json

import pytest

from tests.reference.support import TRAINING
from tests.support import SHARED, needs_shared, run, slow

pytestmark = [pytest.mark.tensorflow, needs_shared]

SETS = "coco_detection_metrics, pascal_voc_detection_metrics, weighted_pascal_voc_detection_metrics"


@slow
def test_coco_pascal_and_each_class():
    outcome = run(
        "eval",
        f"--pipeline={SHARED}/bccd/ssd_fpnlite_256.config",
        f"--checkpoint={SHARED}/bccd/od_api_run/ckpt-7",
        f"--set=eval_config.metrics_set=[{SETS}]",
        "--set=eval_config.include_metrics_per_category=true",
        "--gpus=0",
        "--format=json",
    )
    assert outcome.code == 0, outcome.err
    metrics = json.loads(outcome.out)["metrics"]
    expected = json.loads((TRAINING / "bccd_metrics.json").read_text())
    assert {name: metrics[name] for name in expected} == pytest.approx(expected, abs=1e-6)
