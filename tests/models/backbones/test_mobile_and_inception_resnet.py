"""What the reference cases leave out: other widths, other variants, and other checkpoints."""

import json

import pytest
import tensorflow as tf

from harness.models.backbones import BackboneOptions, build_backbone, run
from harness.models.build import build_model
from harness.models.layers import INFERENCE, LayerOptions, LayerStore
from harness.models.weights.readers import StoredWeights
from harness.models.weights.tf2_keys import names_by_key
from harness.specs.backbones import EXTRACTORS
from tests.model_blocks import PLAIN_SSD
from tests.models.weights.test_weights import refusal, saved, tuned, write
from tests.support import needs_shared, read_table, slow, small_config

pytestmark = pytest.mark.tensorflow

TYPE = "model.ssd.feature_extractor.type="


def test_the_other_mobilenet_v3_is_named(tmp_path):
    small, large = (
        build_model(small_config(PLAIN_SSD, f"{TYPE}ssd_mobilenet_v3_{variant}"))
        for variant in ("small", "large")
    )
    said = refusal(tuned, large, saved(tmp_path, small), "detection")
    assert 'set feature_extractor.type: "ssd_mobilenet_v3_small"' in said


@slow
@pytest.mark.parametrize("variant", ["CPU", "DSP", "EdgeTPU", "GPU"])
def test_each_mobiledet_gives_model_gardens_maps(variant):
    garden = pytest.importorskip("official.vision.modeling.backbones.mobiledet")
    store, extractor = LayerStore(LayerOptions()), EXTRACTORS[f"ssd_mobiledet_{variant.lower()}"]
    backbone = build_backbone(BackboneOptions(extractor=extractor, store=store, unused_store=store))
    images = tf.random.stateless_uniform([1, 64, 64, 3], (0, 0))
    run(backbone, images, INFERENCE)
    theirs = garden.MobileDet(f"MobileDet{variant}", norm_epsilon=0.01)
    kernels = [
        [v for v in all_ if v.shape.rank == 4]
        for all_ in (store.variables.values(), theirs.weights)
    ]
    for own, other in zip(*kernels, strict=True):
        other.assign(own)
    level = 4 if variant == "DSP" else 5  # Its last level lacks a shortcut that the OD API has.
    ours, expected = run(backbone, images, INFERENCE)[level], theirs(images)[str(level)]
    assert tf.reduce_max(tf.abs(ours - expected)) < 1e-4 * tf.reduce_max(tf.abs(expected))


def test_slims_inception_resnet_classifier_numbers_its_last_blocks_otherwise(tmp_path):
    key = "InceptionResnetV2/Repeat_2/block8_3/Conv2d_1x1/biases"
    prefix = write(tmp_path / "model.ckpt", {key: tf.zeros(2080)})
    stored = StoredWeights(str(prefix), EXTRACTORS["faster_rcnn_inception_resnet_v2"])
    assert stored.key_of("block8_3/Conv2d_1x1/bias") == key


@needs_shared
def test_keras_keys_lead_to_inception_resnets_layers_in_the_order_of_their_numbers():
    """Keras numbered them as they were made, which is also the order in which we make them."""
    rows = read_table("reference/models_next/mask_rcnn_inception_resnet_v2/variables.tsv")
    names = names_by_key({row["key"]: json.loads(row["shape"]) for row in rows})
    store, extractor = (
        LayerStore(LayerOptions()),
        EXTRACTORS["faster_rcnn_inception_resnet_v2_keras"],
    )
    build_backbone(BackboneOptions(extractor=extractor, store=store, unused_store=store))
    norms = [name for name in store._layers if name.endswith("/BatchNorm")]
    ours = {row["name"]: names.get(row["key"]) for row in rows}
    assert len(norms) == 204
    for number, norm in enumerate(norms[:-1]):
        end = f"_{number}" if number else ""
        assert ours[f"freezable_batch_norm{end}/beta"] == f"{norm}/beta"
        assert ours[f"conv2d{end}/kernel"] == norm.replace("BatchNorm", "kernel")
