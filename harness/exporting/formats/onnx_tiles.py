"""An ONNX file that takes the whole photograph: a Loop over its views, and then the merging.

Each step is converted by itself, as tf2onnx does not optimise a network inside a loop.
"""

import copy
from collections.abc import Callable
from typing import Any

import onnx
import tensorflow as tf
from onnx import TensorProto, compose, helper

from harness.inference.runtimes.base import INPUT
from harness.inference.serving import merged_outputs, spec_of
from harness.inference.tile_graph import TileGraph
from harness.structures import Detections

_OPSET = 18  # the first in which a scatter can take the maximum
_IMAGE = tf.TensorSpec([1, None, None, 3], tf.uint8, INPUT)


def tiled_model(steps: TileGraph, convert: Callable[[Any, int], Any]) -> Any:
    """Builds the file. `convert` turns a tf.function into a model of an opset."""

    def part(name: str, function: Callable[..., Any], *inputs: tf.TensorSpec) -> Any:
        """Converts a function of the image. Its other names get a prefix, to be unique."""

        def on_image(image: tf.Tensor, *others: tf.Tensor) -> Any:
            # A slice, unlike a squeeze, would copy the image for each tile.
            return function(tf.squeeze(image, 0), *others)

        traced = tf.function(on_image, input_signature=[_IMAGE, *inputs], autograph=False)
        model = convert(traced, _OPSET)
        _use_safe_scatters(model.graph)
        return compose.add_prefix(model, f"{name}/")

    columns = spec_of(steps.detect).columns()
    stacked = [tf.TensorSpec([None, *spec.shape], spec.dtype, n) for n, spec in columns.items()]

    def last_step(name: str, step: Callable[[tf.Tensor, Detections], Detections]) -> Any:
        def outputs(pixels: tf.Tensor, *values: tf.Tensor) -> dict[str, tf.Tensor]:
            by_view = Detections(**dict(zip(columns, values, strict=True)))
            return merged_outputs(step(pixels, by_view).map(lambda column: column[None]))

        return part(name, outputs, *stacked)

    def counted(pixels: tf.Tensor) -> dict[str, tf.Tensor]:
        return {"views": (views := steps.count(pixels)), "are_several": views > 1}

    count, number = part("count", counted).graph, tf.TensorSpec([], tf.int64, "number")
    view = part("view", lambda pixels, n: steps.in_view(pixels, n).columns(), number).graph
    going_on = [helper.make_tensor_value_info(n, TensorProto.BOOL, []) for n in ("on", "still_on")]
    by_name = {output.name: output for output in view.output}
    body = helper.make_graph(
        [_alias(INPUT, f"view/{INPUT}"), _alias("on", "still_on"), *view.node],
        "view",
        [view.input[1], going_on[0]],
        [going_on[1], *(by_name[f"view/{name}"] for name in columns)],
        view.initializer,
    )
    loop = helper.make_node("Loop", ["count/views", ""], list(columns), body=body)

    model, other = last_step("merge", steps.merged), last_step("single", steps.single)
    several, one = _branch(model.graph), _branch(other.graph)
    outputs = list(map(copy.deepcopy, several.output))
    for output in outputs:
        output.name = output.name.removeprefix("merge/")
    names = [output.name for output in outputs]
    choice = helper.make_node(
        "If", ["count/are_several"], names, then_branch=several, else_branch=one
    )
    nodes = [_alias(INPUT, f"count/{INPUT}"), *count.node, loop, choice]
    image = helper.make_tensor_value_info(INPUT, TensorProto.UINT8, [1, "height", "width", 3])
    model.graph.CopyFrom(helper.make_graph(nodes, "tiles", [image], outputs, count.initializer))
    onnx.checker.check_model(model)
    return model


def _branch(graph: Any) -> Any:
    """Makes a graph take its inputs from the one around it, by their names without the prefix."""
    inputs = [_alias(each.name.partition("/")[2], each.name) for each in graph.input]
    outputs = sorted(graph.output, key=lambda output: output.name)
    return helper.make_graph([*inputs, *graph.node], graph.name, [], outputs, graph.initializer)


def _alias(name: str, other: str) -> Any:
    return helper.make_node("Identity", [name], [other])


def _use_safe_scatters(graph: Any) -> None:
    """Swaps ScatterND for ScatterElements, as ONNX Runtime's threads race on a repeated index."""
    for place, node in reversed(list(enumerate(graph.node))):
        if node.op_type == "ScatterND" and any(each.s == b"max" for each in node.attribute):
            shape, flat = f"{node.name}/shape", f"{node.name}/places"
            graph.initializer.append(helper.make_tensor(shape, TensorProto.INT64, [1], [-1]))
            reshape = helper.make_node("Reshape", [node.input[1], shape], [flat])
            node.op_type, node.input[1] = "ScatterElements", flat
            graph.node.insert(place, reshape)
