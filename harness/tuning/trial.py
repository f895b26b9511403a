"""One setting's trial: the run's own first step, on its own weights and this worker's devices."""

import math
from dataclasses import replace
from typing import NamedTuple

import tensorflow as tf

from harness.findings.reporter import SILENT, FindingLog
from harness.inputs.preprocess import Batch
from harness.planning.train_plan import plan_training
from harness.runs.folder import RunFolder
from harness.runtime.cluster import Cluster
from harness.runtime.strategy import make_strategy
from harness.runtime.tf_logs import is_out_of_memory
from harness.training import failures, sizing
from harness.training.checkpoints import TrainState
from harness.training.feed import Feed
from harness.training.opening import open_skips
from harness.training.start import start
from harness.training.step import Learner
from harness.tuning.agreement import Reading, Reference
from harness.tuning.readings import read_reference, read_step
from harness.tuning.settings import PLAIN, Setting, Trial

_MOST_CPU_PIXELS = 2**21  # in a step. A CPU is no faster on more, and the system might kill it.
_TIMED_STEPS = 5


class Measured(NamedTuple):
    reading: Reading
    reference: Reference | None  # of the plain step
    images_per_second: float
    micro_batch_size: int


def measure(trial: Trial) -> Measured:
    """Reads and times the step. It writes nothing."""
    setting, log = Setting(trial.options.precision or "float32", trial.options.xla), FindingLog()
    plan = plan_training(
        trial.source, trial.options, trial.devices, RunFolder(trial.folder), SILENT
    )
    strategy = make_strategy(replace(plan.devices, cluster=Cluster()))
    learner = Learner(strategy, plan.job.config, plan.seed, setting.precision, xla=setting.xla)
    if setting.xla:
        log.keep(failures.xla_findings(plan, learner))  # It raises if XLA cannot compile the model.
    skips, _ = open_skips(plan, log)
    state = TrainState(plan, learner, skips)
    start(state, plan, log)
    feed = Feed(plan.job, plan.devices, state.progress(), skips)
    batches = feed.load(state.step, state.examples).batches
    batches = learner.placed(batches if plan.devices.on_gpu else _few_of(batches))
    size = len(batches[0].images)
    sizing.suit_convolutions(plan)
    most = trial.micro_batch_size  # Batch norm sees one at a time, so all take the plain step's.
    if setting == PLAIN:
        planned, _ = sizing.micro_batch_size(plan, for_gpu=plan.devices.on_gpu)
        most = min(filter(None, (size, planned, state.micro_batch_size)))
        reference, most = _reference_within_memory(learner, batches, most)
        reading = reference.reading
    else:
        reference, reading = None, read_step(learner, batches, most)
    steps = sizing.calls_a_second(lambda: learner.step(batches, 0, most).read(), _TIMED_STEPS)
    return Measured(reading, reference, steps * size * plan.devices.all_replicas, most)


def _few_of(batches: list[Batch]) -> list[Batch]:
    pixels = sum(math.prod(batch.images.shape[1:3]) for batch in batches)
    return [batch.rows(slice(max(_MOST_CPU_PIXELS // pixels, 1))) for batch in batches]


def _reference_within_memory(
    learner: Learner, batches: list[Batch], most: int
) -> tuple[Reference, int]:
    """Halves the micro-batch until it fits, as a run would."""
    while True:
        try:
            return read_reference(learner, batches, most), most
        except tf.errors.OpError as error:
            if most == 1 or not is_out_of_memory(error):
                raise
            learner.restore()
            most //= 2
