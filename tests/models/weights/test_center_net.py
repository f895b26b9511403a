"""CenterNet's layouts that no reference case has, and the advice when a checkpoint does not fit."""

import numpy as np
import pytest

from harness.config.checkpoint_kinds import OBJECT_GRAPH_KEY
from harness.findings.finding import HarnessError
from harness.models.build import build_model
from harness.models.weights.loading import load_for_fine_tuning
from harness.models.weights.tf2_keys import names_by_key
from harness.rules import engine
from harness.rules.context import LintOptions
from tests.exporting.support import write_checkpoint
from tests.keypoints import CENTER_NET, use_keypoints
from tests.models.weights.test_weights import write
from tests.support import Project

pytestmark = pytest.mark.tensorflow

VALUE = "/.ATTRIBUTES/VARIABLE_VALUE"
NET, EXTRACTOR = "model.center_net", "model/_feature_extractor"


def test_a_plain_mobilenets_neck_and_a_task_with_an_odd_name_are_found_by_key():
    shapes = {
        "model/_prediction_head_dict/a b..c.Skeypoint.Soffset/1/layer_with_weights-0/bias": [2]
    }
    for number in range(1, 13):
        weight, shape = ("kernel", [1] * 4) if number % 2 else ("moving_mean", [1])
        shapes[f"{EXTRACTOR}/_network/layer_with_weights-{number}/{weight}"] = shape
    names = list(names_by_key({key + VALUE: shape for key, shape in shapes.items()}).values())
    assert names[:2] == ["head/a_b.c/keypoint/offset/1/layer_0/bias", "deconvolution/conv_1/kernel"]
    assert names[-1] == "deconvolution/transposed_3_bn/moving_mean"


@pytest.mark.parametrize(
    ("kernel", "kind"),
    [("kernel", "mobilenet_v2_fpn"), ("pointwise_kernel", "mobilenet_v2_fpn_sep_conv")],
)
def test_a_checkpoint_decides_whether_the_neck_is_separable(project, kernel, kind):
    key = f"{EXTRACTOR}/_feature_extractor_model/layer_with_weights-3/{kernel}{VALUE}"
    prefix = write(project.folder / "ckpt-1", {key: np.zeros(1), OBJECT_GRAPH_KEY: b""})
    overrides = [
        CENTER_NET,
        f"{NET}.feature_extractor.type=mobilenet_v2_fpn_sep_conv",
        f"train_config.fine_tune_checkpoint={prefix}",
        "train_config.fine_tune_checkpoint_type=fine_tune",
    ]
    checked = engine.check(engine.load(project.config, overrides), LintOptions(), patch=True)
    assert not [finding for finding in checked.findings if finding.severity == "error"]
    assert checked.context.document.message.model.center_net.feature_extractor.type == kind


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    project = use_keypoints(Project(tmp_path_factory.mktemp("trained")))
    prefix = write_checkpoint(
        project.folder / "ckpt-1", build_model(project.job().config).variables()
    )
    project.rewrite(
        f"train_config.fine_tune_checkpoint={prefix}", "train_config.fine_tune_checkpoint_type=full"
    )
    return project


@pytest.mark.parametrize(
    ("override", "advice"),
    [
        (f"{NET}.num_classes=4", "set num_classes: 3"),
        (f"{NET}.use_depthwise=true", "use_depthwise: false"),
        (f"{NET}.feature_extractor.type=hourglass_20", '"hourglass_10"'),
        (f"{NET}.keypoint_estimation_task[0].task_name=tips", '"triangles" of 3'),
    ],
)
def test_a_mismatch_names_the_field(trained, override, advice):
    config = trained.job(override).config
    with pytest.raises(HarnessError, match=advice):
        load_for_fine_tuning(build_model(config), config.train_config)


def test_detection_leaves_the_heads_fresh(trained):
    overrides = f"{NET}.num_classes=4", "train_config.fine_tune_checkpoint_type=detection"
    config = trained.job(*overrides).config
    assert "fresh: the predictor" in load_for_fine_tuning(build_model(config), config.train_config)
