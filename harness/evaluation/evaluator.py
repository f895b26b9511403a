"""Scoring a checkpoint on the evaluation records."""

import math
from collections import defaultdict
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import tensorflow as tf

from harness.config.schema import active
from harness.drawing.pictures import Pixels, beside_truth
from harness.evaluation.analysis.confusion import count_confusion, draw_confusion
from harness.evaluation.analysis.curves import precision_recall
from harness.evaluation.analysis.diagnosis import diagnose
from harness.evaluation.metrics.names import TOTAL_LOSS, Metrics, metric_lines
from harness.evaluation.metrics.pascal import rank
from harness.evaluation.metrics.scored_image import Floats, ScoredImage
from harness.evaluation.metrics.scoring import score, tag_names
from harness.findings.finding import Finding, stop
from harness.findings.render import plural, short_path
from harness.findings.reporter import SILENT, Reporter
from harness.inputs.batch import INSTANCES_SPEC, Batch
from harness.inputs.loading import Loaded, Loader
from harness.inputs.preprocess import Preprocessor
from harness.inputs.skips import Skips
from harness.inputs.streams import evaluation_batches
from harness.models.build import build_model
from harness.models.layers import INFERENCE, Mode
from harness.models.weights.loading import load_for_evaluation
from harness.planning.job import Job
from harness.runtime.tf_logs import cause_of
from harness.structures import Detections

_PROBED_IMAGES = 8


@dataclass(frozen=True, repr=False)
class Evaluation:
    checkpoint: Path
    metrics: Metrics
    images: int
    skipped: int
    pictures: list[Pixels]  # detections on the left, the ground truth on the right
    diagnosis: list[Finding] = field(default_factory=list)  # why the score is near 0, if it is
    findings: list[Finding] = field(default_factory=list)  # all that `harness.evaluate` reported
    per_class: Metrics = field(default_factory=dict)  # in `metrics` too, if the config asks
    curves: dict[str, Floats] = field(default_factory=dict)
    confusion: Pixels | None = None

    @property
    def heading(self) -> str:
        skipped = f" ({self.skipped:,} skipped)" if self.skipped else ""
        checkpoint = short_path(str(self.checkpoint))
        return f"Scored {plural(self.images, 'image')}{skipped} with {checkpoint}"

    def __repr__(self) -> str:
        return "\n".join([self.heading, *metric_lines(self.metrics)])


