"""Training is given the picture that predict reads, with its labels on their objects."""

from dataclasses import replace

import numpy as np
import pytest
import tensorflow as tf

from harness.inputs.loading import Loader
from harness.inputs.preprocess import Preprocessor
from harness.records.cache import open_record_file
from harness.records.dataset import Dataset
from harness.records.masks import MaskKind
from tests.inputs.test_decoding import WINDOWS, loader_for, smooth
from tests.records.photo_forms import FORMS, UPRIGHT, tagged
from tests.records.support import write
from tests.records.turned import BOX, MASK, turned_record
from tests.support import encode, one_box, small_config

pytestmark = pytest.mark.tensorflow


def test_turned_and_deep_images_reach_the_model_upright_and_bright(tmp_path):
    records = [turned_record(n, drawn) for n in (5, 6, 7, 8) for drawn in ("stored", "turned")]
    for name in ("12-bits.png", "12-bit-colour.png", "exif.webp", "exif.jpg"):
        records.append(turned_record(6, "turned") | {"image/encoded": [FORMS[name]]})
    file = open_record_file(str(write(tmp_path / "a.record", records)))
    dataset = Dataset([file], None, 1, mask_kind=MaskKind.PNG_MASKS)
    config = small_config(
        "model.ssd.image_resizer={ fixed_shape_resizer { height: 48 width: 64 } }"
    )
    plain = Preprocessor.for_config(config)
    spec = replace(plain.instances, masks=tf.TensorSpec([None] * 4, tf.uint8))
    preprocessor = replace(plain, instances=spec)
    loader = Loader(dataset, preprocessor, len(records))
    batch = loader.load(loader.plan(range(len(records)))).batch
    for row in range(len(records)):
        np.testing.assert_allclose(
            preprocessor.to_pixels(batch.images[row].numpy()), UPRIGHT, atol=1
        )
        np.testing.assert_allclose(batch.instances.boxes[row], [BOX], atol=1e-6)
        np.testing.assert_array_equal(batch.instances.masks[row], [MASK])


def test_a_turned_jpeg_is_decoded_in_windows_and_at_a_reduced_scale(project):
    upright, size = np.asarray(smooth(1504, 1008)), {"width": [1504], "height": [1008]}
    files = [encode(upright, "JPEG"), *(tagged(upright, n, "JPEG") for n in (5, 6, 7, 8))]
    project.write_train({n: one_box(encoded=[data], **size) for n, data in enumerate(files)}, 5)
    job = project.job(WINDOWS)
    loader, preprocessor = loader_for(job), Preprocessor.for_config(job.config)
    assert job.is_reduced.all() and not loader.needs_pillow.any()
    batches = (loader.load(loader.plan([n] * 8)).batch.images.numpy() for n in range(5))
    expected, *turned = (np.float32(preprocessor.to_pixels(images)) for images in batches)
    for images in turned:
        assert np.abs(images - expected).mean() < 2
