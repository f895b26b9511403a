"""A tiny DETR from transformers, through every command. tests/reference/ holds its numbers."""

import json

import numpy as np
import pytest
import tensorflow as tf
from safetensors.numpy import load_file, save_file

import harness
from harness.config import messages
from harness.config.checkpoint_kinds import has_timm_backbone
from harness.findings.finding import HarnessError
from harness.findings.reporter import SILENT
from harness.inputs.preprocess import Batch
from harness.models.build import build_model
from harness.models.layers import Mode
from harness.models.weights.loading import load_for_fine_tuning
from harness.records.example import IMAGE_KEY
from harness.runs.provenance import Provenance
from harness.runtime.devices import Devices
from harness.specs.architectures import published_model
from harness.specs.published import open_published
from harness.structures import Instances
from harness.tuning import checks
from tests.reference.detr.saved import write_tiny
from tests.support import Project, example, needs_bfloat16, run, slow
from tests.training.support import weights_of

pytestmark = pytest.mark.tensorflow

HEAD = "class_labels_classifier"


def started(folder, **changes):
    """A project whose classes are circle, square and triangle, with init's config."""
    folder.mkdir(exist_ok=True)
    project = Project(folder)
    harness.init(
        folder / "train.record",
        pretrained=write_tiny(folder / "saved", **changes),
        label_map=folder / "labels.pbtxt",
        out=project.config,
        image_size=(64, 96),
        epochs=1,
        overwrite=True,
        reporter=SILENT,
    )
    return project


def fine_tuned(project, *overrides):
    job = project.job(*overrides)
    model = build_model(job.config)
    return model, load_for_fine_tuning(
        model, job.config.train_config, Provenance.of(job.source, "")
    )


def test_a_class_keeps_its_head_by_name(tmp_path):
    model, said = fine_tuned(started(tmp_path))
    assert "2 classes matched by name" in said and 'fresh: class "triangle"' in said
    theirs = load_file(tmp_path / "saved/model.safetensors")
    kernel = model.variables()["class_head/kernel"].numpy()
    # Their rows are Square, kite, circle and the background.
    np.testing.assert_array_equal(kernel[:, :3].T, theirs[f"{HEAD}.weight"][[3, 2, 0]])


def test_with_no_name_in_common_each_class_starts_as_any_object(tmp_path):
    model, _ = fine_tuned(started(tmp_path, id2label=dict(enumerate("abc"))))
    theirs = load_file(tmp_path / "saved/model.safetensors")[f"{HEAD}.weight"]
    expected = [theirs[3], *[theirs[:3].mean(0)] * 3]
    np.testing.assert_allclose(
        model.variables()["class_head/kernel"].numpy().T, expected, atol=1e-6
    )


def test_weights_of_another_network_are_refused(tmp_path):
    project, path = started(tmp_path), tmp_path / "saved/model.safetensors"
    with pytest.raises(HarnessError) as raised:  # No shape shows this one.
        fine_tuned(project, "model.detr.decoder.num_heads=2")
    assert raised.value.findings[0].details == ("fix: set decoder.num_heads: 4",)
    save_file(load_file(path) | {"model.adapter.weight": np.zeros(1, "float32")}, path)
    with pytest.raises(HarnessError) as raised:
        fine_tuned(project)
    assert "model.adapter.weight" in raised.value.findings[0].details[0]


def test_a_nan_stays_with_its_image_and_an_empty_image_is_sound(tmp_path):
    model, _ = fine_tuned(started(tmp_path))
    images = np.ones((3, 64, 96, 3), "float32")
    classes = tf.constant([[1], [2], [0]])
    boxes = tf.constant([[[0.1, 0.1, 0.5, 0.5]], [[0.1, 0.1, np.nan, 0.5]], [[0.0] * 4]])
    instances = Instances(boxes=boxes, classes=classes, weights=tf.cast(classes > 0, tf.float32))
    batch = Batch(tf.constant(images), tf.constant([[64, 96]] * 3), instances)
    by_image = model.assess(batch, Mode(training=True)).by_image
    assert np.isfinite(by_image).tolist() == [True, False, True]
    alone = model.assess(batch.rows(slice(1)), Mode(training=True)).terms
    assert float(sum(alone.values())) == pytest.approx(float(by_image[0]), rel=1e-5)


