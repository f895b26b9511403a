"""The parameters of the steps that damage pixels or blur the labels."""

import numpy as np
import pytest
import tensorflow as tf

from tests.inputs.augment.test_every_kind import (
    EVERY_STEP,
    HEIGHT,
    WIDTH,
    assert_spans,
    extent,
    in_pixels,
    outcomes,
    picture,
)

pytestmark = pytest.mark.tensorflow

GREY = picture()._replace(image=np.full((HEIGHT, WIDTH, 3), 128, np.uint8))


def test_every_value_of_every_pixel_gets_its_own_factor():
    [example] = outcomes("random_pixel_value_scale { minval: 0.5 maxval: 1.5 }", of=GREY, count=1)
    assert_spans(example.image / 128, 0.5, 1.5)
    assert len(np.unique(example.image)) > 0.99 * example.image.size


def test_a_black_patch_is_a_square_that_goes_by_the_short_side():
    step = "random_black_patches { max_black_patches: 1 probability: 1 size_to_image_ratio: 0.25 }"
    masks = [~example.image.any(-1) for example in outcomes(step, of=GREY, count=100)]
    places = np.array([extent(mask) for mask in masks])
    assert (places[:, 2:] - places[:, :2] == 10).all()
    assert {mask.sum() for mask in masks} == {100}
    assert_spans(places[:, 0], 0, 0.75 * HEIGHT)
    assert_spans(places[:, 1], 0, 0.75 * WIDTH)


@pytest.mark.parametrize(
    ("setting", "mean"),
    [("", 5), ("max_black_patches: 20 probability: 0.1", 2), ("max_black_patches: 0", 0)],
)
def test_each_black_patch_has_its_own_chance(setting, mean):
    examples = outcomes(f"random_black_patches {{{setting}}}", of=GREY, count=100)
    counts = [(example.image[..., 0] == 0).sum() / 4**2 for example in examples]
    assert np.mean(counts) == pytest.approx(mean, rel=0.2)
    assert np.std(counts) <= 2


def test_the_size_place_strength_and_chance_of_a_gaussian_patch():
    step = """random_patch_gaussian { min_patch_size: 10 max_patch_size: 13 random_coef: 0.25
        min_gaussian_stddev: 0.02 max_gaussian_stddev: 0.1 }"""
    noises = [example.image - 128 for example in outcomes(step, of=GREY, count=200)]
    noises = [noise for noise in noises if noise.any()]
    assert len(noises) in range(135, 166)
    places = np.array([extent(noise.any(-1)) for noise in noises])
    sides = places[:, 2:] - places[:, :2]
    is_whole = (places[:, :2] > 0).all(1) & (places[:, 2:] < [HEIGHT, WIDTH]).all(1)
    assert set(map(tuple, sides[is_whole])) == {(10, 10), (11, 11), (12, 12)}
    assert sides.min() == 5  # Only its centre has to be on the image.
    spreads = [noise[noise != 0].std() / 255 for noise in noises]
    assert np.percentile(spreads, [10, 90]) == pytest.approx([0.028, 0.092], abs=0.008)


@pytest.mark.parametrize(("limit", "qualities"), [(23, [20, 21, 22]), (20, [20])])
def test_jpeg_quality_stays_below_its_maximum(limit, qualities):
    step = (
        f"random_jpeg_quality {{ min_jpeg_quality: 20 max_jpeg_quality: {limit} random_coef: .75 }}"
    )
    whole = picture().image
    encoded = [tf.io.decode_jpeg(tf.io.encode_jpeg(whole, quality=q)).numpy() for q in qualities]
    found = [example.image.tobytes() for example in outcomes(step, count=100)]
    assert set(found) == {image.tobytes() for image in [whole, *encoded]}
    assert found.count(whole.tobytes()) in range(64, 87)


def test_an_image_too_long_for_jpeg_is_left_alone():
    long = picture([[0, 0, 1, 9]], (1, 70000))
    [example] = outcomes(EVERY_STEP["random_jpeg_quality"], of=long, count=1)
    assert (example.image == long.image).all()


@pytest.mark.parametrize(
    ("mode", "low", "high", "draws"),
    [
        ("DEFAULT", 0.6, 1.4, 4),
        ("EXPAND", 1, 1.4, 4),
        ("SHRINK", 0.6, 1, 4),
        ("EXPAND_SYMMETRIC", 1, 1.4, 2),
        ("SHRINK_SYMMETRIC", 0.6, 1, 2),
        ("EXPAND_SYMMETRIC_XY", 1, 1.4, 1),
        ("SHRINK_SYMMETRIC_XY", 0.6, 1, 1),
    ],
)
def test_jitter_scales_the_distances_from_the_centre(mode, low, high, draws):
    before = picture([[10, 10, 30, 50]])
    examples = outcomes(f"random_jitter_boxes {{ ratio: 0.4 jitter_mode: {mode} }}", of=before)
    assert all((example.image == before.image).all() for example in examples)
    factors = (np.vstack([in_pixels(e) for e in examples]) - [20, 30, 20, 30]) / [-10, -20, 10, 20]
    assert_spans(factors, low, high)
    assert np.linalg.matrix_rank(factors, tol=1e-3) == draws
    if draws < 4:
        assert factors[:, :2] == pytest.approx(factors[:, 2:], abs=1e-4)


@pytest.mark.parametrize(
    ("mode", "largest"),
    [
        ("EXPAND", [0, 16, 13, 44]),
        ("EXPAND_SYMMETRIC", [0, 16, 12, 44]),
        ("EXPAND_SYMMETRIC_XY", [0, 18, 12, 42]),
    ],
)
def test_a_symmetric_box_stops_growing_at_the_edge(mode, largest):
    step = f"random_jitter_boxes {{ ratio: 0.4 jitter_mode: {mode} }}"
    boxes = np.vstack([in_pixels(e) for e in outcomes(step, of=picture([[1, 20, 11, 40]]))])
    assert [*boxes[:, :2].min(0), *boxes[:, 2:].max(0)] == pytest.approx(largest, abs=0.3)


def test_jitter_inverts_no_box_whose_centre_a_crop_left_outside():
    crop = "random_crop_image { min_object_covered: 0 overlap_thresh: 0 clip_boxes: false }"
    jitter = "random_jitter_boxes { jitter_mode: EXPAND_SYMMETRIC_XY }"
    boxes = np.vstack([example.instances.boxes for example in outcomes(crop, jitter)])
    assert (boxes[:, :2] < boxes[:, 2:]).all()
