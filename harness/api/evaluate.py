"""harness.evaluate"""

import contextlib
from collections.abc import Callable, Iterable
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from harness.api import arguments
from harness.api.arguments import Overrides, PathLike
from harness.api.scope import call_scope
from harness.config.source import Source
from harness.evaluation import coco_results
from harness.evaluation.metrics.names import metric_lines
from harness.evaluation.result import Evaluation
from harness.evaluation.watch import Watcher, watch_run
from harness.findings.finding import HarnessError, WrongCall, errors_in, stop
from harness.findings.reporter import FindingLog, Reporter
from harness.inference.loading import find_model, not_an_export
from harness.inference.manifest import CHECKPOINT, CONFIG
from harness.inference.scoring import score_model
from harness.inputs.skips import Skips
from harness.planning.job import Job
from harness.rules import engine
from harness.rules.context import LintOptions
from harness.runs import input_paths
from harness.runs.as_trained import config_for
from harness.runs.checkpoints import checkpoints_in, find_checkpoint, step_of
from harness.runs.folder import RunFolder
from harness.runs.provenance import read_provenance, trained_images
from harness.text import plural

if TYPE_CHECKING:
    from harness.evaluation.evaluator import Evaluator

OnEvaluation = Callable[[Evaluation], None]


def evaluate(
    model_dir: PathLike | None = None,
    *,
    pipeline: PathLike | None = None,
    checkpoint: PathLike | None = None,
    model: PathLike | None = None,
    detections: PathLike | None = None,
    overwrite: bool = False,
    set: Overrides = None,
    gpus: int | None = None,
    watch: bool = False,
    on_evaluation: OnEvaluation | None = None,
    reporter: Reporter | None = None,
) -> Evaluation:
    """Scores a run's newest checkpoint, any `checkpoint`, or an exported `model`.

    Keywords are the flags of `harness eval`. With `watch`, it scores each checkpoint until the run
    ends, and returns the last result. `on_evaluation` is given each result as it comes.
    """
    with call_scope("eval", reporter) as reporter:
        config_path = arguments.optional_path("pipeline", pipeline)
        prefix = arguments.optional_path("checkpoint", checkpoint)
        overrides, gpus = arguments.overrides(set), arguments.gpus(gpus)
        if (watch := arguments.switch("watch", watch)) and gpus is None:
            gpus = 1  # The run that it follows may need the others' memory.
        exported = arguments.optional_path("model", model)
        results = arguments.optional_path("detections", detections)
        overwrite = arguments.switch("overwrite", overwrite)
        if watch and (exported or results):
            raise WrongCall("--watch follows a run, and takes neither --model nor --detections")
        if exported and prefix:
            raise WrongCall("give --model or --checkpoint, not both")
        scorer = _Scorer(overrides, gpus, on_evaluation, reporter, results, overwrite)
        if watch:
            if prefix or model_dir is None:
                raise WrongCall("--watch follows a run: give --model_dir, and no --checkpoint")
            if not isinstance(place := arguments.place("model_dir", model_dir), Path):
                raise WrongCall("--watch needs a local or mounted --model_dir")
            return scorer.watch(RunFolder(place), config_path)
        if model_dir is not None:
            folder = RunFolder(arguments.run_folder("model_dir", model_dir))
            config_path, prefix = config_path or folder.config_path, prefix or folder.path
        if exported:
            return scorer.score_export(config_path, exported)
        if not prefix:
            raise WrongCall("give --model_dir, --checkpoint or --model")
        return scorer.score(config_path, find_checkpoint(prefix))


