"""Mask R-CNN against the numbers that the OD API computed."""

from dataclasses import replace

import numpy as np
import pytest
import tensorflow as tf

from harness.inputs.decoding import MaskReader, Origins
from harness.models.architectures.faster_rcnn.mask_stage import crop_masks
from harness.models.architectures.faster_rcnn.second_stage import match_proposals
from harness.models.layers import INFERENCE, Mode
from harness.records.example import serialize
from harness.records.masks import MaskKind
from tests.masks import with_masks
from tests.reference.cases import assert_close, check_variables, load_case, row_order
from tests.reference.test_models import check_two_stages
from tests.support import cases

pytestmark = pytest.mark.tensorflow


@pytest.fixture(
    scope="module", params=cases([], ["mask_rcnn_inception_v2", "mask_rcnn_inception_resnet_v2"])
)
def case(request, tmp_path_factory):
    return load_case(request.param, tmp_path_factory.mktemp("reference"))


def test_the_resized_masks(case):
    stored, wanted = (
        case.expected[n] for n in ("groundtruth_instance_masks", "preprocessed_masks")
    )
    size = tf.constant(stored.shape[1:])
    reader = MaskReader(serialize(with_masks({}, stored)), MaskKind.PNG_MASKS, size)
    origins = Origins.whole(size).resized(case.batch.true_sizes[0], align_corners=False)
    np.testing.assert_array_equal(reader.sample(tf.range(len(stored)) + 1, origins), wanted)


def test_the_first_two_stages_and_the_variables(case):
    check_two_stages(case)
    check_variables(case)


def test_the_detections_and_their_masks(case):
    expected, batch = case.expected, case.batch
    found = case.model.detect(batch.images, batch.true_sizes).numpy()[0].unpadded()
    count = int(expected["num_detections"].item())
    rows = np.column_stack([found.boxes, found.scores, found.classes - 1])
    names = "detection_boxes", "detection_scores", "detection_classes"
    wanted = np.column_stack([expected[name][0] for name in names])[:count]
    order = row_order(rows, wanted)
    np.testing.assert_allclose(rows[order], wanted, atol=1e-4)
    assert_close(found.masks[order], expected["detection_masks"][0, :count])


def test_the_logits_and_targets_of_the_sampled_proposals(case):
    expected, batch, model = case.expected, case.batch, case.model
    scale = np.float32(np.tile(batch.images.shape[1:3], 2))
    truth = replace(batch.instances, boxes=batch.instances.boxes * scale)
    outputs = model.predict(batch.images, batch.true_sizes, Mode(True), truth)
    count, proposals = expected["train/num_proposals"].item(), outputs.proposals
    order = row_order(
        proposals.boxes[0, :count].numpy(), expected["train/proposal_boxes"][0, :count]
    )

    matches = match_proposals(proposals, truth)
    is_positive = (proposals.is_real & (matches >= 0)).numpy()[0]
    assert is_positive[order].tolist() == expected["train/mask_weights"].ravel()[:count].tolist()
    assert not is_positive[model.mask_stage.rows_in_training :].any()
    wanted = expected["train/mask_targets"].reshape(-1, *expected["detection_masks"].shape[2:])
    targets = crop_masks(
        truth.masks, tf.maximum(matches, 0), proposals.boxes / scale, wanted.shape[1:]
    )
    assert_close((targets.numpy()[0] * is_positive[:, None, None])[order], wanted[:count], 1e-3)

    # The OD API's native crop has a fault at the map's edge, and only its losses have a stand-in.
    if case.config.model.faster_rcnn.use_matmul_crop_and_resize:
        logits = model.mask_stage.predict(outputs.second.features, INFERENCE).numpy()[0]
        assert_close(
            logits[order].transpose(0, 3, 1, 2), expected["train/mask_predictions"][:count]
        )


@pytest.mark.parametrize(("scope", "mode"), [("Loss/", INFERENCE), ("train/Loss/", Mode(True))])
def test_each_loss(case, scope, mode):
    losses = case.model.assess(case.batch, mode).terms
    losses["regularization_loss"] = case.model.regularization_loss()
    assert {scope + name for name in losses} == {n for n in case.expected if n.startswith(scope)}
    for name, loss in losses.items():
        assert_close(loss, case.expected[scope + name])
