import json

import numpy as np
import pytest
from google.protobuf import text_format
from hypothesis import given
from hypothesis import strategies as st

from harness.config.schema import message_class
from harness.inputs.preprocess import Preprocessor
from harness.specs.backbones import PixelScale
from harness.specs.resizers import build_resizer
from tests.model_blocks import FASTER_RCNN_FPN
from tests.support import SHARED, shared_cases, small_config

pytestmark = pytest.mark.tensorflow

UNSCALED = PixelScale((0.0,) * 3, (1.0,) * 3)


def resizer_of(text):
    return build_resizer(text_format.Parse(text, message_class("ImageResizer")()))


def reference():
    return json.loads((SHARED / "reference/resizers.json").read_text())


@pytest.mark.parametrize("case", shared_cases(reference, lambda case: case["config"][:20]))
def test_the_od_apis_resizers(case):
    resizer, size = resizer_of(case["config"]), tuple(case["input_size"][:2])
    pixels = np.dstack([*np.indices(size), np.full(size, 100)]).astype(np.float32)
    image, true_size = (tensor.numpy() for tensor in Preprocessor(resizer, UNSCALED)(pixels))
    assert list(image.shape) == [*resizer.padded(size), resizer.channels] == case["output_size"]
    assert list(true_size) == list(resizer.resized(size)) == case["true_size"][:2]
    assert image[tuple(true_size - 1)] == pytest.approx(case["last_true_pixel"], abs=1e-2)
    assert image[-1, -1] == pytest.approx(case["last_pixel"], abs=1e-2)


@given(
    st.sampled_from(
        [
            "keep_aspect_ratio_resizer { min_dimension: 30 max_dimension: 50 }",
            "keep_aspect_ratio_resizer { min_dimension: 7 max_dimension: 9 resize_method: AREA"
            " pad_to_max_dimension: true convert_to_grayscale: true }",
            "conditional_shape_resizer { condition: GREATER size_threshold: 41 }",
            "conditional_shape_resizer { condition: SMALLER size_threshold: 11 }",
            "fixed_shape_resizer { height: 5 width: 6 resize_method: NEAREST_NEIGHBOR }",
            "fixed_shape_resizer { height: 5 width: 6 resize_method: BICUBIC }",
            "pad_to_multiple_resizer { multiple: 7 }",
            "identity_resizer {}",
        ]
    ),
    st.tuples(st.integers(1, 200), st.integers(1, 200)),
)
def test_lint_and_the_pipeline_agree_on_every_size(text, size):
    resizer = resizer_of(text)
    image, true_size = Preprocessor(resizer, UNSCALED)(np.zeros((*size, 3), np.uint8))
    assert tuple(true_size.numpy()) == resizer.resized(size)
    assert tuple(image.shape) == (*resizer.padded(size), resizer.channels)


def for_model(resizer):
    return Preprocessor.for_config(small_config(f"model.ssd.image_resizer={{{resizer}}}"))


def test_ssd_normalises_and_then_pads():
    preprocessor = for_model(
        "keep_aspect_ratio_resizer { min_dimension: 4 max_dimension: 4"
        " pad_to_max_dimension: true per_channel_pad_value: [0.5, 0, -1] }"
    )
    pixels = np.full((2, 4, 3), (255, 0, 51), np.uint8)
    image = preprocessor(pixels)[0].numpy()
    assert image[1, 3] == pytest.approx([1, -1, -0.6])
    assert image[2, 0].tolist() == [0.5, 0, -1]
    assert (preprocessor.to_pixels(image)[:2] == pixels).all()


def test_a_free_size_is_padded_to_the_pyramids_stride():
    image, true_size = for_model("identity_resizer {}")(np.zeros((33, 64, 3), np.uint8))
    assert (image.shape, true_size.numpy().tolist()) == ((64, 64, 3), [33, 64])


def test_faster_rcnn_pads_and_then_normalises():
    preprocessor = Preprocessor.for_config(small_config(FASTER_RCNN_FPN))
    image = preprocessor(np.full((2, 4, 3), 200, np.uint8))[0].numpy()
    assert image[-1, -1] == pytest.approx([-123.68, -116.779, -103.939])
