import re

import numpy as np
import pytest
from hypothesis import given
from hypothesis.extra import numpy as arrays

from harness import Sentinel
from tests.support import ROOT, codes

POINTS = np.random.RandomState(0).rand(50, 3).astype(np.float32)


def test_labels_that_are_wiped_in_place_after_the_first_epoch():
    sentinel, labels = Sentinel(), np.arange(50)
    assert sentinel.check("scan_7", {"points": POINTS, "labels": labels}) == []
    labels *= 0
    blank, changed = sentinel.check("scan_7", {"points": POINTS, "labels": labels})
    assert (blank.code, changed.code) == ("input-blank", "record-changed")
    assert changed.message == "'scan_7': labels changed its values between visit 1 and visit 2"
    assert sentinel.check("scan_8", {"points": POINTS[:9]}) == []


@pytest.mark.parametrize(
    ("later", "words"),
    [
        ({"points": POINTS.reshape(3, 50)}, "to float32 (3, 50)"),
        ({"points": POINTS.view(np.int32)}, "to int32"),
        ({}, "points went missing"),
        ({"points": POINTS, "extra": 1}, "extra appeared"),
    ],
)
def test_other_changes(later, words):
    sentinel = Sentinel()
    sentinel.check(0, {"points": POINTS})
    [finding] = sentinel.check(0, later)
    assert words in finding.message


def test_what_is_not_finite_and_what_is_not_blank():
    found = Sentinel().check(0, {"a": [1, np.nan, np.inf], "label": 0, "none": np.zeros((0, 4))})
    assert [(f.code, "2 of 3" in f.message) for f in found] == [("input-not-finite", True)]


def test_ragged_arrays_are_compared_by_value():
    def ragged(last):
        return {"rings": np.array([np.arange(2), np.append(np.arange(2000), last)], object)}

    sentinel = Sentinel()
    assert [codes(sentinel.check(0, ragged(last))) for last in (1, 1, 2)] == [
        [],
        [],
        ["record-changed"],
    ]


@given(
    arrays.arrays(arrays.scalar_dtypes() | arrays.unicode_string_dtypes(), arrays.array_shapes())
)
def test_a_copy_in_another_layout_is_no_change(array):
    sentinel = Sentinel()
    sentinel.check(0, {"a": array})
    assert "record-changed" not in codes(sentinel.check(0, {"a": np.asfortranarray(array)}))


def test_the_example_in_the_manual():
    [code] = re.findall(
        r"```python\n(.*?)```", (ROOT / "docs/reference/long-runs.md").read_text(), re.DOTALL
    )
    scope = {}
    exec(code, scope)
    assert len(scope["findings"]) == 2
