import re
from collections import Counter

import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

from harness import ClassBalancedSampler
from harness.sampling.batch_sizes import Stretch
from harness.sampling.class_balanced import BalancedStream
from tests.support import ROOT

class_sizes = st.lists(st.integers(1, 12), min_size=1, max_size=12)
small = st.integers(1, 5)
seeds = st.integers(0, 2**32 - 1)


@given(class_sizes, small, small, seeds, st.integers(0, 99))
def test_exactly_p_classes_with_k_examples_each(sizes, p, k, seed, epoch):
    labels = [number * 7 - 3 for number, size in enumerate(sizes) for _ in range(size)]
    assume(p <= len(sizes) and p * k <= len(labels))
    batches = list(ClassBalancedSampler(labels, p, k, seed).epoch(epoch))
    assert len(batches) == len(labels) // (p * k)
    assert batches == list(ClassBalancedSampler(np.array(labels), p, k, seed).epoch(epoch))
    for batch in batches:
        groups = np.reshape(batch, (p, k))
        assert len({labels[group[0]] for group in groups}) == p
        for group in groups:
            [label] = {labels[index] for index in group}
            assert len(set(group)) == min(k, labels.count(label))


def test_classes_and_their_examples_take_turns_and_each_epoch_differs():
    sampler = ClassBalancedSampler(
        np.repeat(np.arange(6), 8), classes_per_batch=3, examples_per_class=4
    )
    assert Counter(np.ravel(list(sampler.epoch(0)))) == dict.fromkeys(range(48), 1)
    assert list(sampler.epoch(0)) != list(sampler.epoch(1))


@given(st.lists(st.sets(st.integers(0, 3), max_size=3), min_size=30, max_size=60), seeds)
def test_an_example_with_several_classes_is_not_twice_in_a_batch(labels, seed):
    counts = Counter(label for found in labels for label in found)
    assume(len(counts) >= 3 and min(counts.values()) >= 6)
    for batch in ClassBalancedSampler(labels, 3, 2, seed).epoch(0):
        assert len(set(batch)) == 6
        assert all(labels[a] & labels[b] for a, b in np.reshape(batch, (3, 2)))


@pytest.mark.parametrize(
    ("arguments", "error", "words"),
    [
        (([0, 0, 1, 1], 3, 1), ValueError, "there are 2 classes"),
        (([0, 1], 2, 2), ValueError, "cannot fill one batch"),
        (([], 1, 1), ValueError, "there are 0 classes"),
        (([0, 1], 0, 1), ValueError, "1 or more"),
        (([0, 1], 1, 1, -1), ValueError, "seed must be"),
        ((["cat", "dog"], 1, 1), TypeError, "int or a collection of ints"),
        (([0.5], 1, 1), TypeError, "int or a collection of ints"),
    ],
)
def test_what_cannot_work_says_why(arguments, error, words):
    with pytest.raises(error, match=words):
        ClassBalancedSampler(*arguments)


@given(seeds)
def test_a_skipped_record_is_replaced_from_its_own_class_and_no_other_slot_moves(seed):
    labels = np.repeat(np.arange(4), 10)
    usable = np.arange(40) % 10 > 1
    stream = BalancedStream(40, np.arange(40), labels, (2, 3), seed, [Stretch(0, 6)])
    clean, mended = (
        np.array([stream.record_at(p, mask) for p in range(120)])
        for mask in (np.ones(40, bool), usable)
    )
    assert (
        clean[:36].tolist()
        == np.ravel(list(ClassBalancedSampler(labels, 2, 3, seed).epoch(0))).tolist()
    )
    assert usable[mended].all()
    assert (labels[mended] == labels[clean]).all()
    assert (mended == clean)[usable[clean]].all()


def test_a_run_resumed_at_another_size_starts_on_a_whole_batch():
    labels = np.repeat(np.arange(4), 10)
    stream = BalancedStream(40, np.arange(40), labels, (2, 3), 0, [Stretch(0, 4), Stretch(8, 6)])
    groups = labels[[stream.record_at(position, np.ones(40, bool)) for position in range(8, 20)]]
    assert (groups.reshape(4, 3) == groups[::3, None]).all()


@pytest.mark.tensorflow
def test_the_example_in_the_manual():
    [code] = re.findall(
        r"```python\n(.*?)```", (ROOT / "docs/reference/batching.md").read_text(), re.DOTALL
    )
    scope = {}
    exec(code, scope)
    assert sorted(Counter(scope["batch_labels"].numpy().tolist()).values()) == [4] * 12
