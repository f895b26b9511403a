"""harness batches"""

import argparse
import itertools
import json
from typing import Any

from harness.cli import flags
from harness.config.run_length import last_step
from harness.findings.finding import HarnessError, errors_in
from harness.findings.render import fix_line
from harness.planning.job import Job, make_sampler
from harness.reporters.terminal import TERMINAL
from harness.rules import engine
from harness.rules.context import LintOptions
from harness.runtime.devices import find_hardware
from harness.sampling.batch_sizes import batch_size_at


def add_flags(parser: flags.Parser) -> None:
    flags.add_pipeline(parser, "the config", required=True)
    parser.add_argument(
        "--steps",
        type=flags.whole_number(1),
        metavar="N",
        help="default: the config's num_steps, else one epoch",
    )
    flags.add_gpus(parser, "the replicas that the run will have (default: as train)")
    flags.add_seed(parser)
    flags.add_resizer_fix(parser)


def run(args: argparse.Namespace) -> int:
    replicas = (find_hardware().visible if args.gpus is None else args.gpus) or 1
    options = LintOptions(replicas, read_data=True, resizer_fix=args.resizer_fix or "best")
    checked = engine.check(
        engine.load(args.pipeline, args.overrides, args.steps),
        options,
        patch=True,
        reporter=TERMINAL,
    )
    if errors := errors_in(checked.findings):
        raise HarnessError(*errors)
    TERMINAL.info(*(fix_line("patched", finding) for finding in checked.patched))

    job, position = Job.of(checked.context), 0
    dataset = job.train_data
    assert dataset is not None
    sampler = make_sampler(job, job.config.harness.seed if args.seed is None else args.seed)
    last = last_step(job.config)
    if last is None:
        TERMINAL.info("The config has no num_steps, so this lists one epoch; --steps N lists more.")
    for done in itertools.count():
        if done == last or (last is None and position >= len(dataset)):
            break
        size = batch_size_at(job.config, done)
        ids = [sampler.record_at(position + slot, dataset.usable) for slot in range(size)]
        records = [[file.path, number] for file, number in map(dataset.locate, ids)]
        line: dict[str, Any] = {"step": done + 1, "records": records}
        if job.buckets:
            line["canvas"] = job.buckets.canvas_for(ids)
        print(json.dumps(line))
        position += size
    return 0
