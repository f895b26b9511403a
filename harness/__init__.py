"""Train TensorFlow Object Detection API configs on current TensorFlow.

The names in `__all__` are the public Python interface. Every submodule is internal.
"""

import importlib
import os
from collections.abc import Iterable
from typing import TYPE_CHECKING

from harness.findings.finding import Finding, HarnessError
from harness.findings.reporter import Reporter

if TYPE_CHECKING:
    from harness.api.evaluate import evaluate
    from harness.api.init import init
    from harness.api.pack import pack
    from harness.api.train import train
    from harness.records.sentinel import Sentinel
    from harness.sampling.class_balanced import ClassBalancedSampler
    from harness.tools.scan.survey import ScanReport

__all__ = [
    "ClassBalancedSampler",
    "Finding",
    "HarnessError",
    "Reporter",
    "Sentinel",
    "evaluate",
    "init",
    "lint",
    "pack",
    "scan",
    "train",
]

# Imported on first use, because NumPy would slow lint.
_LAZY = {
    "ClassBalancedSampler": "harness.sampling.class_balanced",
    "Sentinel": "harness.records.sentinel",
    "evaluate": "harness.api.evaluate",
    "init": "harness.api.init",
    "pack": "harness.api.pack",
    "train": "harness.api.train",
}


def lint(
    pipeline: str | os.PathLike[str], replicas: int = 1, *, data: bool = False
) -> list[Finding]:
    """Check a config for a run on `replicas` devices. `data` also reads the records' index."""
    from harness.rules import engine
    from harness.rules.context import LintOptions

    if replicas < 1:
        raise ValueError(f"replicas must be 1 or more, not {replicas}")
    return engine.lint(pipeline, LintOptions(replicas=replicas, read_data=data))


def scan(
    files: str | os.PathLike[str] | Iterable[str | os.PathLike[str]],
    label_map: str | os.PathLike[str] | None = None,
    *,
    workers: int | None = None,
) -> "ScanReport":
    """Check every record, pixels included. The report has `findings`, `records` and `boxes`.

    A file that is missing or holds no records is a finding, as is a faulty label map.
    """
    from harness.tools.scan.plans import plan_files
    from harness.tools.scan.survey import ScanReport, take_survey

    names = [files] if isinstance(files, str | os.PathLike) else list(files)
    if not names:
        raise ValueError("there are no files to scan")
    if workers is not None and workers < 1:
        raise ValueError(f"workers must be 1 or more, not {workers}")
    try:
        return take_survey(plan_files(names, label_map), workers).report()
    except HarnessError as error:
        return ScanReport(list(error.findings), records=0, boxes=0)


def __getattr__(name: str) -> object:
    if name not in _LAZY:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(_LAZY[name]), name)
