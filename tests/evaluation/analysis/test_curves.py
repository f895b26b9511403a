import pytest

from harness.evaluation.metrics.pascal import precision_recall, rank
from tests.evaluation.support import NAMES, A, B, C, D, image


def test_recall_counts_the_objects_that_nothing_found_and_a_crowd_counts_neither_way():
    inside_crowd = [0.6, 0.6, 0.7, 0.7]
    objects = [(A, 1), (B, 1), (C, 2), (D, 1, "crowd")]
    detections = [(A, 1, 0.905), (C, 1, 0.605), (inside_crowd, 1, 0.8), (C, 2, 0.305)]
    curves = precision_recall(rank([image(objects, detections)], crowds=True), NAMES)
    assert list(curves) == ["PR/all classes", "PR/class/cat", "PR/class/dog"]
    cat = curves["PR/class/cat"]
    assert cat[:, 60].tolist() == [1, 1, 0, 1, 0.5, 0.5]
    assert cat[:, 61].tolist() == [1, 0, 1, 1, 1, 0.5]
    assert curves["PR/all classes"][4:, 0] == pytest.approx([2 / 3, 2 / 3])


def test_of_many_classes_the_commonest_get_curves_and_logits_are_clipped():
    names = {n: f"c{n}" for n in range(1, 601)}
    objects = [(A, n) for n in names] + [(B, 599)]
    curves = precision_recall(
        rank([image(objects, [(B, 599, 7), (A, 599, -3)])], crowds=True), names
    )
    assert len(curves) == 21
    assert curves["PR/class/c599"][0, [0, -1]].tolist() == [2, 1]
