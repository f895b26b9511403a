"""The OD API's TFLite layouts, ONNX and the input types, on the smallest SSD."""

import json
import shutil
import subprocess
import sys
import zipfile
from types import SimpleNamespace

import numpy as np
import pytest
from PIL import Image
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

import harness
from harness.evaluation.metrics.names import MAP
from harness.exporting.checks import FLOAT, Tolerance, agreement
from harness.exporting.formats import FORMATS
from harness.images.photos import read_photo
from harness.inference.runtimes.base import read_outputs
from harness.inference.runtimes.tflite_metadata import with_labels
from harness.records.example import serialize
from harness.structures import Detections
from tests.exporting import clients
from tests.exporting.support import noise, settled_model, write_checkpoint
from tests.model_blocks import QUICKEST
from tests.support import Project, codes, encode, example, record_bytes, run

pytestmark = pytest.mark.tensorflow
pytest.importorskip("tf2onnx", reason="the onnx extra is not installed")

SIDE = 48
OP = "TFLite_Detection_PostProcess"
NAMES = {1: "circle", 2: "square", 3: "triangle"}


@pytest.fixture(scope="module")
def ssd(tmp_path_factory):
    from harness.inputs.preprocess import Preprocessor

    project = Project(folder := tmp_path_factory.mktemp("ssd"))
    project.rewrite(QUICKEST.replace("decay: 0.9", "decay: 0.1"))  # Then its scores are far apart.
    config = project.job().config
    model, preprocessor = settled_model(config), Preprocessor.for_config(config)
    source = {"pipeline": project.config, "checkpoint": folder / "ckpt-1"}
    write_checkpoint(source["checkpoint"], model.variables())
    first = {"tflite": "int8", "onnx": True, "input_type": "encoded_image_string_tensor"}
    harness.export(out=folder / "tf1", tflite_layout="tf1", **first, **source)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("harness.api.export.FORMATS", FORMATS[1:])  # A SavedModel takes seconds.
        harness.export(out=folder / "tf2", tflite_layout="tf2", max_detections=7, **source)
    # Neither a client's resizing nor its decoder changes this one.
    Image.fromarray(noise(SIDE, SIDE)).save(photo := folder / "photo.png")

    def detect(pixels):
        image, size = preprocessor(pixels)
        return model.detect(image[None], size[None]).numpy()[0].unpadded()

    def best_by_anchor(pixels):
        """What the op gives, since no two of this model's boxes overlap much."""
        found = detect(pixels)
        return found[np.sort(np.unique(found.boxes, return_index=True, axis=0)[1])]

    assert np.ptp(detect(noise(SIDE, SIDE)).scores) > 0.1
    return SimpleNamespace(**locals())


def assert_agree(actual, expected, tolerance=FLOAT):
    same, total = agreement(expected, actual, tolerance)
    assert same == total > 3


def detections(prediction):
    boxes = prediction.boxes[:, [1, 0, 3, 2]] / np.tile([prediction.height, prediction.width], 2)
    return Detections(boxes=boxes, classes=prediction.classes, scores=prediction.scores)


def loaded(path, pixels):
    return detections(harness.load(path)(pixels, min_score=0))


