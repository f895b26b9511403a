"""A stalled input, on a real stream whose file has stopped answering."""

import os

import pytest

from harness.findings.log import FindingLog
from harness.inputs.skips import Skips
from harness.runs.history import Progress
from harness.runtime.devices import Devices
from harness.training.feed import Feed

pytestmark = pytest.mark.tensorflow


def test_a_stalled_input_says_what_it_is_waiting_for(project):
    job, told = project.job(), []
    path = project.folder / "train.record"
    progress = Progress(seed=0, data_fingerprint="")
    feed = Feed(job, Devices(1, on_gpu=False), progress, Skips(job.train_data, FindingLog()))
    expected = [f'record {n}, "image_{n}.jpg"' for n in feed.load(0, 0)[0].record_ids.numpy()]
    aside = path.rename(path.with_suffix(".aside"))
    os.mkfifo(path)  # Opening it blocks, as on a mount that hangs.
    os.link(path, pipe := path.with_suffix(".pipe"))

    def tell(findings):
        told.extend(findings)
        if aside.exists():
            aside.replace(path)
        os.close(os.open(pipe, os.O_RDWR))  # which lets any reader go

    steps = feed.steps(0, 0, 0.2, tell)
    [loaded] = next(steps)
    steps.close()
    assert (told[0].code, told[0].step, len(loaded.record_ids)) == ("input-stalled", 1, 4)
    assert [line.partition(", ")[2] for line in told[0].details[:-1]] == expected
