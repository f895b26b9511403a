"""The records of each training step, worked out without TensorFlow."""

import itertools
from collections.abc import Iterator
from typing import Any

from harness.api import arguments
from harness.api.arguments import Overrides, PathLike
from harness.config.schedules import last_step
from harness.findings.finding import HarnessError, errors_in, fix_line
from harness.findings.reporter import Reporter
from harness.planning.job import Job, make_sampler
from harness.rules import engine
from harness.rules.context import LintOptions, ResizerFix
from harness.runtime.devices import find_hardware
from harness.sampling.batch_sizes import batch_size_at
from harness.sampling.tiles import placed


def list_batches(
    pipeline: PathLike,
    *,
    set: Overrides = None,
    steps: int | None = None,
    gpus: int | None = None,
    seed: int | None = None,
    resizer_fix: ResizerFix | None = None,
    reporter: Reporter,
) -> Iterator[dict[str, Any]]:
    """Yields each `step`, its `records` by file and number, and any `canvas` and `tiles`."""
    pipeline, overrides = arguments.path("pipeline", pipeline), arguments.overrides(set)
    steps, gpus = arguments.optional_number("steps", steps, 1), arguments.gpus(gpus)
    seed, resizer_fix = (
        arguments.optional_number("seed", seed, 0),
        arguments.resizer_fix(resizer_fix),
    )
    replicas = (find_hardware().visible if gpus is None else gpus) or 1
    options = LintOptions(replicas, read_data=True, resizer_fix=resizer_fix or "best")
    checked = engine.check(
        engine.load(pipeline, overrides, steps), options, patch=True, reporter=reporter
    )
    if errors := errors_in(checked.findings):
        raise HarnessError(*errors)
    reporter.info(*(fix_line("patched", finding) for finding in checked.patched))

    job, position = Job.of(checked.context), 0
    dataset, seed = job.examples, job.config.harness.seed if seed is None else seed
    sampler = make_sampler(job, seed)
    last = last_step(job.config)
    if last is None:
        reporter.info("The config has no num_steps, so this lists one epoch; --steps N lists more.")
    for done in itertools.count():
        if done == last or (last is None and position >= len(dataset)):
            break
        size = batch_size_at(job.config, done)
        ids = [sampler.record_at(position + slot, dataset.usable) for slot in range(size)]
        records = [[file.path, number] for file, number in map(dataset.locate, ids)]
        batch: dict[str, Any] = {"step": done + 1, "records": records}
        if job.buckets:
            batch["canvas"] = job.buckets.canvas_for(ids)
        if job.tiles:
            views = [placed(job.tiles, n, seed, position + slot) for slot, n in enumerate(ids)]
            batch["tiles"] = [[*view.start, *view.extent] for view in views]
        yield batch
        position += size
