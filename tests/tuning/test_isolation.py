import os
import time

import pytest

from harness.tuning.isolation import TrialLost, run_isolated

pytestmark = pytest.mark.quick


def test_the_result_comes_from_another_process_that_is_no_worker(monkeypatch):
    monkeypatch.setenv("TF_CONFIG", "{}")
    assert run_isolated(os.getppid, seconds=300) == os.getpid()
    assert run_isolated(os.getenv, "TF_CONFIG", seconds=300) is None


@pytest.mark.parametrize(
    ("call", "seconds", "message"),
    [
        ((int, "x"), 300, "ValueError: invalid literal"),
        ((os._exit, 3), 300, r"it crashed \(exit code 3\)"),
        ((time.sleep, 3600), 0.1, "it had not ended"),
    ],
)
def test_an_error_a_crash_and_a_hang_are_each_named(call, seconds, message):
    with pytest.raises(TrialLost, match=message):
        run_isolated(*call, seconds=seconds)
