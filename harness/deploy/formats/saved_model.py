"""The SavedModel. It also runs one that the OD API exported, on TensorFlow 1 or 2."""

from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from harness.deploy.checks import differs
from harness.deploy.signature import (
    OUTPUTS,
    SIGNATURE,
    Detect,
    DetectionFailed,
    Loading,
    Written,
    read_outputs,
)
from harness.findings.finding import HarnessError, stop
from harness.images.drawing import Pixels
from harness.records.example import IMAGE_KEY
from harness.runtime.tf_logs import cause_of, quietly
from harness.storage.files import without_wildcards
from harness.structures import Detections

if TYPE_CHECKING:
    import tensorflow as tf

    from harness.deploy.exporter import Exporter

FOLDER = "saved_model"
GRAPH = "saved_model.pb"


def write(export: "Exporter") -> Iterator[Written]:
    from harness.deploy import serving

    export.log.reporter.info("Writing the SavedModel")
    options = export.plan.options
    serve = serving.serving_function(
        export.model, export.preprocessor, options.input_type, in_full=options.outputs == "all"
    )
    serving.save(export.model, serve, export.folder / FOLDER)
    exported = SavedModel(export.folder / FOLDER)
    for name, variable in serving.weights_of(export.model).items():
        if not np.array_equal(exported.loaded.weights[name], variable):
            raise differs(FOLDER, f"{name} has other values")
    verdict = export.checks.require_same(FOLDER, exported)
    yield Written(FOLDER, f"the weights are equal; {verdict}", exported)


def find(given: Path) -> Path | None:
    folder = given.parent if given.name == GRAPH else given
    return next((path for path in (folder / FOLDER, folder) if (path / GRAPH).is_file()), None)


def load(folder: Path, loading: Loading) -> Detect:
    from harness.deploy.devices import on_devices

    return on_devices(lambda: SavedModel(folder), loading.use_gpu)


class TensorFlowModel:
    """Runs a concrete function that has one input, of any of the OD API's input types."""

    def __init__(self, function: Any, keyword: str | None = None) -> None:
        """A signature takes its input by `keyword`."""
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

        self._folder = folder
        try:
            with without_wildcards(str(folder)) as path, quietly():
                self.loaded = tf.saved_model.load(path)  # The signature dies with this object.
        except Exception as error:  # Damaged files raise all kinds.
            reason = cause_of(error) if isinstance(error, tf.errors.OpError) else str(error)
            remedy = "fix: copy all of the folder again, or export again"
            message = "TensorFlow cannot load this SavedModel"
            raise self._refusal(message, *reason.strip().splitlines()[:1], remedy) from None
        serve = self.loaded.signatures.get(SIGNATURE)
        remedy = "fix: use a detector from harness export, or from the OD API's exporter_main_v2.py"
        if serve is None or not set(OUTPUTS) <= set(serve.structured_outputs):
            raise self._refusal(f"it has no {SIGNATURE} that gives {', '.join(OUTPUTS)}", remedy)
        inputs = serve.structured_input_signature[1]
        if len(inputs) != 1:
            raise self._refusal(f"it takes {len(inputs)} inputs, and not one image", remedy)
        super().__init__(serve, *inputs)

    def _refusal(self, message: str, *details: str) -> HarnessError:
        return stop("export-unreadable", message, *details, file=str(self._folder))


def _parses_examples(function: Any) -> bool:
    """Two input types are strings under one name, so only the graph tells them apart."""
    graph = function.graph.as_graph_def()
    nodes = [*graph.node, *(node for inner in graph.library.function for node in inner.node_def)]
    return any(node.op.startswith(("ParseExample", "ParseSingleExample")) for node in nodes)
