"""Scoring a checkpoint on the evaluation records."""

import copy
import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import tensorflow as tf

from harness.evaluation.metrics.names import TOTAL_LOSS, Metrics
from harness.evaluation.metrics.scored_image import ScoredImage
from harness.evaluation.replicas import Batches, BatchFailed, Replicas, Validated
from harness.evaluation.result import Evaluation, summarise
from harness.findings.finding import stop
from harness.findings.reporter import SILENT, Reporter
from harness.inputs.preprocess import Batch, Preprocessor
from harness.inputs.skips import Skips
from harness.models.build import build_model
from harness.models.layers import INFERENCE, Mode
from harness.models.ops.postprocess import suppress_on_cpu
from harness.models.weights.loading import load_for_evaluation
from harness.planning.job import Job
from harness.records.tiles import TiledDataset
from harness.runtime.tf_logs import cause_of, is_out_of_memory
from harness.structures import Detections
from harness.text import plural
from harness.tiling.grid import Grid
from harness.tiling.merging import merge_views

_PROBED_IMAGES = 8


class Evaluator:
    """Scores checkpoints with a model of its own, so that scoring never disturbs a run."""

    def __init__(
        self,
        job: Job,
        skips: Skips,
        reporter: Reporter = SILENT,
        devices: Sequence[str] = ("CPU:0",),
    ) -> None:
        self._job = job
        self._settings = job.config.eval_config
        self._reporter, self._on_gpu = reporter, "GPU" in devices[0]
        self._read(skips)
        with tf.device(devices[0]):
            self._model = build_model(job.config)
        if not self._on_gpu:
            self._model = self._model.with_suppression(suppress_on_cpu)
        self._spec = Preprocessor.for_config(job.config).batch_spec
        self._validate = tf.function(
            lambda batch: self._model.validate(batch, INFERENCE),
            input_signature=[self._spec],
            autograph=False,
        )
        variables = list(self._model.variables().values())
        self._replicas = Replicas(self._validate.get_concrete_function(), variables, devices)

    def _read(self, skips: Skips) -> None:
        self._skips, self._dataset = skips, skips.dataset
        self._batches = Batches(self._job.config, skips, on_gpu=self._on_gpu)

    def detect_records(self, skips: Skips) -> dict[int, ScoredImage]:
        """Runs the weights that were scored last on other records. It keeps no masks."""
        other = copy.copy(self)
        other._read(skips)
        return other._run_model(keeps_masks=False)[0]

    def detect(self, images: tf.Tensor, true_sizes: tf.Tensor) -> Detections:
        """Runs the weights that were scored last on images of [batch, height, width, channels]."""
        no_truth = self._spec.instances.map(
            lambda spec: tf.zeros([len(images), *(n or 1 for n in spec.shape[1:])], spec.dtype)
        )
        detections: Detections = self._validate(Batch(images, true_sizes, no_truth))[0]
        return detections

    def evaluate(self, checkpoint: Path, step: int = 0) -> Evaluation:
        averaged = self._settings.use_moving_averages
        load_for_evaluation(self._model, str(checkpoint), averaged=averaged)
        self._skips.step = step
        by_id, losses = self._run_model()
        probed = list(by_id)[:_PROBED_IMAGES]
        return summarise(
            self._job, checkpoint, by_id, losses, step, lambda: self._probe_batch_norm(probed)
        )

    def _run_model(self, *, keeps_masks: bool = True) -> tuple[dict[int, ScoredImage], Metrics]:
        """Returns each image by its record's id, and the losses."""
        dataset, images = self._dataset, {}
        by_image: dict[str, list[float]] = defaultdict(list)

        def each_example() -> Iterator[tuple[int, Detections]]:
            for ids, detections, losses in self._validated():
                for name, values in losses.items():
                    by_image[name] += values.tolist()
                detections = detections if keeps_masks else replace(detections, masks=None)
                yield from ((n, detections[row].unpadded()) for row, n in enumerate(ids))

        tiles = self._batches.tiles
        with self._reporter.progress("Evaluating", int(self._skips.usable.sum())) as advance:
            for record_id, found in _merged(tiles, each_example()) if tiles else each_example():
                if found.masks is not None:  # Every image's are kept until the end.
                    found = replace(found, masks=found.masks.astype("float16"))
                size, truth = dataset.size(record_id), dataset.instances(record_id)
                images[record_id] = ScoredImage(size, truth, found)
                advance(1)
        self._skips.require_usable()
        images = dict(sorted(images.items()))  # Their order decides between equal scores.
        terms = {f"Loss/{name}": sum(values) / len(values) for name, values in by_image.items()}
        terms["Loss/regularization_loss"] = float(self._model.regularization_loss())
        terms[TOTAL_LOSS] = sum(terms.values())
        return images, {name: loss if math.isfinite(loss) else None for name, loss in terms.items()}

    def _validated(self) -> Iterator[Validated]:
        before = self._replicas.most_images
        try:
            yield from self._replicas.validate(self._batches)
        except BatchFailed as failure:
            names = map(self._batches.examples.describe, failure.record_ids)
            is_memory = is_out_of_memory(failure.error)
            remedy = "free the device's memory" if is_memory else "see TF_CPP_MIN_LOG_LEVEL=0's log"
            raise stop(
                "out-of-memory" if is_memory else "step-failed",
                f"evaluation failed: {cause_of(failure.error)}",
                *(f"in the batch: {name}" for name in dict.fromkeys(names)),
                f"fix: {remedy}, or run harness eval --gpus 0",
            ) from None
        if (most := self._replicas.most_images) and most != before:
            self._reporter.info(
                f"Memory ran short, so evaluation takes {plural(most, 'image')} at a time. "
                "The scores are the same."
            )

    def _probe_batch_norm(self, record_ids: list[int]) -> tuple[float, float] | None:
        """Returns these images' loss under the stored statistics, and then under their own."""
        if not self._model.live_batch_norms:
            return None
        statistics = [(v, v.numpy()) for v in self._model.variables().values() if not v.trainable]
        try:
            batch = self._batches.sample(record_ids)
            passes = self._validate(batch), self._model.validate(batch, Mode(training=True))
        except tf.errors.OpError:  # A hint is not worth stopping a run for, when memory is short.
            return None
        finally:
            for variable, value in statistics:
                variable.assign(value)
        stored, own = (float(tf.reduce_mean(sum(losses.values()))) for _, losses in passes)
        return stored, own


def _merged(
    tiles: TiledDataset, by_tile: Iterable[tuple[int, Detections]]
) -> Iterator[tuple[int, Detections]]:
    """Yields each record's detections once all of its tiles have come. A bad one's never do."""
    counts, waiting = np.bincount(tiles.owners), defaultdict[int, dict[int, Detections]](dict)
    for tile_id, found in by_tile:
        owner = int(tiles.owners[tile_id])
        waiting[owner][tile_id] = found
        if len(waiting[owner]) == counts[owner]:
            views = [each for _, each in sorted(waiting.pop(owner).items())]
            yield owner, merge_views(Grid.of(tiles.tiling, tiles.whole.size(owner)), views)
