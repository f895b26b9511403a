"""A cache that cannot be written to."""

import errno
import gzip
import os
import tempfile

import pytest

from harness.records import cache
from tests.support import run


@pytest.fixture
def full_cache(tmp_path, monkeypatch):
    folder, replacing = tmp_path / "cache", cache.replacing

    def refusing(path):
        if path.parent == folder:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        return replacing(path)

    monkeypatch.setenv("HARNESS_CACHE_DIR", str(folder))
    monkeypatch.setattr(cache, "replacing", refusing)


@pytest.mark.usefixtures("full_cache")
def test_on_a_full_disk_the_index_stays_in_memory(project):
    outcome = run("lint", "--data", project.config)
    assert (outcome.code, outcome.err.count("kept in memory")) == (0, 1)


@pytest.mark.usefixtures("full_cache")
def test_and_a_compressed_file_is_unpacked_elsewhere(project):
    path = project.folder / "train.record"
    path.write_bytes(gzip.compress(path.read_bytes()))
    dataset = project.job().train_data
    assert dataset.pixels(23).shape[:2] == dataset.size(23)


def test_no_disk_at_all_is_needed(project, monkeypatch):
    monkeypatch.setenv("HARNESS_CACHE_DIR", str(project.config / "cache"))
    monkeypatch.setattr(tempfile, "tempdir", str(project.config / "temporary"))
    monkeypatch.setattr(
        "harness.storage.cache.spare_folder", lambda: tempfile.mkdtemp(), raising=False
    )
    outcome = run("lint", "--data", project.config)
    assert (outcome.code, "kept in memory" in outcome.err) == (0, True)
