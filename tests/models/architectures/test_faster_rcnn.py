from dataclasses import replace

import numpy as np
import pytest
import tensorflow as tf

from harness.inputs.loading import Loader
from harness.inputs.preprocess import Preprocessor
from harness.models.architectures.faster_rcnn.first_stage import BalancedSampler, is_used
from harness.models.architectures.faster_rcnn.second_stage import crop_features
from harness.models.build import build_model
from harness.models.heads import RawOutputs
from harness.models.layers import INFERENCE, Mode
from tests.model_blocks import FASTER_RCNN_C4, FASTER_RCNN_FPN
from tests.support import one_box, small_config

pytestmark = pytest.mark.tensorflow


@pytest.mark.parametrize(
    ("positives", "negatives", "expected"),
    [(10, 20, (2, 6)), (1, 20, (1, 7)), (10, 3, (2, 3)), (0, 0, (0, 0))],
)
def test_the_sampler_caps_positives_and_fills_with_negatives(positives, negatives, expected):
    kinds = np.int32([[1] * positives + [-1] * negatives + [0] * (40 - positives - negatives)])
    seen = set()
    for position in range(30):
        luck = Mode(True, (0, position)).uniform("test", kinds.shape, tf.float64)
        drawn, is_real = BalancedSampler(8, 0.25)(kinds > 0, kinds < 0, luck)
        places = drawn[is_real].numpy()
        assert [(kinds[0, places] == kind).sum() for kind in (1, -1, 0)] == [*expected, 0]
        seen.update(places)
    assert len(seen) == positives + negatives


@pytest.mark.parametrize(("value", "notes"), [("true", ["field-changed"]), ("false", [])])
def test_lint_says_that_the_static_sampler_would_fill_a_short_sample(project, value, notes):
    setting = f"model.faster_rcnn.use_static_balanced_label_sampler={value}"
    findings = project.lint(FASTER_RCNN_C4, setting)
    assert [finding.code for finding in findings if "static sampler" in str(finding)] == notes


def test_a_crop_is_aligned_at_its_corners_and_right_at_the_edge():
    ramp = tf.reshape(tf.range(14.0 * 17), [2, 7, 17, 1])
    crops = crop_features(
        [ramp], tf.constant([[[0.0, 0.5, 1.0, 1.0]]] * 2), tf.constant([99, 99]), 2
    )
    np.testing.assert_allclose(
        crops[..., 0], [[[8, 16], [110, 118]], [[127, 135], [229, 237]]], atol=1e-3
    )


def test_a_box_is_cropped_from_the_level_for_its_size():
    maps = [tf.fill([1, 4, 4, 1], float(level)) for level in range(2, 7)]
    boxes = tf.constant(
        [[[0, 0, side / 1000, side / 1000] for side in (230, 0, 220, 999, 60)]], tf.float32
    )
    crops = crop_features(maps, boxes, tf.constant([1000, 1000]), 1)
    assert crops.numpy().ravel().tolist() == [5, 2, 4, 6, 3]


@pytest.mark.parametrize("block", [FASTER_RCNN_C4, FASTER_RCNN_FPN], ids=["c4", "fpn"])
def test_a_padded_batch_gives_the_mean_of_its_images_and_no_proposal_in_the_padding(project, block):
    empty = {key: [] for key in ("xmin", "xmax", "ymin", "ymax", "text")}
    project.write_train({2: one_box(2, **empty)})
    job = project.job(block, "model.faster_rcnn.first_stage_minibatch_size=9999")
    model, loader = (
        build_model(job.config),
        Loader(job.train_data, Preprocessor.for_config(job.config), 3),
    )
    together, *alone = (loader.load(loader.plan(ids)).batch for ids in ([0, 1, 2], [0], [1], [2]))
    assert together.true_sizes.numpy().min() < 128

    singly = [model.assess(batch, INFERENCE).terms for batch in alone]
    for name, loss in model.assess(together, INFERENCE).terms.items():
        assert float(loss) == pytest.approx(np.mean([losses[name] for losses in singly]), rel=1e-3)
    proposals = model.predict(together.images, together.true_sizes, INFERENCE).proposals
    assert (proposals.boxes[..., 2:].numpy() <= together.true_sizes.numpy()[:, None]).all()


def test_an_image_smaller_than_every_anchor_still_gives_finite_losses(project):
    settings = (
        "clip_anchors_to_image=false",
        "first_stage_anchor_generator.grid_anchor_generator.scales=4",
    )
    project.write_train(count=1)  # too few boxes for lint to judge the anchors by
    job = project.job(FASTER_RCNN_C4, *(f"model.faster_rcnn.{text}" for text in settings))
    loader = Loader(job.train_data, Preprocessor.for_config(job.config), 1)
    losses = build_model(job.config).assess(loader.load(loader.plan([0])).batch, Mode(True)).terms
    assert np.isfinite(list(losses.values())).all()


def test_an_anchor_that_is_left_out_is_as_if_it_were_not_there(project):
    job = project.job(FASTER_RCNN_C4, "model.faster_rcnn.clip_anchors_to_image=false")
    loader = Loader(job.train_data, Preprocessor.for_config(job.config), 3)
    model, batch, mode = (
        build_model(job.config),
        loader.load(loader.plan([0, 1, 2])).batch,
        Mode(True, (1, 2)),
    )
    stage = replace(model.first_stage, sampler=BalancedSampler(12, 0.5))
    raw, anchors = stage.predict(batch.images, model.features(batch.images, mode), mode)
    noise = np.random.default_rng(0)
    raw = RawOutputs(*(tf.constant(noise.normal(size=values.shape), tf.float32) for values in raw))
    used = is_used(anchors).numpy()
    assert 12 < used.sum() < len(used)
    boxes = batch.instances.boxes.numpy() * 128
    boxes[0, 0] = 0, 0, 1, 1  # It overlaps no anchor in use, and so claims the first of them.
    truth = replace(batch.instances, boxes=tf.constant(boxes))

    def results(raw, anchors):
        return stage.losses(raw, anchors, truth, mode), stage.propose(
            raw, anchors, batch.true_sizes
        )

    fewer = RawOutputs(*(tf.boolean_mask(values, used, axis=1) for values in raw))
    both = results(raw, anchors), results(fewer, anchors[used])
    tf.nest.map_structure(np.testing.assert_array_equal, *both)


def test_one_box_for_all_classes():
    predictor = "model.faster_rcnn.second_stage_box_predictor.mask_rcnn_box_predictor"
    shared = f"{predictor}.share_box_across_classes=true"
    assert build_model(small_config(FASTER_RCNN_FPN, shared)).variables()[
        "BoxEncodingPredictor_dense/bias"
    ].shape == [4]
