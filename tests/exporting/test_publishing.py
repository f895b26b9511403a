from pathlib import Path

import pytest

from harness.exporting import publishing
from harness.findings.finding import HarnessError
from harness.storage.files import staging


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


def contents(folder):
    files = (path for path in folder.glob("**/*") if path.is_file())
    return {path.relative_to(folder).as_posix(): path.read_text() for path in files}


def publish(out, text, *others, overwrite=True):
    names = "saved_model/saved_model.pb", "pipeline.config", *others
    write(built := out.with_name(f"built-{text}"), dict.fromkeys(names, text))
    publishing.write_manifest(built, {})
    with staging(out) as hidden:
        publishing.publish(built, hidden, out, overwrite=overwrite)


@pytest.fixture
def out(tmp_path):
    write(tmp_path / "out", {"notes.txt": "mine"})
    publish(tmp_path / "out", "old", "model.tflite", overwrite=False)
    return tmp_path / "out"


def test_a_new_export_replaces_all_of_the_old_and_nothing_else(out):
    publish(out, "new")
    files = contents(out)
    del files["export.json"]
    assert files == {
        "notes.txt": "mine",
        "pipeline.config": "new",
        "saved_model/saved_model.pb": "new",
    }


def test_an_export_is_replaced_only_when_asked(out):
    with pytest.raises(HarnessError, match="already here"):
        publish(out, "new", overwrite=False)


@pytest.mark.parametrize(
    "name",
    ["pipeline.config", "checkpoint", "label_map.pbtxt", "saved_model/assets/mine", "export.json"],
)
def test_a_file_that_the_user_wrote_or_edited_is_never_replaced(out, name):
    write(out, {name: "mine"})
    before = contents(out)
    with pytest.raises(HarnessError):
        publish(out, "new")
    assert contents(out) == before


def test_a_failure_half_way_puts_the_old_export_back(out, monkeypatch):
    def rename(source, target, rename=Path.rename):
        if source.match("new/saved_model"):
            raise OSError("no room")
        return rename(source, target)

    before = contents(out)
    monkeypatch.setattr(Path, "rename", rename)
    with pytest.raises(OSError, match="no room"):
        publish(out, "new")
    assert contents(out) == before


def test_a_model_that_the_user_converted_stays_unless_its_name_is_needed(out):
    write(out, {"model.onnx": "mine", "labelmap.txt": "mine"})
    publish(out, "new")
    with pytest.raises(HarnessError, match="needs this place"):
        publish(out, "newer", "model.onnx")
    assert [contents(out)[name] for name in ("model.onnx", "labelmap.txt")] == ["mine", "mine"]
