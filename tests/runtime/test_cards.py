"""Cards and their software, with a script in place of nvidia-smi."""

import pytest

from harness.findings.system import gpu_advice, is_gpu_memory_short
from harness.runtime.versions import GpuCard, Libraries, listed_cards, mismatches
from tests.runtime.support import fake_nvidia_smi

TARGETS = ("sm_60", "sm_70", "sm_80", "sm_89", "compute_90")  # of TensorFlow 2.20's wheel


def test_cards_are_read_from_the_driver(tmp_path, monkeypatch):
    fake_nvidia_smi(
        tmp_path,
        monkeypatch,
        "Tesla V100-SXM2-16GB, 16384, 535.104.05, 7.0",
        "NVIDIA GB10, [N/A], 535.104.05, 12.1",
    )
    assert listed_cards() == [
        GpuCard("Tesla V100-SXM2-16GB", (7, 0), 2**34, "535.104.05"),
        GpuCard("NVIDIA GB10", (12, 1), None, "535.104.05"),
    ]


def test_an_old_driver_gives_no_capability_and_no_driver_gives_no_cards(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    assert listed_cards() == []
    fake_nvidia_smi(tmp_path, monkeypatch, "Tesla T4, 15109, 470.82.01")
    assert listed_cards() == [GpuCard("Tesla T4", None, 15109 * 2**20, "470.82.01")]


@pytest.mark.parametrize(
    ("capability", "driver", "cudnn", "words"),
    [
        ((7, 0), "535.1", "9.10.2.21", None),
        ((6, 1), "535.1", None, None),
        ((7, 5), "535.1", "9.29.0.40", None),
        ((8, 6), "525.60.13", "9.29.0.40", None),
        ((9, 0), "580.1", "9.3.0.75", None),
        ((7, 0), "535.1", "9.11.0.98", "cuDNN 9.11.0.98 no longer runs"),
        ((6, 1), "535.1", "9.29.0.40", "cuDNN 9.29.0.40 no longer runs"),
        ((12, 0), "580.1", "9.10.2.21", "has no kernels"),
        ((5, 2), "535.1", "9.10.2.21", "has no kernels"),
        ((9, 0), "550.54.15", "9.3.0.75", "kernels for the card need 555 or later"),
        ((9, 0), "555.42", "9.3.0.75", None),
        ((8, 9), "550.54.15", "9.3.0.75", None),
        (None, "470.82.01", "9.10.2.21", "needs 525 or later"),
    ],
)
def test_what_goes_with_a_card(capability, driver, cudnn, words):
    four = [GpuCard("card", capability, driver=driver)] * 4
    found = mismatches(four, Libraries("12.5.1", TARGETS, cudnn))
    assert [words in finding.message for finding in found] == ([True] if words else [])


def test_a_build_for_the_card_or_without_cuda_is_no_mismatch():
    cards = [GpuCard("NVIDIA GeForce RTX 5090", (12, 0), driver="580.1")]
    assert not mismatches(cards, Libraries("12.8", ("sm_90", "sm_100", "compute_120")))
    assert not mismatches(cards, Libraries())


def test_an_h100_with_kernels_of_its_own_takes_an_older_driver():
    cards = [GpuCard("NVIDIA H100", (9, 0), driver="535.1")]
    assert not mismatches(cards, Libraries("12.5.1", ("sm_90", "compute_90")))


@pytest.mark.parametrize(("capability", "target"), [((10, 0), "sm_100"), ((12, 0), "sm_120")])
def test_blackwell_is_told_that_it_cannot_work_and_which_build_would(capability, target):
    [finding] = mismatches([GpuCard("card", capability)], Libraries("12.5.1", TARGETS))
    assert "will fail" in finding.details[-2]
    assert "CUDA 12.8" in finding.details[-1] and target in finding.details[-1]


NO_ALGORITHM = "No algorithm worked!  Error messages:\n  Profiling failure on CUDNN engine 1: "


@pytest.mark.parametrize(
    ("text", "is_memory", "remedy"),
    [
        (NO_ALGORITHM + "RESOURCE_EXHAUSTED: Out of memory while trying", True, "free the GPU"),
        (NO_ALGORITHM + "UNKNOWN: CUDNN_STATUS_ALLOC_FAILED", True, "free the GPU"),
        (NO_ALGORITHM + "UNKNOWN: CUDNN_STATUS_EXECUTION_FAILED", False, "a cuDNN that suits"),
        ("Failed copying input tensor: Dst tensor is not initialized.", True, "free the GPU"),
        ("'cuLaunchKernel()' failed with 'CUDA_ERROR_INVALID_HANDLE'", False, "for this card"),
        ("CUDA driver version is insufficient for CUDA runtime version", False, "update"),
        ("cudaGetDevice() failed. Status: initialization error", False, "harness doctor"),
    ],
)
def test_a_gpus_error_is_read(text, is_memory, remedy):
    assert (is_gpu_memory_short(text), remedy in gpu_advice(text)) == (is_memory, True)


def test_another_error_is_not_put_down_to_a_gpu():
    assert gpu_advice("Incompatible shapes: [2] vs. [3] on /device:GPU:0") is None
