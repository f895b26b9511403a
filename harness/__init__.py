"""Train TensorFlow Object Detection API configs on current TensorFlow.

The names in `__all__` are the public Python interface. Every submodule is internal.
"""

import importlib
from typing import TYPE_CHECKING

from harness.findings.finding import Finding, HarnessError
from harness.findings.reporter import Reporter

if TYPE_CHECKING:
    from harness.api.doctor import doctor
    from harness.api.evaluate import evaluate
    from harness.api.export import export
    from harness.api.init import init
    from harness.api.lint import lint
    from harness.api.load import load
    from harness.api.pack import pack
    from harness.api.replay import replay
    from harness.api.report import report
    from harness.api.scan import scan
    from harness.api.sweep import sweep
    from harness.api.train import train
    from harness.api.unpack import unpack
    from harness.records.sentinel import Sentinel
    from harness.sampling.class_balanced import ClassBalancedSampler

__all__ = [
    "ClassBalancedSampler",
    "Finding",
    "HarnessError",
    "Reporter",
    "Sentinel",
    "doctor",
    "evaluate",
    "export",
    "init",
    "lint",
    "load",
    "pack",
    "replay",
    "report",
    "scan",
    "sweep",
    "train",
    "unpack",
]

# Imported on first use, because NumPy would slow lint.
_LAZY = {
    "ClassBalancedSampler": "harness.sampling.class_balanced",
    "Sentinel": "harness.records.sentinel",
    "doctor": "harness.api.doctor",
    "evaluate": "harness.api.evaluate",
    "export": "harness.api.export",
    "init": "harness.api.init",
    "lint": "harness.api.lint",
    "load": "harness.api.load",
    "pack": "harness.api.pack",
    "replay": "harness.api.replay",
    "report": "harness.api.report",
    "scan": "harness.api.scan",
    "sweep": "harness.api.sweep",
    "train": "harness.api.train",
    "unpack": "harness.api.unpack",
}


def __getattr__(name: str) -> object:
    if name not in _LAZY:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(_LAZY[name]), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *_LAZY})
