"""Each option of the model block does what it says."""

import numpy as np
import pytest
import tensorflow as tf
import tf_keras

from harness.models.backbones import run
from harness.models.build import build_model
from harness.models.layers import INFERENCE, Mode, conv_style, dropout
from harness.models.ops.anchors import Anchors, build_anchors
from harness.specs.anchors import multiscale_layout
from harness.specs.backbones import EXTRACTORS, extractor_of
from tests.model_blocks import EFFICIENTDET, FASTER_RCNN_C4, FASTER_RCNN_FPN, PLAIN_SSD
from tests.support import small_config

pytestmark = pytest.mark.tensorflow

EXTRACTOR = "feature_extractor."
PREDICTOR = "box_predictor.weight_shared_convolutional_box_predictor."


def build(*overrides, seed=0):
    return build_model(small_config(*(f"model.ssd.{o}" for o in overrides)), seed)


def images(height=64, width=64, channels=3):
    return tf.random.stateless_uniform([2, height, width, channels], [0, 0], -1, 1)


def decayed(model):
    trainable = {name: v for name, v in model.variables().items() if v.trainable}
    with tf.GradientTape() as tape:
        loss = model.regularization_loss()
    return {name for name, g in tape.gradient(loss, trainable).items() if g is not None}


def test_the_seed_decides_the_first_weights():
    first, again, other = (build(seed=seed).variables() for seed in (1, 1, 2))
    assert all(np.array_equal(first[name], again[name]) for name in first)
    assert not np.array_equal(first["Conv1/kernel"], other["Conv1/kernel"])
    assert not np.array_equal(first["block_7_expand/kernel"], first["block_8_expand/kernel"])


@pytest.mark.parametrize(
    ("override", "shapes"),
    [
        (
            "add_background_class=true",
            {"ClassPredictor/bias": [8], "Conv_1/kernel": [1, 1, 32, 128]},
        ),
        ("add_background_class=false", {"ClassPredictor/bias": [6]}),
        (
            "image_resizer.fixed_shape_resizer.convert_to_grayscale=true",
            {"Conv1/kernel": [3, 3, 1, 8]},
        ),
        (EXTRACTOR + "min_depth=24", {"Conv1/kernel": [3, 3, 3, 24], "projection_1/bias": [24]}),
        (
            EXTRACTOR + "use_depthwise=true",
            {"smoothing_1_depthwise_conv/pointwise_kernel": [1, 1, 8, 8]},
        ),
        (
            EXTRACTOR + "conv_hyperparams.force_use_bias=true",
            {"smoothing_1_conv/bias": [8], "Conv1/bias": None},
        ),
        (
            PREDICTOR + "share_prediction_tower=true",
            {"PredictionTower/conv2d_0/kernel": [3, 3, 8, 8]},
        ),
        (
            PREDICTOR + "conv_hyperparams={}",
            {
                "ClassPredictionTower/conv2d_0/bias": [8],
                "ClassPredictionTower/conv2d_0/BatchNorm/feature_0/beta": None,
            },
        ),
    ],
)
def test_options_that_shape_the_variables(override, shapes):
    found = {name: v.shape.as_list() for name, v in build(override).variables().items()}
    assert {name: found.get(name) for name in shapes} == shapes


def test_where_weight_decay_reaches_in_separable_layers():
    separable = PREDICTOR + "use_depthwise=true"
    flags = [f"{PREDICTOR}apply_conv_hyperparams_{to}=true" for to in ("to_heads", "pointwise")]
    plain = decayed(build(separable))
    assert "BoxPredictionTower/conv2d_0/depthwise_kernel" in plain
    assert decayed(build(separable, *flags)) - plain == {
        *(f"{p}Predictor/{k}wise_kernel" for p in ("Box", "Class") for k in ("depth", "point")),
        *(f"{p}PredictionTower/conv2d_0/pointwise_kernel" for p in ("Box", "Class")),
    }


def test_the_backbone_keeps_its_own_hyperparameters_unless_overridden():
    model = build(EXTRACTOR + "override_base_feature_extractor_hyperparams=false")
    model.predict(images(), Mode(training=True))
    variables = model.variables()
    assert np.abs(variables["Conv_1/kernel"]).max() <= 2 * 0.09
    assert variables["bn_Conv1/moving_variance"].numpy() == pytest.approx(1, abs=3.01e-4)


