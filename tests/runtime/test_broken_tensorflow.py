"""Where TensorFlow cannot be imported, each command that needs it says so once, and why."""

import os
import shutil
import subprocess
import sys

import pytest

from tests.compatibility.support import unpack_format_1
from tests.support import ROOT

WITH_NEW_NUMPY = "raise TypeError('the dtype has no such slot')"
NATIVE_LIBRARY = """import traceback
try:
    raise ImportError("libm.so.6: version GLIBC_2.27 not found")
except ImportError:
    raise ImportError(traceback.format_exc() + "Failed to load the native TensorFlow runtime.")
"""


@pytest.fixture(scope="module")
def stored(tmp_path_factory):
    return unpack_format_1(tmp_path_factory.mktemp("stored"))


def beside_broken(tmp_path, source, *words, cwd=None):
    """Runs Python where importing TensorFlow runs `source`."""
    (package := tmp_path / "site/tensorflow").mkdir(parents=True)
    (package / "__init__.py").write_text(source)
    environment = os.environ | {"PYTHONPATH": f"{package.parent}{os.pathsep}{ROOT}"}
    command = [sys.executable, *words]
    return subprocess.run(command, cwd=cwd, env=environment, capture_output=True, text=True)


@pytest.mark.parametrize(
    "command",
    [
        "train --pipeline run/pipeline.config --model_dir new",
        "doctor --pipeline run/pipeline.config",
        "eval --model_dir run",
        "eval --model export --pipeline run/pipeline.config",
        "report run",
        "export --model_dir run --out new",
        "predict --model export/saved_model photo.jpg",
        "replay --model_dir run --step 301 --out new",
        "init train.record --label_map labels.pbtxt --checkpoint run --out new.config",
    ],
)
def test_each_command_gives_one_finding(stored, tmp_path, command):
    folder = shutil.copytree(stored.folder, tmp_path / "project")
    words = "-m", "harness", *command.split()
    ended = beside_broken(tmp_path, WITH_NEW_NUMPY, *words, cwd=folder)
    said = ended.stdout + ended.stderr
    assert (ended.returncode, said.count("error[tensorflow-broken]")) == (1, 1), said
    assert "TensorFlow cannot be imported: TypeError: the dtype has no such slot" in said
    assert "Traceback" not in said


@pytest.mark.parametrize(
    ("before", "source", "cause"),
    [
        ("pass", NATIVE_LIBRARY, "ImportError: libm.so.6: version GLIBC_2.27 not found"),
        ("pass", "raise OSError('bad ELF header')", "OSError: bad ELF header"),
        ("sys.modules['tensorflow'] = None", "", "ModuleNotFoundError: import of tensorflow"),
    ],
)
def test_a_call_from_python_gets_the_cause_whatever_was_raised(tmp_path, before, source, cause):
    code = f"import harness, sys; {before}; print(harness.doctor(gpus=0).findings[0].message)"
    last_line = beside_broken(tmp_path, source, "-c", code).stdout.splitlines()[-1]
    assert last_line.startswith(f"TensorFlow cannot be imported: {cause}")
