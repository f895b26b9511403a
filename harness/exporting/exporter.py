"""Writing an export into a folder, and running what was written."""

import functools
import shutil
from collections.abc import Callable, Iterable
from dataclasses import replace
from importlib import metadata
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from harness.config.checkpoint_kinds import (
    PROGRESS_KEY,
    PROVENANCE_KEY,
    TIMM_KEY,
    TRAINED_IMAGES_KEY,
)
from harness.config.schema import active
from harness.config.source import Source
from harness.evaluation.analysis.errors import Threshold
from harness.exporting import publishing, resizing
from harness.exporting.checks import Accuracy, Checks, Written
from harness.exporting.plan import ExportPlan
from harness.exporting.samples import for_checking
from harness.findings.finding import Finding, stop
from harness.findings.reporter import FindingLog
from harness.images.drawing import Pixels
from harness.inference.choosing import PORTABLE_METHODS
from harness.inference.class_names import keypoint_names
from harness.inference.manifest import CHECKPOINT, CONFIG, LABEL_MAP, TILES
from harness.inference.runtimes.base import (
    SIGNATURE,
    Detect,
)
from harness.inference.serving import (
    load_checkpoint,
    restore,
    serving_function,
    view_detector,
    weights_of,
)
from harness.inference.tile_graph import TileGraph
from harness.inference.tiles import in_tiles
from harness.inputs.preprocess import Preprocessor
from harness.models.detector import Detector
from harness.models.ops.postprocess import suppress_class_by_class
from harness.models.weights.readers import AVERAGE_SUFFIX, MODEL_PREFIX
from harness.runs.checkpoints import keep_newest
from harness.runs.provenance import Provenance, read_provenance, trained_images
from harness.runtime.tf_logs import cause_of, quietly
from harness.specs.resizers import FixedShape, build_resizer
from harness.specs.tiles import Tiling
from harness.storage.files import write_text
from harness.structures import Detections
from harness.text import plural


