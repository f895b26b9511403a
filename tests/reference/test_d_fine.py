"""D-FINE's outputs beside those of transformers, and its loss beside its authors'."""

import numpy as np
import pytest
import tensorflow as tf

from harness.config import messages
from harness.inputs.preprocess import Batch
from harness.models.architectures.d_fine.build import build
from harness.models.architectures.d_fine.weights import NAMES
from harness.models.layers import LayerOptions, Mode
from harness.models.ops.set_prediction import to_corners
from harness.models.weights.loading import load_published
from harness.specs.architectures import published_model
from harness.specs.architectures.d_fine import DFineSpec
from harness.specs.published import open_published
from harness.structures import Instances
from harness.training.selection import paces
from tests.reference.d_fine import saved, seeded

pytestmark = pytest.mark.tensorflow

TERMS = {
    "vfl": "classification",
    "bbox": "localization",
    "giou": "giou",
    "fgl": "distribution",
    "ddf": "distillation",
}


def slow(*layouts):
    return [pytest.param(layout, marks=pytest.mark.slow) for layout in layouts]


class SeededNoise(Mode):
    def uniform(self, name, shape, dtype=tf.float32):
        return tf.constant(seeded.noise(int(shape[0])))


def loaded(weights, **options):
    published = open_published(weights)
    model = build(DFineSpec(published_model(published)), LayerOptions(**options), timm=False)
    model.make_variables(3)
    load_published(model, published)
    return model


def batch(rows=3):
    classes, boxes = np.zeros([3, rows], np.int32), np.zeros([3, rows, 4], np.float32)
    for image, (labels, centred) in enumerate(seeded.OBJECTS[:2]):
        classes[image, : len(labels)], boxes[image, : len(labels)] = np.add(labels, 1), centred
    instances = Instances(
        boxes=to_corners(boxes), classes=tf.constant(classes), weights=tf.cast(classes > 0, "float")
    )
    return Batch(tf.constant(seeded.images(3)), tf.constant([seeded.SIZE] * 3), instances)


def assert_same_outputs(model, layout):
    last = model.predict(tf.constant(seeded.images(1)))
    ours, theirs = (
        np.concatenate([last.boxes, last.logits], 2)[0],
        saved.described(layout)["outputs"],
    )
    # Rounding can swap two queries whose proposals score alike.
    gaps = np.abs(ours[:, None] - theirs).max(2)
    assert max(gaps.min(0).max(), gaps.min(1).max()) < 1e-3
    assert (np.diag(gaps) < 1e-3).mean() > 0.9


@pytest.mark.parametrize("layout", ["tiny", *slow("nano", "small", "medium", "large")])
def test_outputs_are_those_of_transformers(layout, tmp_path):
    assert_same_outputs(loaded(saved.write(tmp_path, layout)), layout)


def test_newer_keys_tied_copies_and_a_frozen_backbone_give_the_same_outputs(tmp_path):
    renames = {"out_proj": "o_proj", "fc1": "mlp.layers.0", "fc2": "mlp.layers.1"}
    renames |= {"model.encoder.encoder.": "model.encoder.aifi.", "model.decoder.class_": "class_"}
    stored = saved.tensors("tiny")
    for old, new in renames.items():
        stored = {key.replace(old, new): values for key, values in stored.items()}
    copies = [key for key in stored if key.startswith("model.decoder.bbox_embed")]
    stored |= {key.removeprefix("model.decoder."): stored[key] for key in copies}
    model = loaded(saved.write(tmp_path, stored=stored, freeze_backbone_batch_norms=True))
    assert_same_outputs(model, "tiny")
    trained = [name for name, variable in model.variables().items() if variable.trainable]
    assert not [name for name in trained if "/normalization/" in name]
    # The recipe's group for them must still be accepted.
    group = {"variables": ["backbone/.*/(gamma|beta)$"], "learning_rate_factor": 0.5}
    assert (0.5, 0) in paces(model, messages.HarnessConfig(parameter_groups=[group])).values()


def assert_same_terms(ours, theirs, tolerance):
    expected = {
        f"{'denoising_' * name.endswith('_dn')}{TERMS[name.removesuffix('_dn')]}_loss": value
        for name, value in theirs.items()
    }
    assert {name: float(term) for name, term in ours.items()} == pytest.approx(expected, tolerance)


def test_each_term_is_the_authors_on_a_batchs_own_statistics(tmp_path):
    model = loaded(saved.write(tmp_path), trains_on_cpu=True)
    terms = model.assess(batch(), SeededNoise(training=True)).terms
    assert_same_terms(terms, saved.described("tiny")["live_terms"], 1e-3)


@pytest.mark.parametrize("layout", ["tiny", *slow("nano")])
def test_each_term_and_gradient_is_the_authors(layout, tmp_path):
    model = loaded(saved.write(tmp_path, layout), freeze_batch_norm=True)
    variables = {name: one for name, one in model.variables().items() if one.trainable}
    with tf.GradientTape() as tape:
        # With this much padding, the tiny one has idle denoising slots.
        terms = model.assess(batch(rows=11), SeededNoise(training=True)).terms
        total = tf.add_n(list(terms.values()))
    theirs = saved.described(layout)
    assert_same_terms(terms, theirs["terms"], 1e-4)

    whole = np.linalg.norm([length for length, _ in theirs["gradients"].values()])
    for name, gradient in tape.gradient(total, variables).items():
        key = NAMES.transformers_keys(name)[0]
        # Each of our entries is numbered as theirs is, whatever the order of their axes.
        numbers = np.arange(np.prod(shape := theirs["drawn"][key])).reshape(shape)
        as_stored = np.zeros(numbers.size, np.float32)
        as_stored[NAMES.from_transformers(name, numbers)] = gradient
        summary = theirs["gradients"].get(key, [0, 0])
        ours = seeded.summary(key, as_stored.reshape(shape))
        # That of a single number is a long sum, which mostly cancels.
        tolerance = (summary[0] + 1e-4 * whole) * (2e-3 if numbers.size > 1 else 2e-2)
        assert ours == pytest.approx(summary, abs=tolerance), name
