"""Closed streams, a lack of memory and the system's refusals end in a message, never a trace."""

import errno
import os
import subprocess
import sys

import pytest

from tests.support import run

pytestmark = pytest.mark.quick

posix_only = pytest.mark.skipif(sys.platform != "linux", reason="needs sh and /dev/full")


def in_shell(redirection, *words, **streams):
    command = ["sh", "-c", f'exec "$@" {redirection}', "sh", sys.executable, "-m", "harness"]
    streams = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE} | streams
    return subprocess.run([*command, *map(str, words)], text=True, check=False, **streams)


@pytest.fixture
def closed_pipe():
    reading, writing = os.pipe()
    os.close(reading)
    yield writing
    os.close(writing)


@posix_only
@pytest.mark.parametrize("redirection", [">&-", "<&- >&- 2>&-"])
def test_closed_streams(project, redirection):
    outcome = in_shell(redirection, "lint", "--data", project.config)
    assert (outcome.returncode, "Traceback" in outcome.stderr) == (0, False)


@posix_only
def test_help_into_a_closed_pipe(closed_pipe):
    outcome = in_shell("", "--help", stdout=closed_pipe)
    assert (outcome.returncode, outcome.stderr) == (0, "")


@posix_only
def test_a_long_listing_ends_with_its_reader(project, closed_pipe):
    outcome = in_shell(
        "", "batches", "--pipeline", project.config, "--steps=100000000", stdout=closed_pipe
    )
    assert (outcome.returncode, "Traceback" in outcome.stderr) == (1, False)


@posix_only
def test_results_lost_to_a_full_disk_are_an_error(project):
    outcome = in_shell(">/dev/full", "lint", "--format=json", project.config)
    assert (outcome.returncode, "Exception" in outcome.stderr) == (1, False)
    assert "standard output" in outcome.stderr


@pytest.mark.parametrize(
    ("error", "words"),
    [
        (MemoryError(), "error[out-of-memory]"),
        (OSError(errno.ENOMEM, "Cannot allocate memory"), "error[out-of-memory]"),
        (ImportError("a.so: failed to map segment from shared object"), "error[out-of-memory]"),
        (OSError(errno.EMFILE, "Too many open files"), "ulimit -n"),
        (OSError(errno.ENOSPC, "No space left on device"), "make room"),
        (OSError(errno.EROFS, "Read-only file system"), "mounted read-only"),
    ],
)
@pytest.mark.parametrize("place", ["harness.cli.lint.run", "harness.records.cache.build_index"])
def test_the_advice_fits_the_failure(project, monkeypatch, error, words, place):
    def fail(*_arguments, **_options):
        raise error

    monkeypatch.setattr(place, fail)
    outcome = run("lint", "--data", project.config)
    said = outcome.out + outcome.err
    assert (outcome.code, words in said, "permissions" in said) == (1, True, False)


def test_a_bug_is_not_disguised(project, monkeypatch):
    monkeypatch.setattr("harness.cli.lint.run", lambda **_options: {}["Permission denied"])
    with pytest.raises(KeyError):
        run("lint", project.config)
