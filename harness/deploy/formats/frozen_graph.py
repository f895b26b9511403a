"""frozen_inference_graph.pb, which the OD API exported on TensorFlow 1. It is only read."""

from dataclasses import fields
from pathlib import Path
from typing import Any

from google.protobuf.message import DecodeError

from harness.deploy.formats.saved_model import GRAPH, TensorFlowModel
from harness.deploy.signature import COUNT, OUTPUTS, Detect, Loading, output_name
from harness.findings.finding import HarnessError, stop
from harness.runtime.tf_logs import quietly
from harness.structures import Detections

FILE = "frozen_inference_graph.pb"

_DETECTOR = f"fix: use the {FILE} that the OD API's export_inference_graph.py wrote"


def find(given: Path) -> Path | None:
    path = given if given.is_file() else given / FILE
    return path if path.is_file() and path.suffix.lower() == ".pb" and path.name != GRAPH else None


def load(path: Path, loading: Loading) -> Detect:
    from harness.deploy.devices import on_devices

    return on_devices(lambda: TensorFlowModel(_function(path)), loading.use_gpu)


def _function(path: Path) -> Any:
    """Imports the graph as a function from its one input to its detections."""
    import tensorflow as tf

    def refusal(message: str, *details: str) -> HarnessError:
        return stop("export-unreadable", message, *details, file=str(path))

    try:
        graph = tf.compat.v1.GraphDef.FromString(path.read_bytes())
    except DecodeError:
        remedy = "fix: copy the whole file again; a graph in text form has no weights to run"
        raise refusal("this is not a frozen graph, or it is damaged", remedy) from None
    names = {node.name for node in graph.node}
    inputs = [f"{node.name}:0" for node in graph.node if node.op == "Placeholder"]
    if len(inputs) != 1 or not {*OUTPUTS} <= names:
        message = f"this is not a detector that takes one image and gives {', '.join(OUTPUTS)}"
        raise refusal(message, _DETECTOR)
    if any(node.op in ("VariableV2", "VarHandleOp") for node in graph.node):
        raise refusal("this graph is not frozen: its weights are in a checkpoint", _DETECTOR)
    wanted = {COUNT, *(output_name(column.name) for column in fields(Detections))}
    try:
        with quietly():
            whole = tf.compat.v1.wrap_function(lambda: tf.import_graph_def(graph, name=""), [])
            return whole.prune(inputs, {name: f"{name}:0" for name in wanted & names})
    except (ValueError, tf.errors.OpError) as error:
        reason = str(error).strip().partition("\n")[0][:200]
        raise refusal("TensorFlow cannot load this graph", reason, _DETECTOR) from None
