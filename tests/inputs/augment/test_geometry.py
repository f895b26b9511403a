"""The parameters of the steps that move pixels."""

import numpy as np
import pytest
import tensorflow as tf

from harness.inputs.augment import function_of, geometry
from harness.specs.augmentations import AUGMENTATIONS
from tests.inputs.augment.test_every_kind import (
    EVERY_STEP,
    HEIGHT,
    SMALL_CROP,
    WIDTH,
    assert_spans,
    extent,
    in_pixels,
    outcomes,
    parsed,
    picture,
    sizes,
)

pytestmark = pytest.mark.tensorflow

WHOLE = picture([[0, 0, HEIGHT, WIDTH]])  # Its box shows where the image went.
RAMP = WHOLE._replace(image=np.tile(np.uint8(4 * np.arange(WIDTH))[:, None], (HEIGHT, 1, 3)))


def areas(boxes):
    return np.prod(boxes[:, 2:] - boxes[:, :2], 1)


def operation(area, more="min_aspect_ratio: 1.5 max_aspect_ratio: 1.5"):
    return f"operations {{ min_area: {area - 0.02} max_area: {area + 0.02} {more} }}"


@pytest.mark.parametrize(
    ("kind", "move"),
    [
        ("random_horizontal_flip", np.fliplr),
        ("random_vertical_flip", np.flipud),
        ("random_rotation90", np.rot90),
    ],
)
@pytest.mark.parametrize(
    ("setting", "counts"), [("probability: 0", [0]), ("", range(12, 29)), ("probability: 1", [40])]
)
def test_how_often_it_flips_or_turns(kind, move, setting, counts):
    examples = outcomes(f"{kind} {{{setting}}}")
    assert sum(np.array_equal(e.image, move(picture().image)) for e in examples) in counts


def test_image_scale_keeps_the_shape_and_aligns_the_corners():
    examples = outcomes(EVERY_STEP["random_image_scale"], of=RAMP)
    heights, widths = sizes(examples).T
    assert_spans(widths / WIDTH, 0.5, 2)
    assert heights == pytest.approx(widths * HEIGHT / WIDTH, abs=1)
    for example in examples:
        ramp = np.linspace(0, RAMP.image.max(), example.image.shape[1])
        assert example.image[0, :, 0] == pytest.approx(ramp, abs=1e-3)


def test_scaling_into_a_square_pads_below_and_to_the_right():
    step = "random_scale_crop_and_pad_to_square { output_size: 100 scale_min: 0.3 scale_max: 0.9 }"
    examples = outcomes(step, of=WHOLE)
    assert (sizes(examples) == 100).all()
    places = np.array([extent(example.image.any(-1)) for example in examples])
    assert not places[:, :2].any()
    assert_spans(places[:, 3], 30, 90)
    assert places[:, 2] == pytest.approx(places[:, 3] * HEIGHT / WIDTH, abs=1)


def test_scaling_beyond_the_square_crops_anywhere():
    step = "random_scale_crop_and_pad_to_square { output_size: 60 scale_min: 2 scale_max: 2 }"
    rows = np.array([example.image[0, :, 0] for example in outcomes(step, of=RAMP)])
    assert np.diff(rows) == pytest.approx(2)
    assert_spans(rows[:, 0] / 2, 0, 59)


def test_a_crop_has_the_area_and_the_aspect_ratio_asked_for():
    step = f"random_crop_image {{ {SMALL_CROP} min_aspect_ratio: 1.5 max_aspect_ratio: 2.5 }}"
    heights, widths = sizes(outcomes(step, of=picture([]), count=100)).T
    assert_spans(heights * widths / (HEIGHT * WIDTH), 0.2, 0.5)
    assert (widths / heights).mean() == pytest.approx(2, abs=0.1)


@pytest.mark.parametrize(
    "start", [f"random_crop_image {{ {SMALL_CROP}", "random_crop_to_aspect_ratio {"]
)
def test_a_crop_drops_boxes_with_too_little_inside_and_may_leave_the_rest_unclipped(start):
    boxes = np.vstack(
        [e.instances.boxes for e in outcomes(start + " overlap_thresh: .6 clip_boxes: false}")]
    )
    assert 0.6 - 1e-6 <= min(areas(boxes.clip(0, 1)) / areas(boxes)) < 0.8


def test_random_coef_is_the_chance_of_no_crop():
    step = f"random_crop_image {{ {SMALL_CROP} random_coef: 0.75 }}"
    assert sum(e.image.shape == (HEIGHT, WIDTH, 3) for e in outcomes(step)) in range(22, 38)


