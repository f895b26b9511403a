import os

import pytest

from harness.findings.finding import HarnessError
from harness.records.integrity import Integrity
from tests.support import example, one_box

ALL = range(24)


@pytest.fixture
def visits(project):
    project.write_train({5: one_box(5)})
    visits = Integrity(project.job().train_data)
    visits.note(ALL, position=0)
    return visits


def flipped(features):
    [image] = features["image/encoded"]
    return features | {"image/encoded": [image[:-9] + bytes([image[-9] ^ 1]) + image[-8:]]}


@pytest.mark.parametrize(
    ("record", "what"),
    [
        (one_box(5, xmin=[0.25]), "its labels"),
        (one_box(5, text=["circle"]), "its labels"),
        (flipped(one_box(5)), "its image"),
        (flipped(one_box(5, ymax=[0.5])), "its image and its labels"),
    ],
)
def test_a_record_rewritten_in_place(project, visits, record, what):
    project.write_train({5: record})
    [(record_id, fault)] = visits.changes(ALL, position=50)
    assert (record_id, fault.message) == (
        5,
        f"{what} changed between its visit in epoch 1 and epoch 3",
    )


def test_a_file_that_is_only_touched_or_renames_an_image_goes_on(project, visits):
    os.utime(project.write_train({5: one_box(5, filename=["image_X.jpg"])}), (0, 0))
    assert list(visits.changes(ALL, position=24)) == []


def test_a_file_of_another_length_stops_the_run_and_names_what_changed(project, visits):
    project.write_train({5: one_box(5, text=["triangle"])})
    with pytest.raises(HarnessError) as raised:
        list(visits.changes([0], position=24))
    found = [(finding.code, finding.record) for finding in raised.value.findings]
    assert found == [("record-changed", 5), ("file-changed", None)]


def test_a_file_in_another_order_is_never_misread(project, visits):
    project.write_train({0: one_box(5), 5: example(0)})
    with pytest.raises(HarnessError, match="rewritten"):
        list(visits.changes([2], position=24))


def test_fingerprints_outlive_a_resume(project, visits):
    project.write_train({5: one_box(5, weight=[0.5])})
    [(record_id, fault)] = Integrity(project.job().train_data).restore(visits.state(), position=24)
    assert (record_id, "epoch 1 and epoch 2" in fault.message) == (5, True)


def test_labels_cannot_be_edited_in_place(project):
    truth = project.job().train_data.instances(0)
    for values in (truth.boxes, truth.classes):
        with pytest.raises(ValueError, match="read-only"):
            values *= 0


@pytest.mark.parametrize(
    ("flags", "expected", "faults"),
    [([1], [True], []), ([0, 0], [False], []), ([1, 0], [False], ["difficult-flags-unused"])],
)
def test_difficult_flags(project, flags, expected, faults):
    project.write_train({0: one_box() | {"image/object/difficult": flags}})
    data = project.job().train_data
    assert data.instances(0).is_difficult.tolist() == expected
    assert [fault.code for _, fault in data.faults] == faults
