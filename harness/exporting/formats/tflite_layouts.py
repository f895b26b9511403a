"""The OD API's TFLite layouts: the graph to convert, and editing the converter's file.

The converter chooses its own names and order for outputs, and has changed both between releases.
Apps depend on both, so they are set here, after it.
"""

from dataclasses import dataclass
from typing import Any

import flatbuffers
import numpy as np
import tensorflow as tf
from ai_edge_litert import schema_py_generated as schema
from flatbuffers import flexbuffers

from harness.images.drawing import Pixels
from harness.inference.runtimes import tflite_metadata
from harness.inference.runtimes.base import BOXES, CLASSES, COUNT, SCORES, SIGNATURE
from harness.inference.runtimes.tflite import (
    KEYPOINT_SCORES,
    KEYPOINTS,
    OP_OUTPUTS,
    POSTPROCESS_OP,
    TF2_OUTPUTS,
    TF2_TENSOR,
    inside_image,
)
from harness.inference.runtimes.tflite_metadata import PIXELS, Normalisation
from harness.inference.serving import as_outputs
from harness.inputs.preprocess import Preprocessor
from harness.models.detector import AnchoredDetector, Detector
from harness.models.ops.postprocess import suppress_class_by_class
from harness.structures import Detections

_TF2_ORDER = {
    4: (SCORES, BOXES, COUNT, CLASSES),
    6: (CLASSES, KEYPOINTS, BOXES, SCORES, KEYPOINT_SCORES, COUNT),
}


@dataclass(frozen=True, kw_only=True)
class LiteGraph:
    """A model that decodes in built-in ops, and takes pixels."""

    model: Detector
    preprocessor: Preprocessor
    max_detections: int

    @property
    def shape(self) -> list[Any]:
        return [1, *self.preprocessor.image_shape]

    @property
    def normalisation(self) -> Normalisation:
        """Returns the normalisation that the OD API's file leaves to the app."""
        return PIXELS

    def function(self, normalisation: Normalisation) -> Any:
        """Returns the function to convert, whose input has the model's normalisation or none."""
        scale = self.preprocessor.scale
        wanted = Normalisation.of(scale.mean, scale.std)

        def run(images: tf.Tensor) -> dict[str, tf.Tensor]:
            images = tf.reverse(images, [-1]) if scale.is_bgr else images
            return self._outputs(images if normalisation == wanted else wanted(images))

        return tf.function(run, input_signature=[tf.TensorSpec(self.shape)], autograph=False)

    def postprocess_op(self) -> tuple[Any, dict[str, Any]] | None:
        """Returns the op's anchors, [anchors, 4], and its attributes, if the file ends in it."""
        return None

    def expected(self, pixels: Pixels) -> Detections:
        """Returns what the file should detect, computed eagerly from the checkpoint."""
        image, size = self.preprocessor(tf.constant(pixels))
        found = self.model.detect(image[None], size[None]).numpy()[0]
        return found[: self.max_detections].unpadded()

    def _outputs(self, images: tf.Tensor) -> dict[str, tf.Tensor]:
        model = self.model.with_suppression(suppress_class_by_class)
        found = model.detect(images, tf.constant([self.shape[1:3]]))[:, : self.max_detections]
        outputs = as_outputs(found, {}, 1, self.max_detections)
        return outputs | {CLASSES: outputs[CLASSES] - 1}


@dataclass(frozen=True, kw_only=True)
class AnchoredLiteGraph(LiteGraph):
    """A model whose boxes the post-processing op decodes and suppresses."""

    model: AnchoredDetector
    num_classes: int

    @property
    def normalisation(self) -> Normalisation:
        return Normalisation.of(self.preprocessor.scale.mean, self.preprocessor.scale.std)

    def postprocess_op(self) -> tuple[Any, dict[str, Any]]:
        raw, limits = self.model.undecoded(tf.zeros(self.shape)), self.model.postprocessor
        scales = zip("yxhw", raw.coder.scales, strict=True)
        return raw.anchors.numpy(), {
            "max_detections": self.max_detections,
            "max_classes_per_detection": 1,
            "use_regular_nms": False,  # It would lose a class on several threads.
            "nms_score_threshold": float(limits.score_threshold),
            "nms_iou_threshold": float(limits.iou_threshold),
            "num_classes": self.num_classes,
            **{f"{axis}_scale": float(scale) for axis, scale in scales},
        }

    def expected(self, pixels: Pixels) -> Detections:
        """Detects as the op does: one class for each anchor, and suppression across classes."""
        raw = self.model.undecoded(self.preprocessor(tf.constant(pixels))[0][None])
        boxes = raw.coder.decode(raw.box_codes, raw.anchors)[0].numpy()
        scores = raw.scores[0, :, -self.num_classes :].numpy()
        limits = self.model.postprocessor
        rows = tf.image.non_max_suppression(
            boxes, scores.max(1), self.max_detections, limits.iou_threshold, limits.score_threshold
        ).numpy()
        found = Detections(boxes=boxes, classes=scores.argmax(1) + 1, scores=scores.max(1))
        return inside_image(found[rows])

    def _outputs(self, images: tf.Tensor) -> dict[str, tf.Tensor]:
        raw = self.model.undecoded(images)
        return {"box_codes": raw.box_codes, "scores": raw.scores}


@dataclass(frozen=True)
class AppOutputs:
    input: str  # the tensor's name
    outputs: dict[str, str]  # in the interpreter's order: the SavedModel's name, and the tensor's
    has_signature: bool


