"""Each augmentation's outcomes are distributed as the OD API's are."""

import json

import numpy as np
import pytest

from tests.compatibility.internals import training_inputs
from tests.model_blocks import QUICKEST
from tests.reference.support import TRAINING, reference_record
from tests.support import needs_shared, slow

pytestmark = [pytest.mark.tensorflow, needs_shared]

STANDARD_ERRORS = 4
PIXEL_FIGURES = {"red", "green", "blue", "pixel_std", "green_in_boxes"}
# docs/reference/augmentations.md declares that their pixels differ.
OTHER_PIXELS = "random_square_crop_by_scale", "random_pad_image {}"
QUICK = "random_horizontal_flip {}", "ssd_random_crop {}", "random_scale_crop_and_pad_to_square"


def references():
    path = TRAINING / "augmentations.json"
    return [
        pytest.param(
            case,
            id=f"{number}-{case['step'].split()[0]}",
            marks=() if case["step"].startswith(QUICK) else slow,
        )
        for number, case in enumerate(json.loads(path.read_text()) if path.exists() else [])
    ] or [None]


def figures_of(drawn):
    pixels, boxes = (np.float64(drawn.image) + 1) * 127.5, drawn.boxes  # MobileNet takes -1 to 1.
    height, width, _ = pixels.shape
    y, x = ((np.arange(side) + 0.5) / side for side in (height, width))
    is_inside = np.zeros((height, width), bool)
    for top, left, bottom, right in boxes:
        is_inside |= np.outer((top < y) & (y < bottom), (left < x) & (x < right))

    def mean(values):
        return values.mean() if values.size else 0.0

    return {
        "height": height,
        "width": width,
        **dict(zip(("red", "green", "blue"), pixels.mean((0, 1)), strict=True)),
        "pixel_std": pixels.std(),
        "green_in_boxes": mean(pixels[is_inside, 1]),
        "boxes": len(boxes),
        "label_sum": drawn.classes.sum(),
        "centre_y": mean(boxes[:, 0::2]),
        "centre_x": mean(boxes[:, 1::2]),
        "area": mean(np.prod(boxes[:, 2:] - boxes[:, :2], 1)),
    }


@pytest.mark.parametrize("case", references())
def test_the_means_of_twelve_figures(project, case):
    project.write_train({0: reference_record(0, every=3)}, count=1)
    overrides = (
        QUICKEST,
        "model.ssd.image_resizer={ identity_resizer {} }",
        "train_config.batch_size=1",
        f"train_config.data_augmentation_options={{ {case['step']} }}",
    )
    draws = list(map(figures_of, training_inputs(project, overrides, case["draws"], seed=0)))
    for name, expected in case["figures"].items():
        values = np.float64([draw[name] for draw in draws])
        error = np.hypot(values.std(), expected["std"]) / np.sqrt(len(values))
        allowed = max(STANDARD_ERRORS * error, 1e-4 * abs(expected["mean"]))
        if name in PIXEL_FIGURES and case["step"].startswith(OTHER_PIXELS):
            allowed += 0.1 * expected["mean"]
        assert abs(values.mean() - expected["mean"]) <= allowed, name
