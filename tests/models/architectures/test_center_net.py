"""What the reference cases leave out: options, padding, and where the step runs."""

from dataclasses import replace

import numpy as np
import pytest
import tensorflow as tf

from benchmarks.placer import place, without_xla_kernel
from harness.inputs.preprocess import Batch
from harness.models.architectures.center_net import maps
from harness.models.architectures.center_net.keypoints import KeypointMaps
from harness.models.architectures.center_net.maps import Head
from harness.models.build import build_model
from harness.models.layers import INFERENCE, LayerOptions, LayerStore, Mode
from harness.structures import Instances
from tests.keypoints import COUNT, use_keypoints
from tests.support import Project

pytestmark = pytest.mark.tensorflow

RANDOM = np.random.default_rng(0)
IMAGES = RANDOM.normal(size=(2, 32, 32, 3)).astype("float32") * 50
SIZES = tf.constant([[32, 32], [20, 32]])


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    return use_keypoints(Project(tmp_path_factory.mktemp("keypoints")))


@pytest.fixture(scope="module")
def model(project):
    return build_model(project.job().config)


def batch_of_two():
    points = np.full((2, 2, COUNT, 2), np.nan, "float32")
    points[0, 0, :2], points[1, 0, 3:] = [(0.1, 0.3), (1.0, 0.1)], 0.25
    boxes = [[[0.1, 0.1, 1, 0.5], [0.5, 0.5, 0.9, 0.9]], [[0.2, 0.2, 0.5, 0.6], [0, 0, 0, 0]]]
    truth = Instances(
        boxes=np.float32(boxes),
        classes=np.int32([[3, 1], [2, 0]]),
        weights=np.float32([[1, 1], [1, 0]]),
        keypoints=points,
    )
    return Batch(tf.constant(IMAGES), SIZES, truth.map(tf.constant))


@pytest.mark.parametrize("sizes", [[], [3], [2], [5, 1], [3, 3]])
@pytest.mark.parametrize("separable", [False, True])
def test_a_head_gives_the_same_at_a_few_cells_as_on_the_whole_map(sizes, separable):
    head = Head(LayerStore(LayerOptions()), "a", [(4, n) for n in sizes], 2, separable=separable)
    features = tf.constant(IMAGES[:, :6, :5] / 50)
    cells = tf.constant([[[0.0, 0], [5, 4], [2, 3]]] * 2)
    whole = maps.read(head(features, INFERENCE), cells)
    np.testing.assert_allclose(head.at(features, cells, INFERENCE), whole, atol=1e-5)


def test_padding_changes_no_loss_and_each_image_is_scored_as_if_alone(model):
    batch = batch_of_two()
    with tf.GradientTape() as tape:
        assessed = model.assess(batch, INFERENCE)
        total = sum(assessed.terms.values())
    assert all(np.isfinite(g).all() for g in tape.gradient(total, model.trainable_variables))
    second = batch.rows(slice(1, 2))
    unpadded = second._replace(instances=second.instances.map(lambda column: column[:, :1]))
    alone = sum(model.assess(unpadded, INFERENCE).terms.values())
    np.testing.assert_allclose(assessed.by_image[1], alone, rtol=1e-5)
    np.testing.assert_allclose(sum(model.validate(batch, INFERENCE)[1].values())[1], alone, 1e-5)


def test_an_objects_weight_scales_its_box_loss_and_its_peak(model):
    batch = batch_of_two()
    halved = batch._replace(instances=replace(batch.instances, weights=batch.instances.weights / 2))
    whole, half = (model.assess(one, INFERENCE).terms for one in (batch, halved))
    np.testing.assert_allclose(half["box/scale"], whole["box/scale"] / 2, rtol=1e-5)
    objects = replace(halved.instances, boxes=halved.instances.boxes * 8)
    assert np.max(model.centres.targets(tf.zeros([2, 8, 8, 3]), objects)) == 0.5


def test_a_detection_has_its_own_classs_keypoints_at_their_ids(model):
    found = replace(model, centres=replace(model.centres, max_peaks=500)).detect(IMAGES, SIZES)
    found = found.numpy()[1]
    assert 0 < len(found.unpadded()) < len(found)
    assert not any(column[found.classes == 0].any() for column in found.columns().values())
    for class_id, ids in {1: [], 2: [3, 4], 3: [0, 1, 2]}.items():
        scores = found.keypoint_scores[found.classes == class_id]
        assert len(scores)
        assert (scores > 0).tolist() == [[n in ids for n in range(COUNT)]] * len(scores)


def test_post_processing_suppresses_and_keeps_each_rows_keypoints(project):
    nms = "iou_threshold: 0.01 max_detections_per_class: 2 max_total_detections: 5"
    nms += " change_coordinate_frame: false"  # The OD API needs it.
    block = f"model.center_net.post_processing={{ batch_non_max_suppression {{ {nms} }} }}"
    model = build_model(project.job(block).config)
    model.variables()["head/box/scale/0/layer_1/bias"].assign([50, 50])  # Every box fills the map.
    found, others = model.detect_in_full(IMAGES, SIZES)
    found = found.numpy()[0]
    assert sorted(found.classes) == [0, 0, 1, 2, 3]
    scores = others["detection_multiclass_scores"].numpy()[0, range(3), found.classes[:3] - 1]
    np.testing.assert_allclose(scores, found.scores[:3], rtol=1e-5)
    assert (found.keypoint_scores > 0).sum(1)[np.argsort(found.classes)].tolist() == [0, 0, 0, 2, 3]


def test_the_gradients_stay_on_a_gpu_and_lower_to_hlo_with_static_shapes(model):
    def gradients(batch):
        with tf.GradientTape() as tape:
            terms, *others = model.assess(batch, Mode(training=True))
            loss = tf.add_n(list(terms.values()))
        return tape.gradient(loss, model.trainable_variables), others

    traced = tf.function(gradients, autograph=False).get_concrete_function(batch_of_two())
    placed = place(traced)
    assert not (placed.no_kernel or placed.waits or placed.to_host), placed
    assert without_xla_kernel(traced) == []
    compiled = tf.function(gradients, jit_compile=True, autograph=False)
    assert "[<=" not in compiled.experimental_get_compiler_ir(batch_of_two())(stage="hlo")


@pytest.mark.parametrize(
    ("mode", "column"),
    [
        ("min_distance", 3),
        ("score_distance_ratio", 6),
        ("score_scaled_distance_ratio", 3),
        ("gaussian_weighted", 6),
    ],
)
def test_each_ranking_picks_between_a_near_weak_peak_and_a_far_strong_one(model, mode, column):
    """They score 0.35 and 0.9, and lie 0.75 and 2.25 cells from the regressed point."""
    task = model.keypoints[0]
    config = type(task.config)(
        candidate_ranking_mode=mode, score_distance_multiplier=0.01, std_dev_multiplier=2
    )
    scores = np.full((1, 8, 8, 3), 1e-3, "float32")
    scores[0, 4, 3], scores[0, 4, 6] = 0.35, 0.9
    regressions = np.broadcast_to(np.float32([0, -0.25]), (1, 8, 8, 3, 2))
    outputs = np.log(scores / (1 - scores)), np.zeros((1, 8, 8, 1, 2), "float32"), regressions
    points, _ = replace(task, config=config).decode(
        KeypointMaps(*map(tf.constant, outputs)),
        tf.fill([1, 1, 2], 4.0),
        tf.constant([[[0.0, 0, 8, 8]]]),
    )
    assert points.numpy()[0, 0].tolist() == [[4, column]] * 3
