"""Each expected figure is worked out in the comment beside it. AP is the mean over 101 recalls."""

import pytest

from harness.evaluation.analysis.errors import (
    Judged,
    Verdict,
    at_score,
    best_threshold,
    error_costs,
    judge,
)
from harness.evaluation.analysis.suspects import find_suspects
from harness.evaluation.metrics.coco import CocoScorer
from tests.evaluation.support import MAP_50, A, B, C, D, image, random_images

HALF_OFF_A = [0, 0.2, 0.4, 0.6]  # IoU 1/3 with A, and 1/7 with B


def judged(*images):
    return Judged.joined(list(map(judge, images)))


def costs(*images):
    return {kind: cost for kind, cost in error_costs(judged(*images)).items() if cost}


def test_each_detection_gets_the_first_verdict_that_fits():
    found = [(A, 1), (A, 1), (HALF_OFF_A, 1), (B, 1), (HALF_OFF_A, 3), (C, 1), (D, 2), (D, 1)]
    scored = [(*row, 0.9 - 0.1 * n) for n, row in enumerate(found)]
    verdicts = judge(image([(A, 1), (B, 2), (D, 2, "crowd")], scored)).verdicts
    assert [Verdict(v).name.lower() for v in verdicts] == [
        "right", "duplicate", "poor_box", "wrong_class", "class_and_box", "background",
        "in_crowd", "background",
    ]  # fmt: skip


@pytest.mark.parametrize(
    ("objects", "detections", "expected"),
    [
        ([(A, 1)], [(A, 1, 0.9), (B, 1, 0.1)], {}),  # A false alarm below every hit is free.
        # Wrong, right: precision is 1/2 at every recall.
        ([(A, 1)], [(B, 1, 0.9), (A, 1, 0.8)], {"background": 1 / 2}),
        # Right, wrong, right: 1 at 51 recalls, and 2/3 at the other 50.
        ([(A, 1), (B, 1)], [(A, 1, 0.9), (A, 1, 0.8), (B, 1, 0.7)], {"duplicate": 50 / 303}),
        # Recall ends at 1/2, which covers 51 recalls.
        ([(A, 1), (B, 1)], [(A, 1, 0.9)], {"missed": 50 / 101}),
        # The dog's AP goes from 0 to 1, and the cat's from 1/2 to 1. The dog is not "missed".
        ([(A, 1), (B, 2)], [(B, 1, 0.9), (A, 1, 0.8)], {"wrong_class": 3 / 4}),
        # The better of two poor boxes finds the object, and the other goes: from 0 to 1.
        ([(A, 1)], [(HALF_OFF_A, 1, 0.9), (HALF_OFF_A, 1, 0.8)], {"poor_box": 1}),
        # The object is found already, so the poor box only goes: from 1/2 to 1.
        ([(A, 1)], [(HALF_OFF_A, 1, 0.9), (A, 1, 0.8)], {"poor_box": 1 / 2}),
        # The dog's AP goes from 1/2 to 1, and the cat's stays at 1.
        (
            [(A, 1), (C, 2)],
            [(HALF_OFF_A, 2, 0.9), (A, 1, 0.8), (C, 2, 0.7)],
            {"class_and_box": 1 / 4},
        ),
        ([(A, 1)], [], {"missed": 1}),
        ([], [(A, 1, 0.9)], {}),
    ],
)
def test_each_kind_costs_what_mending_it_would_gain(objects, detections, expected):
    assert costs(image(objects, detections)) == pytest.approx(expected)


def test_the_matches_are_cocos():
    from harness.evaluation.analysis.errors import _mean_precision

    images = list(random_images(30, classes=4, detections=40))
    every = judged(*images)
    order = (-every.scores).argsort(kind="stable")
    classes = (every.classes * (every.verdicts != Verdict.IN_CROWD))[order]
    ours = _mean_precision(classes, every.verdicts[order] == Verdict.RIGHT, every.object_classes)
    assert ours == pytest.approx(CocoScorer(4, images).metrics()[MAP_50])


def test_the_threshold_has_the_highest_pooled_f1():
    # Of 4 objects, by falling score: right, right, wrong, right, wrong, wrong.
    # F1 is 2 x right / (kept + 4): 2/5, 4/6, 4/7, 6/8, 6/9, 6/10.
    first = image([(A, 1), (B, 2)], [(A, 1, 0.9), (C, 2, 0.7), (B, 2, 0.6)])
    second = image([(A, 1), (B, 3)], [(A, 1, 0.8), (A, 1, 0.4), (B, 2, 0.2)])
    assert best_threshold(judged(first, second)) == (0.5, 3 / 4, 3 / 4, 3 / 4)
    assert at_score(judged(first, second), 0.5, class_id=2) == (0.5, 1 / 2, 1, 2 / 3)


def test_no_threshold_parts_equal_scores():
    # Keeping only the right one at 0.5 would give 1. All three at 0.5 give 4/6, as does 0.9 alone.
    found = [(A, 1, 0.9), (B, 1, 0.5), (C, 1, 0.5), (D, 1, 0.5)]
    assert best_threshold(judged(image([(A, 1), (B, 1)], found))) == (0.7, 1, 1 / 2, 2 / 3)


def test_with_nothing_right_it_is_the_default():
    for found in ([], [(B, 1, 0.9)]):
        assert best_threshold(judged(image([(A, 1)], found))) == (0.3, 0, 0, 0)


def test_no_other_threshold_does_better():
    every = judged(*random_images(20, classes=3, detections=20))
    best = max(at_score(every, score).f1 for score in set(every.scores))
    assert best_threshold(every).f1 == best


def test_planted_label_faults_are_suspected_and_unsure_mistakes_are_not():
    sound = image([(A, 1), (B, 2)], [(A, 1, 0.8), (B, 2, 0.8), (C, 1, 0.2), (A, 2, 0.1)])
    images = dict.fromkeys(range(10), sound) | {
        10: image([(A, 2)], [(A, 1, 0.95)]),
        11: image([], [(C, 2, 0.9)]),
        12: image([(D, 1)], []),
        13: image([(A, 2)], [(A, 1, 0.85), (A, 2, 0.8)]),  # The model itself is torn.
        14: image([(A, 1), (A, 2)], [(A, 1, 0.9), (A, 2, 0.2)]),  # one object on another
    }
    every = judged(*images.values())
    suspects = find_suspects(images, every, best_threshold(every))
    assert [(s.record_id, s.kind, s.labelled, s.detected) for s in suspects] == [
        (10, "wrong_class", 2, 1),
        (11, "unlabelled", 0, 2),
        (12, "nothing_there", 1, 0),
    ]
    poor = judged(images[10], images[11], images[12])
    assert find_suspects(images, poor, best_threshold(poor)) == []