def test_weights_saved_with_a_pad_size_give_fractions_of_the_padded_input(tmp_path):
    sizes = {"size": {"max_height": 64, "max_width": 64}, "pad_size": {"height": 64, "width": 64}}
    published = open_published(str(write_tiny(tmp_path, sizes) / "model.safetensors"))
    (config := messages.Pipeline()).model.CopyFrom(published_model(published))
    model, inputs = build_model(config), (tf.ones([1, 64, 64, 3]), tf.constant([[32, 64]]), Mode())
    scaled = model.predict(*inputs).boxes
    model.config.boxes_span_padding = False
    np.testing.assert_allclose(scaled, model.predict(*inputs).boxes * [1, 2, 1, 2])


@slow
def test_it_prelabels_with_no_training(tmp_path):
    (photo := tmp_path / "a.jpg").write_bytes(example(0)[IMAGE_KEY][0])
    words = "--to=coco", "--out", tmp_path / "out", "--min_score=0"
    outcome = run("predict", "--model", write_tiny(tmp_path / "saved"), photo, *words)
    assert outcome.code == 0, outcome.err
    [written] = (json.loads(path.read_text()) for path in (tmp_path / "out").rglob("*.json"))
    assert [each["name"] for each in written["categories"]] == ["Square", "kite", "circle"]
    assert len(written["annotations"]) == 6  # one for each query


@slow
def test_it_trains_is_reported_exported_and_fine_tuned_again(tmp_path):
    project = started(tmp_path)
    assert (outcome := project.train("--gpus=2")).code == 0, outcome.err
    assert "num_heads was 4" in project.train("--set=model.detr.decoder.num_heads=2").err
    assert (outcome := run("report", project.run_folder)).code == 0, outcome.err

    out = tmp_path / "exported"  # Export itself holds each file to the checkpoint's detections.
    outcome = run(
        "export", "--model_dir", project.run_folder, "--out", out, "--onnx", "--tflite=float"
    )
    assert outcome.code == 0, outcome.err
    assert {"model.onnx", "model.tflite", "saved_model"} <= {path.name for path in out.iterdir()}

    labels = tmp_path / "labels.pbtxt"
    labels.write_text(labels.read_text() + '\nitem { id: 4 name: "star" }')
    again = {"label_map": labels, "out": project.config, "overwrite": True, "reporter": SILENT}
    harness.init(tmp_path / "train.record", checkpoint=project.run_folder, **again)
    model, said = fine_tuned(project)
    before = tf.train.load_variable(str(project.run_folder), "model/class_head/kernel")
    np.testing.assert_array_equal(model.variables()["class_head/kernel"][:, :4], before)
    assert 'fresh: class "star"' in said
    assert model.config.image_resizer.fixed_shape_resizer.width == 96
    assert has_timm_backbone(project.run_folder / "ckpt-6")  # for an SSD that takes its backbone


@slow
def test_a_resumed_run_is_the_unbroken_one_and_takes_more_epochs(tmp_path):
    whole, resumed = (started(tmp_path / name) for name in "ab")
    words = "--set=model.detr.dropout=0.1", "--checkpoint_every_n=3", "--eval_every=0"
    assert whole.train(*words).code == resumed.train(*words).code == 0
    for path in resumed.run_folder.glob("ckpt-6.*"):
        path.unlink()
    assert "resuming at step 3" in resumed.train(*words).err
    np.testing.assert_array_equal(weights_of(whole), weights_of(resumed))
    assert resumed.train(*words, "--epochs=2").code == 0
    assert max(resumed.losses()) == 12


@slow
def test_xla_trains_it_and_onnx_takes_images_of_free_sizes(tmp_path):
    project = started(tmp_path)
    assert (outcome := project.train("--xla", "--steps=2")).code == 0, outcome.err
    resizer = "keep_aspect_ratio_resizer { min_dimension: 64 max_dimension: 96 }"
    words = (
        "--out",
        tmp_path / "exported",
        "--onnx",
        f"--set=model.detr.image_resizer={{{resizer}}}",
    )
    outcome = run("export", "--model_dir", project.run_folder, *words)
    assert outcome.code == 0, outcome.err


@slow
@needs_bfloat16
def test_it_passes_the_self_test_in_each_precision(tmp_path):
    found = checks.check_model(
        "detr", Devices(2, on_gpu=False), tmp_path, ["float32", "bfloat16", "float16"]
    )
    assert [check for check in found if check.result != "passed"] == []
