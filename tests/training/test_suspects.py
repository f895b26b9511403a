"""What becomes of the records that the guard suspects, when it gives up on their step."""

from types import SimpleNamespace
from unittest.mock import MagicMock

import numpy as np
import pytest

from harness.findings.fault import Fault
from harness.findings.finding import HarnessError
from harness.findings.reporter import FindingLog
from harness.inputs.skips import Skips
from harness.training.checkpoints import TrainState
from harness.training.guard import Guard
from tests.runs.test_folder import opened

pytestmark = pytest.mark.tensorflow

FAULT = Fault("step-failed", "too heavy")


def always_failing(project, feed):
    """Each try fails, and has one more record to blame: 10, then 11, and so on."""
    plan, log = opened(project.job(), project.run_folder), FindingLog()
    state = TrainState(plan, MagicMock(), Skips(plan.train_data, log))
    guard = Guard(plan, state, feed, MagicMock(), log)
    guard._try = lambda *_: (None, SimpleNamespace(record_ids=np.arange(4)), FAULT)
    guard._blame = MagicMock(side_effect=[{n: FAULT} for n in range(10, 20)])
    return guard, state.skips


def test_they_are_named_and_cleared(project):
    guard, skips = always_failing(project, MagicMock())
    with pytest.raises(HarnessError) as raised:
        guard.step(MagicMock())
    assert skips.usable.all()
    assert all(f"image_{n}.jpg" in str(raised.value.findings[0].details) for n in (10, 11, 12))


def test_they_are_cleared_if_loading_their_substitutes_fails(project):
    guard, skips = always_failing(project, MagicMock(**{"load.side_effect": MemoryError}))
    with pytest.raises(MemoryError):
        guard.step(MagicMock())
    assert skips.usable.all()
