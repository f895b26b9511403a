from pathlib import Path

import pytest

from harness.evaluation.analysis.diagnosis import diagnose
from harness.evaluation.metrics.names import MAP, TOTAL_LOSS
from harness.findings.explanations import EVALUATION
from tests.evaluation.support import NAMES, A, B, C, D, image
from tests.support import small_config

OBJECTS = [(A, 1), (B, 2)]
RIGHT, SWAPPED = [(A, 1, 0.9), (B, 2, 0.8)], [(A, 2, 0.9), (B, 1, 0.8), (A, 1, 0.01)]
ASTRAY = [(C, 1, 0.03), (D, 2, 0.02)]
MODEL = small_config(
    "model.ssd.post_processing.batch_non_max_suppression.score_threshold=0.3"
).model


def diagnosis(detections, value=0.0, loss=1.0, probed=(1.0, 1.0)):
    metrics, images = {MAP: value, TOTAL_LOSS: loss}, [image(OBJECTS, detections)] * 5
    return diagnose(Path("ckpt-9"), 9, metrics, images, MODEL, NAMES, lambda: probed)


@pytest.mark.parametrize(
    ("detections", "facts", "cause", "evidence"),
    [
        ([], {}, "score_threshold of 0.3", "none in 5 of 5 images"),
        (SWAPPED, {}, "classes wrong", '"cat" is detected as "dog" 5 times'),
        (SWAPPED, {"value": 0.1}, "classes wrong", "lie on 10 of 10 objects"),
        (ASTRAY, {"probed": (3.0, 0.5)}, "batch norm", "3 with them, and 0.5 with"),
        ([], {"probed": (3.0, 0.5)}, "batch norm", "3 with them"),
        ([], {"loss": None}, "not finite", "NaN"),
        (ASTRAY, {}, "not learned", "0 of 10 objects, and the highest score is 0.03"),
        (ASTRAY, {"probed": None}, "not learned", "0 of 10 objects"),
    ],
)
def test_the_cause_follows_the_evidence(detections, facts, cause, evidence):
    [finding] = diagnosis(detections, **facts)
    assert cause in finding.message
    assert evidence in "\n".join(finding.details)
    assert (finding.file, finding.step, finding.code in EVALUATION) == ("ckpt-9", 9, True)


@pytest.mark.parametrize(("detections", "value"), [(RIGHT, 0.9), (RIGHT, 0.05), ([], None)])
def test_a_model_that_scores_or_has_nothing_to_score_gets_no_finding(detections, value):
    assert diagnosis(detections, value, probed=(3.0, 0.5)) == []


def test_a_model_without_suppression_is_not_told_to_change_it():
    model = small_config("model={ center_net { num_classes: 2 } }").model
    images = [image(OBJECTS, [])] * 5
    [finding] = diagnose(Path("ckpt-9"), 9, {MAP: 0.0}, images, model, NAMES, lambda: None)
    assert finding.message.endswith("the model detects nothing")
