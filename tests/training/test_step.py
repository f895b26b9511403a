from types import SimpleNamespace

import numpy as np
import pytest
import tensorflow as tf
from tensorflow.python.ops import op_selector

from harness.findings.finding import HarnessError
from harness.inputs.loading import Loader
from harness.inputs.preprocess import Preprocessor
from harness.models.build import build_model
from harness.models.layers import (
    INFERENCE,
    BatchNorm,
    ConvStyle,
    LayerOptions,
    LayerStore,
    Mode,
    conv_style,
)
from harness.runtime.devices import Devices
from harness.runtime.strategy import all_reduce_for, make_strategy, mirrored_with
from harness.runtime.tf_devices import best_half_precision, choose_precision
from harness.specs.backbones import extractor_of
from harness.training.selection import trained_variables
from harness.training.step import Learner
from tests.model_blocks import FASTER_RCNN_C4, FASTER_RCNN_FPN, PLAIN_SSD, QUICKEST
from tests.support import needs_bfloat16, small_config

pytestmark = pytest.mark.tensorflow

NO_DROPOUT = "model.ssd.box_predictor.convolutional_box_predictor.use_dropout=false"
SAME_FOR_ANY_SPLIT = (
    "model.ssd.freeze_batchnorm=true",
    "model.ssd.normalize_loss_by_num_matches=false",
)


