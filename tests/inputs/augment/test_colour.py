"""The parameters of the colour steps, against the standard library's colour model."""

import colorsys

import numpy as np
import pytest

from harness.inputs.augment import pixels
from tests.inputs.augment.test_every_kind import EVERY_STEP, assert_spans, outcomes, parsed, picture

pytestmark = pytest.mark.tensorflow

# Two pixels, mild enough that no step below clips them.
PIXELS = np.array([[90.0, 140, 110], [130, 100, 150]])
SWATCH = picture([])._replace(image=np.uint8([PIXELS]))


def results(step, count=60):
    return np.array([example.image[0] for example in outcomes(step, of=SWATCH, count=count)])


def hsv(pixels):
    return np.apply_along_axis(lambda pixel: colorsys.rgb_to_hsv(*pixel), -1, pixels)


def assert_one_draw_an_image(values, low, high):
    values = values.reshape(len(values), -1)
    assert np.ptp(values, axis=1).max() < 1e-3
    assert_spans(values, low, high)


@pytest.mark.parametrize(("setting", "limit"), [("", 51), ("max_delta: 0.1", 25.5)])
def test_brightness_adds_a_share_of_white(setting, limit):
    shifts = results(f"random_adjust_brightness {{{setting}}}") - PIXELS
    assert_one_draw_an_image(shifts, -limit, limit)


FACTORS = [("", 0.8, 1.25), ("min_delta: 0.2 max_delta: 2", 0.2, 2), ("max_delta: 0.5", 0.5, 0.8)]


@pytest.mark.parametrize(("setting", "low", "high"), FACTORS)
def test_contrast_scales_each_channel_about_its_mean(setting, low, high):
    distances = results(f"random_adjust_contrast {{{setting}}}") - PIXELS.mean(0)
    assert_one_draw_an_image(distances / (PIXELS - PIXELS.mean(0)), low, high)


@pytest.mark.parametrize(("setting", "low", "high"), FACTORS)
def test_saturation_is_scaled_alone(setting, low, high):
    factors = hsv(results(f"random_adjust_saturation {{{setting}}}")) / hsv(PIXELS)
    assert_one_draw_an_image(factors[..., 1], low, high)
    assert factors[..., [0, 2]] == pytest.approx(1, abs=1e-4)


@pytest.mark.parametrize(("setting", "limit"), [("", 0.02), ("max_delta: 0.15", 0.15)])
def test_hue_is_turned_alone(setting, limit):
    shifts = hsv(results(f"random_adjust_hue {{{setting}}}")) - hsv(PIXELS)
    assert_one_draw_an_image(shifts[..., 0], -limit, limit)
    assert shifts[..., 1:] == pytest.approx(0, abs=1e-3)


@pytest.mark.parametrize(
    ("ordering", "order"),
    [(0, "brightness saturation hue contrast"), (1, "brightness contrast saturation hue")],
)
def test_distort_color_chains_four_steps(ordering, order, monkeypatch):
    strengths = {
        "brightness": [32 / 255],
        "saturation": [0.5, 1.5],
        "hue": [0.2],
        "contrast": [0.5, 1.5],
    }
    calls, seeds = [], set()
    for name in strengths:

        def record(example, config, seed, name=name):
            calls.append((name, [value for _, value in config.ListFields()]))
            seeds.add(tuple(seed.numpy()))
            return example

        monkeypatch.setattr(pixels, name, record)
    [step] = parsed(f"random_distort_color {{ color_ordering: {ordering} }}")
    pixels.distort(SWATCH, step.random_distort_color, [0, 0])
    assert calls == [(name, pytest.approx(strengths[name])) for name in order.split()]
    assert len(seeds) == 4


def test_gamma():
    [pixels] = results("adjust_gamma { gamma: 0.5 gain: 1.4 }", count=1)
    assert pixels == pytest.approx(np.minimum(1.4 * np.sqrt(PIXELS * 255), 255), abs=1e-3)


@pytest.mark.parametrize(
    ("step", "counts"),
    [
        (EVERY_STEP["rgb_to_gray"], [100]),
        (EVERY_STEP["random_rgb_to_gray"], range(4, 18)),
        ("random_rgb_to_gray { probability: 0.8 }", range(70, 91)),
    ],
)
def test_how_often_the_luma_fills_all_three_channels(step, counts):
    luma = PIXELS @ [[0.2989], [0.587], [0.114]]
    assert sum(np.allclose(pixels, luma) for pixels in results(step, count=100)) in counts
