"""Logical CPUs stand in for the GPUs, and broken operations for broken cards."""

import os
import signal
import threading

import pytest
import tensorflow as tf

from harness.findings.finding import HarnessError
from harness.findings.system import system_failure
from harness.runtime import signals
from harness.runtime.devices import Devices
from harness.runtime.strategy import mirrored_with, try_all_reduce, try_kernels
from harness.runtime.tf_devices import cards_for, cuda_libraries
from harness.runtime.versions import GpuCard, Libraries, mismatches
from tests.runtime.support import fake_nvidia_smi

pytestmark = pytest.mark.tensorflow

TWO = ["CPU:0", "CPU:1"]
NO_KERNEL = tf.errors.InternalError(None, None, "failed with 'CUDA_ERROR_INVALID_PTX' [Op:Mul]")


class Faulty(tf.distribute.ReductionToOneDevice):
    def __init__(self, fault):
        super().__init__()
        self.fault = fault

    def reduce_implementation(self, *given, **named):
        sums = super().reduce_implementation(*given, **named)
        return type(sums)([self.fault(each) for each in sums.values])


@pytest.fixture
def hanging():
    """An all-reduce that waits inside TensorFlow until the test is over, and when it has begun."""
    begun, over, before = threading.Event(), threading.Event(), set(threading.enumerate())

    def hang(values):
        return tf.numpy_function(lambda v: (begun.set(), over.wait(60), v)[2], [values], tf.float32)

    yield Faulty(hang), begun
    over.set()
    for thread in set(threading.enumerate()) - before:
        if "serve" in thread.name:
            thread.join()


def test_a_sound_device_passes_and_one_that_raises_or_miscounts_is_named(monkeypatch):
    try_kernels(TWO)

    def fail(*_):
        raise NO_KERNEL

    for stand_in, words in [(fail, "(?s)INVALID_PTX.*for this card"), (tf.identity, "be 128")]:
        monkeypatch.setattr(tf, "sigmoid", stand_in)
        with pytest.raises(HarnessError, match=words) as raised:
            try_kernels(["/device:CPU:1"])
        assert str(raised.value).startswith("error[gpu-failed]: CPU:1 failed")


def test_an_h100_that_fails_on_an_old_driver_is_told_to_update_it(monkeypatch):
    def fail(*_):
        raise NO_KERNEL

    monkeypatch.setattr(tf, "sigmoid", fail)
    cards = [GpuCard("NVIDIA H100", (9, 0), driver="535.1")]
    with pytest.raises(HarnessError, match="fix: update the driver to 555") as raised:
        try_kernels(TWO, mismatches(cards, Libraries("12.5.1", ("sm_80", "compute_90"))))
    assert "TensorFlow" not in str(raised.value)


@pytest.mark.skipif("cuda_version" not in tf.sysconfig.get_build_info(), reason="nothing to match")
def test_the_headers_stand_in_for_missing_build_info(monkeypatch):
    known = cuda_libraries()
    monkeypatch.setattr(tf.sysconfig, "get_build_info", lambda: {"is_cuda_build": True})
    assert cuda_libraries() == known


def test_a_gpus_error_anywhere_else_is_a_finding_too():
    at_start = RuntimeError("failed initializing StreamExecutor: CUDA_ERROR_OUT_OF_MEMORY")
    for error in (NO_KERNEL, at_start):
        assert system_failure(error, "train").findings[0].code == "gpu-failed"
    assert system_failure(tf.errors.InternalError(None, None, "a fault of ours"), "train") is None


def test_an_all_reduce_that_gives_nonsense_is_replaced():
    told = []
    strategy = mirrored_with(TWO, Faulty(lambda values: values * float("nan")), told.extend)
    try_all_reduce(strategy, 60)
    assert [(f.severity, "NCCL_P2P_DISABLE" in f.details[-1]) for f in told] == [("warning", True)]


def test_plain_copies_that_give_nonsense_stop_the_run(monkeypatch):
    monkeypatch.setattr(tf.distribute, "ReductionToOneDevice", lambda: Faulty(tf.zeros_like))
    with pytest.raises(HarnessError, match="cannot copy to each other"):
        mirrored_with(TWO, tf.distribute.NcclAllReduce(), print)


def test_an_all_reduce_that_hangs_stops_the_run(hanging, monkeypatch):
    monkeypatch.setattr(
        "harness.runtime.strategy.try_all_reduce",
        lambda strategy, seconds: try_all_reduce(
            strategy, 0.2 if strategy.extended._cross_device_ops is hanging[0] else seconds
        ),
    )
    with pytest.raises(HarnessError, match=r"(?s)not come back.*NCCL_P2P_DISABLE=1"):
        mirrored_with(TWO, hanging[0], print)


def test_sigterm_is_heard_during_the_trial(hanging):
    all_reduce, begun = hanging
    threading.Thread(target=lambda: begun.wait(60) and os.kill(os.getpid(), signal.SIGTERM)).start()
    with pytest.raises(signals.Interrupted), signals.raising():
        mirrored_with(TWO, all_reduce, print)


def test_tensorflows_cards_get_their_memory_from_the_drivers_by_name(tmp_path, monkeypatch):
    fake_nvidia_smi(tmp_path, monkeypatch, "Small, 1024, 550.1, 6.1", "Large, 2048, 550.1, 8.0")
    gpus = [{"device_name": name, "compute_capability": (8, 0)} for name in ("Large", "Large MIG")]
    monkeypatch.setattr(tf.config, "get_visible_devices", lambda _kind: gpus)
    monkeypatch.setattr(tf.config.experimental, "get_device_details", dict)
    assert cards_for(Devices(1, on_gpu=True)) == [GpuCard("Large", (8, 0), 2**31, "550.1")]
    assert cards_for(Devices(1, True, first_gpu=1)) == [GpuCard("Large MIG", (8, 0), None, "550.1")]
    assert [card.name for card in cards_for(Devices(3, on_gpu=True))] == ["Small", "Large"]
