"""DETR against numbers that transformers computed. detr/make.py stored them."""

import json

import numpy as np
import pytest
import tensorflow as tf
from matplotlib.cbook import get_sample_data

import harness
from harness.config import messages
from harness.inputs.preprocess import Batch
from harness.models.architectures.detr.weights import NAMES
from harness.models.build import build_model
from harness.models.layers import Mode
from harness.models.ops.set_prediction import to_corners
from harness.models.weights.loading import load_published
from harness.specs.architectures import published_model
from harness.specs.published import open_published, published_source
from harness.structures import Instances
from tests.reference.detr import inputs
from tests.reference.detr.saved import stored, write_tiny
from tests.support import slow

pytestmark = pytest.mark.tensorflow

PHOTOGRAPH = get_sample_data("grace_hopper.jpg", asfileobj=False)


def batch_of(images, truth):
    boxes, classes = np.zeros((len(truth), 4, 4), "float32"), np.zeros((len(truth), 4), "int32")
    for number, (size, labels, centred) in enumerate(truth):
        corners = to_corners(np.float32(centred).reshape(-1, 4)).numpy()
        boxes[number, : len(labels)] = corners * np.tile(np.divide(size, images.shape[1:3]), 2)
        classes[number, : len(labels)] = np.add(labels, 1)
    instances = Instances(boxes=boxes, classes=classes, weights=np.float32(classes > 0))
    sizes = tf.constant([size for size, *_ in truth])
    return Batch(tf.constant(images), sizes, instances.map(tf.constant))


def compare(name, batch, expected):
    """Checks the outputs, the loss terms and every gradient, to the OD API's tolerances."""
    published = open_published(published_source(name))
    config = messages.Pipeline(model=published_model(published))
    config.model.detr.dropout = 0
    config.model.detr.image_resizer.identity_resizer.SetInParent()  # Its inputs may be padded.
    load_published(model := build_model(config, trains_on_cpu=True), published)
    trained = {name: v for name, v in model.variables().items() if v.trainable}

    outputs = model.predict(batch.images, batch.true_sizes, Mode())
    np.testing.assert_allclose(np.roll(outputs.logits[:, 0], -1, -1), expected["logits"], atol=1e-3)
    np.testing.assert_allclose(outputs.boxes[:, 0], expected["boxes"], atol=1e-4)
    with tf.GradientTape() as tape:
        terms = model.assess(batch, Mode(training=True)).terms
        total = tf.add_n(list(terms.values()))
    ours = [terms["classification_loss"], terms["localization_loss"] / 5, terms["giou_loss"] / 2]
    np.testing.assert_allclose([*ours, total], expected["losses"], rtol=1e-5, atol=1e-6)

    theirs = dict(
        zip(
            expected["keys"],
            zip(expected["shapes"], expected["gradients"], strict=True),
            strict=True,
        )
    )
    # Some are 0 but for rounding, such as that of a key's bias.
    rounding = 1e-6 * expected["gradients"][:, 0].max()
    for name, gradient in tape.gradient(total, trained).items():
        [key] = set(NAMES.transformers_keys(name)) & theirs.keys()
        shape, numbers = theirs.pop(key)
        directions = (
            NAMES.from_transformers(name, d) for d in inputs.directions(key, json.loads(shape))
        )
        gradient = np.float64(gradient)
        found = [np.linalg.norm(gradient), *(np.vdot(gradient, each) for each in directions)]
        np.testing.assert_allclose(found, numbers, 0, 2e-2 * numbers[0] + rounding, err_msg=name)
    assert not theirs


def test_a_padded_batch_with_auxiliary_losses(tmp_path):
    batch = batch_of(inputs.tiny_images(), inputs.TINY_BATCH)
    compare(str(write_tiny(tmp_path)), batch, stored("tiny"))


@slow
def test_the_published_weights_on_a_photograph():
    batch = batch_of(inputs.photograph(PHOTOGRAPH), inputs.PHOTOGRAPH_BATCH)
    compare("detr-resnet-50", batch, stored("published"))


@slow
def test_predict_finds_what_transformers_finds_in_the_photograph():
    """The two resize differently, so the boxes are only close."""
    found, expected = harness.load("detr-resnet-50")(PHOTOGRAPH, 0.9), stored("published")
    order = np.argsort(-expected["detected_scores"])
    assert found.names[0] == "person"
    assert found.classes.tolist() == (expected["detected_labels"][order] + 1).tolist()
    np.testing.assert_allclose(found.boxes, expected["detected_boxes"][order], atol=4)
