from collections import Counter

import numpy as np
import pytest

from harness.planning.job import make_sampler
from harness.sampling.shuffle import WeightedSampler
from tests.support import example, record_bytes

SOURCES = [range(4), range(4, 14), range(14, 20)]


def counts(sampler, usable, positions=range(20_000)):
    return Counter(sampler.record_at(position, usable) for position in positions)


def test_each_source_gets_its_share_and_its_records_take_turns():
    seen = counts(WeightedSampler(SOURCES, [3, 1, 0], seed=1), np.ones(20, bool))
    assert seen == {**dict.fromkeys(SOURCES[0], 3750), **dict.fromkeys(SOURCES[1], 500)}


def test_any_position_can_be_asked_for_first():
    usable, positions = np.ones(20, bool), range(9_990, 10_010)
    forwards, backwards = (WeightedSampler(SOURCES, [1, 2, 3], seed=1) for _ in range(2))
    later_first = [backwards.record_at(position, usable) for position in reversed(positions)]
    assert [forwards.record_at(position, usable) for position in positions] == later_first[::-1]


def test_a_bad_record_is_replaced_from_its_own_source_while_that_has_any():
    sampler, usable = WeightedSampler(SOURCES, [1, 0, 0], seed=1), np.arange(20) > 1
    assert set(counts(sampler, usable, range(50))) == {2, 3}
    assert min(counts(sampler, np.arange(20) > 3, range(5))) > 3


def test_the_weights_are_by_input_path(project):
    for shard in (0, 1):
        (project.folder / f"more-{shard}").write_bytes(record_bytes([example(100 + shard)]))
    job = project.job(
        "train_input_reader.tf_record_input_reader.input_path=[more-*, train.record]",
        "train_input_reader.sample_from_datasets_weights=[0.9, 0.1]",
    )
    seen = counts(make_sampler(job, seed=0), job.train_data.usable, range(2000))
    assert (seen[0] + seen[1]) / 2000 == pytest.approx(0.9, abs=0.03)
