import itertools
import math
from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from harness.sampling.batch_sizes import Stretch, examples_in_run, rate_factor, stretches
from harness.sampling.buckets import BucketSampler
from harness.sampling.canvases import choose_canvases
from harness.sampling.shuffle import ShuffleSampler, repeat_factors
from tests.support import small_config

bucket_lists = st.lists(st.integers(0, 3), min_size=1, max_size=60).map(np.uint8)
# A run: how many steps it takes at each of its batch sizes.
runs = st.lists(st.tuples(st.integers(1, 12), st.integers(1, 9)), min_size=1, max_size=4)
seeds = st.integers(0, 2**32 - 1)


def stretches_of(run):
    starts = itertools.accumulate((steps * size for steps, size in run), initial=0)
    return [Stretch(start, size) for start, (_, size) in zip(starts, run, strict=False)]


def stream(of_record, seed, sizes, positions, usable=None):
    sampler = BucketSampler(ShuffleSampler(len(of_record), seed), of_record, sizes)
    usable = np.ones(len(of_record), bool) if usable is None else usable
    return [sampler.record_at(position, usable) for position in positions]


@given(bucket_lists, runs, seeds)
def test_each_record_comes_once_an_epoch_across_changes_of_batch_size(of_record, run, seed):
    ids = stream(of_record, seed, stretches_of(run), range(5 * len(of_record)))
    assert (np.sort(np.reshape(ids, (5, -1))) == np.arange(len(of_record))).all()


@given(bucket_lists, runs, seeds)
def test_a_later_change_leaves_the_past_alone_and_any_position_restores(of_record, run, seed):
    sizes = stretches_of(run)
    change, end = sizes[-1].position, sizes[-1].position + 20
    whole = stream(of_record, seed, sizes, range(end))
    assert stream(of_record, seed, sizes[:-1], range(change)) == whole[:change]
    assert [stream(of_record, seed, sizes, [position])[0] for position in range(end)] == whole


@given(bucket_lists, st.integers(1, 9), seeds)
def test_only_an_epochs_ends_mix_buckets(of_record, size, seed):
    batches = np.reshape(
        stream(of_record, seed, [Stretch(0, size)], range(size * len(of_record))), (-1, size)
    )
    mixed = sum(len(set(of_record[batch])) > 1 for batch in batches)
    assert mixed <= size * len(set(of_record))  # That is `size` epochs.


@given(bucket_lists, st.integers(1, 4), st.integers(1, 3), seeds)
def test_workers_shares_of_an_epoch_are_disjoint(of_record, workers, each, seed):
    sizes, epoch = [Stretch(0, workers * each)], range(len(of_record))
    shares = [
        stream(of_record, seed, sizes, [p for p in epoch if p // each % workers == n])
        for n in range(workers)
    ]
    assert sorted(itertools.chain(*shares)) == list(epoch)


def test_a_bad_record_is_replaced_from_its_own_bucket():
    of_record, usable = np.uint8([0, 1] * 10), np.arange(20) > 5
    clean, mended = (
        stream(of_record, 0, [Stretch(0, 2)], range(60), mask) for mask in (None, usable)
    )
    assert min(mended) > 5
    assert (of_record[mended] == of_record[clean]).all()


sides = st.integers(1, 1500)


@given(
    st.dictionaries(st.tuples(sides, sides), st.integers(1, 9), min_size=1, max_size=150),
    st.integers(1, 5),
)
def test_every_size_fits_one_of_a_few_canvases(sizes, count):
    canvases = choose_canvases(sizes, count, 32)
    assert len(set(canvases.values())) <= count
    for size, canvas in canvases.items():
        assert all(side <= room and room % 32 == 0 for side, room in zip(size, canvas, strict=True))


def test_canvases_go_where_the_images_are():
    sizes = {(600, 800): 50, (600, 900): 1, (800, 600): 50, (600, 600): 1}
    assert set(choose_canvases(sizes, 3, 32).values()) == {(608, 928), (608, 800), (800, 608)}
    assert set(choose_canvases(sizes, 2, 32).values()) == {(608, 928), (800, 608)}


SCHEDULE = "harness.batch_schedule=[{ step: 2 batch_size: 8 }, { step: 5 batch_size: 2 }]"


def test_the_schedule_by_position_from_the_start_and_after_a_resume():
    config = small_config(SCHEDULE)
    assert stretches(config) == [(0, 4), (8, 8), (32, 2)]
    assert examples_in_run(config) == 34
    assert stretches(config, 3, 16, stretches(config)) == stretches(config)
    assert stretches(small_config(), 3, 16, stretches(config)) == [(0, 4), (8, 8), (16, 4)]


@pytest.mark.parametrize(
    ("text", "factor"),
    [
        ("", 1),
        ("learning_rate_scaling: LINEAR", 4),
        ("learning_rate_scaling: SQUARE_ROOT base_batch_size: 64", 0.5),
    ],
)
def test_the_rate_follows_the_batch_only_if_asked(text, factor):
    assert rate_factor(small_config(f"harness={{ {text} }}"), 16) == factor


def test_rare_classes_repeat_by_the_square_root_and_every_epoch_has_one_length():
    owners, classes = np.array([*range(99), 0, 0, 1]), np.array([1] * 99 + [2, 2, 3])
    factors = repeat_factors(100, owners, classes, threshold=0.0625)
    assert factors.tolist() == [2.5, 2.5] + [1] * 98
    sampler = ShuffleSampler(100, 0, repeats=factors)
    epochs = [Counter(sampler.order(number).tolist()) for number in range(200)]
    assert {(epoch.total(), len(epoch)) for epoch in epochs} == {(103, 100)}
    assert math.isclose(np.mean([epoch[0] for epoch in epochs]), 2.5, abs_tol=0.1)
