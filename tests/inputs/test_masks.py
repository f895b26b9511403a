"""Masks through the loader: they stay on their objects, and a bad one is named."""

from dataclasses import replace

import numpy as np
import pytest
import tensorflow as tf
from PIL import Image

from harness.inputs.augment import stages_of
from harness.inputs.decoding import MaskReader, Origins
from harness.inputs.loading import Loader
from harness.inputs.preprocess import Preprocessor
from harness.records.cache import open_record_file
from harness.records.dataset import Dataset
from harness.records.example import CORNER_KEYS, IMAGE_KEY, LABEL_KEY, serialize
from harness.records.masks import MaskKind
from tests.inputs.augment.test_every_kind import EVERY_STEP, MOVING, RESAMPLING, parsed, picture
from tests.masks import with_masks
from tests.records.support import write
from tests.support import encode, small_config

pytestmark = pytest.mark.tensorflow


def lopsided():
    """As `picture`, with a corner cut off each object, so that any flip shows."""
    example = picture()
    example.image[4:9, 6:14] = example.image[24:28, 36:50] = (0, 0, 255)
    return example, np.uint8(example.image[..., :2] > 0).transpose(2, 0, 1)


def assert_on_their_objects(masks, classes, image, *, is_blurred):
    for mask, number in zip(masks, classes, strict=True):
        colour = image[..., number - 1]
        if is_blurred:  # Those pixels that are wholly of the object, or wholly not.
            assert mask[colour > 254].all()
            assert not mask[colour < 1].any()
        else:
            np.testing.assert_array_equal(mask, colour == 255)


@pytest.mark.parametrize("kind", MOVING)
def test_masks_follow_their_pixels(kind):
    example, masks = lopsided()
    example = tf.nest.map_structure(tf.constant, example)
    reader = MaskReader(serialize(with_masks({}, masks)), MaskKind.PNG_MASKS, example.size)
    instances = replace(example.instances, masks=example.instances.classes)
    example = example._replace(instances=instances, origins=Origins.whole(example.size))
    steps = parsed("random_rotation90 {}", EVERY_STEP[kind])
    for position in range(5):
        image, instances, origins = stages_of(example, steps, 0, tf.constant(position, "int64"))[-1]
        moved = reader.sample(instances.masks, origins).numpy()
        blurred = kind in RESAMPLING
        assert_on_their_objects(moved, instances.classes, image.numpy(), is_blurred=blurred)


@pytest.mark.parametrize(
    ("resizer", "kind"),
    [
        ("fixed_shape_resizer { height: 33 width: 90 }", MaskKind.NUMERICAL_MASKS),
        (
            "keep_aspect_ratio_resizer"
            " { min_dimension: 50 max_dimension: 90 pad_to_max_dimension: true }",
            MaskKind.PNG_MASKS,
        ),
        ("conditional_shape_resizer { condition: SMALLER size_threshold: 70 }", MaskKind.PNG_MASKS),
    ],
)
def test_a_batch_has_each_objects_mask_at_the_size_of_its_image(tmp_path, resizer, kind):
    example, masks = lopsided()
    boxes = np.vstack([[0.5, 0.5, 0.5, 0.9], example.instances.boxes])  # The first is left out.
    features = dict(zip(CORNER_KEYS, boxes.T.tolist(), strict=True))
    features |= {IMAGE_KEY: [encode(Image.fromarray(example.image))], LABEL_KEY: [3, 1, 2]}
    masks = np.concatenate([np.ones_like(masks[:1]), masks * 7])
    path = write(tmp_path / "a", [with_masks(features, masks, numerical=kind == 1)])
    dataset = Dataset([open_record_file(str(path))], None, 3, mask_kind=kind)
    plain = Preprocessor.for_config(small_config(f"model.ssd.image_resizer={{{resizer}}}"))
    spec = replace(plain.instances, masks=tf.TensorSpec([None] * 4, tf.uint8))
    preprocessor = replace(plain, instances=spec)
    crop = "random_crop_image { min_object_covered: 0.5 max_area: 0.5 }"
    loader = Loader(dataset, preprocessor, 1, parsed("random_horizontal_flip {}", crop))
    counts = set()
    for loaded in loader.stream((loader.plan([0], position) for position in range(12)), 12):
        instances, (height, width) = loaded.batch.instances.numpy()[0], loaded.batch.true_sizes[0]
        image = preprocessor.to_pixels(loaded.batch.images[0].numpy())[:height, :width]
        assert instances.masks.shape[1:] == loaded.batch.images.shape[1:3]
        real = instances.unpadded()
        inside = real.masks[:, :height, :width]
        assert instances.masks.max() == 1
        assert inside.sum() == instances.masks.sum()  # and so none in any padding
        assert_on_their_objects(inside, real.classes, image, is_blurred=True)
        counts.add(len(real))
    assert counts == {1, 2}