class Evaluator:
    """It has a model of its own, on one device, so scoring never disturbs a run."""

    def __init__(self, job: Job, skips: Skips, reporter: Reporter = SILENT) -> None:
        self._job = job
        self._settings = job.config.eval_config
        self._names = tag_names(job.class_names, active(job.config.model).num_classes)
        self._skips, self._reporter = skips, reporter
        self._dataset = skips.dataset
        preprocessor = Preprocessor.for_config(job.config)
        # Padding images of free sizes to each other would make scores depend on the batch.
        batch_size = self._settings.batch_size if preprocessor.resizer.canvas else 1
        self._loader = Loader(self._dataset, preprocessor, batch_size)
        self._model = build_model(job.config)
        self._validate = tf.function(
            lambda batch: self._model.validate(batch, INFERENCE),
            input_signature=[preprocessor.batch_spec],
            autograph=False,
        )

    def detect(self, images: tf.Tensor, true_sizes: tf.Tensor) -> Detections:
        """With the weights that were scored last, through the function that is traced already."""
        no_truth = INSTANCES_SPEC.map(
            lambda spec: tf.zeros([len(images), 1, *spec.shape[2:]], spec.dtype)
        )
        detections: Detections = self._validate(Batch(images, true_sizes, no_truth))[0]
        return detections

    def evaluate(self, checkpoint: Path, step: int = 0) -> Evaluation:
        averaged = self._settings.use_moving_averages
        load_for_evaluation(self._model, str(checkpoint), averaged=averaged)
        self._skips.step = step
        by_id, losses = self._run_model()
        images, names = list(by_id.values()), self._names
        metrics, per_class = score(images, self._settings, names)
        metrics |= losses
        threshold, pictured = self._settings.min_score_threshold, self._settings.num_visualizations
        return Evaluation(
            checkpoint,
            metrics,
            images=len(images),
            skipped=len(self._dataset) - len(images),
            pictures=[self._picture(i, by_id[i]) for i in list(by_id)[:pictured]],
            diagnosis=diagnose(
                checkpoint,
                step,
                metrics,
                images,
                self._job.config.model,
                names,
                lambda: self._probe_batch_norm(list(by_id)[:_PROBED_IMAGES]),
            ),
            per_class=per_class,
            curves=precision_recall(rank(images, crowds=True), names),
            confusion=draw_confusion(count_confusion(images, threshold), names, threshold),
        )

    def _run_model(self) -> tuple[dict[int, ScoredImage], Metrics]:
        """Each image by its record's id, and the losses."""
        dataset, images = self._dataset, {}
        sums: dict[str, float] = defaultdict(float)
        batches = evaluation_batches(self._loader, self._skips)
        with self._reporter.progress("Evaluating", len(dataset)) as advance:
            for loaded in batches:
                detections, losses = self._validated(loaded)
                for name, values in losses.items():
                    sums[name] += sum(values.numpy().tolist())
                detections = detections.numpy()
                for row, record_id in enumerate(loaded.record_ids.numpy().tolist()):
                    size, truth = dataset.size(record_id), dataset.instances(record_id)
                    images[record_id] = ScoredImage(size, truth, detections[row].unpadded())
                    advance(1)
        self._skips.require_usable()
        terms = {f"Loss/{name}": total / len(images) for name, total in sums.items()}
        terms["Loss/regularization_loss"] = float(self._model.regularization_loss())
        terms[TOTAL_LOSS] = sum(terms.values())
        return images, {name: loss if math.isfinite(loss) else None for name, loss in terms.items()}

    def _validated(self, loaded: Loaded) -> Any:
        try:
            return self._validate(loaded.batch)
        except tf.errors.OpError as error:
            is_memory = isinstance(error, tf.errors.ResourceExhaustedError)
            raise stop(
                "out-of-memory" if is_memory else "step-failed",
                f"evaluation failed: {cause_of(error)}",
                *(f"in the batch: {self._dataset.describe(i)}" for i in loaded.record_ids.numpy()),
                "fix: lower batch_size in eval_config, or run harness eval --gpus 0",
            ) from None

    def _probe_batch_norm(self, record_ids: list[int]) -> tuple[float, float] | None:
        """These images' loss under the stored statistics, and then under their own."""
        if not self._model.live_batch_norms:
            return None
        singles = [self._loader.load(self._loader.plan([i])).batch for i in record_ids]
        alike = [single for single in singles if single.images.shape == singles[0].images.shape]
        statistics = [(v, v.numpy()) for v in self._model.variables().values() if not v.trainable]
        try:
            # Padded to one length, as the loader pads a batch's boxes.
            batch = tf.nest.map_structure(_joined, *alike)
            passes = self._validate(batch), self._model.validate(batch, Mode(training=True))
        except tf.errors.OpError:  # A hint is not worth stopping a run for, when memory is short.
            return None
        finally:
            for variable, value in statistics:
                variable.assign(value)
        stored, own = (float(tf.reduce_mean(sum(losses.values()))) for _, losses in passes)
        return stored, own

    def _picture(self, record_id: int, image: ScoredImage) -> Pixels:
        limits = self._settings.min_score_threshold, self._settings.max_num_boxes_to_visualize
        pixels, names = self._dataset.pixels(record_id), self._job.class_names
        return beside_truth(pixels, image.detections, image.truth, names, *limits)


def _joined(*batches_of_one: tf.Tensor) -> tf.Tensor:
    rows = [batch[0] for batch in batches_of_one]
    longest = max(len(row) for row in rows)
    return tf.stack(
        [tf.pad(row, [[0, longest - len(row)]] + [[0, 0]] * (row.ndim - 1)) for row in rows]
    )
