"""A format-1 run whose records are resharded, whose output is closed, and whose folder is moved."""

import contextlib
import errno
import io
import json
import shutil

import pytest

from harness.cli.main import main
from harness.runs.checkpoints import read_best
from tests.compatibility.support import FLAGS, STOPPED_AT, expected_of_format_1, unpack_format_1
from tests.records.shards import reading, reshard
from tests.runs.test_folder import opened
from tests.support import one_box, run
from tests.training.support import named


@pytest.fixture
def stored(tmp_path):
    """Its best has a score that no later step will reach."""
    project = unpack_format_1(tmp_path)
    path = project.run_folder / "best" / "best.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | {"value": 0.999}))
    return project


def spread(project, reader, count=2, *, dealt=False):
    pattern = reshard(project.folder / f"{reader}.record", count, dealt=dealt)
    project.rewrite(reading(reader, pattern))


def best_files(project, name="best"):
    return {path.name: path.read_bytes() for path in (project.run_folder / name).glob("ckpt-*")}


class ClosedPipe(io.StringIO):
    def write(self, _text):
        raise BrokenPipeError(errno.EPIPE, "Broken pipe")


@pytest.mark.parametrize(("count", "dealt"), [(1, False), (2, False), (2, True), (4, True)])
def test_the_fingerprint_of_the_best_is_upgraded_before_any_step(stored, count, dealt):
    spread(stored, "eval", count, dealt=dealt)
    job = stored.job()
    opened(job, stored.run_folder)
    assert read_best(stored.run_folder).data_fingerprint == job.eval_data.fingerprint


def test_a_score_that_was_capped_at_100_objects_is_not_compared_with_new_ones(stored):
    edges = {"xmin": 0.1, "ymin": 0.1, "xmax": 0.5, "ymax": 0.5, "text": "square"}
    stored.write_eval({0: one_box(**{name: [value] * 101 for name, value in edges.items()})})
    job, path = stored.job(), stored.run_folder / "best" / "best.json"
    fingerprint = {"data_fingerprint": job.eval_data.fingerprint}
    path.write_text(json.dumps(json.loads(path.read_text()) | fingerprint))
    opened(job, stored.run_folder)
    assert read_best(stored.run_folder).data_fingerprint != job.eval_data.fingerprint


@pytest.mark.tensorflow
def test_resharded_and_unheard_it_keeps_its_best_and_its_losses(stored):
    best, path = best_files(stored), stored.run_folder / "best" / "best.json"
    # This run evaluates on its training images. A score that did not say so is measured again.
    path.write_text(json.dumps(json.loads(path.read_text()) | {"on_training_images": True}))
    spread(stored, "train", 3)
    spread(stored, "eval", dealt=True)
    words = f"--pipeline={stored.config}", f"--model_dir={stored.run_folder}", *FLAGS
    with contextlib.redirect_stdout(ClosedPipe()), contextlib.redirect_stderr(ClosedPipe()):
        assert main(["train", *words]) == 0
    assert (best_files(stored), named(stored, "run-data-differs")) == (best, [])
    for entry in expected_of_format_1()["resumed"][:-1]:
        assert stored.losses()[entry["step"]] == pytest.approx(entry["loss"], rel=1e-4)


@pytest.mark.tensorflow
def test_skips_follow_their_records_and_a_best_on_other_records_is_scored_again(stored):
    spread(stored, "train", dealt=True)
    stored.write_eval(count=3)
    outcome = stored.train(*FLAGS)
    assert outcome.code == 0, outcome.err
    best = read_best(stored.run_folder)
    assert (best.data_fingerprint, best.value < 0.999) == (stored.job().eval_data.fingerprint, True)
    assert "scored again" in outcome.out + outcome.err
    [reordered] = named(stored, "run-data-differs")
    assert "another order" in reordered["message"]
    skip = named(stored, "image-undecodable")[-1]
    assert (skip["filename"], skip["record"], skip["step"]) == ("image_3.jpg", 1, STOPPED_AT)
    assert "Skipped 1 of 24 training records" in outcome.out


@pytest.mark.tensorflow
def test_moved_and_without_its_label_map_it_still_has_class_names(stored, tmp_path):
    opened(stored.job(), stored.run_folder)
    moved = shutil.move(stored.run_folder, tmp_path / "moved")
    labels = stored.folder / "labels.pbtxt"

    labels.write_text('item { id: 1 name: "of another project" }')
    per_class = "--set=eval_config.include_metrics_per_category=true"
    scored = run("eval", "--model_dir", moved, "--gpus=0", per_class)
    assert (scored.code, "triangle" in scored.out) == (0, True), scored.err

    labels.unlink()
    assert run("replay", "--model_dir", moved, "--step=301").code == 0
    exported = run("export", "--model_dir", moved, "--out", tmp_path / "new")
    assert (exported.code, "class-names-missing" in exported.err) == (0, False)
    found = run("predict", "--model", tmp_path / "new", "--min_score=0", tmp_path / "photo.jpg")
    assert expected_of_format_1()["saved_model"][0]["class_name"] in found.out
