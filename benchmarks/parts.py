"""Parts of a run, put together as `train` does, to be timed on their own."""

import itertools
import sys
from collections.abc import Iterator
from pathlib import Path

from harness.cli.main import prepare_process

prepare_process()

from benchmarks.data import job_for  # noqa: E402
from harness.findings.reporter import FindingLog  # noqa: E402
from harness.inputs.loading import Loaded, Loader  # noqa: E402
from harness.inputs.preprocess import Preprocessor  # noqa: E402
from harness.inputs.skips import Skips  # noqa: E402
from harness.inputs.streams import TrainingBatches  # noqa: E402
from harness.planning.job import Job, make_sampler  # noqa: E402


def batches_of(job: Job) -> Iterator[Loaded]:
    assert job.train_data is not None
    train = job.config.train_config
    loader = Loader(
        job.train_data,
        Preprocessor.for_config(job.config, training=True),
        train.batch_size,
        train.data_augmentation_options,
        buckets=job.buckets,
        is_reduced=job.is_reduced,
    )
    batches = TrainingBatches(
        loader, make_sampler(job, seed=0), Skips(job.train_data, FindingLog())
    )
    ahead = batches.stream(itertools.count(0, train.batch_size))
    return map(batches.passed, ahead, itertools.count(0, train.batch_size))


if __name__ == "__main__":  # as od_api.py's `input`
    config, block = sys.argv[1:]
    for number, _ in enumerate(batches_of(job_for(Path(config))), 1):
        if number % int(block) == 0:
            print(f"Step {number} per-step")