def layout_of(generation: str, output_count: int) -> AppOutputs:
    if generation == "tf1":
        names = [POSTPROCESS_OP, *(f"{POSTPROCESS_OP}:{n}" for n in (1, 2, 3))]
        outputs = dict(zip(OP_OUTPUTS, names, strict=True))
        return AppOutputs("normalized_input_image_tensor", outputs, has_signature=False)
    numbers = TF2_OUTPUTS[output_count]
    outputs = {name: f"{TF2_TENSOR}{numbers.index(name)}" for name in _TF2_ORDER[output_count]}
    return AppOutputs(f"{SIGNATURE}_input:0", outputs, has_signature=True)


class EditedModel:
    """A converted model with one input, while it is edited."""

    def __init__(self, content: bytes) -> None:
        self._model = schema.ModelT.InitFromPackedBuf(content, 0)
        self._graph, [self._signature] = self._model.subgraphs[0], self._model.signatureDefs
        self.outputs = {out.name.decode(): out.tensorIndex for out in self._signature.outputs}

    def end_in_postprocess_op(self, anchors: Any, attributes: dict[str, Any]) -> None:
        """Appends the op to `box_codes` and `scores`. `anchors` are corners, [anchors, 4]."""
        sizes = anchors[:, 2:] - anchors[:, :2]
        centred = np.concatenate([anchors[:, :2] + sizes / 2, sizes], 1).astype("<f4")
        inputs = [self.outputs["box_codes"], self.outputs["scores"]]
        inputs.append(
            self._add_tensor("anchors", centred.shape, self._add_buffer(centred.tobytes()))
        )
        rows = attributes["max_detections"]
        shapes = (1, rows, 4), (1, rows), (1, rows), (1,)
        # In the op's order, since some apps count on from the first one's index.
        self.outputs = {
            name: self._add_tensor(name, shape)
            for name, shape in zip(OP_OUTPUTS, shapes, strict=True)
        }
        node = self._node(schema.BuiltinOperator.CUSTOM, inputs, list(self.outputs.values()))
        self._model.operatorCodes[node.opcodeIndex].customCode = POSTPROCESS_OP
        node.customOptions = list(flexbuffers.Dumps(attributes))
        self._graph.operators.append(node)

    def take_uint8(self, normalisation: Normalisation) -> None:
        """Makes the input take raw uint8 pixels, whatever range the calibration saw."""
        [index] = self._graph.inputs
        readers = [node for node in self._graph.operators if index in node.inputs]
        codes = {self._model.operatorCodes[node.opcodeIndex].builtinCode for node in readers}
        if codes != {schema.BuiltinOperator.QUANTIZE}:  # which alone reads uint8 as well as float
            index, floats = self._add_tensor("pixels", self._graph.tensors[index].shape), index
            self._graph.tensors[floats].name = b"dequantized_input"
            node = self._node(schema.BuiltinOperator.DEQUANTIZE, [index], [floats])
            self._graph.operators.insert(0, node)
            self._graph.inputs = [index]
        tensor, [mean], [std] = self._graph.tensors[index], *normalisation
        tensor.type, tensor.quantization = schema.TensorType.UINT8, schema.QuantizationParametersT()
        tensor.quantization.scale, tensor.quantization.zeroPoint = [1 / std], [round(mean)]

    def finished(self, layout: AppOutputs, description: bytes, labels: str) -> bytes:
        graph, [image] = self._graph, self._graph.inputs
        for tensor in graph.tensors:  # An inner one must not keep a name that an output takes.
            if tensor.name.startswith(TF2_TENSOR.encode()):
                tensor.name = b"network/" + tensor.name
        graph.tensors[image].name = layout.input
        graph.outputs = [self.outputs[name] for name in layout.outputs]
        for name, tensor_name in layout.outputs.items():
            graph.tensors[self.outputs[name]].name = tensor_name
        keys = TF2_OUTPUTS[len(layout.outputs)]
        self._signature.inputs = [_mapped("input", image)]
        self._signature.outputs = [
            _mapped(f"output_{n}", self.outputs[k]) for n, k in enumerate(keys)
        ]
        self._model.signatureDefs = [self._signature] if layout.has_signature else []
        return tflite_metadata.with_labels(self.packed(tflite_metadata.NAME, description), labels)

    def packed(self, name: str | bytes, metadata: bytes) -> bytes:
        """Returns the file, with one more entry of metadata."""
        entry = schema.MetadataT()
        entry.name, entry.buffer = name, self._add_buffer(metadata)
        self._model.metadata = [*(self._model.metadata or ()), entry]
        builder = flatbuffers.Builder()
        builder.Finish(self._model.Pack(builder), b"TFL3")
        return bytes(builder.Output())

    def _add_buffer(self, data: bytes) -> int:
        buffer = schema.BufferT()
        buffer.data = np.frombuffer(data, np.uint8)
        self._model.buffers.append(buffer)
        return len(self._model.buffers) - 1

    def _add_tensor(self, name: str, shape: Any, buffer: int = 0) -> int:
        """Adds a float32 tensor. Buffer 0 is always the empty one."""
        tensor = schema.TensorT()
        tensor.name, tensor.shape, tensor.buffer = name.encode(), list(shape), buffer
        tensor.type = schema.TensorType.FLOAT32
        self._graph.tensors.append(tensor)
        return len(self._graph.tensors) - 1

    def _node(self, builtin: int, inputs: list[int], outputs: list[int]) -> Any:
        code, node = schema.OperatorCodeT(), schema.OperatorT()
        code.builtinCode = code.deprecatedBuiltinCode = builtin  # Old runtimes read the second.
        node.opcodeIndex = len(self._model.operatorCodes)
        node.inputs, node.outputs = inputs, outputs
        self._model.operatorCodes.append(code)
        return node


def _mapped(key: str, tensor: int) -> Any:
    entry = schema.TensorMapT()
    entry.name, entry.tensorIndex = key, tensor
    return entry
