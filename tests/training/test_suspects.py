"""What becomes of the records that the guard suspects, when it gives up on their step."""

from types import SimpleNamespace
from unittest.mock import MagicMock

import numpy as np
import pytest

from harness.findings.finding import HarnessError
from harness.records.fault import Fault
from harness.runs.progress import Progress
from harness.training.guard import Guard
from tests.runs.test_folder import opened

pytestmark = pytest.mark.tensorflow

FAULT = Fault("step-failed", "too heavy")


def always_failing(run):
    """Each try fails, and has one more record to blame: 10, then 11, and so on."""
    progress = Progress(seed=0, data_fingerprint="")
    guard = Guard(run, MagicMock(), MagicMock(), progress, MagicMock())
    guard._try = lambda *_: (None, SimpleNamespace(record_ids=np.arange(4)), FAULT)
    guard._blame = MagicMock(side_effect=[{n: FAULT} for n in range(10, 20)])
    return guard


def test_they_are_named_and_cleared(project):
    run = opened(project.job(), project.run_folder)
    with pytest.raises(HarnessError) as raised:
        always_failing(run).step([MagicMock()], MagicMock())
    assert run.train_records.dataset.usable.all()
    assert all(f"image_{n}.jpg" in str(raised.value.findings[0].details) for n in (10, 11, 12))


def test_they_are_cleared_if_loading_their_substitutes_fails(project):
    run = opened(project.job(), project.run_folder)
    with pytest.raises(MemoryError):
        always_failing(run).step([MagicMock()], MagicMock(side_effect=MemoryError))
    assert run.train_records.dataset.usable.all()