@pytest.mark.parametrize(
    ("name", "input", "dtype", "outputs"),
    [
        *(
            (
                f"tf1/{file}",
                "normalized_input_image_tensor",
                dtype,
                [(OP, [1, 10, 4]), (f"{OP}:1", [1, 10]), (f"{OP}:2", [1, 10]), (f"{OP}:3", [1])],
            )
            for file, dtype in (("detect.tflite", np.float32), ("detect_quant.tflite", np.uint8))
        ),
        (
            "tf2/detect.tflite",
            "serving_default_input:0",
            np.float32,
            [
                (f"StatefulPartitionedCall:{n}", shape)
                for n, shape in ((1, [1, 7]), (3, [1, 7, 4]), (0, [1]), (2, [1, 7]))
            ],
        ),
    ],
)
def test_a_layout_has_its_generations_names_order_and_types(ssd, name, input, dtype, outputs):
    from ai_edge_litert.interpreter import Interpreter

    interpreter = Interpreter(str(ssd.folder / name))
    interpreter.allocate_tensors()
    [spec], given = interpreter.get_input_details(), interpreter.get_output_details()
    assert (spec["name"], spec["dtype"], spec["shape"].tolist()) == (input, dtype, [1, 48, 48, 3])
    assert [(out["name"], out["shape"].tolist()) for out in given] == outputs
    assert {out["dtype"] for out in given} == {np.float32}
    assert spec["quantization"] == pytest.approx((1 / 127.5, 128) if dtype == np.uint8 else (0, 0))
    assert zipfile.ZipFile(ssd.folder / name).read("labelmap.txt") == b"circle\nsquare\ntriangle\n"


def test_the_tf2_signature_numbers_its_outputs_as_the_od_api_does(ssd):
    from ai_edge_litert.interpreter import Interpreter

    serve = Interpreter(str(ssd.folder / "tf2/detect.tflite")).get_signature_runner()
    outputs = serve(input=noise(SIDE, SIDE)[None].astype(np.float32) / 127.5 - 1)
    count, scores, classes, boxes = (outputs[f"output_{n}"][0] for n in range(4))
    found = Detections(boxes=boxes.clip(0, 1), classes=classes + 1, scores=scores)
    assert count == 7
    assert_agree(found, ssd.best_by_anchor(noise(SIDE, SIDE))[:7])


@pytest.mark.parametrize(
    ("heading", "file"),
    [
        ("Android", "tf1/detect_quant.tflite"),
        ("Raspberry Pi", "tf2/detect.tflite"),
        ("ONNX Runtime", "tf1/model.onnx"),
    ],
)
def test_the_manuals_client_detects_what_we_do(ssd, tmp_path, monkeypatch, heading, file):
    monkeypatch.chdir(tmp_path)
    clients.beside((ssd.folder / file).parent, tmp_path, ssd.photo)
    found = clients.printed(clients.run_here(clients.client(heading)), NAMES)
    found.boxes[:] = found.boxes.clip(0, 1)
    assert_agree(found, loaded(ssd.folder / file, ssd.photo))


