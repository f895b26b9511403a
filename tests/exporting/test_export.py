"""Whole exports. One SSD is exported once, with every format, and most tests read that."""

import json
import shutil
import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import pytest
from PIL import Image

from harness.config.document import parse
from harness.config.source import Source
from harness.inference.runtimes.base import OUTPUTS, read_outputs
from harness.rules import engine
from harness.structures import Detections
from tests.exporting.support import (
    AVERAGED,
    PADDED,
    export_random,
    noise,
    predicted,
    sets,
    settled_model,
    tflite_ops,
    write_checkpoint,
)
from tests.model_blocks import FASTER_RCNN_FPN, PLAIN_SSD
from tests.support import Project, job_for, run

pytestmark = pytest.mark.tensorflow

FEW = "model.ssd.post_processing.batch_non_max_suppression.max_detections_per_class=5"
ROWS = 100


@pytest.fixture(scope="module")
def ssd(tmp_path_factory):
    """Of the run's weights, only the averages in best/ are sound."""
    project = Project(tmp_path_factory.mktemp("ssd"))
    job = project.job(PLAIN_SSD, PADDED, AVERAGED, FEW, "harness.seed=7")
    model = settled_model(job.config)
    weights = model.variables()
    spoilt = {name: v * np.nan if v.trainable else v for name, v in weights.items()}
    averages = {f"{name}/average": v for name, v in weights.items() if v.trainable}
    write_checkpoint(project.run_folder / "best/ckpt-3", spoilt | averages)
    write_checkpoint(project.run_folder / "ckpt-9", spoilt)
    (project.run_folder / "pipeline.config").write_text(job.source.text)
    out = project.folder / "exports [1]" / "é"
    outcome = run("export", "--model_dir", project.run_folder, "--out", out, "--tflite", "int8")
    assert outcome.code == 0, outcome.err
    Image.fromarray(noise(90, 150)).save(image := project.folder / "noise.png")
    return SimpleNamespace(
        project=project, job=job, model=model, out=out, outcome=outcome, image=image
    )


@pytest.fixture(scope="module")
def expected(ssd):
    from harness.inputs.preprocess import Preprocessor

    image, size = Preprocessor.for_config(ssd.job.config)(noise(90, 150))
    found = ssd.model.detect(image[None], size[None]).numpy()[0].unpadded()
    assert 5 < len(found) == len(set(found.scores))
    return found


def assert_same(actual, expected):
    assert actual.classes.tolist() == expected.classes.tolist()
    np.testing.assert_allclose(actual.scores, expected.scores, atol=1e-4)
    np.testing.assert_allclose(actual.boxes, expected.boxes, atol=1e-3)


def test_the_layout_and_what_export_says(ssd):
    assert {path.name for path in ssd.out.iterdir()} == {
        *("saved_model", "checkpoint", "pipeline.config", "label_map.pbtxt", "export.json"),
        *("model.tflite", "model_int8.tflite"),
    }
    assert not list(ssd.project.folder.glob("**/*.partial"))
    assert "ckpt-3 (the run's best checkpoint), with its moving averages" in ssd.outcome.err
    assert "best detections agree" in ssd.outcome.out
    assert "harness {" in ssd.job.source.text
    config = parse(Source.read(ssd.out / "pipeline.config")).message
    assert (config.HasField("harness"), config.model) == (False, ssd.job.config.model)


OLD_INFERENCE_CODE = """
import json, sys
sys.modules["harness"] = sys.modules["official"] = None  # Importing either now fails.
import numpy as np, tensorflow as tf
from PIL import Image
model, image = tf.saved_model.load("saved_model"), np.array(Image.open(sys.argv[1]))[None]
serve = model.signatures["serving_default"]
for outputs in model(image), model(input_tensor=image), serve(input_tensor=tf.constant(image)):
    assert {value.dtype for value in outputs.values()} == {tf.float32}
    print(json.dumps({name: value.numpy().tolist() for name, value in outputs.items()}))
print(json.dumps({name: value.shape.as_list() for name, value in serve.structured_outputs.items()}))
"""


