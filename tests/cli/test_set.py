"""A value from --set or --steps is not passed off as the file's own."""

import json

import pytest

from tests.support import run

BATCH = "train_config.batch_size=5"
READER = "train_input_reader.tf_record_input_reader"


def findings(project, *overrides, gpus=1):
    words = [f"--set={override}" for override in overrides]
    outcome = run("lint", project.config, f"--gpus={gpus}", "--format=json", *words)
    return json.loads(outcome.out)["findings"]


def test_text_and_annotations_name_the_flag_and_no_line(project):
    words = "lint", project.config, "--gpus=2", "--set", BATCH
    outcome = run(*words)
    assert f"--> from --set {BATCH}, not from " in outcome.out
    assert "batch_size: 5" not in outcome.out
    assert "--fix" not in outcome.err  # which refuses --set
    annotation = run(*words, "--format=github").out
    assert f"::from --set {BATCH}: " in annotation
    assert "line=" not in annotation


@pytest.mark.parametrize(
    "override",
    [
        "train_config.replicas_to_aggregate=8",
        f"{READER}.input_path[0]=none.record",
        f"{READER}.input_path=[train.record, none.record]",
        "model.ssd.matcher={ argmax_matcher { unmatched_threshold: 0.9 } }",
    ],
)
def test_the_flag_is_found_whatever_is_set_before_and_after_it(project, override):
    others = "model.ssd.feature_extractor.min_depth=16", "eval_config.batch_size=128"
    [finding] = findings(project, *others, override, others[0] + "0", "harness.seed=1")
    assert finding["set_by"] == f"--set {override}"


def test_the_last_flag_counts_and_the_rest_of_the_line_is_the_files(project):
    [finding] = findings(project, "train_config.batch_size=7", BATCH, gpus=2)
    assert [finding["set_by"]] == finding["fix_overrides"] == [f"--set {BATCH}"]
    project.edit("width: 64", "width: 300")
    [finding] = findings(project, "model.ssd.image_resizer.fixed_shape_resizer.height=128")
    assert "set_by" not in finding


def test_steps_is_named_as_it_was_typed(project):
    rate = "train_config.optimizer.momentum_optimizer.learning_rate"
    project.rewrite(rate + "={ cosine_decay_learning_rate { total_steps: 6 warmup_steps: 1 } }")
    assert "--> from --steps 50, not from" in project.train("--dry_run", "--steps=50").err


@pytest.mark.parametrize("command", [["train", "--dry_run"], ["batches"]])
def test_a_patch_says_which_flag_it_overrides(project, monkeypatch, command):
    monkeypatch.chdir(project.folder)
    words = *command, "--pipeline", project.config, "--gpus=3"
    assert f"overrides --set {BATCH})" in run(*words, "--set", BATCH).err
    assert "overrides" not in run(*words, "--set", "harness.seed=1").err
