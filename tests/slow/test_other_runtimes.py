"""The manual's clients on real cells, and each kind of model in ONNX and in the apps' layouts."""

import subprocess
import sys

import numpy as np
import pytest

import harness
from harness.boxes import iou
from harness.evaluation.metrics.names import MAP
from harness.exporting.checks import FLOAT, agreement
from harness.exporting.formats import FORMATS
from harness.inference.runtimes.base import Loading
from harness.inference.runtimes.tflite import AppModel, LiteFile
from harness.records.example import read_record
from tests import keypoints, masks
from tests.exporting import clients
from tests.exporting.support import tflite_ops, write_checkpoint
from tests.model_blocks import EFFICIENTDET, FASTER_RCNN_C4, FASTER_RCNN_FPN, QUICKEST
from tests.support import SHARED, codes, job_for, needs_shared, slow

pytestmark = [
    pytest.mark.tensorflow,
    slow,
]

BCCD = SHARED / "bccd/ssd_fpnlite_256.config"
CHECKPOINT_MAP = 0.4323
NOTHING_OF_OURS = "import sys; sys.modules['harness'] = sys.modules['tensorflow'] = None\n"


def fixed(architecture, more=""):
    block = f"fixed_shape_resizer {{ height: 64 width: 128 {more} }}"
    return f"model.{architecture}.image_resizer={{ {block} }}"


@pytest.fixture(scope="module")
def bccd(tmp_path_factory):
    folder = tmp_path_factory.mktemp("bccd")
    options = {"pipeline": BCCD, "checkpoint": SHARED / "bccd/od_api_run/ckpt-7"}
    options |= {"max_detections": 100, "input_type": "encoded_image_string_tensor"}
    harness.export(out=folder / "tf1", tflite_layout="tf1", tflite="int8", onnx=True, **options)
    harness.export(out=folder / "tf2", tflite_layout="tf2", **options)
    return folder


@needs_shared
@pytest.mark.parametrize(
    ("heading", "export"),
    [("Android", "tf1"), ("Raspberry Pi", "tf2"), ("ONNX Runtime", "tf1"), ("TF Serving", "tf1")],
)
def test_a_client_that_imports_nothing_of_ours_finds_the_cells(bccd, tmp_path, heading, export):
    job, photo = job_for(BCCD), tmp_path / "cells.jpg"
    photo.write_bytes(read_record(job.eval_data.files[0].frame(0).payload).image)
    clients.beside(bccd / export, tmp_path, photo, photo)

    def output_of(code):
        command = [sys.executable, "-I", "-c", NOTHING_OF_OURS + code]
        return subprocess.check_output(command, cwd=tmp_path, text=True)

    if heading == "TF Serving":
        with clients.serving(bccd / export / "saved_model") as address:
            text = output_of(clients.serving_client(address))
    else:
        text = output_of(clients.client(heading))
    found, truth = clients.printed(text, job.class_names), job.eval_data.instances(0)
    found = found[found.scores > 0.3]
    is_hit = iou(found.boxes[:, None], truth.boxes) > 0.5
    is_found = (is_hit & (found.classes[:, None] == truth.classes)).any(0)
    print(f"{heading}: {is_found.sum()} of {len(truth)} cells")
    assert is_found.mean() > 0.7
    assert set(truth.classes[is_found]) == set(truth.classes)


@needs_shared
@pytest.mark.parametrize(
    "name", ["tf1", "tf1/model.onnx", "tf1/detect.tflite", "tf2/detect.tflite"]
)
def test_each_float_format_scores_what_the_checkpoint_does(bccd, name):
    score = harness.evaluate(model=bccd / name, pipeline=BCCD).metrics[MAP]
    assert score == pytest.approx(CHECKPOINT_MAP, abs=0.005)


def export_lively(project, monkeypatch, *overrides, **options):
    """Its batch norms hold one batch's statistics, so that its scores are far apart."""
    import tensorflow as tf
    import tf_keras

    from harness.inputs.preprocess import Preprocessor
    from harness.models.build import build_model

    project.rewrite(*overrides)
    model = build_model(config := project.job().config)
    image, size = Preprocessor.for_config(config)(project.job().eval_data.pixels(0))
    norm = tf_keras.layers.BatchNormalization

    def settle(layer, features, training=None, call=norm.call):
        layer.momentum = 0.0
        return call(layer, features, training=True)

    with monkeypatch.context() as patch:
        patch.setattr(norm, "call", settle)
        model.detect(tf.stack([image, image[::-1], image[:, ::-1]]), tf.stack([size] * 3))
    checkpoint = write_checkpoint(project.folder / "ckpt-1", model.variables())
    monkeypatch.setattr("harness.api.export.FORMATS", FORMATS[1:])  # A SavedModel takes seconds.
    out = project.folder / "export"
    result = harness.export(pipeline=project.config, checkpoint=checkpoint, out=out, **options)

    def detect(pixels):
        image, size = Preprocessor.for_config(config)(pixels)
        return model.detect(image[None], size[None]).numpy()[0].unpadded()

    return result, detect


