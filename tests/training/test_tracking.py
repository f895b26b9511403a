"""--track, against a local MLflow store, W&B's offline mode and loopback servers that fail."""

import importlib.util
import json
import os
import socket
import sys

import pytest

import harness
from harness.findings.reporter import SILENT, FindingLog
from harness.planning.train_plan import TrainOptions, plan_training
from harness.runs.folder import RunFolder
from harness.runtime.devices import Devices
from harness.training.opening import opened_log
from harness.training.tracking import sender, tracker
from harness.training.tracking.services import mlflow_name
from tests.support import codes, slow
from tests.training.support import quick_project


@pytest.fixture(autouse=True)
def offline(tmp_path, monkeypatch):
    for name in [name for name in os.environ if name.startswith(("MLFLOW_", "WANDB_"))]:
        monkeypatch.delenv(name)
    settings = {
        "MLFLOW_TRACKING_URI": f"sqlite:///{tmp_path}/mlflow.db",
        "MLFLOW_DISABLE_TELEMETRY": "true",
        "DO_NOT_TRACK": "true",
        "WANDB_MODE": "offline",
        "WANDB_ERROR_REPORTING": "false",
        "NO_PROXY": "127.0.0.1",
    }
    folders = {f"WANDB_{kind}DIR": tmp_path for kind in ("", "CACHE_", "CONFIG_", "DATA_")}
    for name, value in (settings | folders).items():
        monkeypatch.setenv(name, str(value))
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(tracker, "PATIENCE", 300)  # for a busy machine


def trained(project, **options):
    usual = {"model_dir": project.run_folder, "gpus": 0, "log_every": 2, "reporter": SILENT}
    result = harness.train(project.config, **usual, **options)
    assert "tracker-failed" not in codes(result.findings), result.findings[-1].message
    return result


def tracked(project, name, lines):
    """Tracks some lines with no training, and returns the findings."""
    options, folder, log = TrainOptions(track=name), RunFolder(project.run_folder), FindingLog()
    plan = plan_training(project.job().source, options, Devices(1, False), folder, SILENT)
    with opened_log(plan, SILENT, writes=True), tracker.tracking(plan, log) as following:
        for line in lines:
            following.on_step(line)
    return log.findings


@slow
@pytest.mark.tensorflow
def test_mlflow_has_one_run_with_each_line_once(tmp_path):
    mlflow = pytest.importorskip("mlflow")
    project = quick_project(tmp_path, evaluates=True)
    trained(project, epochs=1, track="mlflow")
    result = trained(project, epochs=2, track="mlflow")

    client = mlflow.MlflowClient()
    [run] = client.search_runs([client.get_experiment_by_name("detection-harness").experiment_id])
    lengths = [run.data.params[name] for name in ("num_steps", "num_steps after step 6")]
    assert (run.info.status, lengths) == ("FINISHED", ["6", "12"])
    losses = client.get_metric_history(run.info.run_id, "loss")
    assert [(each.step, each.value) for each in losses] == list(project.losses().items())
    scores = client.get_metric_history(run.info.run_id, "DetectionBoxes_Precision/mAP_at_.50IOU")
    assert [each.step for each in scores] == [6, 12]
    best = f"best/ckpt-{result.best.step}"
    assert run.data.tags["best_checkpoint"] == best
    [stored] = tmp_path.glob(f"mlruns/**/{best}.data-00000-of-00001")
    assert stored.read_bytes() == (project.run_folder / "best" / stored.name).read_bytes()


@slow
def test_wandb_goes_on_under_one_id(project, monkeypatch):
    pytest.importorskip("wandb")
    lines = [{"step": 1, "loss": 0.8125}, {"step": 2, "loss": 0.4375}]
    assert tracked(project, "wandb", lines[:1]) == []
    [first] = project.folder.glob("wandb/offline-run-*/*.wandb")
    assert all(
        words in first.read_bytes() for words in (b"0.8125", b"peak_learning_rate", b"-best")
    )
    monkeypatch.setattr(tracker, "step_of", lambda _checkpoint: 1)
    monkeypatch.setattr(tracker.Tracker, "__init__", _resuming(tracker.Tracker.__init__))
    assert tracked(project, "wandb", lines) == []
    [second] = set(project.folder.glob("wandb/offline-run-*/*.wandb")) - {first}
    run_id = json.loads((project.run_folder / "tracking.json").read_text())["wandb"]["id"]
    assert first.name == second.name == f"run-{run_id}.wandb"
    assert (b"0.8125" in second.read_bytes(), b"0.4375" in second.read_bytes()) == (False, True)


def _resuming(start):
    def resume(self, plan, log):
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(RunFolder, "latest_checkpoint", "ckpt-1")
            start(self, plan, log)

    return resume


MANY_LINES = [{"step": step, "loss": 1.0} for step in range(1, 20_000)]  # more than a pipe holds


@pytest.mark.parametrize(
    ("code", "words"),
    [
        ("import signal; signal.pause()", "has not answered"),
        ("raise SystemExit", "process has ended"),
    ],
    ids=["hangs", "dies"],
)
def test_a_sender_that_fails_blocks_nothing_and_is_named_once(project, monkeypatch, code, words):
    monkeypatch.setattr(tracker, "_SENDER", [sys.executable, "-c", code])
    monkeypatch.setattr(tracker, "PATIENCE", 0.1 if "pause" in code else 300)
    [finding] = tracked(project, "mlflow", MANY_LINES)
    assert (finding.code, words in finding.message) == ("tracker-failed", True)


@slow
def test_a_server_that_is_down_is_named(project, monkeypatch):
    pytest.importorskip("mlflow")
    with socket.socket() as closed:  # Our own port, on which nothing listens.
        closed.bind(("127.0.0.1", 0))
        monkeypatch.setenv("MLFLOW_TRACKING_URI", f"http://127.0.0.1:{closed.getsockname()[1]}")
        monkeypatch.setenv("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "0")
        [finding] = tracked(project, "mlflow", MANY_LINES)
    assert "127.0.0.1" in finding.message


def test_a_missing_extra_is_refused_before_anything_is_written(project, monkeypatch):
    find = importlib.util.find_spec
    monkeypatch.setattr(importlib.util, "find_spec", lambda n: None if n == "wandb" else find(n))
    outcome = project.train("--track=wandb")
    assert (outcome.code, "detection-harness[wandb]" in outcome.err) == (1, True)
    assert not project.run_folder.exists()


def test_steps_that_are_taken_again_are_sent_again_only_if_they_differ():
    def sent(*losses):
        lines = [{"step": step, "loss": loss} for step, loss in enumerate(losses, 1)]
        return [line["step"] for line in sender._unsent(lines, state)]

    state = {"sent": [0, False]}
    assert sent(3, 50, 9e9) == [1, 2, 3]
    assert sent(3, 50, 9e9, None) == [4]  # after a kill
    assert sent(3, 2, 1, None, 0.5) == [2, 3, 4, 5]  # at a lower rate


def test_names_that_mlflow_refuses_stay_apart():
    names = ["AP/a+b", "AP/a&b", "AP/..", "AP/", "AR@100 (small)"]
    expected = ["AP/a_2b_b", "AP/a_26_b", "AP_2f__2e__2e_", "AP_2f_", "AR_at_100 small"]
    assert list(map(mlflow_name, names)) == expected
