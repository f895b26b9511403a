from dataclasses import replace

import numpy as np
import pytest

from harness.exporting.checks import Checks
from harness.exporting.samples import Samples
from harness.findings.finding import HarnessError
from harness.structures import Detections, Instances
from tests.exporting.support import noise
from tests.support import codes

BOXES = np.float32([[0, 0, 0.4, 0.3], [0.5, 0.2, 0.9, 0.6]])
FOUND = Detections(boxes=BOXES, classes=np.int32([1, 2]), scores=np.float32([0.9, 0.6]))
NOTHING = FOUND[:0]
NEITHER = np.zeros(2, bool)
TRUTH = Instances(
    boxes=BOXES, classes=FOUND.classes, weights=np.ones(2), is_crowd=NEITHER, is_difficult=NEITHER
)
TURNED = replace(FOUND, boxes=BOXES[:, [1, 0, 3, 2]])


def checks(expected, truth=None):
    return Checks(lambda _: expected, Samples("noise", [lambda: (noise(99, 99), truth)]))


@pytest.mark.parametrize(
    ("expected", "actual"),
    [
        (FOUND, TURNED),
        (FOUND, replace(FOUND, classes=FOUND.classes + 1)),
        (FOUND, replace(FOUND, scores=FOUND.scores - 0.01)),
        (FOUND, replace(FOUND, scores=FOUND.scores * np.nan)),
        (FOUND, NOTHING),
        (NOTHING, FOUND),
    ],
)
def test_each_kind_of_difference_is_caught(expected, actual):
    with pytest.raises(HarnessError, match="does not match"):
        checks(expected).require_same("saved_model", lambda _: actual)


def test_a_model_stands_for_the_checkpoint_only_if_every_row_agrees():
    many = replace(FOUND[np.arange(50) % 2], scores=np.linspace(0.9, 0.1, 50, dtype=np.float32))
    assert checks(many).require_same("", lambda _: many[:30]).startswith("20 of the 20")
    assert [checks(many).is_exact(lambda _, n=n: many[:n]) for n in (30, 50)] == [False, True]
    assert not checks(NOTHING).is_exact(lambda _: NOTHING)


def test_rounding_may_choose_among_boxes_of_one_score():
    tied = np.float32([0.5, 0.5])
    verdict = checks(replace(FOUND, scores=tied)).require_same(
        "", lambda _: replace(TURNED, scores=tied)
    )
    assert verdict == "2 of the 2 best detections agree"


def test_a_runtime_may_round_a_faint_score_to_no_detection():
    faint = replace(FOUND, scores=np.float32([0.9, 2e-8]))
    assert checks(faint).require_same("", lambda _: faint[:1]).startswith("1 of the 1")
    assert checks(faint[:1]).require_same("", lambda _: faint).startswith("1 of the 1")
    with pytest.raises(HarnessError, match="only 1 of the 2"):
        checks(FOUND).require_same("", lambda _: faint)


def test_it_says_when_there_was_nothing_to_compare():
    assert "no detection was compared" in checks(NOTHING).require_same("", lambda _: NOTHING)


@pytest.mark.parametrize(
    ("truth", "int8", "warnings"),
    [(None, FOUND, []), (None, TURNED, ["int8-loses-accuracy"]), (TRUTH, TURNED, [])],
)
def test_int8_is_judged_by_agreement_only_where_it_cannot_be_scored(truth, int8, warnings):
    told = []
    checks(FOUND, truth).compare_int8("", lambda _: int8, told.extend)
    assert codes(told) == warnings


def test_boxes_without_area_agree_by_their_corners():
    flat = replace(FOUND, boxes=BOXES[:, [0, 1, 0, 3]])
    assert checks(flat).require_same("model.onnx", lambda _: flat).startswith("2 of the 2")
    with pytest.raises(HarnessError):
        checks(flat).require_same("model.onnx", lambda _: replace(flat, boxes=flat.boxes + 0.01))


def test_keypoints_must_agree_too():
    points = np.float32([[[0.1, 0.2]], [[0.6, 0.3]]])
    posed = replace(FOUND, keypoints=points)
    assert checks(posed).require_same("model.onnx", lambda _: posed).startswith("2 of the 2")
    for wrong in (FOUND, replace(FOUND, keypoints=points[..., ::-1])):
        with pytest.raises(HarnessError):
            checks(posed).require_same("model.onnx", lambda _, wrong=wrong: wrong)
