import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

import harness
from harness.findings.reporter import SILENT, Reporter
from harness.runs.checkpoints import read_best
from harness.runs.journal import read_entries
from harness.runtime.devices import Hardware
from harness.tools.sweep import search
from harness.tools.sweep.folder import Trial
from harness.tools.sweep.running import findings_of
from harness.tools.sweep.space import Choices, Range, parse
from tests.support import codes, run, slow

STAND_IN = sys.executable, "-S", str(Path(__file__).with_name("stand_in.py"))
MOMENTUM = "train_config.optimizer.momentum_optimizer.momentum_optimizer_value"


@pytest.fixture
def sweep(project, monkeypatch):
    monkeypatch.setattr("harness.tools.sweep.processes.COMMAND", STAND_IN)
    monkeypatch.setattr("harness.tools.sweep.running.POLL_SECONDS", 0.01)
    monkeypatch.setattr("harness.api.sweep.find_hardware", Hardware)
    monkeypatch.chdir(project.folder)
    return lambda *words: run("sweep", "--pipeline", project.config, "--out", "out", *words)


def events(kind=None):
    return [e for e in read_entries(Path("events")) if kind in (None, e["event"])]


@pytest.mark.parametrize(
    ("text", "step", "meant"),
    [
        ("1e-4:.1", 0, Range(1e-4, 0.1, is_log=True)),
        ("0.07:0.7", 0, Range(0.07, 0.7, is_log=True)),
        ("0:1", 0, Range(0, 1, is_log=False)),
        (" 8 : 32 ", 1, Range(8, 32, is_log=False, step=1)),
        ("2:200:linear", 1, Range(2, 200, is_log=False, step=1)),
        ("64:640", 32, Range(64, 640, is_log=False, step=32)),
        ("8, 16,8", 1, Choices((8, 16))),
        ("true,false", 1, Choices((True, False))),
        ("gs://a/b,007", 1, Choices(("gs://a/b", "007"))),
        ('[1, 2],{ a: "},[" },"x,y"', 1, Choices(("[1, 2]", '{ a: "},[" }', '"x,y"'))),
    ],
)
def test_what_values_mean(text, step, meant):
    assert parse("name", text, step) == meant


@pytest.mark.parametrize(
    ("words", "problem"),
    [
        ("--vary lr", "takes NAME=LOW:HIGH"),
        ("--vary rate=1,2", "name one of lr,"),
        ("--vary train_config.batch_sise=1,2", "did you mean batch_size?"),
        ("--vary train_config.batch_sise=1:2", "did you mean batch_size?"),
        ("--vary train_config.batch_size=4,many", "batch_size"),
        ("--vary lr=0.1", "only one value"),
        ("--vary lr=0.1,", "is empty"),
        ("--vary lr=0.1:0.01", "LOW must be below HIGH"),
        ("--vary lr=0:0.1", "above 0"),
        ("--vary batch_size=1.5:4", "whole numbers"),
        ("--vary image_size=100:200", "multiples of 32"),
        ("--vary lr=0.1,0.2 --lr 0.3", "given twice"),
        ("--vary epochs=1,2 --steps 3", "give one"),
        ("--vary lr=0.1,0.2 --trials 0", "--trials must be"),
        ("--vary lr=0.1,0.2 --set eval_input_reader=[]", "needs an eval_input_reader"),
        ("--vary lr=0.1,0.2 --set train_config.num_steps=0", "no trial would end"),
        ("--vary train_config.batch_queue_capacity=1,2", "every trial would be the same"),
        ("--vary train_config.num_steps=4,8 --epochs 2", "replaces each of its values"),
    ],
)
def test_a_wrong_call_is_refused_before_any_trial(sweep, words, problem):
    outcome = sweep(*words.split())
    assert (outcome.code, problem in outcome.err) == (2, True), outcome.err
    assert not Path("out").exists()


def test_a_bad_config_and_a_missing_extra_are_findings(sweep, project, monkeypatch):
    (project.folder / "train.record").unlink()
    outcome = sweep("--vary=lr=0.1,0.2", "--format=json")
    found = [finding["code"] for finding in json.loads(outcome.out)["findings"]]
    assert (outcome.code, "path-not-found" in found) == (1, True)
    monkeypatch.setitem(sys.modules, "optuna", None)
    assert "error[extra-missing]" in sweep("--vary=lr=0.1,0.2").err
    assert not Path("out").exists()


