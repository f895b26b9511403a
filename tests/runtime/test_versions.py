import subprocess
import sys

import pytest

from harness.findings.finding import HarnessError
from harness.runtime.versions import check_keras, load_missed_library


def install(folder, name, version):
    """Metadata alone, which hides that of the real package when `folder` is first on the path."""
    (record := folder / f"{name}-{version}.dist-info").mkdir()
    (record / "METADATA").write_text(f"Name: {name}\nVersion: {version}\n")


def test_a_containers_own_build_matches_its_release(tmp_path, monkeypatch):
    install(tmp_path, "tensorflow", "2.21.0+nv26.2")
    install(tmp_path, "tf_keras", "2.21.3")
    monkeypatch.syspath_prepend(tmp_path)
    check_keras()


def test_a_missing_keras_is_named(tmp_path, monkeypatch):
    install(tmp_path, "tensorflow", "2.22.1")
    monkeypatch.setattr(sys, "path", [str(tmp_path)])
    with pytest.raises(HarnessError, match="tf-keras is not installed") as raised:
        check_keras()
    assert "tf-keras==2.22.*" in raised.value.findings[0].details[-1]


def test_no_model_is_imported_on_another_releases_keras(tmp_path):
    install(tmp_path, "tf_keras", "2.15.0")
    code = f"import sys; sys.path.insert(0, {str(tmp_path)!r}); import harness.models.layers"
    ended = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert "HarnessError: error[keras-mismatch]: TensorFlow is 2." in ended.stderr
    assert "but tf-keras is 2.15.0\n" in ended.stderr


@pytest.mark.parametrize(("release", "loads"), [("2.20.0", 0), ("2.21.0", 1), ("2.22.1", 0)])
def test_cusolver_is_loaded_for_the_release_that_misses_it(tmp_path, monkeypatch, release, loads):
    install(tmp_path, "tensorflow", release)
    install(tmp_path, "nvidia_cusolver_cu12", "11.7.5.82")
    monkeypatch.syspath_prepend(tmp_path)
    load_missed_library.__wrapped__()  # The file is missing, which is for a later message.
    monkeypatch.setattr("ctypes.CDLL", (loaded := []).append)
    load_missed_library.__wrapped__()
    assert loaded == [str(tmp_path / "nvidia/cusolver/lib/libcusolver.so.11")] * loads