def test_plain_tensorflow_runs_it_as_it_runs_the_od_apis(ssd, expected):
    command = [sys.executable, "-I", "-c", OLD_INFERENCE_CODE, ssd.image]
    done = subprocess.run(command, cwd=ssd.out, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    *calls, shapes = map(json.loads, done.stdout.splitlines())
    assert [shapes[name] for name in OUTPUTS] == [[1, ROWS, 4], [1, ROWS], [1, ROWS], [1]]
    assert len(calls) == 3
    for outputs in calls:
        assert_same(read_outputs(outputs), expected)
        assert (outputs["detection_classes"][0][-1], outputs["detection_scores"][0][-1]) == (1, 0)


@pytest.mark.parametrize("name", ["", "saved_model"])
def test_predict_gives_the_checkpoints_detections(ssd, expected, name):
    [image] = predicted(ssd.out / name, ssd.image)
    rows = image["detections"]
    corners = [[row["box"][key] for key in ("ymin", "xmin", "ymax", "xmax")] for row in rows]
    classes, scores = (np.array([row[key] for row in rows]) for key in ("class_id", "score"))
    boxes = np.array(corners) / [90, 150, 90, 150]
    assert_same(Detections(boxes=boxes, classes=classes, scores=scores), expected)
    assert rows[0]["class_name"] == ssd.job.class_names[classes[0]]


@pytest.mark.parametrize("name", ["model.tflite", "model_int8.tflite"])
def test_tflite_runs_at_the_size_that_it_declares(ssd, name):
    from ai_edge_litert.interpreter import Interpreter

    interpreter = Interpreter(model_content=(ssd.out / name).read_bytes())
    interpreter.allocate_tensors()
    [spec] = interpreter.get_input_details()
    assert (spec["shape"].tolist(), spec["dtype"]) == ([1, 64, 64, 3], np.uint8)
    interpreter.set_tensor(spec["index"], noise(64, 64)[None])
    interpreter.invoke()
    outputs = [interpreter.get_tensor(out["index"]) for out in interpreter.get_output_details()]
    assert [count.item() > 5 for count in outputs if count.shape == (1,)] == [True]
    assert "CUSTOM" not in dict(tflite_ops(ssd.out / name))


def test_int8_covers_the_convolutions_and_not_the_boxes(ssd):
    ops = tflite_ops(ssd.out / "model_int8.tflite")
    assert {kind for op, kind in ops if "CONV" in op} == {"INT8"}
    after = ("EXP", "LOGISTIC", "SPLIT", "UNPACK", "TOPK_V2", "CONCATENATION", "GATHER")
    assert not [op for op, kind in ops if op in after and kind == "INT8"]


def fine_tuned_from(out):
    from harness.models.build import build_model
    from harness.models.weights.loading import load_for_fine_tuning

    job = job_for(
        out / "pipeline.config",
        f"train_config.fine_tune_checkpoint={out}/checkpoint/ckpt-0",
        "train_config.fine_tune_checkpoint_type=full",
    )
    model = build_model(job.config, seed=1)
    assert "none starts fresh" in load_for_fine_tuning(model, job.config.train_config)
    return model


def test_fine_tuning_and_evaluation_both_read_the_deployed_weights(ssd):
    from harness.models.weights.loading import load_for_evaluation

    deployed, model = ssd.model.variables(), fine_tuned_from(ssd.out)
    assert all(np.array_equal(deployed[name], v) for name, v in model.variables().items())
    load_for_evaluation(model, str(ssd.out / "checkpoint/ckpt-0"), averaged=True)
    assert all(np.array_equal(deployed[name], v) for name, v in model.variables().items())


def test_a_diverged_checkpoint_is_refused_and_leaves_nothing(ssd, tmp_path):
    run_folder = ssd.project.run_folder
    outcome = run(
        *("export", "--model_dir", run_folder, "--checkpoint", run_folder / "ckpt-9"),
        *("--out", tmp_path / "a/b", *sets("eval_config.use_moving_averages=false")),
    )
    assert (outcome.code, "weights-not-finite" in outcome.err) == (1, True)
    assert not list(tmp_path.iterdir())


def test_an_export_that_differs_is_refused_and_the_earlier_one_stays(ssd, tmp_path, monkeypatch):
    def save_the_earlier_one(_model, _function, folder):
        shutil.copytree(ssd.out / "saved_model", folder)

    monkeypatch.setattr("harness.exporting.exporter.save", save_the_earlier_one)
    out = shutil.copytree(ssd.out, tmp_path / "out")
    words = "--out", out, "--overwrite", *sets("model.ssd.post_processing.score_converter=SIGMOID")
    outcome = run("export", "--model_dir", ssd.project.run_folder, *words)
    assert (outcome.code, "export-differs" in outcome.err) == (1, True)
    assert {path.name for path in out.iterdir()} == {path.name for path in ssd.out.iterdir()}


def test_a_damaged_saved_model_is_named(ssd, tmp_path):
    out = shutil.copytree(ssd.out, tmp_path / "out")
    (out / "saved_model/saved_model.pb").write_text("<html>")
    outcome = run("predict", "--model", out, ssd.image)
    assert (outcome.code, "export-unreadable" in outcome.err) == (1, True)


def test_a_faster_rcnn_with_timms_backbone_exports_without_its_records(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    free = "model.faster_rcnn.image_resizer.keep_aspect_ratio_resizer.pad_to_max_dimension=false"
    overrides = [
        FASTER_RCNN_FPN,
        free,
        "harness.backbone_variant=TIMM",
        "train_config.batch_size=1",
    ]
    outcome = export_random(tmp_path, overrides, records=False)
    assert outcome.code == 0, outcome.err
    assert "drawn patterns" in outcome.out
    assert "was not scored" in outcome.out
    assert "export-not-scored" in outcome.err
    manifest = json.loads((tmp_path / "export/export.json").read_text())
    assert (manifest["scores"], manifest["threshold"]) == ({}, None)

    Image.fromarray(noise(50, 200)).save(image := tmp_path / "wide.png")
    assert predicted(tmp_path / "export", image)[0]["detections"]
    Project(tmp_path)
    assert "TIMM" not in engine.load(tmp_path / "export/pipeline.config").text
    assert fine_tuned_from(tmp_path / "export").timm


@pytest.mark.parametrize("kind", ["uint8", "float32", "string"])
def test_predict_runs_each_kind_of_od_api_export(project, kind):
    """A stand-in with that exporter's signature, whose one score is the image's brightness."""
    import tensorflow as tf

    def serve(inputs):
        pixels = tf.io.decode_image(inputs[0]) if kind == "string" else inputs
        score = tf.reduce_mean(tf.cast(pixels, tf.float32)) / 255
        return {
            "detection_boxes": tf.constant([[[0.0, 0.5, 1.0, 1.0], [0.0] * 4]]),
            "detection_scores": [[1.0, 0.0]] * score[None, None],
            "detection_classes": tf.constant([[2.0, 1.0]]),
            "num_detections": tf.constant([1.0]),
            "raw_detection_boxes": tf.zeros([1, 9, 4]),
        }

    spec = tf.TensorSpec([1] if kind == "string" else [1, None, None, 3], kind)
    signature = tf.function(serve, autograph=False).get_concrete_function(spec)
    tf.saved_model.save(tf.Module(), str(project.folder / "saved_model"), signature)
    project.config.rename(project.folder / "pipeline.config")
    Image.new("L", (20, 10), 51).save(image := project.folder / "grey.png")
    box = {"xmin": 10, "ymin": 0, "xmax": 20, "ymax": 10}
    assert predicted(project.folder, image)[0]["detections"] == [
        {"class_id": 2, "class_name": "square", "score": pytest.approx(0.2), "box": box}
    ]


def test_files_are_decoded_as_training_decodes_them(tmp_path):
    import tensorflow as tf

    from harness.images.photos import read_photo

    Image.fromarray(noise(41, 57)).save(path := tmp_path / "a.jpg")
    assert np.array_equal(read_photo(path, list), tf.io.decode_image(path.read_bytes()))


def test_suppression_class_by_class_equals_the_combined_op():
    from dataclasses import replace

    import tensorflow as tf

    from harness.models.ops.postprocess import Postprocessor, suppress_class_by_class

    random = np.random.RandomState(0)
    corners = random.uniform(-0.3, 1.1, (1, 300, 1, 2))
    boxes = np.float32(
        np.concatenate([corners, corners + random.uniform(0.1, 0.4, corners.shape)], -1)
    )
    logits = np.float32(random.normal([0, 0, -3, -9], 1, (1, 300, 4)))
    combined = Postprocessor(
        to_scores=tf.sigmoid, score_threshold=0.3, iou_threshold=0.3, max_per_class=12, max_total=30
    )
    wanted = combined(boxes, logits)
    assert 12 < len(wanted[0].unpadded()) < 24
    given = replace(combined, suppress=suppress_class_by_class)(boxes, logits)
    np.testing.assert_equal(given.numpy().columns(), wanted.numpy().columns())
