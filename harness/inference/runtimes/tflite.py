"""Running a TFLite file in LiteRT: in our layout, or in one of the OD API's as an app would."""

import contextlib
import os
import threading
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from flatbuffers import flexbuffers

from harness.config import messages
from harness.config.schema import chosen
from harness.findings.finding import Finding
from harness.images.drawing import Pixels
from harness.inference.manifest import TILES, Description
from harness.inference.runtimes import tflite_metadata
from harness.inference.runtimes.base import (
    BOXES,
    CLASSES,
    COUNT,
    INPUT,
    OUTPUTS,
    SCORES,
    SIGNATURE,
    Detect,
    DetectionFailed,
    Loading,
    network_input,
    output_name,
    read_outputs,
    unreadable,
)
from harness.inference.runtimes.tflite_metadata import PIXELS, SIGNED, Normalisation
from harness.runtime.tf_logs import quietly
from harness.specs.architectures import ARCHITECTURES, architecture_to_build
from harness.specs.backbones import extractor_of
from harness.specs.tiles import Tiling
from harness.structures import Detections

POSTPROCESS_OP = "TFLite_Detection_PostProcess"
OP_OUTPUTS = (BOXES, CLASSES, SCORES, COUNT)
KEYPOINTS, KEYPOINT_SCORES = output_name("keypoints"), output_name("keypoint_scores")
TF2_TENSOR = "StatefulPartitionedCall:"
# By how many there are: what TF2 calls output_0, output_1 and so on.
TF2_OUTPUTS = {
    4: (COUNT, SCORES, CLASSES, BOXES),
    6: (KEYPOINT_SCORES, KEYPOINTS, COUNT, SCORES, CLASSES, BOXES),
}

_MAX_THREADS = 4
_WORDS = {BOXES: "boxes", CLASSES: "classes", SCORES: "scores", COUNT: "count"}
_DETECTORS = "fix: use a detector from harness export, or from the OD API's TFLite exporters"


def load(path: Path, loading: Loading) -> Detect:
    """Opens any TFLite detector. Its inputs and outputs tell its layout, and its name does not."""
    file = LiteFile(path)
    return LiteModel(file) if _is_our_layout(file) else AppModel(file, loading)


def num_classes(path: Path) -> int | None:
    """Reads the count from the post-processing op, in a file that ends in one."""
    content = LiteFile(path).content  # This also refuses a damaged file, or a missing LiteRT.
    return op_options(content).get("num_classes")


def describe(path: Path) -> Description:
    """Reads the tiling from the file's metadata. For a damaged file, `load` says what is wrong."""
    with contextlib.suppress(Exception):  # A FlatBuffer is read without any check.
        model = _schema().Model.GetRootAs(path.read_bytes())
        for entry in map(model.Metadata, range(model.MetadataLength())):
            if entry.Name() == TILES.encode():
                text = model.Buffers(entry.Buffer()).DataAsNumpy().tobytes()
                return Description(tiling=Tiling.from_json(text))
    return Description()


class LiteFile:
    """A TFLite file, open in LiteRT."""

    def __init__(self, path: Path, most_threads: int = _MAX_THREADS) -> None:
        self.path = path
        try:
            from ai_edge_litert.interpreter import Interpreter
        except ImportError:
            remedy = "fix: pip install ai-edge-litert, or run the SavedModel"
            raise unreadable(path, "LiteRT is not installed", remedy) from None
        self.content = path.read_bytes()
        threads = min(os.cpu_count() or 1, most_threads)
        try:
            with quietly():
                self.interpreter = Interpreter(model_content=self.content, num_threads=threads)
        except (ValueError, RuntimeError) as error:
            reason = _first_line(error) if self.content else "it is empty"
            remedy = "fix: copy the whole file again, or export again"
            raise unreadable(path, "LiteRT cannot load this file", reason, remedy) from None
        self._lock, self._has_run = threading.Lock(), False  # An interpreter serves one thread.

    @contextlib.contextmanager
    def running(self) -> Iterator[None]:
        try:
            # LiteRT announces its delegate at the first run. Silence is costly in a notebook.
            with self._lock, contextlib.nullcontext() if self._has_run else quietly():
                self._has_run = True
                yield
        except (ValueError, RuntimeError) as error:
            raise DetectionFailed(_first_line(error)) from None


class LiteModel:
    """Runs a file in our layout, which resizes and normalises by itself."""

    def __init__(self, file: LiteFile) -> None:
        self._file, self._serve = file, file.interpreter.get_signature_runner(SIGNATURE)

    def __call__(self, pixels: Pixels) -> Detections:
        with self._file.running():
            return read_outputs(self._serve(**{INPUT: pixels[None]}))


