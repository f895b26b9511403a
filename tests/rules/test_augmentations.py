import pytest

from harness.config.schema import message_class
from harness.rules.status import STATUS
from harness.specs.augmentations import AUGMENTATIONS, ORDERED, RANGES
from harness.specs.fields import REFUSED
from tests.support import grave

RANGE, CONFLICT = "value-out-of-range", "fields-conflict"
STEPS = message_class("PreprocessingStep").DESCRIPTOR.fields_by_name
SUPPORTED = [name for name in STEPS if STATUS[f"PreprocessingStep.{name}"].code != REFUSED]
AREAS = "min_area: 0.1 max_area: 1"
CROP = f"{AREAS} min_aspect_ratio: 0.5 max_aspect_ratio: 2"


def lint(project, step, **options):
    return project.lint(f"train_config.data_augmentation_options={{ {step} }}", **options)


def test_the_tables_name_only_what_exists():
    named = [(kind, name) for kind, fields in RANGES.items() for name in fields]
    named += [(kind, name) for kind, pairs in ORDERED.items() for pair in pairs for name in pair]
    assert all(name in message_class(kind).DESCRIPTOR.fields_by_name for kind, name in named)
    assert set(AUGMENTATIONS) <= set(STEPS)


@pytest.mark.parametrize(
    "step",
    [
        *(f"{name} {{}}" for name in SUPPORTED),
        "random_pad_image { min_image_height: 9 min_image_width: 9 pad_color: [0, 128, 255] }",
        "random_absolute_pad_image { pad_color: 128 }",
        "random_crop_pad_image { min_padded_size_ratio: [1, 1] }",
        f"ssd_random_crop {{ operations {{ {CROP} }} }}",
        f"ssd_random_crop_pad {{ operations {{ {CROP} max_padded_size_ratio: 2 }} }}",
        f"ssd_random_crop_fixed_aspect_ratio {{ operations {{ {AREAS} }} }}",
        "random_jitter_boxes { ratio: 2 jitter_mode: EXPAND_SYMMETRIC }",
        "random_jpeg_quality { min_jpeg_quality: 100 max_jpeg_quality: 101 }",
        "random_adjust_contrast { min_delta: 1 max_delta: 1 }",
        "random_adjust_brightness { max_delta: 1 }",
    ],
)
def test_sound_steps_pass(project, step):
    assert grave(lint(project, step)) == []


@pytest.mark.parametrize(
    ("step", "code", "words"),
    [
        ("autoaugment_image {}", "field-not-supported", "autoaugment_image"),
        ("random_pad_image { min_image_height: 9 }", CONFLICT, "without min_image_width"),
        ("random_pad_image { max_image_width: 9 }", CONFLICT, "without max_image_height"),
        ("random_pad_image { pad_color: [1, 2] }", RANGE, "pad_color has 2 values"),
        ("random_absolute_pad_image { pad_color: [0, 0, 256] }", RANGE, "pad_color is 256"),
        ("random_crop_pad_image { max_padded_size_ratio: 2 }", RANGE, "has 1 value"),
        (
            f"ssd_random_crop_pad {{ operations {{ {CROP} min_padded_size_ratio: [1, 1, 1] }} }}",
            RANGE,
            "has 3 values",
        ),
        (
            f"ssd_random_crop {{ operations {{ {AREAS} max_aspect_ratio: 2 }} }}",
            RANGE,
            "min_aspect_ratio is not set",
        ),
        ("random_crop_pad_image { min_area: 0.9 max_area: 0.5 }", RANGE, "min_area is 0.9"),
        ("random_distort_color { color_ordering: 2 }", RANGE, "color_ordering is 2"),
        ("random_patch_gaussian { min_patch_size: 0 }", RANGE, "min_patch_size is 0"),
        ("random_jpeg_quality { max_jpeg_quality: 102 }", RANGE, "max_jpeg_quality is 102"),
        ("random_square_crop_by_scale { num_scales: 0 }", RANGE, "num_scales is 0"),
        ("random_black_patches { size_to_image_ratio: 2 }", RANGE, "size_to_image_ratio is 2"),
        ("random_jitter_boxes { ratio: 1.5 }", RANGE, "ratio is 1.5"),
    ],
)
def test_what_would_break_a_run_is_an_error(project, step, code, words):
    [finding] = grave(lint(project, step))
    assert (finding.severity, finding.code) == ("error", code)
    assert words in finding.message
    assert grave(lint(project, step, training=False)) == []


@pytest.mark.parametrize(
    ("step", "code", "words"),
    [
        ("random_adjust_saturation { max_delta: 0.5 }", CONFLICT, "picks values from 0.5 to 0.8"),
        ("random_image_scale { min_scale_ratio: 3 }", CONFLICT, "picks values from 2 to 3"),
        ("random_adjust_brightness { max_delta: 32 }", RANGE, "write 0.13"),
        ("random_adjust_hue { max_delta: 18 }", RANGE, "write 0.05"),
    ],
)
def test_what_the_od_api_runs_though_it_cannot_be_meant_is_a_warning(project, step, code, words):
    [finding] = grave(lint(project, step))
    assert (finding.severity, finding.code) == ("warning", code)
    assert words in " ".join([finding.message, *finding.details])


@pytest.mark.parametrize(
    ("step", "differs"),
    [
        ("rgb_to_gray {}", True),
        ("random_square_crop_by_scale {}", True),
        ("ssd_random_crop_fixed_aspect_ratio { aspect_ratio: 2 }", True),
        ("ssd_random_crop_fixed_aspect_ratio { aspect_ratio: 1 }", False),
    ],
)
def test_a_difference_from_the_od_api_is_noted(project, step, differs):
    assert any(finding.code == "field-changed" for finding in lint(project, step)) == differs
