from dataclasses import replace

import numpy as np
import pytest
import tensorflow as tf

from harness.models.architectures.d_fine.denoising import noisy_queries
from harness.models.architectures.d_fine.encoder import positions
from harness.models.architectures.d_fine.losses import commonest
from harness.models.architectures.d_fine.refinement import Bins
from harness.models.layers import Mode
from tests.reference.d_fine import saved
from tests.reference.test_d_fine import batch, loaded

pytestmark = pytest.mark.tensorflow

TRAINING = Mode(training=True, seed=(3, 8))


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return loaded(saved.write(tmp_path_factory.mktemp("saved")), freeze_batch_norm=True)


def test_validation_scores_each_image_as_if_it_were_alone(model):
    _, terms = model.validate(batch(), Mode())
    alone = model.assess(batch().rows(slice(1, 2)), Mode())
    assert {name: float(term[1]) for name, term in terms.items()} == pytest.approx(
        {name: float(term) for name, term in alone.terms.items()}, rel=1e-4
    )
    assert float(alone.by_image[0]) == pytest.approx(float(sum(alone.terms.values())))


def test_images_without_objects_teach_only_the_background(model):
    terms = model.assess(batch().rows(slice(2, 3)), TRAINING).terms
    assert {name for name, term in terms.items() if term != 0} == {
        "classification_loss",
        "distillation_loss",
    }
    assert np.isfinite(list(terms.values())).all()


def test_an_object_of_no_weight_teaches_no_box(model):
    one = batch().rows(slice(1, 2))
    unweighted = replace(one.instances, weights=0 * one.instances.weights)
    terms = model.assess(one._replace(instances=unweighted), TRAINING).terms
    of_boxes = [name for name in terms if "classification" not in name and "distil" not in name]
    assert [float(terms[name]) for name in of_boxes] == [0] * 6


def test_an_object_of_no_weight_is_not_counted(model):
    one = batch().rows(slice(0, 1))
    truth = replace(one.instances, weights=tf.constant([[1.0, 0.0, 0.0]]))
    _, tallies, _ = model._tally(one._replace(instances=truth), TRAINING)
    assert float(tallies[""].objects[0]) == 1
    assert float(tallies["denoising_"].matched[0]) == 2  # one in each group


@pytest.mark.slow
def test_boxes_are_fractions_of_the_image_without_its_padding_at_any_size(model):
    detect = tf.function(
        model.detect,
        input_signature=[tf.TensorSpec([None, None, None, 3]), tf.TensorSpec([None, 2], tf.int32)],
        autograph=False,
    )
    images = batch().images[:1, :64, :128]
    whole, padded = model.detect(images, tf.constant([[64, 128]])), detect(images, [[64, 64]])
    np.testing.assert_allclose(padded.scores, whole.scores, atol=1e-5)
    np.testing.assert_allclose(padded.boxes, np.minimum(whole.boxes * [1, 2, 1, 2], 1), atol=1e-4)


def test_noise_follows_from_the_seed_and_position_and_not_from_the_padding(model):
    def drawn(rows, mode):
        truth = batch(rows).instances
        return noisy_queries(tf.cast(truth.classes, tf.int64), truth.boxes, model.config, mode)

    usual, padded = drawn(3, TRAINING), drawn(16, TRAINING)
    used = int(np.sum(usual.is_used))
    assert used == np.sum(padded.is_used) == 12 < len(usual.groups) < len(padded.groups)
    for name in ("labels", "boxes", "matches"):
        np.testing.assert_array_equal(*(getattr(one, name)[:, :used] for one in (usual, padded)))
    assert not np.allclose(usual.boxes, drawn(3, replace(TRAINING, seed=(3, 9))).boxes)


def test_the_authors_count_positions_as_if_the_sides_were_swapped():
    rows, columns = np.arcsin(np.abs(positions(2, 3, 8, by_row=False).numpy()[:, [1, 5]].T)) * 100
    np.testing.assert_allclose([rows, columns], [[0, 0, 1, 1, 2, 2], [0, 1] * 3], atol=1e-4)


def test_a_query_learns_the_object_that_most_sets_give_it():
    matches = tf.constant([[[2, -1, -1, 1]], [[0, -1, -1, 0]], [[2, -1, 3, -1]]], tf.int64)
    assert commonest(matches).numpy().tolist() == [[2, -1, 3, 0]]


def test_an_edges_target_gives_back_its_box_as_far_as_the_bins_reach():
    bins, guesses = Bins.of(32, tf.constant([0.5]), tf.constant([4.0])), [[0.5, 0.5, 0.1, 0.2]] * 2
    targets = bins.targets(
        tf.constant(guesses), tf.constant([[0.52, 0.45, 0.13, 0.1], [0.5, 0.5, 1, 1]])
    )
    expected = [[0.52, 0.45, 0.13, 0.1], [0.5, 0.5, 0.3, 0.6]]
    np.testing.assert_allclose(bins.boxes(tf.constant(guesses), targets), expected, atol=1e-6)