def _is_our_layout(file: LiteFile) -> bool:
    signature = file.interpreter.get_signature_list().get(SIGNATURE)
    return bool(
        signature and signature["inputs"] == [INPUT] and {*OUTPUTS} <= {*signature["outputs"]}
    )


class AppModel:
    """Runs a file in one of the OD API's layouts, which leave preprocessing to the app."""

    def __init__(self, file: LiteFile, loading: Loading) -> None:
        model = _schema().ModelT.InitFromPackedBuf(file.content, 0)
        self._is_regular = bool(op_options(file.content).get("use_regular_nms"))
        if self._is_regular:  # On N threads, that mode of the op skips class N.
            file = LiteFile(file.path, most_threads=1)
        self._file, interpreter = file, file.interpreter
        try:
            with file.running():
                interpreter.allocate_tensors()
        except DetectionFailed as error:
            remedy = (
                "fix: for a file that was compiled for an accelerator, run the one it was made from"
            )
            raise unreadable(
                file.path, "LiteRT cannot prepare this model", str(error), remedy
            ) from None
        inputs, outputs = interpreter.get_input_details(), interpreter.get_output_details()
        from_op = _outputs_of_op(model, outputs)
        self._has_op, self.outputs = bool(from_op), from_op or _outputs_by_number(outputs)
        if not (_is_one_image(inputs) and self.outputs):
            raise unreadable(
                file.path,
                "this is not a detector in a layout of ours or of the OD API's",
                f"it takes {_shapes(inputs)}, and gives {_shapes(outputs)}",
                _DETECTORS,
            )
        [self._input] = inputs
        described = _described_normalisation(model, self._input["shape"][3])
        self._normalisation, origin = (
            (described, "as its metadata says")
            if described
            else _likely_normalisation(
                loading.config if self._input["shape"][3] == 3 else None, self._has_op
            )
        )
        # As in the Task Library. A range without negative numbers cannot hold normalised ones.
        is_uint8, zero = self._input["dtype"] == np.uint8, self._input["quantization"][1]
        self._takes_pixels = is_uint8 and bool(described or not zero)
        loading.report([self._assumptions(origin)])

    def __call__(self, pixels: Pixels) -> Detections:
        image, interpreter = self.as_input(pixels), self._file.interpreter
        with self._file.running():
            interpreter.set_tensor(self._input["index"], image)
            interpreter.invoke()
            outputs = {
                name: _dequantized(interpreter.get_tensor(details["index"]), details)
                for name, details in self.outputs.items()
            }
        found = read_outputs(
            outputs | {COUNT: outputs[COUNT].round(), CLASSES: outputs[CLASSES].round() + 1}
        )
        return inside_image(found) if self._has_op else found

    def as_input(self, pixels: Pixels) -> Any:
        _, height, width, channels = self._input["shape"]
        image = network_input(pixels, (height, width), channels)
        if not self._takes_pixels:
            image = self._normalisation(image)
        if (dtype := self._input["dtype"]) == np.float32:
            return image
        scale, zero = self._input["quantization"]
        levels = image if self._takes_pixels else image / (scale or 1) + zero
        return levels.round().clip(np.iinfo(dtype).min, np.iinfo(dtype).max).astype(dtype)

    def _assumptions(self, origin: str) -> Finding:
        _, height, width, _ = self._input["shape"]
        dtype, (scale, zero) = np.dtype(self._input["dtype"]).name, self._input["quantization"]
        values = str(PIXELS) if self._takes_pixels else f"{self._normalisation}, {origin}"
        order = ", ".join(_WORDS.get(name, name.partition("_")[2]) for name in self.outputs)
        details = [
            f"input: stretched bilinearly to {width} x {height}, in {dtype}, as {values}",
            f"outputs: {order}; up to {self.outputs[SCORES]['shape'][-1]} detections; "
            "its class 0 is the label map's id 1",
        ]
        if dtype == "uint8" and not self._takes_pixels:
            ends = np.array([[0], [255]])
            if np.abs(self._normalisation(ends) / scale + zero - ends).max() > 2:
                details.append(
                    f"its input has scale {scale:.4g} and zero point {zero}, as applied here; "
                    "an app that feeds raw pixels gets other results"
                )
        if self._is_regular:
            details.append(
                "it has use_regular_nms, so it runs on one thread; on N threads, LiteRT finds "
                "nothing of its class N, so give an app one too"
            )
        is_tf2 = self.outputs[BOXES]["name"].startswith(TF2_TENSOR)
        message = f"read in the OD API's {'tf2' if is_tf2 else 'tf1'} layout"
        return Finding(
            code="layout-assumed",
            severity="note",
            message=message,
            file=str(self._file.path),
            details=tuple(details),
        )


