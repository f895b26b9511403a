import json

import pytest

from harness.findings.finding import HarnessError
from harness.findings.reporter import SILENT
from harness.planning.train_plan import TrainOptions, plan_training
from harness.runs.checkpoints import PROGRESS_KEY, checkpoints_in, find_checkpoint, keep_newest
from harness.runs.folder import RunFolder
from harness.runtime.devices import Devices
from harness.training.opening import opened_log
from tests.support import job_for

CPU = Devices(1, on_gpu=False)


def add_checkpoint(folder, step, content=PROGRESS_KEY):
    folder.mkdir(exist_ok=True)
    (folder / f"ckpt-{step}.index").write_text(content)
    (folder / f"ckpt-{step}.data-00000-of-00001").touch()


def opened(job, folder, **options):
    plan = plan_training(job.source, TrainOptions(**options), CPU, RunFolder(folder), SILENT)
    with opened_log(plan, SILENT, writes=True):
        return plan


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir() if path.name != ".lock"}


@pytest.mark.parametrize(
    ("override", "words"),
    [
        ("model.ssd.num_classes=4", "model.ssd.num_classes was 3, and is now 4"),
        ("train_config.optimizer.use_moving_average=false", "was true, and is now false"),
        (
            "train_config.optimizer.adam_optimizer.learning_rate.constant_learning_rate={}",
            "momentum_optimizer was set, and is now absent",
        ),
    ],
)
def test_another_model_is_refused_and_nothing_is_touched(project, override, words):
    opened(project.job(), project.run_folder)
    add_checkpoint(project.run_folder, 6)
    before = contents(project.run_folder)
    with pytest.raises(HarnessError) as raised:
        opened(project.job(override), project.run_folder)
    assert words in raised.value.findings[0].details[0]
    assert contents(project.run_folder) == before


def test_a_harmless_change_is_noted_and_the_seed_is_kept(project):
    opened(project.job(), project.run_folder, seed=9)
    add_checkpoint(project.run_folder, 6)
    run = opened(project.job("train_config.num_steps=8"), project.run_folder)
    [note] = project.log("findings")
    assert note["details"] == ["train_config.num_steps was 6, and is now 8"]
    assert run.seed == 9
    assert "num_steps: 6" in (project.run_folder / "pipeline.until-6.config").read_text()


def test_a_finished_run_keeps_its_config(project):
    opened(project.job(), project.run_folder)
    add_checkpoint(project.run_folder, 6)
    before = contents(project.run_folder)
    opened(project.job("train_config.num_steps=5"), project.run_folder)
    with pytest.raises(HarnessError, match="has ended"):
        opened(
            project.job("model.ssd.image_resizer.fixed_shape_resizer.width=96"), project.run_folder
        )
    assert contents(project.run_folder) == before


def test_editing_the_runs_own_config_is_a_change_too(project):
    own = opened(project.job(), project.run_folder).folder.config_path
    add_checkpoint(project.run_folder, 3)
    own.write_text(own.read_text().replace("anchor_scale: 1", "anchor_scale: 1.2"))
    with pytest.raises(HarnessError, match="another model"):
        opened(job_for(own), project.run_folder)


def test_a_resumed_run_needs_no_fine_tune_checkpoint(project):
    opened(project.job(), project.run_folder)
    add_checkpoint(project.run_folder, 3)
    outcome = project.train("--dry_run", "--set=train_config.fine_tune_checkpoint=gone/ckpt-0")
    assert (outcome.code, "a resumed run does not read it" in outcome.err) == (0, True)


def test_a_users_own_log_is_not_replaced(project):
    project.run_folder.mkdir()
    (project.run_folder / "metrics.jsonl").write_text("mine")
    assert "would replace metrics.jsonl" in project.train().err
    assert contents(project.run_folder) == {"metrics.jsonl": b"mine"}


def test_the_flags_seed_wins_over_the_configs(project):
    job = project.job("harness.seed=7")
    assert [opened(job, project.run_folder, seed=seed).seed for seed in (None, 0)] == [7, 0]


def test_another_tools_run_is_left_alone(project):
    add_checkpoint(project.run_folder, 1, "_CHECKPOINTABLE_OBJECT_GRAPH")
    before = contents(project.run_folder)
    assert "run-folder-foreign" in project.train().err
    assert contents(project.run_folder) == before


@pytest.mark.parametrize("text", ["{", "[]", json.dumps({"format_version": 99})])
def test_a_run_json_that_is_not_understood_is_refused(project, text):
    project.run_folder.mkdir()
    (project.run_folder / "run.json").write_text(text)
    assert "run-folder-foreign" in project.train().err


def test_a_users_config_in_the_run_folder_never_changes(project):
    own = project.config.rename(project.folder / "pipeline.config")
    text = own.read_text()
    for steps in (7, 8):
        run = opened(job_for(own, f"train_config.num_steps={steps}"), project.folder)
        assert f"num_steps: {steps}" in run.folder.config_path.read_text()
    assert own.read_text() == text
    assert run.folder.config_path.name == "pipeline.run.config"


def test_two_runs_cannot_share_a_folder(project):
    with RunFolder(project.run_folder).claimed():
        outcome = project.train()
    assert outcome.code == 1
    assert "run-folder-busy" in outcome.err


def test_only_our_own_oldest_checkpoints_are_removed(tmp_path):
    add_checkpoint(tmp_path, 1, "someone else's")
    for step in (9, 10, 100):
        add_checkpoint(tmp_path, step)
    keep_newest(tmp_path, 2)
    assert [prefix.name for prefix in checkpoints_in(tmp_path)] == ["ckpt-1", "ckpt-10", "ckpt-100"]
    assert not list(tmp_path.glob("ckpt-9*"))


@pytest.mark.parametrize("name", ["", "ckpt-7", "ckpt-7.index", "ckpt-7.data-00000-of-00001"])
def test_any_way_to_name_a_checkpoint(tmp_path, name):
    add_checkpoint(tmp_path, 7)
    assert find_checkpoint(tmp_path / name) == tmp_path / "ckpt-7"
