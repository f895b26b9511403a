import pytest

from harness.rules import engine
from harness.rules.context import LintOptions
from tests.support import codes

TRAIN = "train_input_reader.tf_record_input_reader.input_path="
EVAL = "eval_input_reader.tf_record_input_reader.input_path="


@pytest.mark.parametrize(
    ("train", "evaluation", "is_shared"),
    [
        ("data/a.record", "data/a.record", True),
        ("data/a.record", "./data//x/../a.record", True),
        ("data/a.record", "{folder}/data/a.record", True),
        ("data\\a.record", "data/a.record", True),
        ("C:\\Data\\a.record", "c:/data/a.record", True),
        ("data/a-*", "data/a-00001-of-00004", True),
        ("data/a-?????-of-00004", "data/*", True),
        ("data/[1].record", "data/[1].record", True),
        ("*.record", "absent.record", True),
        ("PATH_TO_BE_CONFIGURED/a.record", "PATH_TO_BE_CONFIGURED/a.record", True),
        ("PATH_TO_BE_CONFIGURED/a.record", "PATH_TO_BE_CONFIGURED/b.record", False),
        ("PATH_TO_BE_CONFIGURED", "PATH_TO_BE_CONFIGURED", False),
        ("data/<records>", "data/<records>", False),
        ("train/a.record", "val/a.record", False),
        ("data/*.record", "data/val/a.record", False),
        ("data/train-*", "data/val-*", False),
        ('""', '""', False),
    ],
)
def test_evaluating_on_the_training_data_shows_without_it(project, train, evaluation, is_shared):
    found = project.lint(TRAIN + train, EVAL + evaluation.format(folder=project.folder))
    assert ("eval-on-train-data" in codes(found)) == is_shared


def test_doubled_backslashes_are_patched_in_every_path(project):
    for name in ("train.record", "eval.record", "labels.pbtxt", "labels.pbtxt"):
        project.edit(f'"{name}"', rf'"..\\{project.folder.name}\\{name}"')
    assert codes(project.lint()) == ["path-backslash"] * 4
    checked = engine.check(engine.load(project.config), LintOptions(read_data=True), patch=True)
    assert codes(checked.findings) == ["run-length"]


def test_backslashes_are_named_when_the_file_is_absent_too(project):
    [finding] = project.lint(TRAIN + "data\\none.record")
    assert finding.code == "path-not-found"
    assert "write / for each backslash" in finding.details[-1]