def test_a_failure_is_named_and_the_best_of_the_others_is_found(sweep):
    words = "--vary=lr=0.1,0.3,2", "--epochs=2", "--format=json"
    outcome = sweep(*words)
    result = json.loads(outcome.out)
    by_rate = {t["values"]["lr"]: (t["state"], t["score"]) for t in result["trials"]}
    assert by_rate == {0.1: ("complete", 0.1), 0.3: ("complete", 0.3), 2: ("failed", None)}
    assert (outcome.code, read_best(Path(result["best"]["model_dir"])).value) == (0, 0.3)
    [failure] = [f for f in result["findings"] if f["code"] == "trial-failed"]
    assert "(lr=2) failed" in failure["message"]
    assert "training has diverged" in failure["details"][0]
    assert json.loads(sweep(*words).out) == result
    assert [event["flags"]["epochs"] for event in events("start")] == ["2"] * 3


def test_a_value_that_a_patch_replaced_is_named(tmp_path):
    entry = {"message": "patched: it is too high", "fix_overrides": ["--set a.b=9", "--lr 1"]}
    (tmp_path / "findings.jsonl").write_text(json.dumps(entry))
    [finding] = findings_of(Trial(number=4, values={"a.b": 9}, model_dir=tmp_path))
    assert finding.message == "trial 4 (a.b=9) did not train with --set a.b=9"
    assert not list(findings_of(Trial(number=4, values={"a.c": 9}, model_dir=tmp_path)))


def test_with_no_score_it_fails_and_tries_again(sweep):
    assert [sweep("--vary=lr=2,3").code for _ in range(2)] == [1, 1]
    assert [event["trial"] for event in events()] == ["trial-001", "trial-002"] * 2


def test_a_folder_takes_more_trials_and_no_other_sweep(sweep, project):
    vary = "--vary=lr=0.001:0.1", f"--vary={MOMENTUM}=0:1"
    assert sweep(*vary, "--trials=1").code == sweep(*vary, "--trials=2").code == 0
    assert [event["trial"] for event in events("start")] == ["trial-001", "trial-002"]
    assert 0 < float(events()[0]["flags"]["set"].removeprefix(f"{MOMENTUM}=")) < 1
    stored = Path("out/sweep.json").read_bytes()
    assert "other --vary values" in sweep(vary[0]).err
    assert "other flags" in sweep(*vary, "--steps=9").err
    Path("out/trial-003").mkdir()
    assert "output-exists" in sweep(*vary, "--trials=3").err
    project.write_eval(count=5)
    assert "other records" in sweep(*vary).err
    assert Path("out/sweep.json").read_bytes() == stored
    Path("out/sweep.json").unlink()
    assert "output-exists" in sweep(*vary).err
    assert len(events("start")) == 2


