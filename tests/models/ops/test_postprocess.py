import math
from dataclasses import replace

import pytest
import tensorflow as tf

from harness.models.ops.postprocess import Postprocessor

pytestmark = pytest.mark.tensorflow

# The image fills the top half of its canvas. Slots: background, class 1, class 2.
CANDIDATES = [
    ([0.0, 0.0, 0.25, 0.5], [9, 0.8, 0]),
    ([0.0, 0.0, 0.25, 0.45], [9, 0.7, 0.3]),  # suppressed in class 1 only
    ([0.6, 0.0, 0.9, 0.5], [9, 0.9, 0]),  # in the padding
    ([0.25, 0.5, 0.75, 1.5], [9, 0.6, 0]),  # reaches past the image
]
PLAIN = Postprocessor(
    to_scores=tf.identity,
    logit_scale=1.0,
    has_background_slot=True,
    score_threshold=0.1,
    iou_threshold=0.5,
    max_per_class=5,
    max_total=5,
)


def detect(**changes):
    boxes, logits = (tf.constant([column], tf.float32) for column in zip(*CANDIDATES, strict=True))
    found = replace(PLAIN, **changes)(boxes[:, :, None] / [0.5, 1, 0.5, 1], logits)
    found = found.numpy()[0].unpadded()
    return found.boxes.tolist(), found.scores.tolist(), found.classes.tolist()


def test_boxes_are_clipped_to_the_image_and_classes_count_from_1():
    boxes, scores, classes = detect()
    assert boxes[:2] == [[0, 0, 0.5, 0.5], [0.5, 0.5, 1, 1]]
    assert (scores, classes) == (pytest.approx([0.8, 0.6, 0.3]), [1, 1, 2])


@pytest.mark.parametrize(
    ("changes", "scores"),
    [
        ({"max_total": 1}, [0.8]),
        ({"max_per_class": 2}, [0.8, 0.3]),  # The box in the padding takes a place.
        ({"score_threshold": 0.5}, [0.8, 0.6]),
        ({"iou_threshold": 0.95}, [0.8, 0.7, 0.6, 0.3]),
        ({"to_scores": tf.sigmoid, "logit_scale": 0.8, "max_total": 1}, [1 / (1 + 1 / math.e)]),
    ],
)
def test_each_setting(changes, scores):
    assert detect(**changes)[1] == pytest.approx(scores)
