"""Running one of our TFLite models in LiteRT, which needs no TensorFlow."""

import os
from pathlib import Path

from harness.deploy.found import INPUT, OUTPUTS, SIGNATURE, DetectionFailed, read_outputs
from harness.drawing.pictures import Pixels
from harness.findings.finding import stop
from harness.runtime.tf_logs import quietly
from harness.structures import Detections

_MAX_THREADS = 4


class LiteModel:
    def __init__(self, path: Path) -> None:
        try:
            from ai_edge_litert.interpreter import Interpreter
        except ImportError:
            remedy = "fix: pip install ai-edge-litert, or run the SavedModel"
            message = "LiteRT is not installed"
            raise stop("export-unreadable", message, remedy, file=str(path)) from None
        remedy = "fix: use a whole file from harness export --tflite"
        threads = min(os.cpu_count() or 1, _MAX_THREADS)
        try:
            with quietly():
                interpreter = Interpreter(model_content=path.read_bytes(), num_threads=threads)
                signature = interpreter.get_signature_list().get(SIGNATURE)
        except (ValueError, RuntimeError) as error:
            message, reason = "LiteRT cannot load this file", str(error).splitlines()[:1]
            raise stop("export-unreadable", message, *reason, remedy, file=str(path)) from None
        if not signature or (signature["inputs"], {*signature["outputs"]}) != ([INPUT], {*OUTPUTS}):
            message = "its inputs and outputs are not those that harness export writes"
            raise stop("export-unreadable", message, remedy, file=str(path))
        self._serve = interpreter.get_signature_runner(SIGNATURE)

    def __call__(self, pixels: Pixels) -> Detections:
        try:
            with quietly():
                return read_outputs(self._serve(**{INPUT: pixels[None]}))
        except (ValueError, RuntimeError) as error:
            raise DetectionFailed(str(error).strip().partition("\n")[0]) from None
