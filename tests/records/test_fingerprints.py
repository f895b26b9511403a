import pytest

from tests.records.shards import reading, reshard
from tests.support import example, one_box


@pytest.mark.parametrize("dealt", [False, True])
def test_shards_do_not_change_the_fingerprint(project, dealt):
    whole = project.job().train_data
    pattern = reshard(project.folder / "train.record", 5, dealt=dealt)
    sharded = project.job(reading("train", pattern)).train_data
    assert sharded.fingerprint == whole.fingerprint
    assert sharded.has_order(whole.order_fingerprint) != dealt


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
