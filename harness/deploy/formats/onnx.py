"""model.onnx: standard ops only, with the SavedModel's names. ONNX Runtime alone runs it."""

import importlib.util
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from harness.deploy import resizing
from harness.deploy.signature import (
    OUTPUTS,
    Detect,
    DetectionFailed,
    Loading,
    Written,
    read_outputs,
)
from harness.findings.finding import Finding, HarnessError, stop
from harness.images.drawing import Pixels
from harness.rules.context import Context
from harness.runtime.tf_logs import quietly
from harness.structures import Detections

if TYPE_CHECKING:
    from harness.deploy.exporter import Exporter
    from harness.deploy.plan import ExportOptions

FILE = "model.onnx"

_OPSET = 17
_PACKAGES = ("onnx", "onnxruntime", "tf2onnx")
_INSTALL = "fix: pip install 'detection-harness[onnx]', or pip install onnx onnxruntime tf2onnx"
_INPUT_TYPES = {"tensor(uint8)": np.uint8, "tensor(float)": np.float32}
_FATAL_ONLY = 4  # ONNX Runtime also prints each error that it raises.


def check(context: Context, _options: "ExportOptions") -> list[Finding]:
    assert context.model, "check_model refuses a config without one"
    if missing := [name for name in _PACKAGES if not importlib.util.find_spec(name)]:
        message = f"--onnx needs the onnx extra, and this Python lacks {', '.join(missing)}"
        return list(stop("extra-missing", message, _INSTALL).findings)
    return resizing.method_differs(context.model / "image_resizer", "ONNX")


def write(export: "Exporter") -> Iterator[Written]:
    from harness.deploy import serving

    export.log.reporter.info("Converting to ONNX")
    preprocessor, checks = export.plain_resizing()
    in_full = export.plan.options.outputs == "all"
    model = _converted(serving.in_plain_ops(export.model, preprocessor, in_full=in_full))
    (path := export.folder / FILE).write_bytes(model.SerializeToString())
    exported = OnnxModel(path)
    yield Written(FILE, checks.require_same(FILE, exported), exported)


def find(given: Path) -> Path | None:
    path = given if given.is_file() else given / FILE
    return path if path.is_file() and path.suffix.lower() == ".onnx" else None


def load(path: Path, _loading: Loading) -> Detect:
    return OnnxModel(path)


class OnnxModel:
    def __init__(self, path: Path) -> None:
        self._path = path
        try:
            with quietly():
                import onnxruntime
        except ImportError:
            message = "this file needs ONNX Runtime, which is not installed"
            raise stop("extra-missing", message, _INSTALL, file=str(path)) from None
        options = onnxruntime.SessionOptions()
        options.log_severity_level = _FATAL_ONLY
        content = path.read_bytes()
        try:
            self._session = onnxruntime.InferenceSession(content, options, ["CPUExecutionProvider"])
        except Exception as error:  # Its errors share no base class.
            reason = _reason(error) if content else "it is empty"
            remedy = "fix: copy the whole file again, or export again"
            raise self._refusal("ONNX Runtime cannot load this file", reason, remedy) from None
        inputs = self._session.get_inputs()
        # A file that was converted from TensorFlow 1 keeps its tensors' names.
        self._names = [output.name.removesuffix(":0") for output in self._session.get_outputs()]
        shape = inputs[0].shape if len(inputs) == 1 and inputs[0].type in _INPUT_TYPES else []
        is_image = len(shape) == 4 and 3 in (shape[1], shape[3])
        if not (is_image and {*OUTPUTS} <= {*self._names}):
            raise self._refusal(
                f"this is not a detector that takes one RGB image and gives {', '.join(OUTPUTS)}",
                f"its outputs are {', '.join(self._names[:8])}",
                "fix: use a file from harness export --onnx, or the OD API's through tf2onnx",
            )
        [self._input] = inputs
        self._axes = (0, 1, 2, 3) if shape[3] == 3 else (0, 3, 1, 2)  # tf2onnx's --inputs-as-nchw
        height, width = shape[1:3] if shape[3] == 3 else shape[2:]
        is_fixed = all(isinstance(side, int) and side > 0 for side in (height, width))
        self._size = (height, width) if is_fixed else None

    def __call__(self, pixels: Pixels) -> Detections:
        image = pixels[None]
        if self._size:  # Such a file leaves resizing to its caller.
            image = resizing.network_input(pixels, self._size, 3).round()
        image = image.transpose(self._axes)
        feed = {self._input.name: np.ascontiguousarray(image, _INPUT_TYPES[self._input.type])}
        try:
            outputs = self._session.run(None, feed)
        except Exception as error:
            raise DetectionFailed(_reason(error)) from None
        return read_outputs(dict(zip(self._names, outputs, strict=True)))

    def _refusal(self, message: str, *details: str) -> HarnessError:
        return stop("export-unreadable", message, *details, file=str(self._path))


def _converted(function: Any) -> Any:
    try:
        with quietly():
            import onnx
            import tf2onnx

            model, _ = tf2onnx.convert.from_function(function, function.input_signature, _OPSET)
    except Exception as error:  # The converter raises all kinds.
        raise _not_supported(f"tf2onnx failed on this model: {_reason(error)}") from None
    # It leaves an op that it cannot convert in place, under TensorFlow's name.
    if foreign := {n.op_type for n in model.graph.node if n.domain or not onnx.defs.has(n.op_type)}:
        raise _not_supported(
            f"ONNX has no standard op for this model's {', '.join(sorted(foreign))}"
        )
    del model.opset_import[1:]  # It also declares ai.onnx.ml, which some runtimes refuse.
    for node in model.graph.node:
        _use_standard_sampling({attribute.name: attribute for attribute in node.attribute})
    return model


def _use_standard_sampling(attributes: dict[str, Any]) -> None:
    """tf2onnx resizes in a mode that opset 13 removed. These two pick the same pixels."""
    mode = attributes.get("coordinate_transformation_mode")
    if mode and mode.s == b"tf_half_pixel_for_nn":
        mode.s, attributes["nearest_mode"].s = b"half_pixel", b"round_prefer_ceil"


def _not_supported(message: str) -> HarnessError:
    remedy = "fix: export without --onnx; TF_CPP_MIN_LOG_LEVEL=0 shows the converter's log"
    return stop("onnx-not-supported", message, remedy)


def _reason(error: Exception) -> str:
    return str(error).strip().partition("\n")[0].rpartition(" : ")[2][-300:] or type(error).__name__
