"""What a real step costs beyond the bare model, and how much of that the checks take."""

import itertools
import statistics

from benchmarks.parts import batches_of  # isort: skip

import tensorflow as tf

from benchmarks.measuring import BCCD, Setting, in_turn, seconds
from harness.findings.reporter import SILENT
from harness.inputs.blanking import blanking_stages
from harness.inputs.transforms import Example
from harness.models.layers import Mode
from harness.planning.train_plan import TrainOptions, plan_training
from harness.records.integrity import Integrity
from harness.rules import engine
from harness.runs.folder import RunFolder
from harness.runtime.devices import Devices
from harness.training.feed import Prefetch
from harness.training.opening import open_skips, opened_log
from harness.training.progress import Pace
from harness.training.trainer import Trainer


def overhead(setting: Setting) -> None:
    folder, devices = RunFolder(setting.scratch / "run"), Devices(1, on_gpu=False)
    plan = plan_training(engine.load(BCCD), TrainOptions(), devices, folder, SILENT)
    job = plan.job
    with opened_log(plan, SILENT, writes=True) as log:
        trainer = Trainer(plan, log, *open_skips(plan, log))
        learner, steps = trainer.state.learner, Prefetch(trainer.feed, 0, 0, 60, print)
        stream = batches_of(job)
        constant, pace = next(stream), Pace()

        @tf.function(autograph=False)
        def bare() -> list[tf.Tensor]:
            def passes() -> list[tf.Tensor]:
                with tf.GradientTape() as tape:
                    loss = sum(learner.model.assess(batch, Mode(training=True)).terms.values())
                return tape.gradient(loss, list(learner.trained.values()))

            return learner._strategy.run(passes)

        def whole() -> None:
            with pace.waiting():
                inputs = steps.take(trainer.state.step, trainer.state.examples)
            trainer.guard.launch(inputs)
            result = trainer.guard.step(inputs)
            trainer.state.advance(result)
            pace.end_step(len(result.record_ids))
            trainer.writers.log_step(result, pace)

        def unguarded() -> None:
            learner.step([next(stream).batch])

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

    checks = (lambda: visits.are_intact(ids), lambda: blanks(examples))
    in_input = sum(statistics.median(map(seconds, itertools.repeat(f, 200))) for f in checks)
    print(f"ms a step: bare model {bare_time * 1e3:.0f}, real step {whole_time * 1e3:.0f}", end="")
    print(f", which is {whole_time / bare_time:.3f} times as long")
    guard = whole_time - unguarded_time
    print(
        f"guard and logs {guard * 1e3:.1f} ms, record and blank checks {in_input * 1e3:.1f} ms",
        end="",
    )
    print(f": {(guard + in_input) / whole_time:.1%} of a step")