class Exporter:
    """Runs each format's `write`, which writes in `folder` and may leave files in `scratch`."""

    def __init__(self, plan: ExportPlan, log: FindingLog, scratch: Path) -> None:
        self.plan, self.log = plan, log
        self.scratch, self.folder = scratch, scratch / "export"
        self.preprocessor = Preprocessor.for_config(plan.job.config)
        self.model = restore(plan.job.config, plan.checkpoint)
        self._same_as_checkpoint: Detect | None = None

    @functools.cached_property
    def checks(self) -> Checks:
        return self.checks_against(_eager_detect(self.model, self.preprocessor))

    @functools.cached_property
    def accuracy(self) -> Accuracy:
        plan = self.plan
        eager = self.tiled(_eager_detect(self.model, self.preprocessor))
        checkpoint = self._same_as_checkpoint or eager
        if plan.changes and plan.held_out:
            checkpoint = load_checkpoint(plan.trained, plan.checkpoint)
            checkpoint = in_tiles(checkpoint, Tiling.of(plan.trained))
        return Accuracy(
            checkpoint,
            plan.held_out,
            active(plan.job.config.model).num_classes,
            self.log,
            accept_loss=plan.options.accept_accuracy_loss,
        )

    @property
    def threshold(self) -> Threshold | None:
        """Returns the first model's threshold. It applies when a user names the folder."""
        return next(iter(self.accuracy.thresholds.values()), None)

    def checks_against(self, checkpoint: Detect) -> Checks:
        """Returns checks for a format that is meant to detect differently from evaluation."""
        return Checks(self.tiled(checkpoint), for_checking(self.plan.held_out, self.plan.tiling))

    def tiled(self, detect: Detect) -> Detect:
        """Turns a model of one tile into one of whole images, if the config has tiles."""
        return in_tiles(detect, self.plan.tiling)

    def plain_resizing(self) -> tuple[Preprocessor, Checks]:
        """Returns resizing that converters support, bilinear if need be, and checks to match."""
        if self.preprocessor.resizer.method in PORTABLE_METHODS:
            return self.preprocessor, self.checks
        return self.bilinear, self.checks_against(_eager_detect(self.model, self.bilinear))

    @property
    def bilinear(self) -> Preprocessor:
        resizer = replace(self.preprocessor.resizer, method="BILINEAR")
        return replace(self.preprocessor, resizer=resizer)

    def write(self, writers: Iterable[Callable[["Exporter"], Iterable[Written]]]) -> dict[str, str]:
        """Writes the whole export, and returns each model's verdict by its file's name."""
        plan, folder, verdicts = self.plan, self.folder, {}
        folder.mkdir()
        try:
            self._write_checkpoint(folder / CHECKPOINT)
            for written in (each for write in writers for each in write(self)):
                verdicts[written.name] = written.verdict
                if written.is_exact:
                    self._same_as_checkpoint = written.detect
                advice = functools.partial(self._advice, written)
                self.accuracy.require_kept(written.name, written.detect, advice)
        except tf.errors.OpError as error:
            remedy = "fix: check the free memory, and the space in the temporary folder (TMPDIR)"
            raise stop("step-failed", f"the export failed: {cause_of(error)}", remedy) from None
        if not self.accuracy.scores:
            self.log.report([_not_scored(plan)])
        write_text(folder / CONFIG, plan.portable_config)
        if plan.label_map:
            shutil.copyfile(plan.label_map, folder / LABEL_MAP)
        facts = {
            "checkpoint": str(plan.checkpoint.absolute()),
            "moving_averages": plan.averaged,
            "threshold": self.threshold and self.threshold._asdict(),
            **self.accuracy.facts(),
            "versions": {
                "detection-harness": metadata.version("detection-harness"),
                "tensorflow": tf.__version__,
            },
            "checks": verdicts,
        }
        facts |= {TILES: vars(plan.tiling)} if plan.tiling else {}
        names = keypoint_names(plan.job.config)
        publishing.write_manifest(folder, facts | ({"keypoints": names} if names else {}))
        return verdicts

    def _advice(self, written: Written) -> list[str]:
        """Says why this file may have lost accuracy, and what to do. Those before it passed."""
        plan, method = self.plan, self.preprocessor.resizer.method
        *earlier, _ = list(self.accuracy.scores.items())[1:]
        lines = [f"{name} scores {score:.4f}" for name, score in earlier]
        lines += _changes(plan)
        other_layout = "use --tflite in place of --tflite_layout, to suppress each class on its own"
        if not earlier and plan.changes:
            lines.append(_fix_for_changes(plan))
        elif written.is_int8:
            lines.append("fix: use --tflite float, without --calibration_images")
            lines.append("or: calibrate on more typical images, with --calibration_images")
        elif written.rows and self.accuracy.needs_more_rows(written.rows):
            rows = self.model.max_detections
            lines.append(f"its {plural(written.rows, 'row')} cannot hold these images' detections")
            lines.append(f"fix: add --max_detections {rows}, and have the app read that many rows")
            lines.append(f"or: {other_layout}")
        elif method not in PORTABLE_METHODS:
            lines.append(f"it resizes bilinearly, and the config says {method}")
            lines.append("fix: deploy the SavedModel, or train with resize_method: BILINEAR")
        elif written.rows:
            lines.append("this layout suppresses across classes, so it loses objects that overlap")
            lines.append(f"fix: {other_layout}")
        else:
            lines.append("fix: export without this format, and report this with the config")
        return lines

    def _write_checkpoint(self, folder: Path) -> None:
        """Writes the deployed weights, also as moving averages if the config uses those."""
        weights = weights_of(self.model)
        tensors = {MODEL_PREFIX + name: variable for name, variable in weights.items()}
        if self.plan.averaged:
            tensors |= {name + AVERAGE_SUFFIX: v for name, v in tensors.items() if v.trainable}
        tensors[PROGRESS_KEY] = "{}"  # It marks the checkpoint as ours.
        # Its config is the export's, so that it is evaluated and fine-tuned as it is deployed.
        trained = read_provenance(self.plan.checkpoint)
        config = Source.of(self.plan.portable_config, self.plan.job.source.path)
        provenance = Provenance.of(config, trained.data_fingerprint if trained else "")
        tensors[PROVENANCE_KEY] = np.frombuffer(provenance.to_json().encode(), np.uint8)
        tensors[TRAINED_IMAGES_KEY] = trained_images(self.plan.checkpoint).view(np.uint8)
        if self.model.timm:
            tensors[TIMM_KEY] = True
        folder.mkdir()
        tf.raw_ops.SaveV2(
            prefix=str(folder / "ckpt-0"),
            tensor_names=list(tensors),
            shape_and_slices=[""] * len(tensors),
            tensors=list(map(tf.convert_to_tensor, tensors.values())),
        )
        keep_newest(folder, 1)