@pytest.mark.parametrize(("ratio", "size"), [(1.29, (40, 52)), (1.5, (40, 60)), (3.5, (17, 60))])
def test_a_crop_to_an_aspect_ratio_is_the_largest_and_lies_anywhere(ratio, size):
    examples = outcomes(f"random_crop_to_aspect_ratio {{ aspect_ratio: {ratio} }}", of=RAMP)
    assert (sizes(examples) == size).all()
    assert {e.image[0, 0, 0] // 4 for e in examples} == set(range(WIDTH - size[1] + 1))


def test_a_square_crop_has_one_of_its_scales_and_a_centre_inside_the_halved_border():
    step = "random_square_crop_by_scale { scale_min: 2 scale_max: 3 num_scales: 3 max_border: 48 }"
    examples = outcomes(step, of=WHOLE, count=150)
    assert set(map(tuple, sizes(examples))) == {(120, 120), (150, 150), (180, 180)}
    centres = np.array([len(e.image) // 2 - in_pixels(e)[0, :2] for e in examples]).round()
    assert set(centres[:, 0]) == set(range(12, HEIGHT - 12 + 1))
    assert set(centres[:, 1]) == set(range(24, WIDTH - 24 + 1))
    assert all(e.image.sum() == WHOLE.image.sum() for e in examples)


@pytest.mark.parametrize(
    ("kind", "overlaps"),
    [
        ("ssd_random_crop", [0, 0.1, 0.3, 0.5, 0.7, 0.9, 1]),
        ("ssd_random_crop_fixed_aspect_ratio", [0, 0.1, 0.3, 0.5, 0.7, 0.9, 1]),
        ("ssd_random_crop_pad", [0.1, 0.3, 0.5, 0.7, 0.9, 1]),
    ],
)
def test_the_default_operations_are_the_od_apis(kind, overlaps, monkeypatch):
    offered = []
    monkeypatch.setattr(geometry, "one_of", lambda _, e, configs, __: offered.extend(configs) or e)
    example = tf.nest.map_structure(tf.constant, picture())
    function_of(AUGMENTATIONS[kind])(example, getattr(parsed(EVERY_STEP[kind])[0], kind), [0, 0])
    fields = "min_object_covered overlap_thresh min_aspect_ratio max_aspect_ratio min_area max_area"
    names = [*fields.split(), "random_coef", "clip_boxes"]
    found = np.array([[getattr(config, name) for name in names] for config in offered])
    assert found == pytest.approx(np.array([[s, s, 0.5, 2, 0.1, 1, 0.15, 1] for s in overlaps]))


def test_listed_operations_are_equally_likely():
    examples = outcomes(f"ssd_random_crop {{ {operation(0.2)} {operation(0.6)} }}", count=100)
    shares = list((sizes(examples).prod(1) / (HEIGHT * WIDTH)).round(1))
    assert set(shares) == {0.2, 0.6}
    assert shares.count(0.2) in range(38, 63)


def test_a_fixed_aspect_ratio_holds_for_images_that_are_left_whole_too():
    listed = operation(0.3, "random_coef: 0.5")
    step = f"ssd_random_crop_fixed_aspect_ratio {{ aspect_ratio: 2 {listed} }}"
    assert set(map(tuple, sizes(outcomes(step, count=20)))) == {(19, 38), (30, 60)}
    heights, widths = sizes(outcomes(EVERY_STEP["ssd_random_crop_fixed_aspect_ratio"])).T
    assert (heights == widths).all()


LIMITS = "min_image_height: 50 min_image_width: 9 max_image_height: 70 max_image_width: 90"
RATIOS = "min_padded_size_ratio: [1.5, 1] max_padded_size_ratio: [2, 1.5]"


@pytest.mark.parametrize(
    ("step", "heights", "widths"),
    [
        (EVERY_STEP["random_pad_image"], (40, 79), (60, 119)),
        (f"random_pad_image {{ {LIMITS} }}", (50, 69), (60, 89)),
        ("random_pad_image { min_image_height: 99 min_image_width: 99 }", (80, 80), (99, 119)),
        ("random_pad_image { max_image_height: 9 max_image_width: 9 }", (40, 40), (60, 60)),
        (EVERY_STEP["random_absolute_pad_image"], (40, 49), (60, 89)),
        ("random_absolute_pad_image {}", (40, 40), (60, 60)),
        (EVERY_STEP["random_crop_pad_image"], (40, 79), (60, 119)),
        (f"random_crop_pad_image {{ {SMALL_CROP} {RATIOS} }}", (60, 79), (60, 89)),
        (EVERY_STEP["ssd_random_crop_pad"], (40, 79), (60, 119)),
    ],
)
def test_the_sizes_of_the_canvas(step, heights, widths):
    found = sizes(outcomes(step, count=100))
    assert_spans(found[:, 0], *heights)
    assert_spans(found[:, 1], *widths)


def test_the_image_lies_anywhere_on_the_canvas():
    limits = "min_image_height: 44 max_image_height: 44 min_image_width: 66 max_image_width: 66"
    examples = outcomes(f"random_pad_image {{ {limits} }}", of=WHOLE)
    tops, lefts = np.array([in_pixels(example)[0, :2] for example in examples]).round().T
    assert (set(tops), set(lefts)) == (set(range(4)), set(range(6)))


SQUARE = "min_aspect_ratio: 1 max_aspect_ratio: 1"


@pytest.mark.parametrize(
    ("step", "colour"),
    [
        ("random_pad_image { pad_color: [1, 2, 3] }", [1, 2, 3]),
        ("random_absolute_pad_image { max_width_padding: 9 pad_color: 7 }", [7, 7, 7]),
        ("random_crop_pad_image { pad_color: [0, 0, 0] }", [0, 0, 0]),
        (f"ssd_random_crop_pad {{ {operation(0.3, f'{SQUARE} pad_color_g: 5')} }}", [0, 5, 0]),
        (EVERY_STEP["ssd_random_crop_pad"], [255, 0, 0]),
    ],
)
def test_the_colour_of_the_canvas(step, colour):
    pixels = np.vstack([e.image.reshape(-1, 3) for e in outcomes(step, of=WHOLE, count=4)])
    assert set(map(tuple, pixels)) == {(255, 0, 0), tuple(colour)}


def test_without_a_colour_the_canvas_has_the_mean_of_the_image():
    [example] = outcomes(EVERY_STEP["random_pad_image"], count=1)
    assert (example.image[-1, -1] == picture().image.mean((0, 1)).round()).all()
