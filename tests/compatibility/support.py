"""What earlier releases stored, unpacked for a test."""

import functools
import json
import tarfile
from pathlib import Path

from tests.support import Project

PLACEHOLDER = "/path/to/project"
# The flags that the run was started with, less its seed, which a resume must remember.
FLAGS = "--gpus=0", "--log_every=1", "--eval_every=150", "--keep_checkpoints=2"
STOPPED_AT, LAST_STEP = 302, 306


def _folder(version):
    return Path(__file__).with_name(f"format_{version}")


@functools.cache
def _stored_files(version):
    with tarfile.open(_folder(version) / "stored.tar.xz") as archive:
        return {m.name: archive.extractfile(m).read() for m in archive if m.isfile()}


def unpack(version, folder):
    """A project whose run was stopped by SIGTERM; `project.train(*FLAGS)` goes on with it.

    Beside `run/` are the config, labels and records, `export/` (of `run/best/`), `photo.jpg`, and
    `replayed/`, the pictures of step 301. Training record 3 cannot be decoded, and was skipped.
    In format 2, `best/` is from step 300, after which the image size and the label map changed.
    """
    folder.mkdir(parents=True, exist_ok=True)
    project = Project(folder)
    for name, data in _stored_files(version).items():
        path = folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(data)
        is_text = path.suffix in {".config", ".diff", ".json", ".jsonl"}
        if is_text and name.startswith("run/"):  # An export needs none of its paths.
            path.write_text(data.decode().replace(PLACEHOLDER, str(folder)))
    return project


def expected_of(version):
    """What the release that wrote the run gave when it went on with it."""
    return json.loads((_folder(version) / "expected.json").read_text())


def unpack_format_1(folder):
    return unpack(1, folder)


def expected_of_format_1():
    return expected_of(1)
