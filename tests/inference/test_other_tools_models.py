"""Models that other tools wrote, and models that a format cannot hold."""

import numpy as np
import pytest

import harness
from tests.exporting.support import empty_checkpoint
from tests.support import SHARED, codes, needs_shared, run

CASES = SHARED / "cases"


def detected(case, model, **options):
    loaded = harness.load(CASES / case / model, gpus=0, **options)
    [(_, name, score, box)] = loaded(CASES / case / "photo.jpg").rows()
    assert box == [16, 12, 48, 36]
    return name, round(score, 2), codes(loaded.findings)


@needs_shared
def test_a_list_of_four_names_is_not_used_for_five_classes():
    case = "unwarned-label-count-differs-from-model"
    told = ["label-count-differs", "layout-assumed"]
    assert detected(case, "detect.tflite") == ("class 4", 0.9, told)
    right = CASES / case / "right_names.txt"
    assert detected(case, "detect.tflite", label_map=right) == ("dog", 0.9, ["layout-assumed"])


@needs_shared
def test_onnx_from_tensorflow_1_runs():
    pytest.importorskip("onnxruntime")
    assert detected("refused-onnx-tf1-names", "model.onnx") == ("disc", 0.99, [])


@needs_shared
@pytest.mark.tensorflow
@pytest.mark.parametrize("name", ["frozen_inference_graph.pb", ""])
def test_a_frozen_graph_runs(name):
    assert detected("message-frozen-graph", name) == ("disc", 0.9, [])


@needs_shared
@pytest.mark.parametrize("flag", ["--tflite", "--tflite_layout=tf2"])
def test_a_mask_rcnn_is_called_one_and_offered_onnx(tmp_path, flag):
    source = "--pipeline", CASES / "message-mask-rcnn-tflite/pipeline.config"
    source += "--checkpoint", empty_checkpoint(tmp_path / "ckpt-1")
    outcome = run("export", *source, "--out", tmp_path / "out", flag)
    assert outcome.code == 1
    assert "this is a Mask R-CNN" in outcome.err
    assert "use --onnx" in outcome.err


def frozen_graph(kind):
    """Its one score is the image's brightness. As in the OD API's, it has TensorFlow 1's loops."""
    import tensorflow as tf

    v1 = tf.compat.v1
    v1.disable_control_flow_v2()
    try:
        with tf.Graph().as_default() as graph:
            images = v1.placeholder(kind, [None] if kind == "string" else [None, None, None, 3])

            def brightness(image):
                pixels = tf.io.decode_png(image) if kind == "string" else image
                return tf.reduce_mean(tf.cast(pixels, tf.float32))[None] / 255

            scores = tf.map_fn(brightness, images, fn_output_signature=tf.float32)
            tf.identity(scores, "detection_scores")
            tf.constant([[[0, 0.5, 1, 1]]], name="detection_boxes")
            tf.constant([[2.0]], name="detection_classes")
            tf.ones([1, 1, 4, 4], name="detection_masks")
            tf.constant([1.0], name="num_detections")
    finally:
        v1.enable_control_flow_v2()
    assert "Enter" in {node.op for node in graph.as_graph_def().node}
    return graph.as_graph_def().SerializeToString()


@pytest.mark.tensorflow
@pytest.mark.parametrize("kind", ["uint8", "string"])
def test_a_frozen_graph_with_loops_and_masks_runs_under_any_name(tmp_path, kind):
    (path := tmp_path / "mine.pb").write_bytes(frozen_graph(kind))
    found = harness.load(path, gpus=0)(np.full((10, 20, 3), 102, np.uint8))
    assert found.rows() == [(2, "class 2", 0.4, [10, 0, 20, 10])]
    assert found.masks.sum() == 100


@pytest.mark.tensorflow
@pytest.mark.parametrize(
    ("spoil", "told"),
    [
        (lambda data: data[: len(data) // 2], "damaged"),
        (lambda data: b"", "not a detector"),
        (lambda data: data.replace(b"detection_boxes", b"something_other"), "not a detector"),
        (lambda data: data.replace(b"\x12\x04Mean", b"\x12\x04Mine"), "cannot load this graph"),
    ],
)
def test_a_graph_that_cannot_run_is_refused(tmp_path, spoil, told):
    (path := tmp_path / "mine.pb").write_bytes(spoil(frozen_graph("uint8")))
    with pytest.raises(harness.HarnessError, match=told):
        harness.load(path, gpus=0)
