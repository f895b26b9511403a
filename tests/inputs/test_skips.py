import pytest

from harness.findings.fault import Fault
from harness.findings.finding import HarnessError
from harness.findings.reporter import FindingLog
from harness.inputs.skips import Skips
from tests.support import one_box

BROKEN = Fault("image-undecodable", "it is cut short")


@pytest.fixture
def dataset(project):
    project.write_train({5: one_box(5, text=["?"])})
    return project.job().train_data


def test_a_fault_is_named_once_at_its_step_and_only_later_ones_are_stored(dataset):
    skips = Skips(dataset, log := FindingLog())
    skips.step = 7
    for _ in range(2):  # as when another worker passes it back
        skips.add(3, BROKEN)
    assert [(finding.record, finding.step) for finding in log.findings] == [(5, 0), (3, 7)]
    assert (skips.sightings, skips.state()) == ([(7, 3, BROKEN)], [(3, BROKEN)])
    assert (~skips.usable).nonzero()[0].tolist() == [3, 5]


def test_nothing_else_can_rule_a_record_out(dataset):
    Skips(dataset, FindingLog()).add(3, BROKEN)
    assert Skips(dataset, FindingLog()).usable[3]
    with pytest.raises(ValueError, match="read-only"):
        dataset.usable[3] = False


def test_a_suspect_comes_back_unless_it_is_added(dataset):
    skips = Skips(dataset, FindingLog())
    with skips.on_trial() as leave_out:
        leave_out([1, 2, 5])
        assert not skips.usable[[1, 2]].any()
        skips.add(2, BROKEN)
    assert skips.usable[[1, 2, 5]].tolist() == [True, False, False]


def test_the_record_that_passes_the_limit_is_still_stored(dataset):
    skips = Skips(dataset, FindingLog(), max_fraction=0.05)
    with pytest.raises(HarnessError, match="2 of the 24 training records"):
        skips.add(3, BROKEN)
    assert skips.state() == [(3, BROKEN)]
