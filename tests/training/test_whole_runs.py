"""Runs as a user starts them."""

import json
import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import pytest
import tensorflow as tf
from PIL import Image
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from harness.evaluation.metrics.names import MAP
from harness.models.build import build_model
from harness.models.weights.loading import load_for_evaluation
from harness.runs.checkpoints import checkpoints_in
from harness.runs.journal import read_entries
from tests.evaluation.support import MAP_50, about
from tests.model_blocks import QUICKEST
from tests.support import Project, full_run, job_for, one_box, run, undecodable

pytestmark = pytest.mark.tensorflow

FLAGS = "--gpus=2", "--log_every=1", "--seed=5", "--max_bad_fraction=0.1", "--resizer_fix=pad"


def faulty_project(folder):
    project = Project(folder)
    project.rewrite(QUICKEST)
    project.run_folder = folder / "run [1]"
    project.edit(
        "fixed_shape_resizer { height: 48 width: 48",
        "keep_aspect_ratio_resizer { min_dimension: 64 max_dimension: 96",
    )
    project.edit("scales: 0.4", "scales: 0.25")  # of the larger canvas
    project.edit("num_steps: 6", "num_steps: 8 data_augmentation_options { random_crop_image {} }")
    project.write_train(
        {3: undecodable(3), 9: one_box(9, text=["Square"], filename=["<b>*9*</b>"])}
    )
    project.write_eval({1: undecodable(1001)})
    return project


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    project = faulty_project(tmp_path_factory.mktemp("finished"))
    text = project.config.read_text()
    outcome = project.train(
        *FLAGS, "--eval_every=5", "--checkpoint_every_n=3", "--keep_checkpoints=3"
    )
    assert outcome.code == 0, outcome.err
    assert project.config.read_text() == text
    return SimpleNamespace(project=project, folder=project.run_folder, **vars(outcome))


def test_exactly_the_steps_asked_for(finished):
    entries = finished.project.log("metrics")
    steps = [(e["step"], e["examples"], e["batch_size"]) for e in entries if "loss" in e]
    assert steps == [(step, 4 * step, 4) for step in range(1, 9)]
    assert [entry["step"] for entry in entries if "metrics" in entry] == [5, 8]
    assert "step 8/8  loss" in finished.err
    assert [prefix.name for prefix in checkpoints_in(finished.folder)] == [
        "ckpt-5",
        "ckpt-6",
        "ckpt-8",
    ]
    assert (
        (finished.folder / "checkpoint").read_text().startswith('model_checkpoint_path: "ckpt-8"')
    )


def test_the_patch_is_shown_and_saved(finished):
    for text in (
        finished.out,
        *((finished.folder / name).read_text() for name in ("patch.diff", "pipeline.config")),
    ):
        assert "max_dimension: 96 pad_to_max_dimension: true" in text
    record = json.loads((finished.folder / "run.json").read_text())
    assert record.items() >= {"format_version": 3, "seed": 5, "replicas": 2}.items()


def test_each_bad_record_is_named_once_and_counted(finished):
    named = [
        (e["code"], e["record"], e["filename"])
        for e in finished.project.log("findings")
        if "record" in e
    ]
    assert named == [
        ("label-unknown-text", 9, "<b>*9*</b>"),
        ("image-undecodable", 3, "image_3.jpg"),
        ("image-undecodable", 1, "image_1001.jpg"),
    ]
    assert [finished.err.count(name) for *_, name in named] == [1, 1, 1]
    assert "Scored 5 images (1 skipped)" in finished.out
    assert "Skipped 2 of 24 training records" in finished.out


def test_what_tensorboard_shows(finished):
    train, held_out = (
        EventAccumulator(str(finished.folder / name), {"tensors": 0}).Reload()
        for name in ("train", "eval")
    )

    def values(events, tag):
        return {event.step: tf.make_ndarray(event.tensor_proto) for event in events.Tensors(tag)}

    assert values(train, "Loss/total_loss") == pytest.approx(finished.project.losses())
    assert set(train.Tags()["tensors"]) >= {
        "Loss/localization_loss",
        "learning_rate",
        "steps_per_sec",
        "Throughput/input_wait_share",
        "train_input_images",
    }
    text = b"\n".join(value.item() for value in values(train, "findings").values()).decode()
    assert "<b>*9*</b>" in text
    assert "image_1001.jpg" in text
    assert all(line.startswith("    ") for line in text.splitlines())
    assert list(values(held_out, MAP)) == list(values(held_out, "eval_side_by_side_1_0")) == [5, 8]