class _Scorer:
    def __init__(
        self,
        overrides: list[str],
        gpus: int | None,
        on_evaluation: OnEvaluation | None,
        reporter: Reporter,
        results: Path | None,
        overwrite: bool,
    ) -> None:
        self._results, self._overwrite = results, overwrite
        self._overrides, self._gpus, self._on_evaluation = overrides, gpus, on_evaluation
        self._reporter, self._log = reporter, FindingLog(reporter)

    def score(self, pipeline: Path | None, checkpoint: Path) -> Evaluation:
        job, inputs = self._job_for(checkpoint, pipeline), input_paths.of_checkpoint(checkpoint)
        return self._scored(job, inputs, lambda: self._evaluator(job).evaluate(checkpoint))

    def score_export(self, pipeline: Path | None, given: Path) -> Evaluation:
        if not (found := find_model(given)):
            raise not_an_export(given)
        format, path = found
        beside = path.absolute().parent / CONFIG
        if not (pipeline or beside.is_file()):
            raise WrongCall("--model needs --pipeline, whose eval_input_reader names the records")
        source = engine.load(pipeline or beside, self._overrides)
        source = RunFolder(Path(source.path).parent).with_label_maps(source, self._reporter)
        job = self._checked_job(source, None)
        for prefix in checkpoints_in(beside.parent / CHECKPOINT):
            job = job.also_trained_on(trained_images(prefix))
        return self._scored(
            job,
            input_paths.of_model(path),
            lambda: score_model(format, path, job, self._log, self._gpus != 0),
        )

    def _scored(
        self, job: Job, inputs: Iterable[Path], run: Callable[[], Evaluation]
    ) -> Evaluation:
        if not self._results:
            return self._reported(run())
        assert job.eval_data is not None
        inputs = [*input_paths.of_config(job.source), *inputs]
        with coco_results.writing(
            self._results, job.eval_data, inputs, overwrite=self._overwrite
        ) as write:
            count = write((evaluation := run()).scored)
        self._reporter.info(f"Wrote {plural(count, 'detection')} to {self._results}")
        return self._reported(evaluation)

    def watch(self, folder: RunFolder, pipeline: Path | None) -> Evaluation:
        watcher = Watcher(folder)
        watcher.wait_for_run(self._reporter)
        pipeline, last, count = pipeline or folder.config_path, None, 0
        if not (first := folder.latest_checkpoint):
            # A mistake should not wait for a checkpoint.
            self._checked_job(engine.load(pipeline, self._overrides), None)
            self._reporter.info("Waiting for the first checkpoint.")
            first = next(filter(None, watcher.polls()), None)
        if first:
            changes = folder.changes_to(self._job_for(first, pipeline).config)
            is_other = any(change.path.startswith(("model.", "eval_input")) for change in changes)
            score, curves = self._checkpoint_scorer(pipeline), "eval_other" if is_other else "eval"
            with contextlib.closing(
                watch_run(folder, watcher, score, self._log, curves)
            ) as results:
                for evaluation in results:
                    last, count = self._reported(evaluation, ""), count + 1
        if not last:
            message = "the run ended before it saved a checkpoint"
            remedy = "fix: see that run's output for why, start it again, then repeat this command"
            raise stop("path-not-found", message, remedy, file=str(folder.path))
        self._reporter.info(f"The run has ended. Scored {plural(count, 'checkpoint')}.")
        return last

    def _checkpoint_scorer(self, pipeline: Path) -> Callable[[Path], Evaluation]:
        """Returns a scorer that builds the model again only if a resume has changed the config."""
        evaluator, built_for = None, None

        def score(checkpoint: Path) -> Evaluation:
            nonlocal evaluator, built_for
            trained = read_provenance(checkpoint)
            if not evaluator or (trained and trained != built_for):
                evaluator, built_for = self._evaluator(self._job_for(checkpoint, pipeline)), trained
            return evaluator.evaluate(checkpoint, step_of(checkpoint))

        return score

    def _job_for(self, checkpoint: Path, pipeline: Path | None) -> Job:
        source = config_for(checkpoint, pipeline, self._overrides, self._log)
        return self._checked_job(source, checkpoint)

    def _checked_job(self, source: Source, checkpoint: Path | None) -> Job:
        options = LintOptions(read_data=True, training=False)
        checked = engine.check(source, options, reporter=self._reporter)
        if errors_in(checked.findings):
            raise HarnessError(*checked.findings)
        self._log.report(checked.findings)
        return Job.of(checked.context, checkpoint)

    def _evaluator(self, job: Job) -> "Evaluator":
        assert job.eval_data is not None
        skips = Skips(job.eval_data, self._log, "evaluation")

        from harness.evaluation.evaluator import Evaluator
        from harness.evaluation.replicas import use_replicas

        return Evaluator(job, skips, self._reporter, use_replicas(self._gpus))

    def _reported(self, evaluation: Evaluation, *last_lines: str) -> Evaluation:
        self._reporter.result(evaluation.heading, *metric_lines(evaluation.metrics), *last_lines)
        self._log.report(evaluation.diagnosis)
        evaluation = replace(evaluation, findings=self._log.findings)
        if self._on_evaluation:
            self._on_evaluation(evaluation)
        return evaluation