def inside_image(found: Detections) -> Detections:
    """Clips boxes, which the post-processing op does not, and drops those left empty."""
    boxes = found.boxes.clip(0, 1)
    return replace(found, boxes=boxes)[(boxes[:, 2:] > boxes[:, :2]).all(1)]


def _outputs_of_op(model: Any, outputs: list[dict[str, Any]]) -> dict[str, dict[str, Any]]:
    """Follows each output from the op itself, so that no name or order has to be trusted."""
    names: dict[int, str] = {}
    conversions = _schema().BuiltinOperator.QUANTIZE, _schema().BuiltinOperator.DEQUANTIZE
    for node in model.subgraphs[0].operators or ():
        code = model.operatorCodes[node.opcodeIndex]
        if code.customCode == POSTPROCESS_OP.encode():
            names = dict(zip(node.outputs, OP_OUTPUTS, strict=False))
        elif (
            max(code.builtinCode, code.deprecatedBuiltinCode) in conversions
            and node.inputs[0] in names
        ):
            names[node.outputs[0]] = names[node.inputs[0]]
    found = {names[out["index"]]: out for out in outputs if out["index"] in names}
    return found if len(found) == len(OP_OUTPUTS) else {}


def op_options(content: bytes) -> dict[str, Any]:
    """Reads the attributes of the post-processing op. A file without that op has none."""
    model = _schema().Model.GetRootAs(content)
    graph = model.Subgraphs(0)
    for node in map(graph.Operators, range(graph.OperatorsLength())):
        if model.OperatorCodes(node.OpcodeIndex()).CustomCode() == POSTPROCESS_OP.encode():
            return dict(flexbuffers.Loads(node.CustomOptionsAsNumpy().tobytes()))
    return {}


def _outputs_by_number(outputs: list[dict[str, Any]]) -> dict[str, dict[str, Any]]:
    """Finds outputs by their tensors' names, in a model that decodes in built-in ops."""
    names = {f"{TF2_TENSOR}{n}": name for n, name in enumerate(TF2_OUTPUTS.get(len(outputs), ()))}
    if not names or {out["name"] for out in outputs} != set(names):
        return {}
    found = {names[out["name"]]: out for out in outputs}
    boxes, classes, scores, count = (found[name]["shape"].tolist() for name in OP_OUTPUTS)
    return found if [boxes, classes, count] == [[*scores, 4], scores, [1]] else {}


def _is_one_image(inputs: list[dict[str, Any]]) -> bool:
    if len(inputs) != 1 or inputs[0]["dtype"] not in (np.float32, np.uint8, np.int8):
        return False
    shape = inputs[0]["shape"]
    return len(shape) == 4 and shape[0] == 1 and shape[3] in (1, 3)


def _shapes(tensors: list[dict[str, Any]]) -> str:
    listed = [f"{np.dtype(each['dtype']).name}{each['shape'].tolist()}" for each in tensors]
    return ", ".join(listed[:8] + ["..."] * (len(listed) > 8)) or "nothing"


def _described_normalisation(model: Any, channels: int) -> Normalisation | None:
    for entry in model.metadata or ():
        if (
            entry.name == tflite_metadata.NAME
            and (data := model.buffers[entry.buffer].data) is not None
        ):
            found = tflite_metadata.read_normalisation(bytes(data))
            if found and all(len(numbers) in (1, channels) for numbers in found):
                return found
    return None


def _likely_normalisation(
    config: messages.Pipeline | None, has_op: bool
) -> tuple[Normalisation, str]:
    if not has_op:
        return PIXELS, "as the OD API's files without its post-processing op take"
    if config and chosen(config.model) in ARCHITECTURES and extractor_of(config.model):
        scale = architecture_to_build(config).extractor.backbone.pixel_scale
        return Normalisation.of(scale.mean, scale.std), "as the config's backbone takes"
    return SIGNED, "as MobileNets take; for another backbone, put its pipeline.config beside it"


def _dequantized(values: Any, details: dict[str, Any]) -> Any:
    scale, zero = details["quantization"]
    is_quantized = scale and values.dtype != np.float32
    return (values.astype(np.float32) - zero) * np.float32(scale) if is_quantized else values


def _first_line(error: Exception) -> str:
    return str(error).strip().partition("\n")[0]


def _schema() -> Any:
    """Imports LiteRT's schema when it is needed, since some systems have no LiteRT."""
    from ai_edge_litert import schema_py_generated

    return schema_py_generated
