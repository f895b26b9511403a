"""No tensor may pass 2^31 elements, where a GPU's kernels abort. Nothing large is computed."""

import math
import os
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf

from harness.evaluation.replicas import Batches
from harness.findings.reporter import SILENT, FindingLog
from harness.inputs.skips import Skips
from harness.models import shapes
from harness.models.architectures.faster_rcnn.second_stage import crop_features
from harness.planning.train_plan import TrainOptions, plan_training
from harness.rules import engine
from harness.runs.folder import RunFolder
from harness.runtime import process
from harness.runtime.devices import Devices
from harness.training import sizing
from harness.training.step import Learner
from tests.training.support import named, quick_project

pytestmark = pytest.mark.tensorflow

RESIZER = "model.ssd.image_resizer"
TUNING = "TF_CUDNN_USE_AUTOTUNE"


def largest_in(function, *specs):
    traced = tf.function(function, autograph=False).get_concrete_function(*specs)
    return shapes.largest_tensor(traced.graph)


def planned(project, *overrides, gpus=1):
    source, folder = engine.load(project.config, overrides), RunFolder(Path(os.devnull))
    return plan_training(source, TrainOptions(), Devices(gpus, on_gpu=True), folder, SILENT)


def test_the_gradient_of_the_crops_is_no_larger_than_they_are():
    def gradient(features, boxes):
        with tf.GradientTape() as tape:
            tape.watch(features)
            crops = crop_features([features], boxes, tf.constant([640, 640]), 14)
        return tape.gradient(crops, features)

    stock = tf.TensorSpec([64, 40, 40, 1024]), tf.TensorSpec([64, 64, 4])
    assert largest_in(gradient, *stock) == 64 * 64 * 14 * 14 * 1024


def test_a_tensor_inside_a_loop_is_counted():
    def in_loop(rows):
        return tf.map_fn(lambda row: tf.reduce_sum(row * row[:, None]), rows)

    assert largest_in(in_loop, tf.TensorSpec([2, 2**20])) == 2**40


def test_a_batch_past_the_limit_is_cut_evenly_whatever_the_config_asks(tmp_path):
    project, one = quick_project(tmp_path), 1025 * 1025 * 3  # the image, padded for a convolution
    size = f"{RESIZER}={{ fixed_shape_resizer {{ height: 1024 width: 1024 }} }}"
    plan = planned(project, size, "train_config.batch_size=3000", gpus=2)
    plan.job.config.harness.micro_batch_size = 800
    needs = sizing.footprint(plan, "float32", for_gpu=True, log=(log := FindingLog()))
    assert (needs.batch_size, needs.at_a_time) == (1500, 500)  # since 750 would be too many
    assert needs.largest_tensor == pytest.approx(500 * one, rel=0.01)
    [finding] = log.findings
    assert "750 images" in finding.message and "micro_batch_size=500" in str(finding.details)


def test_a_run_takes_the_parts_that_fit(tmp_path, monkeypatch):
    project, attempt, sizes = quick_project(tmp_path), Learner.attempt, []

    def watched(learner, batches, position, most):
        sizes.append(most)
        return attempt(learner, batches, position, most)

    monkeypatch.setattr(Learner, "attempt", watched)
    monkeypatch.setattr(sizing, "_FEWEST_PIXELS_TO_TRACE", 0)
    monkeypatch.setattr(shapes, "MOST_ELEMENTS", 10 * 48 * 48 * 3)
    assert project.train("--steps=2", "--set=train_config.batch_size=16").code == 0
    assert (sizes, len(named(project, "tensor-too-large"))) == ([8, 8], 1)


def test_evaluation_on_a_gpu_keeps_to_the_limit(tmp_path, monkeypatch):
    job = quick_project(tmp_path).job("eval_config.batch_size=16")
    ten = shapes.traced(job.config, shapes.Load(10, (48, 48), 3), training=False)
    monkeypatch.setattr(shapes, "MOST_ELEMENTS", shapes.largest_tensor(ten))
    batches = Batches(job.config, Skips(job.train_data, FindingLog()), on_gpu=True)
    assert [len(each.record_ids) for each in batches] == [10, 10, 4]


def test_buckets_are_sized_for_the_leftovers_of_an_epoch(project):
    resizer = (
        f"{RESIZER}={{ keep_aspect_ratio_resizer {{ min_dimension: 64 max_dimension: 128 }} }}"
    )
    plan = planned(project, resizer, "harness.aspect_buckets=4")
    canvases = plan.job.buckets.canvases
    assert sizing._largest_load(plan).canvas == tuple(np.max(canvases, 0))
    assert math.prod(np.max(canvases, 0)) > max(map(math.prod, canvases))


@pytest.mark.parametrize(
    ("most", "augmentation", "on_gpu", "setting"),
    [
        (2, "random_horizontal_flip", True, "0"),
        (24, "random_horizontal_flip", True, None),
        (24, "random_crop_image", True, "0"),
        (2, "random_crop_image", False, None),
    ],
)
def test_many_sizes_turn_cudnns_tuning_off_for_the_call(
    tmp_path, monkeypatch, most, augmentation, on_gpu, setting
):
    monkeypatch.delenv(TUNING, raising=False)
    monkeypatch.setattr(sizing, "MOST_TUNED_SIZES", most)
    plan = planned(
        quick_project(tmp_path),
        f"{RESIZER}={{ identity_resizer {{}} }}",
        "train_config.batch_size=1",
        f"train_config.data_augmentation_options=[{{ {augmentation} {{}} }}]",
    )
    with process.borrowed():
        sizing.suit_convolutions(replace(plan, devices=Devices(1, on_gpu)))
        assert os.environ.get(TUNING) == setting
    assert TUNING not in os.environ


@pytest.mark.parametrize(("theirs", "during"), [(None, "0"), ("1", "1")])
def test_so_do_evaluations_many_sizes_unless_the_user_chose(tmp_path, monkeypatch, theirs, during):
    monkeypatch.delenv(TUNING, raising=False)
    if theirs:
        monkeypatch.setenv(TUNING, theirs)
    monkeypatch.setattr("harness.evaluation.replicas.MOST_TUNED_SIZES", 2)
    free = f"{RESIZER}={{ identity_resizer {{}} }}", "train_config.batch_size=1"
    job = quick_project(tmp_path).job(*free, "harness.micro_batch_size=1")
    batches = Batches(job.config, Skips(job.train_data, FindingLog()), on_gpu=True)
    assert {os.environ.get(TUNING) for _ in batches} == {during}
    assert os.environ.get(TUNING) == theirs
