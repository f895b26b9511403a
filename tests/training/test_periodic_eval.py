"""Evaluation during a run: the best checkpoint and early stopping, here in a remote folder."""

import json
import uuid

import fsspec
import pytest

from tests.support import run
from tests.training.support import flags, quick_project

pytestmark = pytest.mark.tensorflow


def test_an_endless_run_stops_early_and_remembers_that_and_its_best_after_a_resume(tmp_path):
    store, bucket = fsspec.filesystem("memory"), f"memory://{uuid.uuid4().hex}"
    project = quick_project(tmp_path, evaluates=True)
    project.run_folder = f"{bucket}/run"
    store.put_file(tmp_path / "train.record", f"{bucket}/train.record")
    rate = "train_config.optimizer.momentum_optimizer.learning_rate.constant_learning_rate"
    project.rewrite(
        f"train_input_reader.tf_record_input_reader.input_path={bucket}/train.record",
        f"{rate}.learning_rate=1e-20",  # With this and frozen statistics, every score is the same.
        "model.ssd.freeze_batchnorm=true",
        "harness.early_stopping.patience=2",
    )

    def evaluated():
        entries = map(json.loads, store.cat_file(f"{bucket}/run/metrics.jsonl").splitlines())
        return [entry["step"] for entry in entries if "metrics" in entry]

    words = "--set=train_config.num_steps=0", "--eval_every=2", "--keep_checkpoints=1"
    first = project.train(*words, "--profile_at=2")
    assert (first.code, "Stopped early" in first.out, evaluated()) == (0, True, [2, 4, 6])
    assert store.glob(f"{bucket}/run/train/plugins/profile/*/*.xplane.pb")

    unused = project.train(*words, *flags("train_config.batch_size=2"))
    assert (unused.code, "this run has ended" in unused.err) == (1, True)
    again = project.train(*words, *flags("harness.early_stopping.patience=3"))
    assert (again.code, "at step 2, kept in best/" in again.out) == (0, True)
    assert evaluated() == [2, 4, 6, 8]
    kept = [path.rpartition("/run/")[2] for path in store.glob(f"{bucket}/run/**/*.index")]
    assert sorted(kept) == ["best/ckpt-2.index", "ckpt-8.index"]
    replayed = run("replay", f"--model_dir={bucket}/run", "--step=7", f"--out={tmp_path}")
    assert replayed.out.count(f"{bucket}/train.record, record") == 4
