"""Running a SavedModel or a frozen graph: ours, or the OD API's from TensorFlow 1 or 2."""

import threading
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

from google.protobuf.message import DecodeError

from harness.images.drawing import Pixels
from harness.inference.manifest import SAVED_MODEL, TILES, Description
from harness.inference.runtimes.base import (
    COLUMNS,
    OUTPUTS,
    SIGNATURE,
    Detect,
    DetectionFailed,
    Loading,
    read_outputs,
    unreadable,
)
from harness.records.example import IMAGE_KEY
from harness.runtime import process
from harness.runtime.tf_logs import cause_of, quietly
from harness.specs.tiles import Tiling
from harness.storage.files import without_wildcards
from harness.structures import Detections

if TYPE_CHECKING:
    import tensorflow as tf


_GRAPH = "saved_model.pb"
TILES_FILE = f"assets.extra/{TILES}.json"
FROZEN_GRAPH = "frozen_inference_graph.pb"

_MOST_AT_ONCE = 2  # images. A large model takes gigabytes for each.
_DETECTOR = f"fix: use the {FROZEN_GRAPH} that the OD API's export_inference_graph.py wrote"


def on_devices(load: Callable[[], Detect], use_gpu: bool) -> Detect:
    """Loads a model. It outlives this call, so each image sets up the devices again."""
    from harness.runtime.tf_devices import use_devices, visible_gpus

    use_devices(gpus=int(use_gpu))
    loaded = load()

    def detect(pixels: Pixels) -> Detections:
        with process.borrowed():
            use_devices(gpus=int(use_gpu))
            return loaded(pixels)

    return detect if use_gpu and visible_gpus() else _OnCpu(detect)


class _OnCpu:
    """A model that gains by overlapping images, as one leaves cores idle between its small ops."""

    def __init__(self, detect: Detect) -> None:
        self._detect, self._turns = detect, threading.Semaphore(_MOST_AT_ONCE)

    def for_threads(self, _threads: int, _cores: int) -> Detect:
        return self

    def __call__(self, pixels: Pixels) -> Detections:
        with self._turns:
            return self._detect(pixels)


def find(given: Path) -> Path | None:
    folder = given.parent if given.name == _GRAPH else given
    return next(
        (path for path in (folder / SAVED_MODEL, folder) if (path / _GRAPH).is_file()), None
    )


def describe(folder: Path) -> Description:
    path = folder / TILES_FILE
    return Description(tiling=Tiling.from_json(path.read_bytes()) if path.is_file() else None)


def load(folder: Path, loading: Loading) -> Detect:
    return on_devices(lambda: SavedModel(folder), loading.use_gpu)


class TensorFlowModel:
    """Runs a concrete function that has one input, of any of the OD API's input types."""

    def __init__(self, function: Any, keyword: str | None = None) -> None:
        """Wraps a function. A signature takes its input by `keyword`."""
        import tensorflow as tf

        self._function = (lambda image: function(**{keyword: image})) if keyword else function
        self._spec = function.inputs[0]
        self._takes_examples = self._spec.dtype == tf.string and _parses_examples(function)

    def __call__(self, pixels: Pixels) -> Detections:
        import tensorflow as tf

        try:
            return read_outputs(self._function(self._as_input(pixels)[None]))
        except tf.errors.OpError as error:
            raise DetectionFailed(cause_of(error)) from None

    def _as_input(self, pixels: Pixels) -> "tf.Tensor":
        import tensorflow as tf

        if self._spec.dtype == tf.string:
            encoded = tf.io.encode_png(pixels, compression=1)
            if not self._takes_examples:
                return encoded
            example = tf.train.Example()
            example.features.feature[IMAGE_KEY].bytes_list.value.append(encoded.numpy())
            return tf.constant(example.SerializeToString())
        if self._spec.shape.rank == 4 and self._spec.shape[1:3].is_fully_defined():
            pixels = tf.image.resize(pixels, self._spec.shape[1:3])  # TF1's --input_shape
        return tf.cast(pixels, self._spec.dtype)


class SavedModel(TensorFlowModel):
    def __init__(self, folder: Path) -> None:
        import tensorflow as tf

        try:
            with without_wildcards(str(folder)) as path, quietly():
                self.loaded = tf.saved_model.load(path)  # The signature dies with this object.
        except Exception as error:  # Damaged files raise all kinds.
            reason = cause_of(error) if isinstance(error, tf.errors.OpError) else str(error)
            remedy = "fix: copy all of the folder again, or export again"
            message = "TensorFlow cannot load this SavedModel"
            raise unreadable(folder, message, *reason.strip().splitlines()[:1], remedy) from None
        serve = self.loaded.signatures.get(SIGNATURE)
        remedy = "fix: use a detector from harness export, or from the OD API's exporter_main_v2.py"
        if serve is None or not set(OUTPUTS) <= set(serve.structured_outputs):
            raise unreadable(
                folder, f"it has no {SIGNATURE} that gives {', '.join(OUTPUTS)}", remedy
            )
        inputs = serve.structured_input_signature[1]
        if len(inputs) != 1:
            raise unreadable(folder, f"it takes {len(inputs)} inputs, and not one image", remedy)
        super().__init__(serve, *inputs)


def _parses_examples(function: Any) -> bool:
    """Tells tf_example from encoded images. Both are strings, so only the graph differs."""
    graph = function.graph.as_graph_def()
    nodes = [*graph.node, *(node for inner in graph.library.function for node in inner.node_def)]
    return any(node.op.startswith(("ParseExample", "ParseSingleExample")) for node in nodes)


def load_frozen_graph(path: Path, loading: Loading) -> Detect:
    return on_devices(lambda: TensorFlowModel(_frozen_function(path)), loading.use_gpu)


def _frozen_function(path: Path) -> Any:
    """Imports the graph as a function from its one input to its detections."""
    import tensorflow as tf

    try:
        graph = tf.compat.v1.GraphDef.FromString(path.read_bytes())
    except DecodeError:
        remedy = "fix: copy the whole file again; a graph in text form has no weights to run"
        raise unreadable(path, "this is not a frozen graph, or it is damaged", remedy) from None
    names = {node.name for node in graph.node}
    inputs = [f"{node.name}:0" for node in graph.node if node.op == "Placeholder"]
    if len(inputs) != 1 or not {*OUTPUTS} <= names:
        message = f"this is not a detector that takes one image and gives {', '.join(OUTPUTS)}"
        raise unreadable(path, message, _DETECTOR)
    if any(node.op in ("VariableV2", "VarHandleOp") for node in graph.node):
        raise unreadable(
            path, "this graph is not frozen: its weights are in a checkpoint", _DETECTOR
        )
    try:
        with quietly():
            whole = tf.compat.v1.wrap_function(lambda: tf.import_graph_def(graph, name=""), [])
            return whole.prune(inputs, {name: f"{name}:0" for name in COLUMNS & names})
    except (ValueError, tf.errors.OpError) as error:
        reason = str(error).strip().partition("\n")[0][:200]
        raise unreadable(path, "TensorFlow cannot load this graph", reason, _DETECTOR) from None
