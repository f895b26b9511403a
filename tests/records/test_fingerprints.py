import numpy as np
import pytest

from harness.records.cache import open_record_file
from harness.records.dataset import Dataset
from harness.records.example import LABEL_KEY, TEXT_KEY
from harness.records.integrity import Integrity
from harness.records.masks import MaskKind
from harness.runs.migrations import has_content, has_order
from tests.keypoints import COUNT, points_of, with_keypoints
from tests.masks import masks_of, with_masks
from tests.records.shards import reading, reshard
from tests.records.support import write
from tests.support import example, one_box


@pytest.mark.parametrize("dealt", [False, True])
def test_shards_do_not_change_the_fingerprint(project, dealt):
    whole = project.job().train_data
    pattern = reshard(project.folder / "train.record", 5, dealt=dealt)
    sharded = project.job(reading("train", pattern)).train_data
    assert sharded.fingerprint == whole.fingerprint
    assert has_order(sharded, whole.order_fingerprint) != dealt


def test_nor_do_the_names_of_the_images(project):
    before = project.job().train_data.fingerprint
    project.write_train({3: example(3, filename=["a longer name than it had.jpg"])})
    assert project.job().train_data.fingerprint == before


def test_whatever_a_model_is_given_does(project):
    edits = [{}, {"xmin": [0.25]}, {"text": ["circle"]}, {"weight": [0.5]}, {"is_crowd": [1]}]
    records = [*(one_box(3, **edit) for edit in edits), one_box(4), one_box(99)]
    seen = set()
    for record in records:
        project.write_train({3: record})
        seen.add(project.job().train_data.fingerprint)
    assert len(seen) == len(records)


def labelled(path, records, **options):
    records = [features | {LABEL_KEY: [1] * len(features[TEXT_KEY])} for features in records]
    return Dataset([open_record_file(str(write(path, records)))], None, 3, **options)


@pytest.mark.parametrize(
    ("options", "before", "after"),
    [
        (
            {"mask_kind": MaskKind.PNG_MASKS},
            with_masks,
            lambda features: with_masks(features, np.roll(masks_of(features), 1, 1)),
        ),
        (
            {"mask_kind": MaskKind.NUMERICAL_MASKS},
            lambda features: with_masks(features, numerical=True),
            lambda features: with_masks(features, masks_of(features)[:, ::-1], numerical=True),
        ),
        (
            {"num_keypoints": COUNT},
            with_keypoints,
            lambda features: with_keypoints(features, points_of(features) + 0.001),
        ),
    ],
)
def test_masks_and_keypoints_count_where_they_are_read(tmp_path, options, before, after):
    plain = [one_box(number) for number in range(3)]
    first, second = [*map(before, plain)], [*map(before, plain[:2]), after(plain[2])]
    old, new = (
        labelled(tmp_path / "a", first, **options),
        labelled(tmp_path / "b", second, **options),
    )
    assert not has_content(new, old.fingerprint)
    assert not has_order(new, old.order_fingerprint)
    assert labelled(tmp_path / "c", first[::-1], **options).fingerprint == old.fingerprint

    boxes = labelled(tmp_path / "d", plain)  # Format 2 stored these, whatever else was read.
    assert labelled(tmp_path / "e", second).fingerprint == boxes.fingerprint
    assert has_content(old, boxes.fingerprint)
    assert has_order(old, boxes.order_fingerprint)


def test_a_mask_that_changes_during_a_run_is_named(tmp_path):
    features, kind = one_box(), MaskKind.NUMERICAL_MASKS
    dataset = labelled(tmp_path / "a", [with_masks(features, numerical=True)], mask_kind=kind)
    labelled(tmp_path / "a", [with_masks(features, masks_of(features) * 0, numerical=True)])
    [(_, fault)] = Integrity(dataset).changes([0], 0)
    assert fault.message.startswith("its masks changed")
