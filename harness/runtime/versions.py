"""What is installed, and which cards go with which driver, CUDA and cuDNN. It loads no TensorFlow.

These follow from version numbers, and so only warn. A trial on the card has the last word.
"""

import contextlib
import ctypes
import functools
import platform
import re
import subprocess
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path
from typing import Any

from harness.findings.finding import Finding, stop
from harness.findings.system import OTHER_BUILD

_TENSORFLOWS = ("tensorflow", "tensorflow-cpu", "tf-nightly")
_KERASES = ("tf-keras", "tf-keras-nightly")
Version = tuple[int, ...]

_LEAST_DRIVER = {11: 450, 12: 525, 13: 580}  # by CUDA's first number
_CUDNN_WITHOUT_VOLTA, _TURING = (9, 11), (7, 5)
# A driver compiles only the PTX of its own CUDA, or of an earlier one.
_DRIVER_FOR_PTX: dict[Version, int] = {(12, 5): 555, (12, 6): 560, (12, 8): 570, (12, 9): 575}
_HOPPER = 9, 0
_CUDA_FOR_BLACKWELL, _BLACKWELL = "12.8", (10, 0)


def installed() -> dict[str, str | None]:
    return {
        "detection-harness": _version(("detection-harness",)),
        "python": platform.python_version(),
        "tensorflow": _version(_TENSORFLOWS),
        "tf-keras": _version(_KERASES),
        "cudnn": _version(("nvidia-cudnn-cu12",)),
        "nccl": _version(("nvidia-nccl-cu12",)),
    }


def check_keras() -> None:
    tensorflow, keras = _version(_TENSORFLOWS), _version(_KERASES)
    if tensorflow is None or (keras and _release(keras) == _release(tensorflow)):
        return
    found = f"tf-keras is {keras}" if keras else "tf-keras is not installed"
    raise stop(
        "keras-mismatch",
        f"TensorFlow is {tensorflow}, but {found}",
        "models are built on tf-keras, and each of its releases is for one release of TensorFlow",
        f"fix: pip install --no-deps 'tf-keras=={_release(tensorflow)}.*'",
    )


def has_cuda_libraries() -> bool:
    """Returns whether pip has installed them, as the gpu extra does."""
    return all(_version((f"nvidia-{name}-cu12",)) for name in ("cudnn", "cublas", "cusolver"))


@functools.cache
def load_missed_library() -> None:
    """Loads pip's cuSOLVER for TensorFlow 2.21, which does not look there, and then sees no GPU."""
    if _release(_version(_TENSORFLOWS) or "") == "2.21":
        # If this fails, TensorFlow may still find the system's. A run says so if it does not.
        with contextlib.suppress(metadata.PackageNotFoundError, OSError):
            package = metadata.distribution("nvidia-cusolver-cu12")
            ctypes.CDLL(str(package.locate_file("nvidia/cusolver/lib/libcusolver.so.11")))


def built_for(include: Path) -> tuple[str | None, tuple[str, ...]]:
    """Reads a build's CUDA version and targets from its headers. The last target is for PTX."""
    try:
        header = (include / "third_party/gpus/cuda/cuda_config.h").read_text()
    except OSError:
        return None, ()
    defined = dict(re.findall(r"#define (\w+) (.*)", header))
    numbers = _numbers(defined.get("TF_CUDA_COMPUTE_CAPABILITIES"))
    targets = (f"compute_{n}" if n == numbers[-1] else f"sm_{n}" for n in numbers)
    return dotted(_numbers(defined.get("TF_CUDA_VERSION"))) or None, tuple(targets)


def _version(distributions: tuple[str, ...]) -> str | None:
    for name in distributions:
        try:
            return metadata.version(name)
        except metadata.PackageNotFoundError:
            continue
    return None


def _release(version: str) -> str:
    return ".".join(version.split(".")[:2])


@dataclass(frozen=True)
class GpuCard:
    name: str
    capability: Version | None = None
    memory_bytes: int | None = None
    driver: str | None = None

    def to_json(self) -> dict[str, Any]:
        capability = self.capability and dotted(self.capability)
        return {"name": self.name, "capability": capability, "memory_bytes": self.memory_bytes}