@pytest.mark.parametrize(
    ("kind", "variance"), [("ssd_resnet18_v1_fpn_keras", 1), ("ssd_resnet50_v1_fpn", 2)]
)
def test_a_resnet_starts_as_wide_as_in_keras_or_in_slim(kind, variance):
    model = build(
        f"{EXTRACTOR}type={kind}", EXTRACTOR + "override_base_feature_extractor_hyperparams=false"
    )
    kernel = model.variables()["conv5_block1_2_conv/kernel"].numpy()
    assert kernel.var() * np.prod(kernel.shape[:3]) == pytest.approx(variance, rel=0.05)


@pytest.mark.parametrize("frozen", [True, False])
def test_frozen_batch_norm_keeps_its_statistics_and_still_trains(frozen):
    model = build(f"freeze_batchnorm={str(frozen).lower()}")
    model.predict(images(), Mode(training=True))
    means = [v.numpy() for name, v in model.variables().items() if name.endswith("moving_mean")]
    assert {bool(mean.any()) for mean in means} == {not frozen}
    assert model.variables()["bn_Conv1/gamma"].trainable


@pytest.mark.parametrize(
    ("override", "cells"),
    [("use_explicit_padding=true", 3 * 5 + 2 * 3), ("pad_to_multiple=32", 4 * 6 + 2 * 3)],
)
def test_two_ways_to_take_an_odd_size(override, cells):
    raw, anchors = build(EXTRACTOR + override).predict(images(40, 75), INFERENCE)
    assert raw.box_codes.shape[1] == len(anchors) == 2 * cells


def test_anchors_by_ratio_then_scale_and_centred_only_where_the_stride_divides():
    anchors = Anchors(multiscale_layout(range(3, 4), 1.0, (1.0, 4.0), 2))
    boxes = anchors(images(16, 20), [tf.zeros([1, 2, 3, 1])]).numpy()
    root = 2**0.5
    sizes = [[8, 8], [8 * root, 8 * root], [4, 16], [4 * root, 16 * root]]
    np.testing.assert_allclose(boxes[:4, 2:] - boxes[:4, :2], sizes, rtol=1e-5)
    centres = [[y, x] for y in (4, 12) for x in (0, 8, 16)]
    np.testing.assert_allclose((boxes[::4, 2:] + boxes[::4, :2]) / 2, centres, atol=1e-5)


def style(text):
    config = small_config(f"model.ssd.{EXTRACTOR}conv_hyperparams={{ {text} }}")
    return conv_style(
        config.model.ssd.feature_extractor.conv_hyperparams, extractor_of(config.model)
    )


@pytest.mark.parametrize(
    ("name", "expected"),
    [("NONE", [-1, 9]), ("RELU", [0, 9]), ("RELU_6", [0, 6]), ("SWISH", [-0.269, 8.999])],
)
def test_activations(name, expected):
    values = style(f"activation: {name}").activation(tf.constant([-1.0, 9.0]))
    assert values.numpy() == pytest.approx(expected, abs=1e-3)


@pytest.mark.parametrize(("kind", "expected"), [("l1", 3.5), ("l2", 6.25)])
def test_regularizers(kind, expected):
    regularizer = style(f"regularizer {{ {kind}_regularizer {{ weight: 0.5 }} }}").regularizer
    assert float(regularizer(tf.constant([3.0, -4.0]))) == expected


@pytest.mark.parametrize(
    ("text", "mean", "spread"),
    [
        ("random_normal_initializer { mean: 1 stddev: 0.5 }", 1, 0.5),
        ("truncated_normal_initializer { stddev: 0.5 }", 0, 0.44),
        ("variance_scaling_initializer { factor: 4 }", 0, 0.2),
        ("variance_scaling_initializer { factor: 4 mode: FAN_OUT uniform: true }", 0, 0.1),
    ],
)
def test_initializers(text, mean, spread):
    values = style(f"initializer {{ {text} }}").initializer(seed=0)([100, 400]).numpy()
    assert (values.mean(), values.std()) == pytest.approx((mean, spread), abs=0.01)


