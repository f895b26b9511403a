import errno
import os
import sys

import pytest

from harness.findings.reporter import StepStatus
from harness.reporters.terminal import TERMINAL, TerminalReporter


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="there is no /dev/full")
def test_a_callers_stream_that_fails_ends_nothing_and_stays_as_it_was(monkeypatch):
    descriptor = os.open("/dev/full", os.O_WRONLY)
    full = open(descriptor, "w")  # noqa: SIM115
    monkeypatch.setattr(sys, "stdout", full)
    TERMINAL.result("lost")
    monkeypatch.undo()
    with pytest.raises(OSError, match=os.strerror(errno.ENOSPC)):
        full.close()


def test_off_a_terminal_only_logged_steps_are_shown(capsys):
    with TERMINAL.steps(0, 4) as show:
        for step in (1, 2):
            show(StepStatus(step, "loss 1.0", is_logged=step == 2))
    assert tuple(capsys.readouterr()) == ("", "step 2/4  loss 1.0\n")


def test_results_can_be_kept_off_standard_output(capsys):
    reporter = TerminalReporter(shows_results=False)
    reporter.result("mAP")
    reporter.info("a\x1b[2Jb")
    assert tuple(capsys.readouterr()) == ("", "a\\x1b[2Jb\n")
