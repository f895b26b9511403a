"""The same grid and merging give the same detections in NumPy, TensorFlow and ONNX Runtime."""

import numpy as np
import pytest
import tensorflow as tf

from harness.inference.runtimes.base import read_outputs
from harness.inference.serving import merged_outputs, spec_of
from harness.inference.tile_graph import TileGraph
from harness.inference.tiles import in_tiles
from harness.specs.tiles import Tiling
from harness.structures import Detections
from tests.support import slow

pytestmark = pytest.mark.tensorflow

TILING = Tiling(48, 64, 0.3)
ROWS = 30


@tf.function(input_signature=[tf.TensorSpec([None, None, 3], tf.uint8)], autograph=False)
def read_from_the_pixels(pixels):
    """Any numbers will do for detections, and many of these boxes end at the tile's edge."""
    values = (
        tf.reshape(tf.cast(tf.reshape(pixels, [-1])[: ROWS * 28], tf.float32), [ROWS, 28]) / 256
    )
    corners = tf.concat([values[:, :2] - 0.3, values[:, :2] + values[:, 2:4]], 1)
    return Detections(
        boxes=tf.minimum(tf.maximum(corners, 0.0), 1.0),
        classes=tf.math.ceil(values[:, 4] * 2),
        scores=values[:, 5],
        masks=tf.reshape(values[:, 6:22], [ROWS, 4, 4]),
        keypoints=tf.reshape(values[:, 22:26], [ROWS, 2, 2]),
        keypoint_scores=values[:, 26:],
    )


STEPS = TileGraph(TILING, read_from_the_pixels)


def assert_same_as_numpy(detect):
    in_numpy = in_tiles(lambda view: read_from_the_pixels(view).numpy().unpadded(), TILING)
    rng = np.random.RandomState(0)
    for size in [(30, 40), (48, 64), (40, 300), (300, 50), *rng.randint(60, 260, (6, 2))]:
        pixels = rng.randint(0, 256, (*size, 3)).astype(np.uint8)
        for image in (pixels, 0 * pixels):  # The second has no detection at all.
            found, expected = detect(image), in_numpy(image)
            assert bool(len(expected)) == image.any()
            for name, column in expected.columns().items():
                np.testing.assert_allclose(getattr(found, name), column, atol=1e-4)


def test_tensorflow_merges_as_numpy_does():
    @tf.function(input_signature=read_from_the_pixels.input_signature, autograph=False)
    def serve(pixels):
        found = STEPS(pixels, spec_of(read_from_the_pixels))
        return merged_outputs(found.map(lambda column: column[None]))

    assert_same_as_numpy(lambda pixels: read_outputs(serve(pixels)))


@slow
def test_onnx_runtime_merges_as_numpy_does(tmp_path):
    pytest.importorskip("tf2onnx")
    from harness.exporting.formats import onnx_tiles
    from harness.exporting.formats.onnx import converted
    from harness.inference.runtimes.onnx import OnnxModel

    model = onnx_tiles.tiled_model(STEPS, converted)
    assert "ScatterND" not in {node.op_type for node in model.graph.node}
    assert_same_as_numpy(OnnxModel(tmp_path / "model.onnx", model.SerializeToString()))
