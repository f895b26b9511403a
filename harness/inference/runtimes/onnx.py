"""Running an ONNX file in ONNX Runtime: ours, or one converted from the OD API's."""

from pathlib import Path

import numpy as np

from harness.findings.finding import stop
from harness.images.drawing import Pixels
from harness.inference.runtimes.base import (
    COLUMNS,
    OUTPUTS,
    Detect,
    DetectionFailed,
    network_input,
    read_outputs,
    unreadable,
)
from harness.runtime.tf_logs import quietly
from harness.structures import Detections

INSTALL_ONNX = "fix: pip install 'detection-harness[onnx]', or pip install onnx onnxruntime tf2onnx"
_INPUT_TYPES = {"tensor(uint8)": np.uint8, "tensor(float)": np.float32}
_FATAL_ONLY = 4  # ONNX Runtime also prints each error that it raises.
_MOST_CORES = 8  # Small networks gain nothing from more.


class OnnxModel:
    def __init__(self, path: Path, content: bytes | None = None, pool: int = 0) -> None:
        """Opens the file. `pool` threads share each image's work; 0 leaves that to the runtime."""
        try:
            with quietly():
                import onnxruntime
        except ImportError:
            message = "this file needs ONNX Runtime, which is not installed"
            raise stop("extra-missing", message, INSTALL_ONNX, file=str(path)) from None
        options = onnxruntime.SessionOptions()
        options.log_severity_level = _FATAL_ONLY
        if pool:  # Threads that wait by spinning would take the cores from the other images.
            options.intra_op_num_threads = pool
            options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        content = path.read_bytes() if content is None else content
        self._path, self._content, self._by_pool = path, content, dict[int, Detect]()
        try:
            self._session = onnxruntime.InferenceSession(content, options, ["CPUExecutionProvider"])
        except Exception as error:  # Its errors share no base class.
            reason = reason_of(error) if content else "it is empty"
            remedy = "fix: copy the whole file again, or export again"
            raise unreadable(path, "ONNX Runtime cannot load this file", reason, remedy) from None
        inputs = self._session.get_inputs()
        # A file that was converted from TensorFlow 1 keeps its tensors' names.
        names = {out.name.removesuffix(":0"): out.name for out in self._session.get_outputs()}
        shape = inputs[0].shape if len(inputs) == 1 and inputs[0].type in _INPUT_TYPES else []
        is_image = len(shape) == 4 and 3 in (shape[1], shape[3])
        if not (is_image and {*OUTPUTS} <= {*names}):
            raise unreadable(
                path,
                f"this is not a detector that takes one RGB image and gives {', '.join(OUTPUTS)}",
                f"its outputs are {', '.join(list(names)[:8])}",
                "fix: use a file from harness export --onnx, or the OD API's through tf2onnx",
            )
        [self._input] = inputs
        self._outputs = {name: own for name, own in names.items() if name in COLUMNS}
        self._axes = (0, 1, 2, 3) if shape[3] == 3 else (0, 3, 1, 2)  # tf2onnx's --inputs-as-nchw
        height, width = shape[1:3] if shape[3] == 3 else shape[2:]
        is_fixed = all(isinstance(side, int) and side > 0 for side in (height, width))
        self._size = (height, width) if is_fixed else None

    def for_threads(self, threads: int, cores: int) -> Detect:
        """Returns the model for that many callers at once. Each caller works too."""
        pool = max(1, min(cores, _MOST_CORES) - threads + 1)
        if pool not in self._by_pool:
            self._by_pool[pool] = OnnxModel(self._path, self._content, pool)
        return self._by_pool[pool]

    def __call__(self, pixels: Pixels) -> Detections:
        image = pixels[None]
        if self._size:  # Such a file leaves resizing to its caller.
            image = network_input(pixels, self._size, 3).round()
        image = image.transpose(self._axes)
        feed = {self._input.name: np.ascontiguousarray(image, _INPUT_TYPES[self._input.type])}
        try:
            outputs = self._session.run(list(self._outputs.values()), feed)
        except Exception as error:
            raise DetectionFailed(reason_of(error)) from None
        return read_outputs(dict(zip(self._outputs, outputs, strict=True)))


def reason_of(error: Exception) -> str:
    return str(error).strip().partition("\n")[0].rpartition(" : ")[2][-300:] or type(error).__name__
