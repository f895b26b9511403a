"""Faults that raise no error, each planted in a real run."""

import json
import os
import threading
from importlib import resources

import numpy as np
import pytest
import tensorflow as tf
from PIL import Image

from harness.inputs.preprocess import Batch
from harness.models.architectures.d_fine.build import DFine
from harness.models.architectures.detr.detector import Detr
from harness.models.architectures.ssd.detector import Ssd
from harness.runs.checkpoints import checkpoints_in
from harness.training.guard import Guard
from harness.training.summaries import input_picture
from harness.tuning import tiny
from tests.support import example, one_box, record_bytes, run, slow, undecodable
from tests.training.support import flags, named, quick_project, weights_of

pytestmark = pytest.mark.tensorflow

FLAGS = "--log_every=1", "--steps=14", "--max_bad_fraction=0.2", "--gpus=2"


@pytest.fixture(scope="module")
def poisoned(tmp_path_factory):
    """Record 7's box is so heavy that its loss overflows. What each step was given is kept."""
    project = quick_project(tmp_path_factory.mktemp("poisoned"))
    project.write_train({7: one_box(7, weight=[3e38]), 9: undecodable(9)})
    project.taken, step = [], Guard.step

    def watched(*arguments):
        project.taken.append(step(*arguments))
        return project.taken[-1]

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Guard, "step", watched)
        project.outcome = project.train(*FLAGS)
    return project


def test_a_record_that_makes_the_loss_nan_is_named_once_with_the_term(poisoned):
    assert poisoned.outcome.code == 0, poisoned.outcome.err
    [finding] = named(poisoned, "loss-not-finite")
    assert (finding["record"], finding["filename"]) == (7, "image_7.jpg")
    assert "classification_loss" in finding["message"]
    assert "Skipped 2 of 24" in poisoned.outcome.out
    assert not named(poisoned, "input-blank") + named(poisoned, "record-changed")


@slow
@pytest.mark.parametrize(("name", "detector"), [("detr", Detr), ("d_fine", DFine)])
def test_a_nan_passes_through_the_matcher_to_its_record(tmp_path, monkeypatch, name, detector):
    assess = detector.assess

    def spoiled(self, batch, mode):  # The network overflows on the image whose box weighs 6.
        is_hit = tf.reduce_sum(batch.instances.weights, 1)[:, None, None, None] == 6
        return assess(self, batch._replace(images=tf.where(is_hit, np.nan, batch.images)), mode)

    monkeypatch.setattr(detector, "assess", spoiled)
    project = quick_project(tmp_path)
    project.write_train({n: one_box(n, weight=[6.0 if n == 7 else 1.0]) for n in range(24)})
    block = (resources.files(tiny) / f"{name}.config").read_text().split("model ", 1)[1]
    outcome = project.train(*FLAGS, "--lr=1e-5", f"--set=model={block}")
    assert outcome.code == 0, outcome.err
    assert [finding["record"] for finding in named(project, "loss-not-finite")] == [7]
    assert np.isfinite(weights_of(project)).all() and max(project.losses()) == 14


def test_neither_the_nan_nor_its_diagnosis_leaves_a_trace(poisoned, tmp_path):
    """Weights, optimizer and statistics are those of a run that knew of the record all along."""
    knowing = quick_project(tmp_path)
    knowing.write_train({7: one_box(7, text=["?"]), 9: undecodable(9)})
    assert knowing.train(*FLAGS).code == 0
    assert poisoned.losses() == pytest.approx(knowing.losses(), rel=1e-5)
    np.testing.assert_allclose(weights_of(poisoned), weights_of(knowing), rtol=1e-4, atol=1e-6)


def test_replay_rebuilds_the_very_batch(poisoned, tmp_path):
    job, guarded = poisoned.job(), named(poisoned, "loss-not-finite")[0]["step"]
    for number in (guarded, 13):
        words = (
            f"--model_dir={poisoned.run_folder}",
            f"--step={number}",
            f"--out={tmp_path}/{number}",
        )
        answer, step = (
            json.loads(run("replay", *words, "--format=json").out),
            poisoned.taken[number - 1],
        )
        assert [record for _, record in answer["records"]] == step.record_ids.tolist()
        last = input_picture(job, step.batches[-1], 1)
        np.testing.assert_array_equal(np.asarray(Image.open(answer["pictures"][-1])), last)
    beyond = run("replay", f"--model_dir={poisoned.run_folder}", "--step=15")
    assert (beyond.code, "reached step 14" in beyond.err) == (1, True)


def test_a_rate_of_1e30_is_divergence_and_nothing_more_is_saved(tmp_path):
    project = quick_project(tmp_path)
    rates = "{ initial_learning_rate: 0.01 schedule { step: 3 learning_rate: 1e30 } }"
    schedule = "train_config.optimizer.momentum_optimizer.learning_rate.manual_step_learning_rate"
    free = "model.ssd.image_resizer={ identity_resizer {} }"
    words = "--checkpoint_every_n=3", "--resizer_fix=one_per_replica"
    outcome = project.train(*words, *flags(free, f"{schedule}={rates}"))
    [finding] = named(project, "loss-not-finite")
    assert (outcome.code, finding["step"], "record" in finding) == (1, 5, False)
    assert all(
        words in outcome.err for words in ("1e+30", "gradient norms", "train.record, record")
    )
    assert [prefix.name for prefix in checkpoints_in(project.run_folder)] == ["ckpt-3"]


def test_an_error_inside_the_step_is_narrowed_down_to_its_record(tmp_path, monkeypatch):
    assess = Ssd.assess

    def fussy(model, batch: Batch, mode):
        tf.debugging.assert_less_equal(batch.instances.weights, 1.0, "too heavy")
        return assess(model, batch, mode)

    monkeypatch.setattr(Ssd, "assess", fussy)
    project = quick_project(tmp_path)
    project.write_train({11: one_box(11, weight=[2.0])})
    assert project.train().code == 0
    [finding] = named(project, "step-failed")
    assert (finding["record"], "too heavy" in finding["message"]) == (11, True)


def test_a_record_that_changes_between_epochs_and_an_augmentation_that_blanks(tmp_path):
    project = quick_project(tmp_path)
    path = project.write_train({5: one_box(5)})
    before, status = path.read_bytes(), path.stat()
    after = record_bytes(one_box(5, xmin=[0.25]) if n == 5 else example(n) for n in range(24))
    assert len(after) == len(before)
    stop = threading.Event()

    def vandal():
        while not stop.wait(0.002) and len(project.losses()) < 6:
            pass
        with open(path, "r+b") as file:
            file.write(after)
        os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))

    thread = threading.Thread(target=vandal)
    thread.start()
    blanking = (
        "[{ random_horizontal_flip {} }, { random_pixel_value_scale { minval: 0 maxval: 0 } }]"
    )
    outcome = project.train(
        "--log_every=1", "--steps=60", *flags(f"train_config.data_augmentation_options={blanking}")
    )
    stop.set()
    thread.join()
    assert outcome.code == 0, outcome.err
    [changed] = named(project, "record-changed")
    epoch = (changed["step"] - 1) // 6 + 1
    message = f"its labels changed between its visit in epoch {epoch - 1} and epoch {epoch}"
    assert (changed["record"], changed["message"]) == (5, message)
    blanks = named(project, "input-blank")
    assert {entry["record"] for entry in blanks if "record" in entry} == set(range(24))
    assert "after random_pixel_value_scale" in blanks[0]["message"]
