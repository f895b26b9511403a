import pytest

from harness.runs.changes import changes
from tests.keypoints import CENTER_NET, task
from tests.masks import MASK_RCNN
from tests.support import small_config

STYLE = "model.ssd.feature_extractor.conv_hyperparams."
HEAD = "model.ssd.box_predictor.weight_shared_convolutional_box_predictor."


@pytest.mark.parametrize(
    ("override", "breaks"),
    [
        (STYLE + "batch_norm.decay=0.9", False),
        (STYLE + "regularizer.l2_regularizer.weight=0.1", False),
        (STYLE + "regularizer.l1_regularizer={}", False),
        (STYLE + "initializer.random_normal_initializer={}", False),
        (STYLE + "sync_batch_norm={ decay: 0.9 scale: true }", False),
        (HEAD + "use_dropout=true", False),
        (HEAD + "dropout_keep_probability=0.5", False),
        (HEAD + "class_prediction_bias_init=-2", False),
        (STYLE + "sync_batch_norm={ scale: false }", True),
        (STYLE + "batch_norm.scale=false", True),
        (STYLE + "activation=SWISH", True),
        (HEAD + "depth=16", True),
    ],
)
def test_only_what_the_weights_were_made_for_is_binding(override, breaks):
    found = list(changes(small_config(), small_config(override)))
    assert found
    assert any(change.breaks_checkpoints for change in found) == breaks


@pytest.mark.parametrize(
    ("written", "count"),
    [
        ("./zoo/", 0),
        ("zoo/checkpoint/ckpt-0.index", 0),
        ("zoo\\checkpoint", 0),
        ("other/ckpt-0", 1),
    ],
)
def test_what_train_patched_at_the_start_is_no_change(written, count):
    first = "train_config.fine_tune_checkpoint"
    patched = small_config(f"{first}=/data/zoo/checkpoint/ckpt-0", f"{first}_type=detection")
    assert len(list(changes(patched, small_config(f"{first}={written}")))) == count


TASKS = "model.center_net.keypoint_estimation_task"
WITH_KEYPOINTS = CENTER_NET, f"{TASKS}=[{task('square')}]"


@pytest.mark.parametrize(
    ("model", "override", "breaks"),
    [
        (WITH_KEYPOINTS, f"{TASKS}.task_loss_weight=2", False),
        (WITH_KEYPOINTS, f"{TASKS}.keypoint_class_name=circle", True),
        (WITH_KEYPOINTS, f"{TASKS}.offset_head_params.num_filters=[8]", True),
        (WITH_KEYPOINTS, f"{TASKS}=[{task('square')}, {task('circle')}]", True),
        (MASK_RCNN, "model.faster_rcnn.number_of_stages=2", True),
    ],
)
def test_the_heads_of_keypoints_and_masks_are_binding(model, override, breaks):
    [change] = changes(small_config(*model), small_config(*model, override))
    assert change.breaks_checkpoints == breaks


@pytest.mark.parametrize("others", [[], ["harness.seed=1"]])
def test_naming_an_earlier_releases_bifpn_is_no_change(others):
    named = small_config(*others, "harness.bifpn_skips_equal_widths=true")
    assert list(changes(small_config(*others), named)) == []
