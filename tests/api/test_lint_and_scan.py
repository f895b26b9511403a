import contextlib
import uuid

import fsspec
import pytest

import harness
from tests.support import codes, grave


@pytest.mark.parametrize(
    "call",
    [
        lambda: harness.lint("a.config", 0),
        lambda: harness.lint("a.config", "2"),
        lambda: harness.lint("a.config", 2.5),
        lambda: harness.scan("a.record", workers=1.5),
        lambda: harness.lint(None),
        lambda: harness.scan([]),
        lambda: harness.scan(None),
        lambda: harness.scan("a.record", workers=0),
        lambda: harness.scan("a.record", label_map=3),
    ],
)
def test_a_wrong_argument_is_a_harness_error(call):
    with pytest.raises(harness.HarnessError, match=r"must be|no files"):
        call()


def test_a_missing_file_is_a_finding_under_the_name_it_was_given():
    assert [finding.file for finding in harness.lint("./absent.config")] == ["./absent.config"]
    assert [f.file for f in harness.scan("./absent.record").findings] == ["./absent.record"]


def test_the_home_folder_is_expanded(project, monkeypatch):
    monkeypatch.setenv("HOME", str(project.folder))
    assert grave(harness.lint("~/small.config")) == []
    assert harness.scan("~/train.record").records == 24


def test_both_show_their_progress(project, monkeypatch):
    labels = []

    class Bars(harness.Reporter):
        def progress(self, label, total):
            labels.append(label.split()[0])
            return contextlib.nullcontext(lambda _amount: None)

    monkeypatch.setattr("harness.api.scope.TERMINAL", Bars())
    harness.lint(project.config, data=True)
    harness.scan(project.folder / "eval.record", reporter=harness.Reporter())
    assert set(labels) == {"Indexing"}
    harness.scan(project.folder / "train.record")
    assert set(labels) == {"Indexing", "Scanning"}


def test_a_second_call_sees_a_file_that_has_come_into_a_bucket(project):
    address = f"memory://{uuid.uuid4().hex}/labels.pbtxt"
    project.config.write_text(project.config.read_text().replace("labels.pbtxt", address))
    assert "path-not-found" in codes(harness.lint(project.config))
    fsspec.filesystem("memory").put_file(project.folder / "labels.pbtxt", address)
    assert grave(harness.lint(project.config)) == []
