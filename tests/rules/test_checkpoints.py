import shutil

import pytest
import tensorflow as tf

from harness.config.checkpoint_kinds import PROGRESS_KEY
from harness.findings.finding import HarnessError
from harness.rules import engine
from harness.rules.context import LintOptions
from harness.runs.checkpoints import find_checkpoint
from tests.support import codes, grave

pytestmark = pytest.mark.tensorflow

TF2_DETECTOR = "model/_feature_extractor/classification_backbone/kernel"


def write(project, key, name="ckpt-0"):
    """TensorFlow writes it, with enough other keys to share prefixes and restart them."""
    keys = [*(f"Adam/slot_{number}" for number in range(40)), key]
    prefix = project.folder / "zoo" / "checkpoint" / name
    prefix.parent.mkdir(parents=True, exist_ok=True)
    tf.raw_ops.SaveV2(
        prefix=str(prefix), tensor_names=keys, shape_and_slices=[""] * 41, tensors=[0.0] * 41
    )
    return prefix


def settings(path="zoo/checkpoint/ckpt-0", kind="detection"):
    return (
        f"train_config.fine_tune_checkpoint={path}",
        f"train_config.fine_tune_checkpoint_type={kind}",
    )


def patched(project, overrides):
    checked = engine.check(engine.load(project.config, overrides), LintOptions(), patch=True)
    assert grave(checked.findings) == []
    return checked.context.train_config.value


@pytest.mark.parametrize(
    "path",
    [
        "zoo",
        "zoo/checkpoint/",
        "zoo/checkpoint/ckpt-10.index",
        "zoo/checkpoint/ckpt-10.data-00000-of-00001",
    ],
)
def test_the_prefix_is_offered(project, path):
    for name in ("ckpt-9", "ckpt-10"):
        write(project, TF2_DETECTOR, name)
    assert codes(project.lint(*settings(path))) == ["checkpoint-not-prefix"]
    assert patched(project, settings(path)).fine_tune_checkpoint == "zoo/checkpoint/ckpt-10"


@pytest.mark.parametrize(
    ("key", "stated", "expected"),
    [
        (TF2_DETECTOR, "classification", "detection"),
        (TF2_DETECTOR, "", "detection"),
        (TF2_DETECTOR, "full", "full"),
        ("FirstStageFeatureExtractor/InceptionV2/weights", "classification", "detection"),
        ("feature_extractor/layer_with_weights-0/kernel", "detection", "classification"),
        ("feature_extractor/layer_with_weights-0/kernel", "", ""),
        (PROGRESS_KEY, "", "detection"),
        (PROGRESS_KEY, "classification", "classification"),
    ],
)
def test_the_type_follows_the_checkpoint(project, key, stated, expected):
    write(project, key)
    assert patched(project, settings(kind=stated)).fine_tune_checkpoint_type == expected


def test_a_type_that_does_not_exist(project):
    write(project, TF2_DETECTOR)
    assert codes(project.lint(*settings(kind="detector"))) == ["checkpoint-type"]


def test_missing_data_files(project):
    write(project, TF2_DETECTOR).with_name("ckpt-0.data-00000-of-00001").unlink()
    assert codes(project.lint(*settings())) == ["checkpoint-unreadable"]


def test_a_damaged_index_gives_a_finding_or_none_and_never_a_crash(project):
    index = write(project, TF2_DETECTOR).with_suffix(".index")
    whole, seen = index.read_bytes(), set()
    for place in range(0, len(whole), 7):
        index.write_bytes(whole[:place] + b"\xff" + whole[place + 1 :])
        seen.update(codes(project.lint(*settings())))
    assert seen == {"checkpoint-unreadable"}


def test_a_dry_run_tries_the_checkpoint_on_the_model(project):
    write(project, TF2_DETECTOR)
    outcome = project.train("--dry_run", *(f"--set={override}" for override in settings()))
    assert (outcome.code, "checkpoint-mismatch" in outcome.err) == (1, True)


@pytest.mark.parametrize("path", ["zoo", "zoo/checkpoint/ckpt-0"])
def test_a_resumed_run_does_not_look_at_it(project, path):
    write(project, TF2_DETECTOR).with_name("ckpt-0.data-00000-of-00001").unlink()
    overrides = settings(path, "classification")
    assert grave(project.lint(*overrides))
    assert project.lint(*overrides, resuming=True) == []


@pytest.mark.parametrize("path", ["slim", "slim/"])
def test_a_single_file_in_a_folder_is_offered(project, path):
    file = project.folder / "slim" / "mobilenet_v2.ckpt"
    file.parent.mkdir()
    tf.raw_ops.Save(filename=str(file), tensor_names=["MobilenetV2/Conv/weights"], data=[0.0])
    overrides = settings(path, "classification")
    assert codes(project.lint(*overrides)) == ["checkpoint-not-prefix"]
    assert patched(project, overrides).fine_tune_checkpoint == "slim/mobilenet_v2.ckpt"
    assert find_checkpoint(file) == find_checkpoint(file.parent) == file

    shutil.copy(file, file.with_name("other.ckpt"))
    with pytest.raises(HarnessError) as raised:
        find_checkpoint(file.parent)
    assert raised.value.findings[0].details == ("fix: choose one of mobilenet_v2.ckpt, other.ckpt",)


def test_another_plain_file_is_no_checkpoint(project):
    assert codes(project.lint(*settings("train.record"))) == ["path-not-found"]
