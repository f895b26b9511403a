"""Evaluation images that are training images too: who reports them, and what is left to score."""

import json

import numpy as np
import pytest

from harness.planning.job import Job
from harness.records.overlap import image_digests
from harness.rules import engine
from harness.rules.context import LintOptions
from harness.runs.migrations import has_content
from tests.support import codes, example, one_box, record_bytes, run

CODE = "image-in-train-and-eval"
NO_BOXES = {key: [] for key in ("ymin", "xmin", "ymax", "xmax", "text")}


def leak(project):
    """Evaluation's records 1 and 4 get training's images 7 and 2, one with a new name and box."""
    project.write_eval({1: example(7), 4: one_box(2, filename=["renamed.jpg"])})


def only_scoring(project, *overrides):
    options = LintOptions(read_data=True, training=False)
    return Job.of(engine.check(engine.load(project.config, overrides), options).context)


def scored_ids(job):
    return np.flatnonzero(job.eval_data.usable).tolist()


def test_lint_init_and_train_name_them_in_one_finding(project):
    assert CODE not in codes(project.lint(read_data=True))
    leak(project)
    strict = run("lint", project.config, "--data", "--strict", "--format=json")
    [finding] = [f for f in json.loads(strict.out)["findings"] if f["code"] == CODE]
    assert strict.code == 1
    assert finding["message"] == "training also has 2 of the 6 evaluation images"
    folder = project.folder
    words = "--eval", folder / "eval.record", "--label_map", folder / "labels.pbtxt"
    first = run("init", folder / "train.record", *words, "--out", folder / "first.config")
    planned = project.train("--dry_run")
    for outcome in (first, planned):
        assert (outcome.code, outcome.err.count(f"warning[{CODE}]")) == (0, 1)
        assert 'record 4, "renamed.jpg" is ' in outcome.err
        assert 'train.record, record 2, "image_2.jpg"' in outcome.err
    assert "scores leave out 2 training images" in planned.out + planned.err


def test_the_fingerprint_is_that_of_a_file_without_them(project):
    clean = project.job().eval_data
    assert (clean.fingerprint, clean.left_out) == (clean.whole.fingerprint, 0)
    leak(project)
    leaky = project.job().eval_data
    assert scored_ids(project.job()) == scored_ids(only_scoring(project)) == [0, 2, 3, 5]
    assert (leaky.left_out, leaky.on_training_images) == (2, False)
    assert not has_content(leaky, leaky.whole.fingerprint)
    (project.folder / "eval.record").write_bytes(
        record_bytes(example(1000 + n) for n in (0, 2, 3, 5))
    )
    rest = project.job().eval_data.whole
    assert (leaky.fingerprint, leaky.box_count) == (rest.fingerprint, rest.box_count)


@pytest.mark.parametrize("last", [example(2), one_box(2000, **NO_BOXES)])
def test_where_no_box_would_be_left_all_are_scored_and_labelled(project, last):
    project.write_eval({0: example(0), 1: example(1), 2: last}, count=3)
    data = project.job().eval_data
    assert (data.usable.tolist(), data.left_out, data.on_training_images) == ([True] * 3, 0, True)
    assert data.fingerprint == data.whole.fingerprint
    [finding] = [f for f in project.lint(read_data=True) if f.code == CODE]
    assert "on training images" in finding.details[0]


def test_a_class_that_is_left_with_no_box_to_score_is_named(project):
    project.write_eval({0: one_box(0, text=["circle"]), 1: one_box(2000)}, count=2)
    [finding] = [f for f in project.lint(read_data=True) if f.code == CODE]
    assert finding.details[0].endswith("the other 1, which have no box of circle to score")


def test_an_image_that_training_never_reads_is_scored(project):
    leak(project)
    assert scored_ids(project.job("train_input_reader.sample_1_of_n_examples=2")) == [0, 1, 2, 3, 5]
    project.write_train({2: one_box(2, xmin=[float("nan")])})
    assert scored_ids(project.job()) == [0, 2, 3, 4, 5]


def test_images_that_were_trained_on_earlier_are_left_out_too(project):
    earlier = image_digests(project.job().train_data)
    project.write_train({7: example(1003)})
    leak(project)
    assert scored_ids(project.job()) == [0, 1, 2, 5]
    assert scored_ids(project.job().also_trained_on(earlier)) == [0, 2, 5]


def test_scoring_uses_whichever_training_files_are_still_there(project):
    leak(project)
    paths = "train_input_reader.tf_record_input_reader.input_path"
    assert scored_ids(only_scoring(project, f'{paths}=["gone", "train.record"]')) == [0, 2, 3, 5]
    assert scored_ids(only_scoring(project, f"{paths}=gone")) == list(range(6))
