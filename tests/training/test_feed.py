"""A stalled input, on a real stream whose file has stopped answering."""

import contextlib
import itertools
import operator
import os

import numpy as np
import pytest
import tensorflow as tf

from harness.findings.reporter import FindingLog
from harness.inputs.preprocess import Batch
from harness.inputs.skips import Skips
from harness.runs.journal import Progress
from harness.runtime.devices import Devices
from harness.runtime.tf_devices import copied_to, device_names
from harness.training.feed import Feed, Prefetch
from tests.support import undecodable

pytestmark = pytest.mark.tensorflow


def test_a_stalled_input_says_what_it_is_waiting_for(project):
    job, told = project.job(), []
    path = project.folder / "train.record"
    progress = Progress(seed=0, data_fingerprint="")
    feed = Feed(job, Devices(1, on_gpu=False), progress, Skips(job.train_data, FindingLog()))
    expected = [f'record {n}, "image_{n}.jpg"' for n in feed.load(0, 0).record_ids]
    aside = path.rename(path.with_suffix(".aside"))
    os.mkfifo(path)  # Opening it blocks, as on a mount that hangs.
    os.link(path, pipe := path.with_suffix(".pipe"))

    def tell(findings):
        told.extend(findings)
        if aside.exists():
            aside.replace(path)
        os.close(os.open(pipe, os.O_RDWR))  # which lets any reader go

    steps = Prefetch(feed, 0, 0, 0.2, tell)
    loaded = steps.take(0, 0)
    steps.close()
    assert (told[0].code, told[0].step, len(loaded.record_ids)) == ("input-stalled", 1, 4)
    assert [line.partition(", ")[2] for line in told[0].details[:-1]] == expected


def test_batches_go_to_their_devices_even_past_one_that_fails(project):
    project.write_train({3: undecodable(3)})
    job, names = project.job(), [f"/device:CPU:{number}" for number in (1, 2)]
    progress, devices = Progress(seed=0, data_fingerprint=""), Devices(2, on_gpu=False)
    skips, knowing = (Skips(job.train_data, FindingLog()) for _ in range(2))
    feed = Feed(job, devices, progress, skips, place=lambda both: list(map(Batch.on, both, names)))
    with contextlib.closing(Prefetch(feed, 0, 0, 600, print)) as prefetch:
        taken = [prefetch.take(step, 4 * step) for step in range(12)]
    assert list(skips.skipped) == [3]
    knowing.restore(skips.state(), step=0)
    afresh = Feed(job, devices, progress, knowing)
    for step, inputs in enumerate(taken):
        assert inputs.record_ids.tolist() == afresh.load(step, 4 * step).record_ids.tolist()
        assert [batch.images.device[-13:] for batch in inputs.batches] == names


def test_a_batch_that_finds_its_device_full_is_placed_when_its_step_comes(project):
    job, tries = project.job(), itertools.count()

    def place(batches):
        if next(tries) == 1:
            raise tf.errors.InternalError(None, None, "Dst tensor is not initialized.")
        return list(batches)

    progress, skips = Progress(seed=0, data_fingerprint=""), Skips(job.train_data, FindingLog())
    feed = Feed(job, Devices(1, on_gpu=False), progress, skips, place=place)
    with contextlib.closing(Prefetch(feed, 0, 0, 600, print)) as prefetch:
        taken = [prefetch.take(step, 4 * step).record_ids.tolist() for step in range(3)]
    assert taken == [feed.load(step, 4 * step).record_ids.tolist() for step in range(3)]


def test_one_call_copies_every_replicas_batch(project, monkeypatch):
    job, names = project.job(), device_names("CPU", 4)
    progress, skips = Progress(seed=0, data_fingerprint=""), Skips(job.train_data, FindingLog())
    feed = Feed(job, Devices(4, on_gpu=False), progress, skips)
    copied_to(names, feed.load(0, 0).batches)
    batches = feed.load(1, 4).batches
    monkeypatch.setattr(tf, "identity", None)  # Nothing is copied by itself, or traced again.
    copies = copied_to(names, batches)
    tf.nest.map_structure(np.testing.assert_array_equal, copies, batches)
    for copy, name in zip(copies, names, strict=True):
        floats = copy.images, copy.instances.boxes, copy.instances.weights
        assert all(tensor.backing_device.endswith(name) for tensor in floats)
    assert all(map(operator.is_, copied_to(names, copies), copies))