def _changes(plan: ExportPlan) -> list[str]:
    return [f"since training, {change}" for change in plan.changes]


def _fix_for_changes(plan: ExportPlan) -> str:
    """Offers a fixed size that changes less, where one is needed, or else training's config."""
    trained, now = (active(config.model) for config in (plan.trained, plan.job.config))
    before, after = (build_resizer(model.image_resizer) for model in (trained, now))
    is_stretched = isinstance(after, FixedShape) and not isinstance(before, FixedShape)
    if is_stretched and after.canvas != resizing.fixed_size(plan.context, before):
        flags = resizing.fixed_size_flags(plan.context, trained)
        return f"fix: keep the images' shape and scale, by adding {flags}"
    return "fix: export without that change, or train with it first"


def _not_scored(plan: ExportPlan) -> Finding:
    return Finding(
        code="export-not-scored",
        severity="warning",
        message="no evaluation image with an object can be read, so the export was not scored",
        file=plan.job.source.path,
        details=(
            *_changes(plan),
            "fix: to know that it is as accurate as the checkpoint, export where the records "
            "and the label map of eval_input_reader can be read",
        ),
    )


def _eager_detect(model: Detector, preprocessor: Preprocessor) -> Detect:
    """Detects as evaluation does. It shares no traced graph with the export that it checks."""

    def detect(pixels: Pixels) -> Detections:
        image, size = preprocessor(tf.constant(pixels))
        return model.detect(image[None], size[None]).numpy()[0].unpadded()

    return detect


class _PlainPreprocessor(Preprocessor):
    """Avoids what TFLite lacks: asserting a shape, and resizing from uint8 to float in one op."""

    @property
    def image_shape(self) -> tuple[int | None, ...]:
        return None, None, None

    def __call__(self, pixels: tf.Tensor, *args: Any, **kwargs: Any) -> tuple[tf.Tensor, tf.Tensor]:
        image, size = super().__call__(tf.cast(pixels, tf.float32), *args, **kwargs)
        shape = super().image_shape
        return (tf.reshape if all(shape) else tf.ensure_shape)(image, shape), size


def save(model: Detector, function: Any, folder: Path) -> None:
    """Writes a SavedModel. It tracks only variables, so loading it needs no Keras."""
    module = tf.Module()
    module.weights = weights_of(model)
    module.__call__ = function
    with quietly():
        tf.saved_model.save(
            module,
            str(folder),
            signatures={SIGNATURE: module.__call__},
            options=tf.saved_model.SaveOptions(experimental_custom_gradients=False),
        )


def in_plain_ops(model: Detector, preprocessor: Preprocessor, *, in_full: bool = False) -> Any:
    """Returns a `serving_function` with only ops that the TFLite and ONNX converters know."""
    plain = _PlainPreprocessor(**vars(preprocessor))
    return serving_function(model.with_suppression(suppress_class_by_class), plain, in_full=in_full)


def tiles_in_plain_ops(model: Detector, preprocessor: Preprocessor, tiling: Tiling) -> TileGraph:
    plain = _PlainPreprocessor(**vars(preprocessor))
    return TileGraph(tiling, view_detector(model.with_suppression(suppress_class_by_class), plain))