def assert_same_columns(actual, expected):
    """In the best rows, with masks and keypoints if there are any."""
    assert actual.columns().keys() == expected.columns().keys()
    same, total = agreement(expected, actual, FLOAT)
    assert same >= 0.9 * total > 0
    assert expected.scores[0] - expected.scores[1] > 1e-6
    for name, column in expected[:1].columns().items():
        np.testing.assert_allclose(actual[:1].columns()[name], column, atol=2e-3, err_msg=name)


FREE = "model.faster_rcnn.image_resizer.keep_aspect_ratio_resizer.pad_to_max_dimension=false"


@pytest.mark.parametrize(
    ("prepare", "overrides"),
    [
        (
            None,
            [QUICKEST, fixed("ssd", "resize_method: NEAREST_NEIGHBOR convert_to_grayscale: true")],
        ),
        (None, [EFFICIENTDET]),
        (None, [FASTER_RCNN_C4, FREE, "train_config.batch_size=1"]),
        (None, [FASTER_RCNN_FPN]),
        (masks.use_masks, []),
        (keypoints.use_keypoints, []),
    ],
    ids=["grey ssd", "efficientdet", "free sizes", "fpn", "masks", "keypoints"],
)
def test_onnx_takes_each_kind_of_model(project, monkeypatch, prepare, overrides):
    import onnx

    from harness.inference.runtimes.onnx import OnnxModel

    if prepare:
        prepare(project)
    result, detect = export_lively(project, monkeypatch, *overrides, onnx=True)
    onnx.checker.check_model(str(path := result.out / "model.onnx"), full_check=True)
    pixels = project.job().eval_data.pixels(1)[:77]
    assert_same_columns(OnnxModel(path)(pixels), detect(pixels))


@pytest.mark.parametrize(
    ("overrides", "told"),
    [
        ([QUICKEST, fixed("ssd", "convert_to_grayscale: true")], ""),
        ([EFFICIENTDET, fixed("ssd")], "(pixel - [123.675, 116.28, 103.53]) / [58.395, 57.12"),
    ],
    ids=["grey", "efficientdet"],
)
def test_a_layout_takes_each_kind_of_ssd(project, monkeypatch, overrides, told):
    options = {"tflite": "int8", "tflite_layout": "tf1"}
    result, _ = export_lively(project, monkeypatch, *overrides, **options)
    notes = [each.message for each in result.findings if each.code == "tflite-input-unusual"]
    assert [told in note for note in notes] == [True] * bool(told)
    path = result.out / "detect_quant.tflite"
    assert {kind for op, kind in tflite_ops(path) if "CONV" in op} == {"INT8"}
    assert "in uint8, as pixels from 0 to 255" in harness.load(path).findings[0].details[0]


@pytest.mark.parametrize("has_keypoints", [False, True])
def test_the_tf2_layout_takes_a_center_net(project, monkeypatch, has_keypoints):
    overrides = [] if has_keypoints and keypoints.use_keypoints(project) else [keypoints.CENTER_NET]
    overrides += [fixed("center_net"), "model.center_net.feature_extractor.bgr_ordering=true"]
    options = {"tflite": "int8", "tflite_layout": "tf2", "max_detections": 6}
    result, detect = export_lively(project, monkeypatch, *overrides, **options)
    file = LiteFile(result.out / "detect.tflite")
    shapes = [out["shape"].tolist() for out in file.interpreter.get_output_details()]
    rows, boxes = [1, 6], [1, 6, 4]
    with_points = [rows, [1, 6, 5, 2], boxes, rows, [1, 6, 5], [1]]
    assert shapes == (with_points if has_keypoints else [rows, boxes, [1], rows])
    assert "CUSTOM" not in dict(tflite_ops(file.path))
    loading, pixels = Loading(use_gpu=False, report=list), project.job().eval_data.pixels(1)
    model = AppModel(file, loading)
    assert_same_columns(model(pixels), detect(pixels)[:6])
    print(result.checks)
    int8 = AppModel(LiteFile(result.out / "detect_quant.tflite"), loading)(pixels)
    assert len(int8) == 6
    assert int8.scores == pytest.approx(model(pixels).scores, abs=0.05)
    assert ("LOGISTIC", "INT8") not in tflite_ops(result.out / "detect_quant.tflite")
    assert "tflite-input-unusual" in codes(result.findings)
