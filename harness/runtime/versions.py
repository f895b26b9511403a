"""What is installed, and which cards go with which driver, CUDA and cuDNN. It loads no TensorFlow.

These follow from version numbers, and so only warn. A trial on the card has the last word.
"""

import contextlib
import platform
import re
import subprocess
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from importlib import metadata
from typing import Any

from harness.findings.finding import Finding, stop
from harness.findings.system import OTHER_BUILD

_TENSORFLOWS = ("tensorflow", "tensorflow-cpu", "tf-nightly")
_KERASES = ("tf-keras", "tf-keras-nightly")
Version = tuple[int, ...]

_LEAST_DRIVER = {11: 450, 12: 525, 13: 580}  # by CUDA's first number
_CUDNN_WITHOUT_VOLTA, _TURING = (9, 11), (7, 5)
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
    least = _LEAST_DRIVER.get(_numbers(libraries.cuda)[0]) if libraries.cuda else None
    if least and card.driver and _numbers(card.driver) < (least,):
        yield _warning(
            f"the NVIDIA driver is {card.driver}, and CUDA {libraries.cuda} needs {least} or later",
            "fix: update the driver; for a container, that is the host's",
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
        if card.capability >= _BLACKWELL:
            details.append(
                "the driver compiles them slowly at first, or fails with CUDA_ERROR_INVALID_PTX; "
                f"this card needs a build with CUDA {_CUDA_FOR_BLACKWELL} or later"
            )
        message = f"{subject}, for which this TensorFlow has no kernels"
        yield _warning(message, *details, f"fix: {OTHER_BUILD}")


def _warning(message: str, *details: str) -> Finding:
    return Finding(code="gpu-unsupported", severity="warning", message=message, details=details)


def _numbers(text: str | None) -> Version:
    return tuple(map(int, re.findall(r"\d+", text or "")))


def dotted(version: Version) -> str:
    return ".".join(map(str, version))