def test_each_gpu_has_one_trial_at_a_time(sweep, monkeypatch):
    monkeypatch.setattr("harness.api.sweep.find_hardware", lambda: Hardware(4, 4, "3, 1,0"))
    outcome = sweep("--vary=lr=0.01:0.1", "--trials=5", "--gpus=2", "--no_prune")
    assert {(e["gpu"], e["flags"]["gpus"]) for e in events()} == {("3", "1"), ("1", "1")}
    for gpu in "31":
        kinds = [event["event"] for event in events() if event["gpu"] == gpu]
        assert kinds == ["start", "end"] * (len(kinds) // 2)
    assert len(events("end")) == 5
    assert outcome.err.index("Trial 2 starts") < outcome.err.index("is complete")


def test_a_poor_trial_is_pruned_and_a_good_one_is_not(sweep, project, monkeypatch):
    rates = iter([0.3, 0.4, 0.5, 0.35, 0.45])
    monkeypatch.setattr(search, "next_values", lambda *_: {"lr": next(rates)})
    for rate in (0.35, 0.45):
        Path(f"hold-{rate}").touch()

    class Release(Reporter):
        def info(self, *lines):
            if any(line.startswith("Trial 5 scores") for line in lines):
                Path("hold-0.45").unlink(missing_ok=True)

    options = {"vary": {"lr": (0.1, 0.9)}, "trials": 5, "out": "out"}
    result = harness.sweep(project.config, **options, reporter=Release())
    assert [trial.state for trial in result.trials[2:]] == ["complete", "pruned", "complete"]
    assert [trial.score for trial in result.ranked] == [0.5, 0.45, 0.4, 0.35, 0.3]
    assert "trial-failed" not in codes(result.findings)


def test_an_interrupt_stops_the_trial_and_the_same_call_goes_on_with_it(sweep, project):
    holds = [Path("hold-0.1"), Path("hold-0.2")]
    for hold in holds:
        hold.touch()

    class Interrupt(Reporter):
        def info(self, *lines):
            if any(line.startswith("Trial 1 scores") for line in lines):
                raise KeyboardInterrupt

    options = {"vary": {"lr": [0.1, 0.2]}, "out": "out"}
    with pytest.raises(KeyboardInterrupt):
        harness.sweep(project.config, **options, reporter=Interrupt())
    assert [event["event"] for event in events()] == ["start", "stop"]
    for hold in holds:
        hold.unlink()
    result = harness.sweep(project.config, **options, reporter=SILENT)
    first, again, _ = events("start")
    assert (again, [trial.state for trial in result.trials]) == (first, ["complete"] * 2)


def test_the_search_closes_in_on_the_best_value_and_repeats_none():
    space, trials = {"lr": Range(1e-5, 1, is_log=True)}, []
    while len(trials) < 25:
        values = search.next_values(space, trials, seed=0)
        score = min(values["lr"] / 0.01, 0.01 / values["lr"])
        trials.append(Trial(number=0, values=values, model_dir=None, state="complete", score=score))
    # A fifth of the range is within a factor of three, so chance would put two there.
    assert sum(trial.score > 1 / 3 for trial in trials[-10:]) >= 5
    assert len({trial.values["lr"] for trial in trials}) == 25


def test_a_trial_stops_itself_when_the_sweep_is_gone():
    code = "from harness.tools.sweep.processes import *; end_with_the_sweep(); time.sleep(60)"
    assert subprocess.run([sys.executable, "-c", code], input=b"").returncode == -signal.SIGTERM


@slow
def test_real_trials_train_with_their_values_and_give_their_scores(project):
    words = f"--pipeline={project.config}", f"--out={project.folder / 'out'}", "--gpus=0"
    words += "--vary=lr=0.001:0.02", "--trials=2", "--steps=20", "--format=json"
    result = json.loads(run("sweep", *words).out)
    assert [trial["state"] for trial in result["trials"]] == ["complete"] * 2
    for trial in result["trials"]:
        lines = read_entries(Path(trial["model_dir"], "metrics.jsonl"))
        assert lines[0]["learning_rate"] == pytest.approx(trial["values"]["lr"])
        assert lines[-1]["metrics"]["DetectionBoxes_Precision/mAP"] == trial["score"]


@slow
@pytest.mark.tensorflow
def test_a_real_sweep_that_is_killed_leaves_no_process_and_goes_on(project):
    out = project.folder / "out"
    words = ["sweep", f"--pipeline={project.config}", f"--out={out}", "--gpus=0", "--steps=150"]
    words += ["--vary=lr=0.001:0.02", "--trials=1", "--format=json"]
    first = subprocess.Popen([sys.executable, "-m", "harness", *words], start_new_session=True)
    while not read_entries(out / "trial-001/metrics.jsonl"):
        assert first.poll() is None
        time.sleep(0.02)
    os.killpg(first.pid, signal.SIGKILL)
    first.wait()

    result = json.loads(run(*words, "--trials=2").out)
    log = (out / "trial-logs/trial-001.log").read_text()
    assert log.index("Stopped by SIGTERM") < log.index("The run is resuming at step")
    assert [trial["state"] for trial in result["trials"]] == ["complete"] * 2
    report = harness.report([trial["model_dir"] for trial in result["trials"]], reporter=SILENT)
    assert [each.path.rpartition(".")[2] for each in report.differences] == ["learning_rate"]
