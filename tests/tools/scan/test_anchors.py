import math

import numpy as np
import pytest

from harness.rules.anchor_fit import best_overlaps, grids_of
from tests.support import one_box, run, small_config

GENERATORS = {
    "multiscale_anchor_generator { anchor_scale: 2.5 aspect_ratios: [1, 2, 0.5] }": range(3, 8),
    "ssd_anchor_generator { num_layers: 4 aspect_ratios: [1, 2] }": range(4, 8),
    "grid_anchor_generator { scales: [0.1, 0.25] aspect_ratios: [1, 3] }": range(4, 5),
}


def area(low, high):
    return np.maximum(high - low, 0).prod(-1)


@pytest.mark.tensorflow
@pytest.mark.parametrize("text", GENERATORS, ids=lambda text: text.split("_")[0])
def test_overlaps_are_those_of_the_models_own_anchors(text):
    import tensorflow as tf

    from harness.models.ops.anchors import build_anchors

    generator = small_config(f"model.ssd.anchor_generator={{ {text} }}").model.ssd.anchor_generator
    size = 96, 160
    maps = [tf.zeros([1, *(math.ceil(s / 2**n) for s in size), 1]) for n in GENERATORS[text]]
    anchors = build_anchors(generator)(tf.zeros([1, *size, 3]), maps).numpy()
    corners = np.sort(np.random.default_rng(0).random((200, 2, 2)) * size, axis=1).reshape(-1, 4)

    boxes = corners[:, None]
    shared = area(np.maximum(boxes, anchors)[..., :2], np.minimum(boxes, anchors)[..., 2:])
    union = area(boxes[..., :2], boxes[..., 2:]) + area(anchors[:, :2], anchors[:, 2:]) - shared
    grids = grids_of(generator, np.tile(size, (200, 1)), always_centred=False)
    assert best_overlaps(corners, grids) == pytest.approx((shared / union).max(1), abs=1e-5)


def test_the_share_of_boxes_that_no_anchor_matches(project):
    fitting = {"xmin": [0.25], "ymin": [0.25], "xmax": [0.5], "ymax": [0.5]}
    tiny = fitting | {"xmax": [0.27], "ymax": [0.27]}
    project.write_train({n: one_box(n, **(fitting if n else tiny)) for n in range(4)}, count=4)
    outcome = run("scan", "--pipeline", project.config)
    assert "25.0% of the training boxes (1 of 4) match no anchor" in outcome.out


def test_anchors_that_make_no_sense_do_not_stop_a_scan(project):
    project.edit("aspect_ratios: 1", "aspect_ratios: -1")
    outcome = run("scan", "--pipeline", project.config)
    assert (outcome.code, "Anchors were not checked" in outcome.out) == (0, True)
