"""Every model family against the numbers that the OD API computed."""

import runpy
import shutil
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
import tensorflow as tf

from harness.inputs.batch import Batch
from harness.inputs.preprocess import Preprocessor
from harness.models.build import build_model
from harness.models.layers import INFERENCE, Mode
from harness.models.weights.loading import load_for_fine_tuning
from harness.rules import engine
from harness.rules.context import LintOptions
from harness.structures import Instances
from tests.support import SHARED, codes, grave, read_table, shared_cases

pytestmark = pytest.mark.tensorflow

MODELS = SHARED / "reference/models"


@pytest.fixture(
    scope="module", params=shared_cases(lambda: sorted(p.name for p in MODELS.iterdir()))
)
def case(request, tmp_path_factory):
    folder, scratch = MODELS / request.param, tmp_path_factory.mktemp("reference")
    runpy.run_path(str(SHARED / "reference/make_checkpoint.py"))["write_checkpoint"](
        folder, scratch / "ckpt-1"
    )
    overrides = [
        f"train_config.fine_tune_checkpoint={scratch}/ckpt-1",
        "train_config.fine_tune_checkpoint_type=full",
    ]
    if is_two_stage := request.param.startswith("faster_rcnn"):
        # The reference samples as training does, with batch norm as in inference.
        overrides.append("model.faster_rcnn.feature_extractor.batch_norm_trainable=false")
    checked = engine.check(engine.load(folder / "pipeline.config", overrides), LintOptions())
    assert set(codes(grave(checked.findings))) == {"path-not-found"}  # of its records
    config = checked.context.document.message
    model = build_model(config)
    assert load_for_fine_tuning(model, config.train_config).endswith("none starts fresh")
    shutil.rmtree(scratch)

    expected = dict(np.load(folder / "expected.npz"))
    # Our crop is continuous at the map's edge, as the OD API's matmul one is.
    expected |= {
        name.removeprefix("matmul_crop/"): a for name, a in expected.items() if "matmul" in name
    }
    image, true_size = Preprocessor.for_config(config)(expected["image"])
    labels = np.int32(expected["groundtruth_labels"])
    truth = Instances(
        boxes=expected["preprocessed_boxes"], classes=labels, weights=tf.ones(len(labels))
    )
    batch = tf.nest.map_structure(lambda t: tf.constant(t)[None], Batch(image, true_size, truth))
    return SimpleNamespace(
        name=request.param, model=model, batch=batch, expected=expected, is_two_stage=is_two_stage
    )


def assert_close(actual, expected):
    actual = np.reshape(actual, expected.shape)
    np.testing.assert_allclose(actual, expected, rtol=0, atol=1e-4 * np.abs(expected).max())


def row_order(actual, expected):
    """Near-equal scores may swap places, so rows are paired by their values."""
    assert len(actual) == len(expected)
    return np.abs(expected[:, None] - actual).max(-1).argmin(-1)


def check_two_stages(case):
    expected, batch = case.expected, case.batch
    anchors, first, proposals, second = case.model.predict(
        batch.images, batch.true_sizes, INFERENCE
    )
    assert_close(anchors, expected["anchors"])
    assert_close(first.box_codes, expected["rpn_box_encodings"])
    assert_close(first.class_logits, expected["rpn_objectness_predictions_with_background"])
    count, boxes = expected["num_proposals"].item(), proposals.boxes[proposals.is_real].numpy()
    order = row_order(boxes, expected["proposal_boxes"][0, :count])
    assert_close(boxes[order], expected["proposal_boxes"][0, :count])
    assert_close(second.box_codes.numpy()[0, order], expected["refined_box_encodings"][:count])
    assert_close(
        second.class_logits.numpy()[0, order], expected["class_predictions_with_background"][:count]
    )

    in_pixels = batch.instances.boxes * np.float32(np.tile(batch.images.shape[1:3], 2))
    truth = replace(batch.instances, boxes=in_pixels)
    anchors, _, proposals, _ = case.model.predict(batch.images, batch.true_sizes, Mode(True), truth)
    assert_close(anchors, expected["train/anchors"])
    boxes = proposals.boxes[proposals.is_real].numpy()
    wanted = expected["train/proposal_boxes"][0, : expected["train/num_proposals"].item()]
    assert_close(boxes[row_order(boxes, wanted)], wanted)


def check_one_stage(case):
    raw, anchors = case.model.predict(case.batch.images, INFERENCE)
    assert_close(anchors, case.expected["anchors"])
    assert_close(raw.box_codes, case.expected["box_encodings"])
    assert_close(raw.class_logits, case.expected["class_predictions_with_background"])
    matches = case.model.loss.match(case.batch.instances, anchors).numpy()
    assert matches.tolist() == case.expected["anchor_matches"].tolist()


def test_the_input_the_anchors_and_the_raw_outputs(case):
    assert_close(case.batch.images, case.expected["preprocessed_image"])
    assert (
        case.batch.true_sizes.numpy().tolist() == case.expected["true_image_shape"][:, :2].tolist()
    )
    (check_two_stages if case.is_two_stage else check_one_stage)(case)


def test_each_loss(case):
    for scope, mode in {
        "Loss/": INFERENCE,
        **({"train/Loss/": Mode(True)} if case.is_two_stage else {}),
    }.items():
        losses = case.model.assess(case.batch, mode).terms
        losses["regularization_loss"] = case.model.regularization_loss()
        assert {scope + name for name in losses} == {
            n for n in case.expected if n.startswith(scope)
        }
        for name, loss in losses.items():
            assert_close(loss, case.expected[scope + name])


def test_the_detections(case):
    found = case.model.detect(case.batch.images, case.batch.true_sizes)
    found = found.numpy()[0].unpadded()
    count = len(found)
    assert count == case.expected["num_detections"].item()
    rows = np.column_stack([found.boxes, found.scores, found.classes - 1])
    names = "detection_boxes", "detection_scores", "detection_classes"
    expected = np.column_stack([case.expected[name][0] for name in names])[:count]
    np.testing.assert_allclose(rows[row_order(rows, expected)], expected, atol=1e-4)


def test_the_same_variables_with_the_same_decay(case):
    with tf.GradientTape() as tape:
        loss = case.model.regularization_loss()
    variables = list(case.model.variables().values())
    gradients = tape.gradient(loss, variables, unconnected_gradients="zero")
    ours = [
        (str(v.shape.as_list()).replace(" ", ""), f"{np.abs(g).sum() / np.abs(v).sum() / 2:.3g}")
        for v, g in zip(variables, gradients, strict=True)
    ]
    rows = read_table(f"reference/models/{case.name}/variables.tsv")
    # EfficientNet's top_bn is never run and has no decay, so we leave it out.
    rows = [row for row in rows if row["shape"] != "[]" and not row["name"].startswith("top_bn")]
    assert sorted(ours) == sorted((row["shape"], f"{float(row['l2']):.3g}") for row in rows)
