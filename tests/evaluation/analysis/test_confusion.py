from collections import Counter

import numpy as np

from harness.evaluation.analysis.confusion import NOTHING, count_confusion, draw_confusion
from tests.evaluation.support import NAMES, A, B, C, D, image


def test_each_object_and_each_confident_detection_counts_once():
    images = [
        image([(A, 1), (B, 2), (C, 3)], [(A, 1, 0.9), (A, 2, 0.8), (B, 1, 0.7), (C, 3, 0.4)]),
        image([(A, 1, "crowd"), (B, 2, "difficult")], [([0, 0, 0.1, 0.1], 1, 0.9), (D, 3, 0.9)]),
        image([], [(A, 3, 0.9)]),
    ]
    expected = {(1, 1): 1, (NOTHING, 2): 1, (2, 1): 1, (3, NOTHING): 1, (NOTHING, 3): 2}
    assert count_confusion(images, 0.5) == expected


def test_two_objects_in_one_place_are_not_taken_for_each_other():
    pair = image([(A, 1), (A, 2)], [(A, 2, 0.9), (A, 1, 0.8)])
    assert count_confusion([pair], 0.5) == {(1, 1): 1, (2, 2): 1}


def shades(picture):
    """Whether any pixel is plainly red, and whether any is plainly green."""
    lead = picture[..., 0].astype(int) - picture[..., 1]
    return bool((lead > 50).any()), bool((lead < -50).any())


def test_right_answers_are_green_and_mistakes_red():
    assert shades(draw_confusion(Counter({(1, 1): 5}), NAMES, 0.5)) == (False, True)
    assert shades(draw_confusion(Counter({(1, 2): 5}), NAMES, 0.5)) == (True, False)
    assert shades(draw_confusion(Counter(), NAMES, 0.5)) == (False, False)


def test_of_600_classes_it_shows_those_with_mistakes_at_a_size_that_fits_a_screen():
    names = {n: f"猫 <b>{n}</b> " * 20 for n in range(1, 601)}
    right = Counter({(n, n): 9 for n in names})
    picture = draw_confusion(right + Counter({(598, 599): 9}), names, 0.5)
    assert shades(picture) == (True, True)
    assert max(picture.shape) < 1100
    # Had the two been folded into the other classes, this would look the same.
    assert not np.array_equal(picture, draw_confusion(right + Counter({(599, 598): 9}), names, 0.5))