@pytest.mark.parametrize(
    ("block", "name", "millions"),
    [
        (PLAIN_SSD, "ssd_mobilenet_v1", 3.23),
        (PLAIN_SSD, "ssd_mobilenet_v2_keras", 2.26),
        (PLAIN_SSD, "ssd_inception_v2", 10.19),
        (FASTER_RCNN_C4, "faster_rcnn_resnet101", 42.61),
        (FASTER_RCNN_FPN, "faster_rcnn_resnet34_fpn_keras", 21.30),
    ],
    ids=lambda value: value if value in EXTRACTORS else "",
)
def test_backbones_have_their_known_sizes(block, name, millions):
    extractor = f"model.{EXTRACTORS[name].architecture}.feature_extractor"
    full_width = [f"{extractor}.depth_multiplier=1"] if name.startswith("ssd") else []
    model = build_model(small_config(block, f"{extractor}.type={name}", *full_width))
    weights = sum(v.shape.num_elements() for v in model.variables(("backbone",)).values())
    assert weights / 1e6 == pytest.approx(millions, abs=0.01)


def test_a_deeper_efficientnet_is_model_gardens_tapped_mid_stack():
    efficientnet_model = pytest.importorskip(
        "official.legacy.image_classification.efficientnet.efficientnet_model"
    )

    theirs = efficientnet_model.EfficientNet.from_name(
        "efficientnet-b2", overrides={"rescale_input": False}
    )
    ours = build_model(
        small_config(
            EFFICIENTDET, "model.ssd.feature_extractor.type=ssd_efficientnet-b2_bifpn_keras"
        )
    )
    weights = {
        v.name.removesuffix(":0"): v for v in theirs.weights if not v.name.startswith("top_bn")
    }
    assert ours.variables(("backbone", "unused_layers")).keys() == weights.keys()
    for name, variable in ours.variables(("backbone", "unused_layers")).items():
        variable.assign(weights[name])
    taps = {3: "stack_2/block_1/add", 4: "stack_4/block_2/add", 5: "stack_6/block_0/project_bn"}
    outputs = {level: theirs.get_layer(name).output for level, name in taps.items()}
    maps = run(ours.backbone, images(), INFERENCE)
    for level, expected in tf_keras.Model(theirs.inputs, outputs)(images()).items():
        np.testing.assert_allclose(maps[level], expected, atol=1e-4 * np.abs(expected).max())


@pytest.mark.parametrize(("method", "weights"), [("sum", 0), ("attention", 12)])
def test_a_bifpn_learns_weights_unless_it_sums(method, weights):
    config = small_config(
        EFFICIENTDET, f"model.ssd.feature_extractor.bifpn.combine_method={method}"
    )
    assert sum("combine_weights" in name for name in build_model(config).variables()) == weights


def test_ssd_anchors_with_their_own_scales_strides_and_offsets():
    text = "num_layers: 1 scales: 0.25 aspect_ratios: 4 reduce_boxes_in_lowest_layer: false"
    text += " height_stride: 10 width_stride: 20 height_offset: 1 width_offset: 2"
    config = small_config(f"model.ssd.anchor_generator.ssd_anchor_generator={{ {text} }}")
    boxes = build_anchors(config.model.ssd.anchor_generator)(
        images(16, 64), [tf.zeros([1, 1, 2, 1])]
    )
    assert boxes.numpy().tolist() == [
        [0, -2, 2, 6],
        [-3, -2, 5, 6],
        [0, 18, 2, 26],
        [-3, 18, 5, 26],
    ]


def test_dropout_follows_the_seed_and_the_position_and_keeps_the_mean():
    layer, ones = dropout("here", 0.25), tf.ones([100, 100])
    first, again, later = (layer(ones, Mode(True, (1, place))).numpy() for place in (0, 0, 8))
    assert (first == again).all()
    assert (first != later).any()
    assert (first.mean(), (first == 0).mean()) == pytest.approx((1, 0.25), abs=0.02)
    assert layer(ones, INFERENCE) is ones