def test_the_manuals_serving_client_sends_a_batch_of_two_sizes(ssd, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    photos = [tmp_path / "photo.jpg", tmp_path / "other.jpg"]
    for photo, size in zip(photos, [(40, 90), (70, 50)], strict=True):
        photo.write_bytes(encode(noise(*size), "JPEG"))
    with clients.serving(ssd.folder / "tf1/saved_model") as address:
        found = clients.printed(clients.run_here(clients.serving_client(address)), NAMES)
    first, second = (ssd.detect(read_photo(photo, list)) for photo in photos)
    assert_agree(found[: len(first)], first)
    assert_agree(found[len(first) :], second)


def test_onnx_is_standard_and_has_the_saved_models_outputs(ssd):
    import onnx
    import onnxruntime
    import tensorflow as tf

    model = onnx.load(path := str(ssd.folder / "tf1/model.onnx"))
    onnx.checker.check_model(model, full_check=True)
    assert [(opset.domain, opset.version) for opset in model.opset_import] == [("", 17)]
    session, pixels = onnxruntime.InferenceSession(path), noise(70, 50)
    names = [output.name for output in session.get_outputs()]
    outputs = dict(zip(names, session.run(None, {"input_tensor": pixels[None]}), strict=True))
    wanted = tf.saved_model.load(str(ssd.folder / "tf1/saved_model"))([encode(pixels)])
    assert {k: v.shape for k, v in outputs.items()} == {k: v.shape for k, v in wanted.items()}
    assert_agree(found := read_outputs(outputs), ssd.detect(pixels))

    for each in outputs, {name: value.numpy() for name, value in wanted.items()}:
        found = read_outputs(each)
        anchors = each["detection_anchor_indices"][0, : len(found)].astype(int)
        scores = each["raw_detection_scores"][0, anchors]
        np.testing.assert_array_equal(each["detection_multiclass_scores"][0, : len(found)], scores)
        np.testing.assert_allclose(scores[range(len(found)), found.classes], found.scores, 1e-5)
        boxes = each["raw_detection_boxes"][0, anchors].clip(0, 1)
        np.testing.assert_allclose(boxes, found.boxes, atol=1e-6)


def test_a_tf_example_model_is_told_from_its_graph(ssd, tmp_path):
    from harness.exporting.exporter import save
    from harness.inference import serving

    serve = serving.serving_function(ssd.model, ssd.preprocessor, "tf_example")
    save(ssd.model, serve, tmp_path / "saved_model")
    assert_agree(loaded(tmp_path, noise(70, 50)), ssd.detect(noise(70, 50)))
    outputs = serve([serialize(example(n)) for n in range(3)])
    assert outputs["detection_boxes"].shape == (3, 100, 4)


def test_a_float_batch_detects_what_each_image_does(ssd):
    from harness.inference import serving

    images = np.stack([noise(70, 50), noise(70, 50)[::-1] // 2])
    outputs = serving.serving_function(ssd.model, ssd.preprocessor, "float_image_tensor")(images)
    assert_agree(read_outputs({k: v[1:] for k, v in outputs.items()}), ssd.detect(images[1]))


def test_a_layout_is_resized_for_as_in_training(ssd):
    found = loaded(ssd.folder / "tf2", noise(70, 31))
    assert_agree(found, ssd.best_by_anchor(noise(70, 31))[:7], Tolerance(iou=0.999, score=1e-4))


def edited(source, path, edit):
    """As another tool would have left it: with no metadata, and under any name."""
    from ai_edge_litert import schema_py_generated as schema
    from flatbuffers import Builder

    model = schema.ModelT.InitFromPackedBuf(source.read_bytes(), 0)
    model.metadata = []
    edit(model, model.subgraphs[0])
    builder = Builder()
    builder.Finish(model.Pack(builder), b"TFL3")
    path.write_bytes(builder.Output())
    return path


def test_another_converters_order_and_names_are_worked_out_and_said(ssd, tmp_path):
    def shuffle(_model, graph):
        graph.outputs = graph.outputs[[2, 3, 1, 0]]
        for number in graph.outputs:
            graph.tensors[number].name = f"Identity_{number}"

    path = edited(ssd.folder / "tf1/detect.tflite", tmp_path / "model.tflite", shuffle)
    shutil.copy(ssd.folder / "tf1/labelmap.txt", tmp_path)
    model = harness.load(path)
    [note] = model.findings
    assert (model.class_names, note.code) == (NAMES, "layout-assumed")
    assert "(pixel - 127.5) / 127.5, as MobileNets take" in note.details[0]
    assert "scores, count, classes, boxes" in note.details[1]
    assert_agree(loaded(path, ssd.photo), loaded(ssd.folder / "tf1/detect.tflite", ssd.photo))


def test_a_float_files_normalisation_comes_from_the_config_beside_it(ssd, tmp_path):
    path = edited(ssd.folder / "tf1/detect.tflite", tmp_path / "a.tflite", lambda *_: None)
    config = 'model { ssd { feature_extractor { type: "ssd_resnet50_v1_fpn_keras" } } }'
    (tmp_path / "pipeline.config").write_text(config)
    assert "(pixel - [123.68, 116.779, 103.939]) / " in harness.load(path).findings[-1].details[0]


def test_a_quantized_input_with_a_range_of_its_own_is_scaled_to_it(ssd, tmp_path):
    def widen(_model, graph):
        levels = graph.tensors[graph.inputs[0]].quantization
        levels.scale, levels.zeroPoint = [0.01], [110]

    ours = ssd.folder / "tf1/detect_quant.tflite"
    path, grey = edited(ours, tmp_path / "a.tflite", widen), np.full((9, 9, 3), 255, np.uint8)
    assert "raw pixels gets other results" in harness.load(path).findings[-1].details[-1]
    assert_agree(loaded(path, grey), loaded(ours, grey))


def test_regular_suppression_loses_no_class(ssd, tmp_path, monkeypatch):
    from flatbuffers import flexbuffers

    def regular(_model, graph):
        options = flexbuffers.Loads(bytes(graph.operators[-1].customOptions))
        changed = options | {"use_regular_nms": True, "max_detections": 50}
        graph.operators[-1].customOptions = list(flexbuffers.Dumps(changed))

    monkeypatch.setattr("os.cpu_count", lambda: 2)
    path = edited(ssd.folder / "tf1/detect.tflite", tmp_path / "a.tflite", regular)
    found = loaded(path, ssd.photo)
    assert set(found.classes) == {1, 2, 3}
    assert_agree(found, ssd.detect(noise(SIDE, SIDE)))


def without_op(model, graph):
    graph.outputs = graph.operators.pop().inputs[:2]
    model.operatorCodes.pop()


def with_unknown_op(model, _graph):
    model.operatorCodes[-1].customCode = "edgetpu-custom-op"


@pytest.mark.parametrize(
    ("edit", "told"),
    [(without_op, "it takes float32[1, 48, 48, 3], and gives"), (with_unknown_op, "edgetpu")],
)
def test_a_foreign_tflite_file_is_refused(ssd, tmp_path, edit, told):
    path = edited(ssd.folder / "tf1/detect.tflite", tmp_path / "a.tflite", edit)
    outcome = run("predict", "--model", path, ssd.photo)
    assert (outcome.code, "export-unreadable" in outcome.err, told in outcome.err) == (
        1,
        True,
        True,
    )


@pytest.mark.parametrize("channels_first", [False, True])
def test_onnx_with_tensorflow_1s_names_is_read(ssd, tmp_path, channels_first):
    import onnx

    graph = (model := onnx.load(str(ssd.folder / "tf1/model.onnx"))).graph
    for output in graph.output:
        graph.node.append(onnx.helper.make_node("Identity", [output.name], [f"{output.name}:0"]))
        output.name += ":0"
    if channels_first:
        turn = onnx.helper.make_node("Transpose", ["image:0"], ["input_tensor"], perm=[0, 2, 3, 1])
        graph.node.insert(0, turn)
        image = onnx.helper.make_tensor_value_info(
            "image:0", onnx.TensorProto.UINT8, [1, 3, "h", "w"]
        )
        graph.input[0].CopyFrom(image)
    onnx.save(model, str(tmp_path / "a.onnx"))
    assert_agree(loaded(tmp_path / "a.onnx", noise(70, 50)), ssd.detect(noise(70, 50)))


def test_onnx_with_a_fixed_input_size_is_given_images_of_that_size(ssd, tmp_path):
    import onnx

    model = onnx.load(str(ssd.folder / "tf1/model.onnx"))
    for side in model.graph.input[0].type.tensor_type.shape.dim[1:3]:
        side.dim_value = SIDE
    onnx.save(model, str(tmp_path / "a.onnx"))
    doubled = noise(SIDE, SIDE).repeat(2, 0).repeat(2, 1)
    assert_agree(loaded(tmp_path / "a.onnx", doubled), ssd.detect(noise(SIDE, SIDE)))


@pytest.mark.parametrize(
    ("lines", "names"),
    [
        ("a\nb\nc\n", {1: "a", 2: "b", 3: "c"}),
        ("???\r\na\r\nb\r\n???\r\n\r\n", {1: "a", 2: "b"}),
        ("0 a\n2 c\n", {1: "a", 3: "c"}),
        ("a\nc\n", {}),
        ("???\na\nc\n", {}),
        ("none\na\nb\nc\n", {}),
    ],
)
def test_a_list_is_used_only_with_a_line_for_each_class(ssd, tmp_path, lines, names):
    path = edited(ssd.folder / "tf1/detect.tflite", tmp_path / "a.tflite", lambda *_: None)
    (labels := tmp_path / "labelmap.txt").write_bytes(lines.encode())
    model = harness.load(path)
    assert (model.class_names, "label-count-differs" in codes(model.findings)) == (names, not names)
    if not names:
        with pytest.raises(harness.HarnessError, match="the model has 3 classes"):
            harness.load(path, label_map=labels)


def test_a_list_of_another_length_is_not_used_from_inside_a_file_or_beside_a_config(ssd, tmp_path):
    path = edited(ssd.folder / "tf1/detect.tflite", tmp_path / "a.tflite", lambda *_: None)
    path.write_bytes(with_labels(path.read_bytes(), "a\nb\n"))
    (tmp_path / "labelmap.txt").write_text("a\nb\n")
    (tmp_path / "pipeline.config").write_text("model { ssd { num_classes: 3 } }")
    model = harness.load(path)
    assert (model.class_names, codes(model.findings)[0]) == ({}, "label-count-differs")
    with_own_names = harness.load(shutil.copy(ssd.folder / "tf1/model.onnx", tmp_path))
    assert list(with_own_names.class_names.values()) == ["circle", "square", "triangle"]


def test_an_onnx_file_stands_alone_even_beside_another_models_names(ssd, tmp_path):
    import onnxruntime

    path, whole = shutil.copy(ssd.folder / "tf1/model.onnx", tmp_path), ssd.folder / "tf1"
    (tmp_path / "label_map.pbtxt").write_text('item { id: 1 name: "other" }')
    stored = onnxruntime.InferenceSession(path).get_modelmeta().custom_metadata_map
    assert json.loads(stored["class_names"]) == {str(n): name for n, name in NAMES.items()}
    alone, in_export = harness.load(path), harness.load(whole)
    assert in_export.path == whole / "model.onnx"
    assert alone.threshold == harness.load(in_export.path).threshold is not None
    assert (alone.class_names, alone.findings) == (NAMES, [])
    images = [noise(70, 50), noise(500, 700), noise(SIDE, SIDE)]
    for found, pixels in zip(alone.stream(images, 0), images, strict=True):
        assert_agree(detections(found), ssd.detect(pixels))


def test_a_foreign_onnx_file_is_refused(ssd, tmp_path):
    import onnx

    model = onnx.load(str(ssd.folder / "tf1/model.onnx"))
    del model.graph.output[1:]
    onnx.save(model, str(tmp_path / "a.onnx"))
    with pytest.raises(harness.HarnessError, match="this is not a detector"):
        harness.load(tmp_path / "a.onnx")


@pytest.mark.parametrize("name", ["detect.tflite", "detect_quant.tflite", "model.onnx"])
@pytest.mark.parametrize("kept", [0, 0.01, 0.5])
def test_a_file_that_is_cut_short_is_refused(ssd, tmp_path, name, kept):
    content = (ssd.folder / "tf1" / name).read_bytes()
    (tmp_path / name).write_bytes(content[: int(kept * len(content))])
    outcome = run("eval", "--model", tmp_path / name, "--pipeline", ssd.project.config)
    assert (outcome.code, "cannot load this file" in outcome.err) == (1, True)


def test_tflite_and_onnx_files_run_without_tensorflow(ssd):
    models = [ssd.folder / "tf1/detect.tflite", ssd.folder / "tf1/model.onnx"]
    code = (
        "import sys; sys.modules['tensorflow'] = None; import harness\n"
        "photo, *models = sys.argv[1:]\n"
        "for model in models: print(harness.load(model)(photo, 0).scores[0])"
    )
    printed = subprocess.check_output([sys.executable, "-c", code, ssd.photo, *models], text=True)
    best = ssd.detect(noise(SIDE, SIDE)).scores[0]
    assert list(map(float, printed.splitlines()[-2:])) == pytest.approx([best, best], abs=1e-3)


def test_without_onnx_runtime_it_says_how_to_install_it(ssd, monkeypatch):
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    with pytest.raises(harness.HarnessError, match=r"detection-harness\[onnx\]"):
        harness.load(ssd.folder / "tf1/model.onnx")
    with pytest.raises(harness.HarnessError, match=r"(?s)lacks onnxruntime.*harness\[onnx\]"):
        harness.export(out=ssd.folder / "none", onnx=True, **ssd.source)


def test_an_exports_score_is_pycocotools_score_of_the_detections_that_it_writes(ssd, tmp_path):
    """The objects are some of the model's own detections, so that the score is far from 0 and 1."""
    records, truth = [], {"images": [], "annotations": [], "categories": [{"id": n} for n in NAMES]}
    for number, (height, width) in enumerate([(60, 90), (80, 50), (48, 48)], 7):
        found = ssd.detect(noise(height, width))[1:12:3]
        corners = dict(zip(("ymin", "xmin", "ymax", "xmax"), found.boxes.T.tolist(), strict=True))
        image = {"encoded": [encode(noise(height, width))], "height": [height], "width": [width]}
        texts = [NAMES[n] for n in found.classes.tolist()]
        features = example(number, text=texts, **corners, **image)
        records.append(features | {"image/source_id": [f"00{number}"], "image/format": ["png"]})
        truth["images"].append({"id": number})
        for n, (y, x, bottom, right) in zip(
            found.classes, found.boxes * ([height, width] * 2), strict=True
        ):
            box = {"bbox": [x, y, right - x, bottom - y], "area": (right - x) * (bottom - y)}
            ids = {"id": len(truth["annotations"]) + 1, "image_id": number, "category_id": int(n)}
            truth["annotations"].append(box | ids | {"iscrowd": 0})
    (tmp_path / "e.record").write_bytes(record_bytes([*records, b"junk"]))
    data = {"eval_input_reader.tf_record_input_reader.input_path": tmp_path / "e.record"}
    path = tmp_path / "new/found.json"
    result = harness.evaluate(model=ssd.folder / "tf1/model.onnx", set=data, detections=path)
    assert (result.images, result.skipped, 0.05 < result.metrics[MAP] < 0.95) == (3, 1, True)

    coco = COCO()
    coco.dataset = truth | {"info": {}}
    coco.createIndex()
    scorer = COCOeval(coco, coco.loadRes(str(path)), "bbox")
    scorer.evaluate(), scorer.accumulate(), scorer.summarize()
    assert scorer.stats[0] == pytest.approx(result.metrics[MAP], abs=1e-6)


def test_a_model_with_other_classes_is_not_scored_in_silence(ssd, tmp_path):
    items = (f'item {{ id: {4 - n} name: "{name}" }}' for n, name in NAMES.items())
    (tmp_path / "turned.pbtxt").write_text("\n".join(items))
    readers = ("train_input_reader", "eval_input_reader")
    turned = {f"{reader}.label_map_path": tmp_path / "turned.pbtxt" for reader in readers}
    with pytest.raises(harness.HarnessError, match="is class 1 in this model, and 3 in the config"):
        harness.evaluate(model=ssd.folder / "tf2", set=turned)


def test_a_file_that_still_loads_is_held_to_its_exports_digest(ssd, tmp_path):
    out = shutil.copytree(ssd.folder / "tf2", tmp_path / "copy")
    assert codes(harness.load(out).findings) == ["layout-assumed"]
    edited(out / "detect.tflite", out / "detect.tflite", lambda *_: None)
    assert "export-changed" in codes(harness.load(out).findings)
