import json
from dataclasses import replace

import numpy as np
import pytest

from harness.findings.finding import HarnessError
from harness.findings.reporter import SILENT, FindingLog
from harness.planning.summary import describe_plan, late_tuning_advice, repays_tuning
from harness.planning.train_plan import TrainOptions, plan_training
from harness.rules import engine
from harness.runs.folder import RunFolder
from harness.runtime.devices import Devices
from harness.tuning import choice, tuner
from harness.tuning.agreement import ROUNDING, Reading, Reference
from harness.tuning.isolation import TrialLost
from harness.tuning.settings import PLAIN, Setting
from harness.tuning.trial import Measured
from tests.support import codes, run, slow, small_config
from tests.training.support import quick_project, weights_of

pytestmark = pytest.mark.tensorflow

RIGHT, WRONG = (Reading({"total_loss": 1.0}, {"bias": np.float32([g])}) for g in (1, 2))
BFLOAT16, FLOAT16, XLA = Setting("bfloat16"), Setting("float16"), Setting(xla=True)


class Machine(dict):
    """Each setting's reading and speed. Any other hangs."""

    def __init__(self):
        super().__init__({PLAIN: (RIGHT, 10), BFLOAT16: (RIGHT, 30), FLOAT16: (RIGHT, 20)})
        self[XLA], self.trials = (WRONG, 99), 0

    def __call__(self, _work, trial, seconds):
        self.trials += 1
        if (setting := Setting(trial.options.precision, trial.options.xla)) not in self:
            raise TrialLost("it had not ended")
        reference = Reference.of(RIGHT, {rounding: [RIGHT] for rounding in ROUNDING.values()})
        return Measured(self[setting][0], reference, self[setting][1], 4)


@pytest.fixture
def machine(monkeypatch):
    monkeypatch.setattr(tuner, "run_isolated", machine := Machine())
    return machine


def planned(project, *overrides, **options):
    project.run_folder.mkdir(exist_ok=True)
    source, folder = engine.load(project.config, overrides), RunFolder(project.run_folder)
    return plan_training(source, TrainOptions(**options), Devices(1, False), folder, SILENT)


def chosen(plan, *, asked=True, others=(), log=None):
    choose = choice.prepare_choice(plan, log or FindingLog(), asked=asked)
    options = choose(lambda own: [own, *others]).options
    return Setting(options.precision, options.xla)


def test_the_fastest_that_agrees_is_taken_within_what_the_user_left_open(project, machine):
    assert chosen(planned(project)) == BFLOAT16
    stored = json.loads((project.run_folder / choice.FILE).read_text())
    assert [row["agrees"] for row in stored["settings"]] == [True] * 3 + [False] * 3
    assert stored["settings"][3]["problem"] == "the gradient of bias is off by 100.0%"
    assert chosen(planned(project, precision="float16")) == FLOAT16
    assert chosen(planned(project, "harness.tune=true"), asked=False) == BFLOAT16
    assert chosen(planned(project), asked=False).precision is None
    assert not (project.run_folder / choice.FILE).exists()
    log = FindingLog()
    assert chosen(planned(project, xla=True), log=log) == (None, True)
    assert codes(log.findings) == ["tuning-failed"]


def test_xla_is_passed_over_for_free_image_sizes(project, machine):
    machine[XLA] = RIGHT, 99
    assert chosen(planned(project)) == XLA
    free = "model.ssd.image_resizer={ identity_resizer {} }", "train_config.batch_size=1"
    assert chosen(planned(project, *free)) == BFLOAT16


def test_a_resume_keeps_the_choice_unless_the_hardware_is_another(project, machine, monkeypatch):
    plan = planned(project)
    chosen(plan)
    monkeypatch.setattr(RunFolder, "latest_checkpoint", project.run_folder / "ckpt-1")
    monkeypatch.setattr(RunFolder, "is_finished", lambda *_: False)
    machine[FLOAT16], machine.trials = (RIGHT, 50), 0
    assert (chosen(plan), chosen(plan, asked=False), machine.trials) == (BFLOAT16, BFLOAT16, 0)
    assert chosen(replace(plan, devices=Devices(2, False)), asked=False) == FLOAT16
    assert chosen(replace(plan, options=TrainOptions(precision="float32")), asked=False) == PLAIN
    (project.run_folder / choice.FILE).write_text("{")
    assert chosen(plan, asked=False) == FLOAT16


def test_workers_take_one_setting_that_agrees_on_them_all(project, machine):
    plan, sent = planned(project), []
    machine[BFLOAT16], machine[PLAIN] = (WRONG, 30), (RIGHT, 40)
    choice.prepare_choice(plan, FindingLog(), asked=True)(lambda own: sent.append(own) or [own])
    machine.update(Machine())
    assert chosen(plan, others=json.loads(json.dumps(sent))) == FLOAT16
    with pytest.raises(HarnessError, match="differ in what they tune"):
        chosen(plan, others=[None])


def test_doctor_recommends_one_of_the_settings(project, machine, monkeypatch):
    monkeypatch.setattr("harness.api.doctor._Exam.run", lambda *_: None)
    words = "doctor", f"--pipeline={project.config}", "--tune"
    report = json.loads(run(*words, "--format=json").out)
    assert report["recommended"] == report["settings"][1]
    assert "Train with --precision bfloat16, or" in run(*words).out
    machine.clear()
    assert (run(*words).code, run("doctor", "--tune").code) == (1, 2)


def test_only_a_long_run_is_told_to_tune(project):
    short, long = planned(project), "train_config.num_steps=500000"
    assert not repays_tuning(small_config()) and repays_tuning(small_config(long))
    plans = short, planned(project, long), planned(project, long, "harness.tune=false")
    assert ["--tune" in "".join(describe_plan(plan)) for plan in plans] == [False, True, False]
    assert late_tuning_advice(short, 4000) and not late_tuning_advice(short, 3000)


@slow
def test_a_tuned_run_is_the_untuned_run_of_its_setting(tmp_path, monkeypatch):
    monkeypatch.setattr(tuner, "open_settings", lambda _options: [PLAIN])  # One real trial.
    tuned, plain = (quick_project(tmp_path / name) for name in ("tuned", "plain"))
    assert "fastest setting: float32 without XLA" in tuned.train("--log_every=1", "--tune").err
    assert plain.train("--log_every=1").code == 0
    assert tuned.losses() == plain.losses() and len(plain.losses()) == 6
    assert np.array_equal(weights_of(tuned), weights_of(plain))
