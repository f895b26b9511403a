import pytest

from harness.findings.finding import errors_in
from harness.findings.reporter import FindingLog
from harness.runs.checkpoints import (
    Best,
    BestCheckpoint,
    checkpoints_in,
    choose_checkpoint,
    default_interval,
    has_stopped_improving,
    read_best,
)
from tests.support import small_config


def offer(folder, step, value, data="same", again=None):
    """As a process that has just resumed would."""
    for kind in ("index", "data-00000-of-00001"):
        (folder / f"ckpt-{step}.{kind}").write_text("_harness/progress")
    kept = BestCheckpoint(folder, FindingLog())
    kept.offer(folder / f"ckpt-{step}", Best(step, "mAP", value, data), lambda _: again)
    assert [prefix.name for prefix in checkpoints_in(folder / "best")] == [f"ckpt-{kept.best.step}"]
    return kept


def test_only_a_higher_score_replaces_the_best_once_anything_is_found(tmp_path):
    scores = enumerate([0, 0, 0.3, 0.3, 0.1, 0.4, 0.2], 1)
    assert [offer(tmp_path, *score).best.step for score in scores] == [1, 2, 3, 3, 3, 6, 6]
    configs = (small_config(f"harness.early_stopping.patience={n}") for n in (1, 2))
    best = read_best(tmp_path)
    assert [has_stopped_improving(config, best, range(1, 8)) for config in configs] == [True, False]


def test_a_run_that_starts_afresh_keeps_the_old_best_aside(tmp_path):
    offer(tmp_path, 5, 0.9)
    (tmp_path / "ckpt-5.index").unlink()
    assert BestCheckpoint(tmp_path, FindingLog()).best is None
    assert (tmp_path / "best.earlier-1" / "ckpt-5.index").exists()


@pytest.mark.parametrize(
    "overrides",
    [["harness.early_stopping.patience=0"], ["harness.early_stopping={}", "eval_input_reader=[]"]],
)
def test_early_stopping_that_cannot_work_is_refused(project, overrides):
    assert len(errors_in(project.lint(*overrides))) == 1


def test_another_tools_events_are_not_touched(project):
    (project.run_folder / "train").mkdir(parents=True)
    (project.run_folder / "train" / "events.out.tfevents.1").write_text("theirs")
    assert "run-folder-foreign" in project.train().err


@pytest.mark.parametrize(("again", "best"), [(0.5, (1, 0.5)), (0.05, (2, 0.1))])
def test_on_other_records_the_old_best_is_scored_again(tmp_path, again, best):
    offer(tmp_path, 1, 0.9)
    offer(tmp_path, 2, 0.1, "other", again)
    assert read_best(tmp_path) == Best(best[0], "mAP", best[1], "other")
    assert not list(tmp_path.glob("best.earlier-*"))


def test_one_that_cannot_be_scored_again_is_set_aside(tmp_path):
    offer(tmp_path, 1, 0.9)
    assert offer(tmp_path, 2, 0.1, "other").best.step == 2
    assert (tmp_path / "best.earlier-1" / "ckpt-1.index").exists()


def test_a_best_whose_score_is_lost_is_set_aside(tmp_path):
    offer(tmp_path, 1, 0.9)
    (tmp_path / "best" / "best.json").write_text("{")
    offer(tmp_path, 2, 0.1)
    assert (tmp_path / "best.earlier-1" / "ckpt-1.index").exists()


def test_a_stray_checkpoint_is_not_exported_and_is_removed_only_if_it_is_a_copy(tmp_path):
    offer(tmp_path, 1, 0.9)
    for name in ("ckpt-2.index", "best/ckpt-2.index", "best/ckpt-7.index"):
        (tmp_path / name).write_text("_harness/progress")
    assert choose_checkpoint(tmp_path)[0].name == "ckpt-1"
    offer(tmp_path, 3, 0.1)
    assert [path.name for path in tmp_path.glob("best.earlier-*/*")] == ["ckpt-7.index"]


def test_no_run_trains_inside_best(project):
    project.run_folder.mkdir()
    offer(project.run_folder, 1, 0.9)
    project.run_folder /= "best"
    assert "run-folder-foreign" in project.train("--dry_run").err


@pytest.mark.parametrize(
    ("run", "steps"),
    [((600, 8, 72), 200), ((50_000, 128, 5000), 2500), ((50_000, 1, 5000), 50_000)],
)
def test_the_default_interval(run, steps):
    assert default_interval(*run) == steps
