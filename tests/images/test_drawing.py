import numpy as np
import pytest
from PIL import ImageFont

from harness.images.drawing import draw_boxes
from harness.structures import Detections

FOUND = Detections(boxes=[(0.5, 0.25, 0.9, 0.75)], classes=[1], scores=[0.5])


def test_a_box_is_drawn_where_it_is_and_the_rest_keeps_its_colour():
    pixels = np.full((200, 400, 3), (200, 30, 30), np.uint8)
    picture = draw_boxes(pixels, FOUND, {1: "été\n猫"})
    is_drawn = (picture != pixels).any(-1)
    assert np.flatnonzero(is_drawn[140]).tolist() == [100, 101, 299, 300]
    assert np.flatnonzero(is_drawn[:, 280]).tolist() == [100, 101, 179, 180]


def test_accents_are_drawn_where_the_system_has_a_font_for_them():
    try:
        ImageFont.truetype("DejaVuSans.ttf")
    except OSError:
        pytest.skip("DejaVu Sans is not installed")
    pixels = np.zeros((320, 320, 3), np.uint8)
    acute, grave = (draw_boxes(pixels, FOUND, {1: name}) for name in "éè")
    assert (acute != grave).any()
