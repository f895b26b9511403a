"""Decoding only what is needed gives what decoding it all would."""

import numpy as np
import pytest
import tensorflow as tf
from PIL import Image

from harness.findings.reporter import FindingLog
from harness.inputs.augment import stages_of
from harness.inputs.loading import Loader
from harness.inputs.preprocess import Preprocessor
from harness.inputs.skips import Skips
from harness.inputs.streams import TrainingBatches
from harness.inputs.transforms import Example
from harness.sampling.shuffle import ShuffleSampler
from tests.support import encode, with_image

pytestmark = pytest.mark.tensorflow

WINDOWS = (
    "train_config.data_augmentation_options=[{ random_horizontal_flip {} },"
    " { random_crop_image { min_object_covered: 0 min_area: 0.3 } }, { random_vertical_flip {} },"
    " { random_crop_to_aspect_ratio { aspect_ratio: 1.1 } }, { random_adjust_contrast {} }]"
)


def smooth(width, height):
    noise = np.random.RandomState(0).randint(0, 255, (4, 5, 3), np.uint8)
    return Image.fromarray(noise).resize((width, height), Image.Resampling.BICUBIC)


def loader_for(job):
    steps = job.config.train_config.data_augmentation_options
    return Loader(
        job.train_data, Preprocessor.for_config(job.config), 8, steps, 1, None, job.is_reduced
    )


def test_a_window_has_the_pixels_and_boxes_of_the_whole_image_augmented(project):
    files = [
        encode(smooth(203, 151)),
        encode(smooth(203, 151), "JPEG"),
        encode(smooth(1503, 1001), "JPEG"),
    ]
    project.write_train(dict(enumerate(map(with_image, files))), len(files))
    job = project.job(WINDOWS)
    assert job.is_reduced.tolist() == [False, False, True]
    assert not project.job(WINDOWS, "harness.full_size_decoding=true").is_reduced.any()
    assert "decoding 1 large training JPEG" in project.train("--dry_run").out

    loader, preprocessor = loader_for(job), Preprocessor.for_config(job.config)
    for record, tolerance in enumerate((0, 0.1, 4)):  # in grey levels; 4 is under a pixel's shift
        batch, truth = (
            loader.load(loader.plan([record] * 8)).batch,
            job.train_data.instances(record),
        )
        whole = Example(tf.io.decode_image(files[record], 3), truth.map(tf.constant))
        for row in range(8):
            steps = job.config.train_config.data_augmentation_options
            expected = stages_of(whole, steps, 1, tf.constant(row, tf.int64))[-1]
            error = np.abs(batch.images[row] - preprocessor(expected.image)[0]).mean() * 127.5
            assert error <= tolerance + 1e-3
            np.testing.assert_allclose(
                batch.instances.boxes[row][batch.instances.classes[row] > 0],
                expected.instances.boxes,
                atol=1e-6,
            )


def test_damage_outside_the_window_is_found_on_the_first_visit(project):
    whole = encode(smooth(64, 1600), "JPEG")
    cut = whole[: -len(whole) // 20] + b"\xff\xd8\xff\xd9"
    project.write_train({0: with_image(cut)}, count=2)
    job = project.job("train_config.data_augmentation_options={ random_crop_to_aspect_ratio {} }")
    skips = Skips(job.train_data, FindingLog())
    loader = loader_for(job)
    batches = TrainingBatches(loader, ShuffleSampler(2, 0), skips)
    assert loader.load(loader.plan([0] * 8)).failed.numpy().all()
    assert set(batches.passed(None, 0).record_ids.numpy()) == {1}
    assert [(record, fault.code) for record, fault in skips.state()] == [(0, "image-undecodable")]

    loader.is_unchecked[0] = False
    assert not loader.load(loader.plan([0] * 8)).failed.numpy().all()