def test_evaluating_with_the_unpatched_config_takes_the_checkpoints_resizer(finished):
    outcome = run(
        "train", "--pipeline", finished.project.config, "--checkpoint_dir", finished.folder
    )
    assert (outcome.code, "pad_to_max_dimension is true, not false" in outcome.err) == (0, True)


def test_the_moving_averages_can_be_evaluated(finished):
    model, kernels = build_model(job_for(finished.folder / "pipeline.config").config), []
    for averaged in (False, True):
        load_for_evaluation(model, str(finished.folder / "ckpt-8"), averaged=averaged)
        kernels.append(model.variables()["conv1/kernel"].numpy().ravel())
    assert 0 < np.linalg.norm(kernels[1] - kernels[0]) < 0.1 * np.linalg.norm(kernels[0])


def test_a_run_that_stops_on_a_bad_record_saves_and_resumes_exactly(finished, tmp_path):
    project = faulty_project(tmp_path)
    stopped = project.train(*FLAGS, "--max_bad_fraction=0.05")
    [checkpoint] = checkpoints_in(project.run_folder)
    assert (stopped.code, "too-many-bad-records" in stopped.err) == (1, True)

    resumed = project.train(*(flag for flag in FLAGS if "seed" not in flag))
    assert f"resuming at step {checkpoint.name.removeprefix('ckpt-')}" in resumed.err
    assert project.losses() == pytest.approx(finished.project.losses(), rel=1e-4)
    assert [entry["record"] for entry in project.log("findings") if "record" in entry] == [9, 3, 1]
    assert "Skipped 2 of 24 training records" in resumed.out


def test_a_finished_run_refuses_other_data_by_its_checkpoint_alone(finished, tmp_path):
    project = faulty_project(tmp_path)
    project.write_train()
    project.run_folder.mkdir()
    for file in finished.folder.glob("ckpt-8.*"):  # as when only these two files are copied
        (project.run_folder / file.name).write_bytes(file.read_bytes())
    outcome = project.train()
    assert (outcome.code, project.losses()) == (1, {})
    assert all(words in outcome.err for words in ("labels have changed", "--epochs 3"))


def test_eval_gives_the_runs_own_figures_from_anywhere_at_any_batch_size(finished, monkeypatch):
    monkeypatch.chdir("/")
    words = "--model_dir", finished.folder, "--format=json", "--set=eval_config.batch_size=3"
    expected = finished.project.log("metrics")[-1]["metrics"]
    assert json.loads(run("eval", *words).out)["metrics"] == about(expected)


def test_a_run_learns_its_images(project):
    project.write_train(count=4)
    rate = "learning_rate { constant_learning_rate { learning_rate: 0.01 } }"
    project.rewrite(
        QUICKEST,
        "model.ssd.box_predictor.convolutional_box_predictor.use_dropout=false",
        "eval_input_reader.tf_record_input_reader.input_path=train.record",
        f"train_config.optimizer={{ adam_optimizer {{ {rate} }} }}",
    )
    assert project.train("--steps=200").code == 0
    assert project.log("metrics")[-1]["metrics"][MAP_50] > 0.7


@pytest.mark.parametrize("is_whole", [False, pytest.param(True, marks=full_run)])
def test_the_demo_names_what_it_planted_and_learns_if_given_the_time(tmp_path, is_whole):
    words = [] if is_whole else ["--set=train_config.num_steps=2"]
    outcome = run("demo", "--model_dir", tmp_path, *words)
    assert outcome.code == 0, outcome.err
    assert len([e for e in read_entries(tmp_path / "findings.jsonl") if "record" in e]) >= 3
    with Image.open(tmp_path / "detections.png") as picture:
        assert picture.width > 1000
    if is_whole:
        assert read_entries(tmp_path / "metrics.jsonl")[-1]["metrics"][MAP] > 0.6
        assert "Skipped 4 of 1,000 training records" in outcome.out


def test_the_tensorboard_command_can_load_its_plugins():
    command = [sys.executable, "-m", "tensorboard.main", "--helpfull"]
    assert "--logdir" in subprocess.run(command, capture_output=True, text=True, check=False).stdout
