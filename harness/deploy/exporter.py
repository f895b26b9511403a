"""Writing an export into a folder, and running what was written."""

import shutil
from collections.abc import Iterator
from importlib import metadata
from pathlib import Path

import numpy as np
import tensorflow as tf

from harness.config.checkpoint_index import PROGRESS_KEY, TIMM_KEY
from harness.config.schema import active
from harness.deploy import layout
from harness.deploy.checks import Checks, differs
from harness.deploy.found import Detect
from harness.deploy.graph import save, weights_of
from harness.deploy.litert import LiteModel
from harness.deploy.plan import Plan
from harness.deploy.samples import Samples
from harness.deploy.saved_model import SavedModel
from harness.deploy.tflite import Converter, lite_preprocessor
from harness.drawing.pictures import Pixels
from harness.findings.finding import stop
from harness.inputs.preprocess import Preprocessor
from harness.models.build import build_model
from harness.models.detector import Detector
from harness.models.weights.loading import load_for_evaluation
from harness.models.weights.stored import AVERAGE_SUFFIX, MODEL_PREFIX
from harness.runs.checkpoint_files import keep_newest
from harness.runs.journal import FindingLog
from harness.runtime.tf_logs import cause_of
from harness.storage.files import write_text
from harness.structures import Detections


class Exporter:
    def __init__(self, plan: Plan, samples: Samples, log: FindingLog) -> None:
        self._plan, self._samples, self._log = plan, samples, log
        self._preprocessor = Preprocessor.for_config(plan.job.config)
        self._model = _loaded_model(plan)

    def write(self, folder: Path, calibration: Samples | None) -> list[str]:
        """Returns what the checks saw. It leaves scratch files beside `folder`."""
        plan = self._plan
        try:
            checks = self._checks(self._preprocessor)
            self._write_checkpoint(folder / layout.CHECKPOINT)
            verdicts = {layout.SAVED_MODEL: self._write_saved_model(folder, checks)}
            if plan.tflite:
                verdicts |= self._write_tflite(folder, checks, calibration)
        except tf.errors.OpError as error:
            remedy = "fix: check the free memory, and the space in the temporary folder (TMPDIR)"
            raise stop("step-failed", f"the export failed: {cause_of(error)}", remedy) from None
        write_text(folder / layout.CONFIG, plan.portable_config)
        if plan.label_map:
            shutil.copyfile(plan.label_map, folder / layout.LABEL_MAP)
        facts = {
            "checkpoint": str(plan.checkpoint.absolute()),
            "moving_averages": plan.averaged,
            "versions": {
                "detection-harness": metadata.version("detection-harness"),
                "tensorflow": tf.__version__,
            },
            "checks": verdicts,
        }
        layout.write_manifest(folder, facts)
        return [checks.heading, *(f"  {name}: {verdict}" for name, verdict in verdicts.items())]

    def _checks(self, preprocessor: Preprocessor) -> Checks:
        num_classes = active(self._plan.job.config.model).num_classes
        return Checks(_op_by_op(self._model, preprocessor), self._samples, num_classes)

    def _write_checkpoint(self, folder: Path) -> None:
        """The deployed weights and no optimizer. The config may ask for them as averages too."""
        weights = weights_of(self._model)
        tensors = {MODEL_PREFIX + name: variable for name, variable in weights.items()}
        if self._plan.averaged:
            tensors |= {name + AVERAGE_SUFFIX: v for name, v in tensors.items() if v.trainable}
        tensors[PROGRESS_KEY] = "{}"  # It marks the checkpoint as ours.
        if self._model.timm:
            tensors[TIMM_KEY] = True
        folder.mkdir()
        tf.raw_ops.SaveV2(
            prefix=str(folder / "ckpt-0"),
            tensor_names=list(tensors),
            shape_and_slices=[""] * len(tensors),
            tensors=list(map(tf.convert_to_tensor, tensors.values())),
        )
        keep_newest(folder, 1)

    def _write_saved_model(self, folder: Path, checks: Checks) -> str:
        self._log.reporter.info("Writing the SavedModel")
        name = layout.SAVED_MODEL
        save(self._model, self._preprocessor, folder / name)
        exported = SavedModel(folder / name)
        for key, variable in weights_of(self._model).items():
            if not np.array_equal(exported.loaded.weights[key], variable):
                raise differs(name, f"{key} has other values")
        return f"the weights are equal; {checks.require_same(name, exported)}"

    def _write_tflite(
        self, folder: Path, checks: Checks, calibration: Samples | None
    ) -> Iterator[tuple[str, str]]:
        preprocessor = lite_preprocessor(self._preprocessor)
        if preprocessor != self._preprocessor:
            checks = self._checks(preprocessor)
        self._log.reporter.info("Converting to TFLite")
        converter = Converter(self._model, preprocessor, folder.with_name("lite"))
        path = folder / layout.TFLITE
        path.write_bytes(converter.to_float())
        full = LiteModel(path)
        yield path.name, checks.require_same(path.name, full)
        if calibration is not None:
            self._log.reporter.info(f"Calibrating int8 on {calibration.origin}")
            path = folder / layout.TFLITE_INT8
            path.write_bytes(converter.to_int8(calibration))
            yield path.name, checks.weigh_int8(path.name, LiteModel(path), full, self._log.report)


def _loaded_model(plan: Plan) -> Detector:
    model = build_model(plan.job.config)
    load_for_evaluation(model, str(plan.checkpoint), averaged=plan.averaged)
    for name, variable in weights_of(model).items():
        if not np.isfinite(variable).all():
            raise stop(
                "weights-not-finite",
                f"{name} holds NaN or infinity, so the model would detect nothing",
                "fix: name an earlier checkpoint with --checkpoint",
                file=str(plan.checkpoint),
            )
    return model


def _op_by_op(model: Detector, preprocessor: Preprocessor) -> Detect:
    """As evaluation detects. It shares no traced graph with the export that it checks."""

    def detect(pixels: Pixels) -> Detections:
        image, size = preprocessor(tf.constant(pixels))
        return model.detect(image[None], size[None]).numpy()[0].unpadded()

    return detect
