"""The self-test: a tiny model of each architecture, on this machine's replicas."""

import os
import tempfile
import time
from dataclasses import replace
from pathlib import Path

from harness.findings.reporter import Reporter
from harness.runtime.devices import Devices
from harness.tuning import tiny
from harness.tuning.agreement import ROUNDING
from harness.tuning.isolation import TrialLost, run_isolated
from harness.tuning.verdicts import Check, Verdict

_MOST_SECONDS = 1200  # for a model. A driver may first have to compile TensorFlow's kernels.


def run_self_test(devices: Devices, reporter: Reporter) -> list[Verdict]:
    """Tests each model in a process of its own, and leaves no file."""
    verdicts = []
    for model in tiny.MODELS:
        reporter.info(f"Testing {model} on {devices}.")
        started = time.monotonic()
        with tempfile.TemporaryDirectory(prefix="harness-self-test-") as folder:
            arguments = model, replace(devices, warning=None), Path(folder)
            try:
                checks = run_isolated(_check_in_folder, *arguments, seconds=_MOST_SECONDS)
            except TrialLost as error:
                checks = [Check("process", "failed", str(error))]
        passed = all(check.result != "failed" for check in checks)
        verdicts.append(Verdict(model, passed, round(time.monotonic() - started, 1), checks))
    return verdicts


def _check_in_folder(model: str, devices: Devices, folder: Path) -> list[Check]:
    from harness.tuning.checks import check_model

    os.environ["HARNESS_CACHE_DIR"] = str(folder / "cache")  # The records' index goes with them.
    return check_model(model, devices, folder, list(ROUNDING))
