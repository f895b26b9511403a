"""What the OD API's reference cases leave out."""

from dataclasses import replace

import numpy as np
import pytest
import tensorflow as tf

from benchmarks.placer import described, gpu_kernel, place
from harness.inputs.preprocess import Preprocessor
from harness.models.architectures.faster_rcnn.first_stage import Proposals
from harness.models.architectures.faster_rcnn.mask_stage import build_mask_stage
from harness.models.build import build_model
from harness.models.layers import INFERENCE, LayerOptions, LayerStore, Mode
from harness.models.ops.convolutions import resized_conv
from harness.specs.architectures import architecture_of
from harness.structures import Instances
from tests.masks import HEAD, MASK_RCNN
from tests.support import needs_bfloat16, small_config

pytestmark = pytest.mark.tensorflow


def noise(*shape):
    return tf.random.stateless_normal(shape, (1, len(shape)))


def stage_with(*overrides, policy="float32"):
    store = LayerStore(LayerOptions(policy=policy))
    spec = architecture_of(small_config(*MASK_RCNN, *overrides).model)
    return build_mask_stage(store, spec, 8), store


@pytest.mark.parametrize(("old", "new"), [((4, 3), (15, 9)), ((1, 1), (5, 5)), ((7, 7), (3, 1))])
def test_convolving_first_gives_what_resizing_first_does(old, new):
    features, kernel = noise(2, *old, 5), noise(3, 3, 5, 4)
    resized = tf.raw_ops.ResizeBilinear(images=features, size=new, align_corners=True)
    wanted = tf.nn.conv2d(resized, kernel, 1, "SAME")
    np.testing.assert_allclose(resized_conv(features, kernel, new), wanted, atol=1e-4)


@pytest.mark.parametrize(
    ("setting", "shape", "kernels"),
    [
        ("mask_width=9", (21, 9, 3), [32, 32, 3]),
        ("masks_are_class_agnostic=true", (21, 21, 1), [32, 32, 1]),
        ("mask_prediction_num_conv_layers=1", (21, 21, 3), [3]),
        ("convolve_then_upsample_masks=true", (20, 21, 3), [32, 32, 32, 3]),
        ("conv_hyperparams.batch_norm={}", (21, 21, 3), [32, 32, 3]),
    ],
)
@needs_bfloat16
def test_the_heads_options(setting, shape, kernels):
    stage, store = stage_with(f"{HEAD}.{setting}", policy="mixed_bfloat16")
    logits = stage.predict(tf.cast(noise(2, 3, 4, 3, 8), tf.bfloat16), Mode(True))
    assert (logits.shape, logits.dtype) == ((2, 3, *shape), tf.float32)
    assert [v.shape[-1] for name, v in store.variables.items() if "kernel" in name] == kernels


def test_upsampling_repeats_each_cell():
    layers = (
        f"{HEAD}.mask_prediction_num_conv_layers=1",
        f"{HEAD}.convolve_then_upsample_masks=true",
    )
    stage, _ = stage_with(*layers)
    features = noise(1, 2, 4, 3, 8)
    repeated = tf.repeat(tf.repeat(features, 5, 2), 7, 3)
    np.testing.assert_allclose(*(stage.predict(f, INFERENCE) for f in (features, repeated)))


def test_live_batch_norm_in_the_head_sees_every_sampled_row():
    live = "model.faster_rcnn.feature_extractor.batch_norm_trainable=true"
    assert stage_with(live)[0].rows_in_training == 4
    assert stage_with(live, f"{HEAD}.conv_hyperparams.batch_norm={{}}")[0].rows_in_training == 8


def test_the_loss_is_a_weighted_mean_over_the_batchs_objects_and_each_images_own():
    box, elsewhere = [0, 0, 4, 4], [4, 4, 8, 8]
    truth = Instances(
        boxes=tf.constant([[box, elsewhere], [box, [0] * 4], [[0] * 4] * 2], tf.float32),
        classes=tf.constant([[1, 2], [3, 0], [0, 0]]),
        weights=tf.constant([[1, 3], [1, 0], [0, 0]], tf.float32),
        masks=tf.ones([3, 2, 8, 8], tf.uint8),
    )
    boxes = Proposals(tf.constant([[box, elsewhere]] * 3, tf.float32), tf.fill([3, 2], True))
    logits = tf.broadcast_to([0.0, 1.0, 2.0], [3, 2, 5, 5, 3])
    stage = replace(stage_with()[0], weight=2.0)
    whole, by_image = stage.losses(logits, boxes, truth)
    first, second, third = 2 * np.log1p(np.exp([0, -1, -2]))
    assert float(whole) == pytest.approx((first + 3 * second + third) / 5)
    assert by_image.numpy() == pytest.approx([(first + 3 * second) / 4, third, 0])


@pytest.mark.parametrize("upsamples", ["false", "true"])
def test_the_gradients_stay_on_a_gpu_and_lower_to_hlo_with_static_shapes(upsamples):
    stage, store = stage_with(f"{HEAD}.convolve_then_upsample_masks={upsamples}")

    def gradients(features, boxes, truth):
        with tf.GradientTape() as tape:
            tape.watch(features)
            loss, _ = stage.losses(stage.predict(features, Mode(True)), boxes, truth)
        return tape.gradient(loss, [features, *store.variables.values()])

    truth = Instances(
        boxes=noise(2, 8, 4),
        classes=tf.ones([2, 8], tf.int32),
        weights=tf.ones([2, 8]),
        masks=tf.ones([2, 8, 32, 32], tf.uint8),
    )
    inputs = noise(2, 4, 3, 3, 8), Proposals(noise(2, 4, 4), tf.fill([2, 4], True)), truth
    gradients(*inputs)
    placed = place(tf.function(gradients, autograph=False).get_concrete_function(*inputs))
    assert not (placed.no_kernel or placed.waits or placed.to_host), placed
    compiled = tf.function(gradients, jit_compile=True, autograph=False)
    assert "[<=" not in compiled.experimental_get_compiler_ir(*inputs)(stage="hlo")


def test_evaluation_has_no_op_on_masks_that_a_gpu_lacks():
    config = small_config(*MASK_RCNN)
    model, spec = build_model(config), Preprocessor.for_config(config).batch_spec
    validate = tf.function(lambda batch: model.validate(batch, INFERENCE), autograph=False)
    graph = validate.get_concrete_function(spec).graph.as_graph_def()
    nodes = [*graph.node, *(node for body in graph.library.function for node in body.node_def)]
    on_masks = [node for node in nodes if "uint8" in described(node) and node.op != "Placeholder"]
    assert on_masks and [described(node) for node in on_masks if not gpu_kernel(node)] == []
