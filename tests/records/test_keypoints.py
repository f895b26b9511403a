"""Keypoints in records: each fault is named where they are read, and costs nothing elsewhere."""

import numpy as np
import pytest

import harness
from harness.records.cache import open_record_file
from harness.records.dataset import Dataset
from harness.records.example import CORNER_KEYS, LABEL_KEY
from harness.records.index import join_indexes
from harness.records.keypoints import AREA_KEY, VISIBILITY_KEY, X_KEY, Y_KEY
from tests.keypoints import COUNT, points_of, with_keypoints
from tests.records.support import write
from tests.support import example, run

SOUND = [with_keypoints(example(number)) for number in range(200, 204)]
TWO = example(
    text=["triangle", "triangle"],
    label=[1, 1],
    ymin=[0.1, 0.7],
    xmin=[0.6, 0.1],
    ymax=[0.3, 0.9],
    xmax=[0.9, 0.3],
)
POINTS, STORED = points_of(TWO), with_keypoints(TWO)


def dataset_of(path, count=COUNT):
    return Dataset([open_record_file(str(path))], None, 3, num_keypoints=count)


def with_ids(features):
    return features | {LABEL_KEY: [1] * len(features[CORNER_KEYS[0]])}


def moved(place):
    points = POINTS.copy()
    points[0, 2] = place
    return with_keypoints(TWO, points)


SPOILED = [
    ("keypoint-missing", TWO),
    ("keypoint-count-mismatch", with_keypoints(TWO, POINTS[:, :3])),
    ("keypoint-lists-ragged", with_keypoints(TWO, POINTS.reshape(-1, 2)[1:])),
    ("keypoint-lists-ragged", STORED | {X_KEY: STORED[X_KEY][2:]}),
    ("keypoint-lists-ragged", STORED | {X_KEY: [1] * 2 * COUNT}),
    ("keypoint-not-normalized", with_keypoints(TWO, POINTS * 128)),
    ("keypoint-not-normalized", moved((np.inf, 0.5)) | {Y_KEY: [np.inf] * 2 * COUNT}),
    ("keypoint-transposed", with_keypoints(TWO, POINTS[..., ::-1])),
    ("keypoint-placeholder", STORED | {VISIBILITY_KEY: []}),
    ("keypoint-outside-box", with_keypoints(TWO, POINTS / 2)),
    ("keypoint-out-of-range", moved((0.3, 1.1))),
    ("keypoint-visibility-unused", with_keypoints(TWO, POINTS[:, [0] * 5]) | {VISIBILITY_KEY: [2]}),
]


@pytest.mark.parametrize(("code", "features"), SPOILED)
def test_scan_names_a_bad_keypoint_and_boxes_alone_lose_nothing(tmp_path, code, features):
    path = write(tmp_path / "a.record", map(with_ids, [*SOUND, features]))
    assert [(one.record, one.code) for one in harness.scan(path).findings] == [(4, code)]
    run("show", path, "--record", 4, "--out", tmp_path / "a.png")
    assert (tmp_path / "a.png").exists()
    assert dataset_of(path, 0).faults == []


@pytest.mark.parametrize("flags", [[], [float(flag) for flag in STORED[VISIBILITY_KEY]]])
def test_a_point_left_at_the_corner_is_never_taught(tmp_path, flags):
    dataset = dataset_of(write(tmp_path / "a.record", [STORED | {VISIBILITY_KEY: flags}]))
    np.testing.assert_allclose(dataset.instances(0).keypoints, POINTS, atol=1e-6)


def test_one_joint_beyond_its_box_is_no_fault(tmp_path):
    assert dataset_of(write(tmp_path / "a.record", [moved((0.6, 0.9))])).faults == []


def test_they_stay_with_their_boxes_when_an_empty_one_is_left_out(tmp_path):
    first_is_empty = STORED | {CORNER_KEYS[2]: [0.1, 0.9], AREA_KEY: [5.0, 70.0]}
    hidden = STORED | {VISIBILITY_KEY: [0] * COUNT + [1, 0, 2, 0, 0]}
    path = write(tmp_path / "a.record", [first_is_empty, hidden])
    for dataset in (dataset_of(path), dataset_of(path)):  # built, and then from the cache
        np.testing.assert_allclose(dataset.instances(0).keypoints, POINTS[1:], atol=1e-6)
        assert dataset.keypoints(0).areas.tolist() == [70]
        is_labelled = ~np.isnan(dataset.instances(1).keypoints[..., 0])
        assert np.argwhere(is_labelled).tolist() == [[1, 0], [1, 2]]
    joined = join_indexes([dataset.files[0].index] * 2)
    np.testing.assert_array_equal(joined.keypoints_of(3, COUNT).points, dataset.keypoints(1).points)
