"""A call gives the process back as it was, even when calls overlap in threads."""

import contextlib
import gc
import logging
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness.api.scope import TENSORFLOW_ENVIRONMENT, call_scope
from harness.runtime.tf_logs import quietly
from tests.api.support import Recorder, process_state
from tests.support import ROOT

FIRST_IMPORT = """
import os
from harness.api.scope import call_scope

before = dict(os.environ)
with call_scope("train", None):
    import harness.training.trainer
print(sorted(before.items() ^ os.environ.items()))
"""


@pytest.fixture
def untuned(monkeypatch):
    for name in TENSORFLOW_ENVIRONMENT:
        monkeypatch.delenv(name)
    threshold = gc.get_threshold()
    gc.set_threshold(700, 10, 10)
    yield
    gc.set_threshold(*threshold)


class InThread:
    """A block that has been entered in a thread of its own, and stays open until `close`."""

    def __init__(self, block):
        self._thread, self._stack = ThreadPoolExecutor(1), contextlib.ExitStack()
        self.run(self._stack.enter_context, block)

    def run(self, function, *arguments):
        return self._thread.submit(function, *arguments).result()

    def close(self):
        self.run(self._stack.close)
        self._thread.shutdown()


def test_the_last_of_overlapping_calls_puts_the_process_back(untuned):
    before = process_state()
    first, second = (InThread(call_scope("lint", None)) for _ in range(2))
    first.close()
    assert os.environ["TF_CPP_MIN_LOG_LEVEL"] == "3"
    second.close()
    assert process_state() == before


def test_a_notice_goes_to_the_reporter_of_its_own_call():
    reporters, log = (Recorder(), Recorder()), logging.getLogger("harness.records").info
    first, second = (InThread(call_scope("lint", reporter)) for reporter in reporters)
    first.run(log, "one")
    second.run(log, "two")
    first.close()
    second.run(log, "three")
    second.close()
    assert [reporter.lines for reporter in reporters] == [["one"], ["two", "three"]]


def test_overlapping_silences_give_the_streams_back(capfd):
    first, second = InThread(quietly()), InThread(quietly())
    first.close()
    os.write(1, b"noise")
    second.close()
    print("heard", flush=True)
    os.write(1, b"too")
    assert capfd.readouterr().out == "heard\ntoo"


def test_a_variable_that_the_caller_sets_during_a_call_stays(monkeypatch):
    monkeypatch.setenv("STAGE", "before")
    with call_scope("train", None):
        monkeypatch.setenv("RUN_ID", "7")
        monkeypatch.setenv("STAGE", "during")
    assert (os.environ["RUN_ID"], os.environ["STAGE"]) == ("7", "during")


@pytest.mark.tensorflow
def test_the_variables_that_importing_tensorflow_sets_are_put_back():
    bare = {name: os.environ[name] for name in ("PATH", "HOME") if name in os.environ}
    command = [sys.executable, "-c", FIRST_IMPORT]
    assert subprocess.check_output(command, cwd=ROOT, env=bare, text=True) == "[]\n"


@pytest.mark.tensorflow
def test_the_last_of_overlapping_calls_puts_tensorflows_options_back():
    import tensorflow as tf

    from harness.runtime.tf_devices import use_devices

    def options():
        remapper = tf.config.optimizer.get_experimental_options().get("remapping")
        return tf.get_logger().level, remapper

    tf.get_logger().setLevel(logging.DEBUG)
    tf.config.optimizer.set_experimental_options({"remapping": True})
    first, second = (InThread(call_scope("eval", None)) for _ in range(2))
    for call in (first, second):
        call.run(use_devices, 0)
    first.close()
    assert options() == (logging.ERROR, False)
    second.close()
    assert options() == (logging.DEBUG, True)
