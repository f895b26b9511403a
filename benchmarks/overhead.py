"""What a real step costs beyond the bare model, and how much of that the checks take."""

import contextlib
import io
import itertools
import statistics

from benchmarks.parts import batches_of  # isort: skip

import tensorflow as tf

from benchmarks.data import job_for
from benchmarks.measuring import BCCD, Setting, in_turn, seconds
from harness.inputs.blanks import blanking_stages
from harness.inputs.transforms import Example
from harness.models.layers import Mode
from harness.planning.job import Settings
from harness.records.integrity import Integrity
from harness.runs.folder import RunFolder
from harness.runtime.devices import Devices
from harness.training.run import open_run
from harness.training.timing import Pace
from harness.training.trainer import Trainer


def overhead(setting: Setting) -> None:
    job, folder = job_for(BCCD), RunFolder(setting.scratch / "run")
    assert job.train_data is not None
    with (
        contextlib.redirect_stderr(io.StringIO()),
        open_run(job, Devices(1, on_gpu=False), Settings(), folder) as run,
    ):
        trainer = Trainer(run)
        trainer._prepare()
        learner = trainer._guard._learner
        steps = trainer._feed.steps(60, print, trainer._strategy.extended.worker_devices)
        stream = batches_of(job)
        constant, pace = next(stream), Pace()

        @tf.function(autograph=False)
        def bare() -> list[tf.Tensor]:
            def passes() -> list[tf.Tensor]:
                with tf.GradientTape() as tape:
                    loss = sum(learner.model.assess(batch, Mode(training=True)).terms.values())
                return tape.gradient(loss, list(learner.trained.values()))

            return trainer._strategy.run(passes)

        def whole() -> None:
            step = trainer._guard.step(next(steps), trainer._feed.load)
            trainer._advance(step)
            pace.add(0, 1, 8)
            trainer._chief.log(step, pace)

        def unguarded() -> None:
            learner.update(learner.attempt([next(stream).batch]))

        batch = tf.nest.map_structure(tf.Variable, constant.batch)  # so that nothing is folded
        rounds = 20 * setting.repeats
        bare_time, unguarded_time, whole_time = in_turn(rounds, bare, unguarded, whole)
        steps.close()

    # These run in the input pipeline on both sides above, so they are timed on their own.
    visits, ids = Integrity(job.train_data), constant.record_ids.numpy()
    examples = [
        Example(
            tf.constant(job.train_data.pixels(i)),
            job.train_data.instances(i).map(tf.constant),
        )
        for i in ids
    ]

    @tf.function(autograph=False)
    def blanks(examples: list[Example]) -> list[tf.Tensor]:
        return [blanking_stages([e] * 4, lambda e=e: e.image) for e in examples]

    checks = (lambda: list(visits.changes(ids, 0)), lambda: blanks(examples))
    in_input = sum(statistics.median(map(seconds, itertools.repeat(f, 200))) for f in checks)
    print(f"ms a step: bare model {bare_time * 1e3:.0f}, real step {whole_time * 1e3:.0f}", end="")
    print(f", which is {whole_time / bare_time:.3f} times as long")
    guard = whole_time - unguarded_time
    print(
        f"guard and logs {guard * 1e3:.1f} ms, record and blank checks {in_input * 1e3:.1f} ms",
        end="",
    )
    print(f": {(guard + in_input) / whole_time:.1%} of a step")