@dataclass(frozen=True)
class Libraries:
    cuda: str | None = None  # that TensorFlow was built with
    targets: tuple[str, ...] = ()  # that it was built for, such as sm_80 or compute_90
    cudnn: str | None = None  # that pip installed


def listed_cards() -> list[GpuCard]:
    """Returns all cards that nvidia-smi lists. An old driver refuses the last field."""
    for last in (",compute_cap", ""):
        query = f"--query-gpu=name,memory.total,driver_version{last}"
        with contextlib.suppress(OSError, subprocess.SubprocessError):
            command = ["nvidia-smi", query, "--format=csv,noheader,nounits"]
            listing = subprocess.check_output(
                command, stderr=subprocess.DEVNULL, timeout=60, errors="replace"
            )
            rows = (line.split(", ") for line in listing.splitlines())
            return [_card(*row) for row in rows if len(row) == query.count(",") + 1]
    return []


def _card(name: str, mebibytes: str, driver: str, capability: str = "") -> GpuCard:
    # A figure that the driver lacks reads [N/A], or the like.
    memory = int(mebibytes) * 2**20 if mebibytes.isdecimal() else None
    return GpuCard(name, _numbers(capability) or None, memory, driver if _numbers(driver) else None)


def mismatches(cards: Sequence[GpuCard], libraries: Libraries) -> list[Finding]:
    """Returns one finding for each fault, however many cards share it."""
    return list(dict.fromkeys(f for card in cards for f in _mismatches(card, libraries)))


def _mismatches(card: GpuCard, libraries: Libraries) -> Iterator[Finding]:
    cuda, needs = _numbers(libraries.cuda), f"CUDA {libraries.cuda} needs"
    least = _LEAST_DRIVER.get(cuda[0]) if cuda else None
    if card.capability == _HOPPER and _has_only_ptx(libraries.targets):
        least = _DRIVER_FOR_PTX.get(cuda[:2], least)
        needs = f"this TensorFlow's kernels for the {card.name} need"
    if least and card.driver and _numbers(card.driver) < (least,):
        yield _warning(
            f"the NVIDIA driver is {card.driver}, and {needs} {least} or later",
            f"fix: update the driver to {least} or later; for a container, that is the host's",
        )
    if not card.capability:
        return
    subject = f"the {card.name} has compute capability {dotted(card.capability)}"
    if card.capability < _TURING and _numbers(libraries.cudnn) >= _CUDNN_WITHOUT_VOLTA:
        yield _warning(
            f"{subject}, which cuDNN {libraries.cudnn} no longer runs on",
            "convolutions will fail",
            "fix: pip install 'nvidia-cudnn-cu12>=9.3,<9.11', as the gpu extra does",
        )
    built = [divmod(_numbers(target)[0], 10) for target in libraries.targets]
    # Kernels also run on later cards of their own generation.
    if built and not any((card.capability[0], 0) <= each <= card.capability for each in built):
        details = [f"it is built for {', '.join(map(dotted, built))}, with CUDA {libraries.cuda}"]
        remedy = OTHER_BUILD
        if card.capability >= _BLACKWELL and cuda < _numbers(_CUDA_FOR_BLACKWELL):
            target = "".join(map(str, card.capability))
            details.append("no driver can compile them for this card, so the GPU will fail")
            remedy = (
                f"build TensorFlow 2.20 or later from source with CUDA {_CUDA_FOR_BLACKWELL} or "
                f"later and HERMETIC_CUDA_COMPUTE_CAPABILITIES=sm_{target}, "
                "or install such a build; then run python launch/install.py, which keeps it"
            )
        message = f"{subject}, for which this TensorFlow has no kernels"
        yield _warning(message, *details, f"fix: {remedy}")


def _has_only_ptx(targets: Sequence[str]) -> bool:
    """Returns whether the driver must compile the kernels for an H100 or H200."""
    return "compute_90" in targets and "sm_90" not in targets


def _warning(message: str, *details: str) -> Finding:
    return Finding(code="gpu-unsupported", severity="warning", message=message, details=details)


def _numbers(text: str | None) -> Version:
    return tuple(map(int, re.findall(r"\d+", text or "")))


def dotted(version: Version) -> str:
    return ".".join(map(str, version))