def first_update(job, replicas, records=(0, 1, 2, 3), precision="float32", micro=0):
    """One step on four records: its result, and how far each weight moved."""
    learner = Learner(make_strategy(Devices(replicas, on_gpu=False)), job.config, 0, precision)
    loader = Loader(job.train_data, Preprocessor.for_config(job.config), 4 // replicas)
    batches = [loader.load(loader.plan(ids)).batch for ids in np.split(np.array(records), replicas)]

    def weights():
        return np.concatenate([v.numpy().ravel() for v in learner.model.variables().values()])

    before = weights()
    return take_step(learner, batches, micro), weights() - before


def take_step(learner, batches, micro=0):
    rate, attempt = learner.set_rate(0, 4), learner.step(learner.placed(batches), 0, micro)
    losses = {name: value for name, value in attempt.figures.items() if name.endswith("loss")}
    norm = attempt.figures["gradient_norm"]
    return SimpleNamespace(
        losses=losses, loss=losses["total_loss"], gradient_norm=norm, learning_rate=rate
    )


def test_no_replica_joins_the_all_reduce_before_all_have_their_gradients(project, monkeypatch):
    """NCCL cannot be cancelled, so one replica's error would leave the others in it for ever."""
    awaited, reduce = [], tf.distribute.ReductionToOneDevice.batch_reduce

    def devices_before(op):
        if "PartitionedCall" in op.type:
            return {op.device}
        earlier = [tensor.op for tensor in op.inputs] + op.control_inputs
        return set().union(*map(devices_before, earlier))

    def watched(self, kind, pairs, options):
        awaited.extend(len(devices_before(own.op)) for value, _ in pairs for own in value.values)
        return reduce(self, kind, pairs, options)

    monkeypatch.setattr(tf.distribute.ReductionToOneDevice, "batch_reduce", watched)
    first_update(project.job(QUICKEST), 2)
    assert set(awaited) == {2}


def test_two_replicas_make_the_update_of_one(project):
    # Like the OD API, we average the replicas' losses. A loss that is a sum over the batch must
    # be weighted by the replica count to be the same loss.
    doubled = [f"model.ssd.loss.{term}_weight=2" for term in ("localization", "classification")]
    alone, moved_alone = first_update(project.job(QUICKEST, NO_DROPOUT, *SAME_FOR_ANY_SPLIT), 1)
    mirrored, moved_mirrored = first_update(
        project.job(QUICKEST, NO_DROPOUT, *SAME_FOR_ANY_SPLIT, *doubled), 2
    )
    assert mirrored.losses == pytest.approx(alone.losses, rel=1e-5)
    assert np.abs(moved_alone).max() > 0.01
    np.testing.assert_allclose(moved_mirrored, moved_alone, rtol=1e-3, atol=1e-6)


def test_synchronised_norms_make_the_update_of_one_and_search_no_graph(project, monkeypatch):
    searched, search = [], op_selector.get_backward_walk_ops

    def counted(*arguments, **options):
        searched.append(len(found := search(*arguments, **options)))
        return found

    monkeypatch.setattr(op_selector, "get_backward_walk_ops", counted)
    synchronised = "model.ssd.feature_extractor.conv_hyperparams.sync_batch_norm={}"
    changes = QUICKEST, NO_DROPOUT, synchronised, SAME_FOR_ANY_SPLIT[1]
    doubled = [f"model.ssd.loss.{term}_weight=2" for term in ("localization", "classification")]
    _, alone = first_update(project.job(*changes), 1)
    searched.clear()
    _, mirrored = first_update(project.job(*changes, *doubled), 2)
    assert np.linalg.norm(mirrored - alone) < 0.02 * np.linalg.norm(alone)
    assert 0 < max(searched) < 10  # With TensorFlow's own all-reduce, it is thousands of ops.


def test_clipping_caps_each_replica_and_regularisation_can_be_left_out(project):
    limits = "gradient_clipping_by_norm=2", "add_regularization_loss=false"
    job = project.job(
        QUICKEST, NO_DROPOUT, *SAME_FOR_ANY_SPLIT, *(f"train_config.{limit}" for limit in limits)
    )
    result, moved = first_update(job, 2, records=[0, 1, 0, 1])
    assert result.gradient_norm > 4
    # Each replica's share is clipped to 2, and the two equal shares are then summed.
    assert np.linalg.norm(moved) == pytest.approx(4 * result.learning_rate, rel=1e-3)
    assert "regularization_loss" not in result.losses


def test_gpus_that_tensorflow_does_not_see_stop_the_run():
    with pytest.raises(HarnessError, match="needs 99 GPUs, but TensorFlow sees"):
        make_strategy(Devices(99, on_gpu=True))


def test_nccl_is_used_only_where_it_exists():
    kinds = [type(all_reduce_for(Devices(2, on_gpu=True), name)) for name in ("linux", "win32")]
    assert kinds == [tf.distribute.NcclAllReduce, tf.distribute.HierarchicalCopyAllReduce]


def test_a_run_goes_on_with_a_warning_where_nccl_fails():
    """As it does on the CPU."""
    told = []
    strategy = mirrored_with(["CPU:0", "CPU:1"], tf.distribute.NcclAllReduce(), told.extend)
    sums = strategy.run(lambda: tf.distribute.get_replica_context().all_reduce("SUM", tf.ones([])))
    assert [float(value) for value in strategy.experimental_local_results(sums)] == [2, 2]
    assert [(f.code, "Nccl" in f.message) for f in told] == [("all-reduce-failed", True)]


def test_an_all_reduce_that_passes_its_trial_is_kept():
    told, all_reduce = [], tf.distribute.HierarchicalCopyAllReduce()
    strategy = mirrored_with(["CPU:0", "CPU:1"], all_reduce, told.extend)
    assert (strategy.extended._cross_device_ops, told) == (all_reduce, [])


def plain_ssd(project, *overrides):
    """It has the fewest layers to trace. Without the miner's choices, its loss is smooth."""
    no_miner = "model.ssd.loss.hard_example_miner={ num_hard_examples: 0 iou_threshold: 1 }"
    return project.job(PLAIN_SSD, no_miner, *overrides)


def test_synchronised_batch_norm_on_two_replicas_sees_the_whole_batch():
    model = small_config("model.ssd.feature_extractor.conv_hyperparams.sync_batch_norm={}").model
    style = conv_style(model.ssd.feature_extractor.conv_hyperparams, extractor_of(model))
    strategy = make_strategy(Devices(2, on_gpu=False))
    halves = [tf.fill([1, 2, 2, 1], value) for value in (1.0, 5.0)]
    with strategy.scope():
        layer = LayerStore(LayerOptions()).batch_norm("shared", style)
        layer(halves[0], INFERENCE)
    shares = strategy.experimental_distribute_values_from_function(
        lambda context: halves[context.replica_id_in_sync_group]
    )
    outputs = strategy.run(lambda half: layer(half, Mode(training=True)), args=(shares,))
    assert [np.mean(half) for half in outputs.values] == pytest.approx([-1, 1], abs=1e-3)


@needs_bfloat16
def test_half_precision_makes_nearly_the_same_update(project):
    job = plain_ssd(
        project,
        "model.ssd.freeze_batchnorm=true",
        "model.ssd.loss.localization_weight=0.01",
        "model.ssd.loss.classification_weight=0.01",
    )
    full, expected = first_update(job, 1)
    for precision in ("bfloat16", "float16"):
        result, moved = first_update(job, 1, precision=precision)
        assert result.loss == pytest.approx(full.loss, rel=0.02)
        assert 0 < np.linalg.norm(moved - expected) < 0.1 * np.linalg.norm(expected)


def test_an_overflow_under_loss_scaling_only_skips_the_update(project):
    job = plain_ssd(
        project, "model.ssd.freeze_batchnorm=true", "model.ssd.loss.localization_weight=1e6"
    )
    result, moved = first_update(job, 1, precision="float16")
    assert np.isfinite([result.loss, result.gradient_norm]).tolist() == [True, False]
    assert not moved.any()


def test_the_precision_follows_the_weakest_gpu():
    machines = [[(9, 0), (8, 6)], [(8, 0), (7, 5)], [(6, 1)], []]
    assert list(map(best_half_precision, machines)) == ["bfloat16", "float16", "float32", "float32"]
    assert choose_precision(None, use_bfloat16=True, devices=Devices(1, on_gpu=False)) == "float32"


@pytest.fixture(scope="module")
def two_stage():
    return build_model(small_config(FASTER_RCNN_C4))


def trained(model, text):
    return set(trained_variables(model, small_config(f"train_config={{ {text} }}").train_config))


@pytest.mark.parametrize(
    ("text", "yes", "no"),
    [
        (
            "freeze_variables: '.*FeatureExtractor.*'",
            "RPNConv/kernel",
            "Mixed_5a/Branch_0/Conv2d_0a_1x1/kernel",
        ),
        (
            "freeze_variables: 'FirstStageFeatureExtractor/InceptionV2'",
            "Mixed_5a/Branch_0/Conv2d_0a_1x1/kernel",
            "Conv2d_2b_1x1/kernel",
        ),
        (
            "update_trainable_variables: 'SecondStageBoxPredictor' freeze_variables: '.*bias'",
            "ClassPredictor_dense/kernel",
            "ClassPredictor_dense/bias",
        ),
    ],
)
def test_freezing_patterns(two_stage, text, yes, no):
    assert trained(two_stage, text) & {yes, no} == {yes}


@pytest.mark.parametrize(
    ("pattern", "words"), [(".FeatureExtractor.", "matches no"), (".*", "leaves no")]
)
def test_a_pattern_that_freezes_nothing_or_everything(two_stage, pattern, words):
    with pytest.raises(HarnessError, match=words):
        trained(two_stage, f"freeze_variables: '{pattern}'")


def test_faster_rcnn_takes_any_size_with_one_trace_and_frozen_variables_stay(project):
    free = "model.faster_rcnn.image_resizer={ identity_resizer {} }"
    job = project.job(
        FASTER_RCNN_FPN, free, "train_config.batch_size=1", "train_config.freeze_variables=conv"
    )
    learner = Learner(make_strategy(Devices(1, on_gpu=False)), job.config, seed=0)
    loader = Loader(job.train_data, Preprocessor.for_config(job.config), 1)
    batches = [loader.load(loader.plan([number])).batch for number in range(6)]
    watched = [
        learner.model.variables()[f"{name}/kernel"] for name in ("conv1_conv", "dense", "RPNConv")
    ]
    before = [variable.numpy() for variable in watched]
    assert all(np.isfinite(take_step(learner, [batch]).gradient_norm) for batch in batches)
    assert len({tuple(batch.images.shape) for batch in batches}) > 1
    assert len(learner.gradients.traces) == 1
    assert list(map(np.array_equal, before, watched)) == [True, False, False]


def test_one_replica_with_four_micro_batches_makes_the_update_of_four_replicas(project):
    """With dropout, the miner, a normaliser and clipping, which each see one piece at a time."""
    job = project.job(
        PLAIN_SSD, "model.ssd.freeze_batchnorm=true", "train_config.gradient_clipping_by_norm=0.5"
    )
    mirrored, expected = first_update(job, 4)
    accumulated, moved = first_update(job, 1, micro=1)
    assert accumulated.losses == pytest.approx(mirrored.losses, rel=1e-5)
    assert accumulated.gradient_norm > 2
    np.testing.assert_allclose(moved, expected, rtol=1e-3, atol=1e-6)  # Weights round by 1e-7.


def test_batch_norm_takes_a_single_value_as_two_equal_ones():
    style = ConvStyle(batch_norm=BatchNorm(momentum=0, epsilon=1e-3))
    store = LayerStore(LayerOptions())
    layer = store.batch_norm("last", style)
    for values, variance in (([3.0], 0), ([3.0, 5.0], 2)):
        assert len(layer(tf.reshape(values, [-1, 1, 1, 1]), Mode(training=True))) == len(values)
        assert store.variables["last/moving_variance"].numpy() == pytest.approx([variance])
