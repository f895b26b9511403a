"""How large a model's tensors are, from a trace that computes nothing.

Many of TensorFlow's GPU kernels count elements in 32 bits. Past that, they abort the process.
"""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import tensorflow as tf

from harness.config import messages
from harness.inputs.preprocess import Batch, Preprocessor
from harness.models.build import build_model
from harness.models.layers import Mode
from harness.records.dataset import Dataset
from harness.specs.resizers import Size, round_up

MOST_ELEMENTS = 2**31 - 2**20  # A kernel's loop counts past the end by its number of threads.


class Load(NamedTuple):
    """The sides of a batch."""

    images: int
    canvas: Size
    boxes: int

    def spec(self, preprocessor: Preprocessor) -> Batch:
        def filled(column: tf.TensorSpec, *lengths: int) -> tf.TensorSpec:
            """Fills in its unknown sides: the batch size, then `lengths`, then the canvas."""
            left = iter((self.images, *lengths, *self.canvas))
            return tf.TensorSpec([side or next(left) for side in column.shape], column.dtype)

        free = preprocessor.batch_spec
        instances = free.instances.map(lambda column: filled(column, self.boxes))
        return Batch(filled(free.images), filled(free.true_sizes), instances)


def canvases_of(dataset: Dataset, preprocessor: Preprocessor) -> set[Size]:
    """Returns the input sizes that the records get as they are stored, without buckets."""
    if preprocessor.resizer.canvas:
        return {preprocessor.resizer.canvas}
    stored, stride = dataset.size_groups()[0], preprocessor.stride
    padded = map(preprocessor.resizer.padded, filter(all, stored))
    return {(round_up(height, stride), round_up(width, stride)) for height, width in padded}


def most_boxes(dataset: Dataset) -> int:
    most = int(dataset.records["box_count"][dataset.usable].max(initial=0))
    return max(min(most, dataset.max_boxes or most), 1)


def largest_tensor(graph: tf.Graph) -> int:
    """Counts the elements of the largest tensor, in loops too. An unknown side counts as 1."""
    return max(math.prod(max(side.size, 1) for side in shape.dim) for shape in _shapes(graph))


def _shapes(graph: tf.Graph) -> Iterator[Any]:
    whole = graph.as_graph_def(add_shapes=True)
    for nodes in (whole.node, *(function.node_def for function in whole.library.function)):
        for node in nodes:
            yield from node.attr["_output_shapes"].list.shape


def traced(config: messages.Pipeline, load: Load, *, training: bool) -> tf.Graph:
    """Traces the gradients, or else evaluation, as a GPU would run them, on a model of its own."""

    def run(batch: Batch, seed: tf.Tensor) -> Any:
        if not training:
            return model.validate(batch, Mode(training=False))
        with tf.GradientTape() as tape:
            terms = model.assess(batch, Mode(training=True, seed=seed)).terms
            loss = tf.add_n(list(terms.values()))
        return tape.gradient(loss, model.trainable_variables, unconnected_gradients="zero")

    spec = load.spec(Preprocessor.for_config(config, training=training))
    with tf.device("CPU:0"):
        model, function = build_model(config), tf.function(run, autograph=False)
        return function.get_concrete_function(spec, tf.TensorSpec([2], tf.int64)).graph


def images_within_limit(images: int, largest: int) -> int:
    """Returns how many of these images keep a tensor, which grows with them, within the limit."""
    return max(min(images, images * MOST_ELEMENTS // largest), 1)
