import numpy as np
import pytest
from PIL import ImageFont

from harness.images.drawing import draw_boxes, draw_in_place
from harness.structures import Detections

FOUND = Detections(boxes=[(0.5, 0.25, 0.9, 0.75)], classes=[1], scores=[0.5])


def test_a_box_is_drawn_where_it_is_and_the_rest_keeps_its_colour():
    pixels = np.full((200, 400, 3), (200, 30, 30), np.uint8)
    picture = draw_boxes(pixels, FOUND, {1: "été\n猫"})
    is_drawn = (picture != pixels).any(-1)
    assert np.flatnonzero(is_drawn[140]).tolist() == [100, 101, 299, 300]
    assert np.flatnonzero(is_drawn[:, 280]).tolist() == [100, 101, 179, 180]


@pytest.mark.parametrize("seed", range(6))
def test_drawing_band_by_band_gives_the_same_picture(monkeypatch, seed):
    monkeypatch.setattr("harness.images.drawing._BAND_PIXELS", 300 * 37)
    random = np.random.default_rng(seed)
    corners = random.uniform(-0.05, 0.9, (seed * 4, 2))
    points = {
        "keypoints": random.random((seed * 4, 3, 2)),
        "keypoint_scores": np.ones((seed * 4, 3)),
    }
    found = Detections(
        boxes=np.hstack([corners, corners + random.uniform(0, 0.3, corners.shape)]),
        classes=random.integers(1, 3, len(corners)),
        scores=random.random(len(corners)),
        **[{}, {"masks": random.random((seed * 4, 5, 5))}, points][seed % 3],
    )
    pixels, names = random.integers(0, 256, (500, 300, 3), np.uint8), {1: "gap", 2: "Thing"}
    whole = draw_boxes(pixels, found, names, keep_size=True)
    assert (whole != pixels).any() == bool(seed)
    draw_in_place(pixels, found, names)
    np.testing.assert_array_equal(pixels, whole)


def test_accents_are_drawn_where_the_system_has_a_font_for_them():
    try:
        ImageFont.truetype("DejaVuSans.ttf")
    except OSError:
        pytest.skip("DejaVu Sans is not installed")
    pixels = np.zeros((320, 320, 3), np.uint8)
    acute, grave = (draw_boxes(pixels, FOUND, {1: name}) for name in "éè")
    assert (acute != grave).any()
