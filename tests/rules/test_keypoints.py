"""Lint's conditions for CenterNet and its keypoints."""

import pytest

from harness.config.schema import active
from harness.rules import engine
from harness.rules.context import LintOptions
from tests.keypoints import CENTER_NET, FLIP, LABELS, task, use_keypoints
from tests.rules.support import config_as_run
from tests.support import SHARED, codes, grave, lint_file, needs_shared

NET = "model.center_net"
TASK, FEATURES = f"{NET}.keypoint_estimation_task[0]", f"{NET}.feature_extractor"
METRIC = "eval_config.parameterized_metric[0].coco_keypoint_metrics"
OPTIONS = "train_config.data_augmentation_options"


@pytest.fixture
def project(project):
    return use_keypoints(project)


def test_a_sound_config_draws_nothing(project):
    assert grave(project.lint(f"{OPTIONS}=[{{{FLIP}}}]", read_data=True)) == []


@pytest.mark.parametrize(
    ("override", "code", "words"),
    [
        (f"{NET}.object_center_params={{}}", "field-missing", "classification_loss"),
        (f"{NET}.object_detection_task={{}}", "field-missing", "localization_loss"),
        (
            f"{TASK}.loss={{ localization_loss {{ l1_localization_loss {{}} }} }}",
            "field-missing",
            "classification_loss",
        ),
        (
            f"{TASK}.loss.classification_loss={{ weighted_sigmoid {{}} }}",
            "field-not-supported",
            "penalty_reduced",
        ),
        (f"{TASK}.candidate_ranking_mode=nearest", "field-not-supported", "min_distance"),
        (f"{TASK}.predict_depth=true", "field-not-supported", "predict_depth"),
        (f"{TASK}.offset_head_params.num_filters=[8, 8]", "fields-conflict", "differ in length"),
        (f"{TASK}.task_name=squares", "fields-conflict", "two keypoint tasks"),
        (f"{NET}.image_resizer.keep_aspect_ratio_resizer.max_dimension=68", "fpn-input-size", "72"),
        (f"{FEATURES}.channel_means=[1, 2]", "fields-conflict", "3 channels"),
        (f"{FEATURES}.use_separable_conv=true", "field-without-effect", "no such part"),
        (
            f"{FEATURES}={{ type: 'resnet_v2_50' bgr_ordering: true }}",
            "fields-conflict",
            "both apply",
        ),
        (f"{FEATURES}.type=mobilenet_v2_fpn", "field-changed", "ImageNet"),
        (f"{FEATURES}.type=hourglass_100", "model-not-supported", "hourglass_10"),
        (f"{NET}.deepmac_mask_estimation={{}}", "model-not-supported", "DeepMAC"),
        (f"{NET}.keypoint_label_map_path=''", "field-missing", "keypoint_label_map_path"),
        (f"{NET}.keypoint_label_map_path=gone.pbtxt", "path-not-found", "gone.pbtxt"),
        (f"{TASK}.keypoint_class_name=circle", "keypoint-label-map", 'name "square" or "triangle"'),
        (f"{TASK}.keypoint_class_name=square", "keypoint-label-map", "an earlier task"),
        (
            f"{TASK}.keypoint_label_to_std=[{{ key: 'nose' value: 1 }}]",
            "field-without-effect",
            "nose",
        ),
        (f"{TASK}.keypoint_label_to_std=[{{ key: 'apex' value: 0 }}]", "fields-conflict", "apex"),
        ("train_input_reader.num_keypoints=0", "keypoints-not-loaded", "num_keypoints: 5"),
        ("eval_input_reader.num_keypoints=3", "keypoints-not-loaded", "ids run to 4"),
        ("eval_input_reader.num_keypoints=9", "keypoints-not-loaded", "other reader 9"),
        (
            f"{OPTIONS}=[{{ random_horizontal_flip {{}} }}]",
            "keypoint-permutation",
            "[0, 2, 1, 4, 3]",
        ),
        (
            f"{OPTIONS}=[{{ random_rotation90 {{ keypoint_rot_permutation: 0 }} }}]",
            "keypoint-permutation",
            "0 to 4",
        ),
        (f"{METRIC}.class_label=person", "field-without-effect", 'write "triangle" or "square"'),
        (
            f"{METRIC}.keypoint_label_to_sigmas=[{{ key: 'apex' value: 1 }}]",
            "field-changed",
            "left",
        ),
        ("eval_config.keypoint_edge=[{ start: 0 end: 5 }]", "field-without-effect", "0 to 4"),
    ],
)
def test_each_condition_is_named(project, override, code, words):
    [finding] = [one for one in grave(project.lint(override)) if one.code != "batch-norm-lag"]
    assert finding.code == code
    assert words in " ".join([finding.message, *finding.details, str(finding.fix)])


def test_two_tasks_cannot_share_an_id(project):
    (project.folder / "labels.pbtxt").write_text(LABELS.replace("id: 3 label", "id: 2 label"))
    assert codes(grave(project.lint())) == ["keypoint-label-map"]


def test_a_class_answers_to_its_name_and_to_its_display_name(project):
    named = LABELS.replace('name: "triangle"', 'name: "triangle" display_name: "Delta"')
    (project.folder / "labels.pbtxt").write_text(named)
    assert grave(project.lint()) == grave(project.lint(f"{METRIC}.class_label=Delta")) == []


def test_train_fills_in_num_keypoints(project):
    unset = [f"{reader}_input_reader.num_keypoints=0" for reader in ("train", "eval")]
    checked = engine.check(engine.load(project.config, unset), LintOptions(), patch=True)
    config = checked.context.document.message
    assert config.train_input_reader.num_keypoints == config.eval_input_reader[0].num_keypoints == 5


def test_keypoint_fields_are_idle_in_a_model_of_boxes(project):
    findings = project.lint(CENTER_NET, f"{OPTIONS}=[{{{FLIP}}}]")
    idle = [one.subject for one in findings if "predicts no keypoints" in one.message]
    assert sorted(idle) == [
        "keypoint_flip_permutation",
        "num_keypoints",
        "num_keypoints",
        "parameterized_metric",
    ]


TONGS = ["right_grip", "left_grip", "pivot", "right_jaw", "left_jaw"]
CORNERS = ["top_left", "top_right", "centre", "bottom_left", "bottom_right"]


def flipped(project, labels, flip, given):
    """The codes of lint's findings for this list, and the list that train uses."""
    points = " ".join(f'keypoints {{ id: {n} label: "{text}" }}' for n, text in enumerate(labels))
    (project.folder / "points.pbtxt").write_text(f'item {{ id: 3 name: "triangle" {points} }}')
    overrides = (
        f"{NET}.keypoint_label_map_path=points.pbtxt",
        f"{NET}.keypoint_estimation_task=[{{ {task('triangle').partition('{')[2]}]",
        "eval_config={}",
        f"{OPTIONS}=[{{ random_{flip}_flip {{ {given} }} }}]",
    )
    [option] = config_as_run(project, *overrides).train_config.data_augmentation_options
    return codes(grave(project.lint(*overrides))), active(option).keypoint_flip_permutation


@pytest.mark.parametrize(
    ("labels", "flip", "given", "right"),
    [
        (TONGS, "horizontal", [0, 2, 1, 4, 3], [1, 0, 2, 4, 3]),
        (TONGS, "horizontal", [0, 1, 2, 3, 4], [1, 0, 2, 4, 3]),
        (TONGS, "horizontal", [1, 0, 2, 4, 3], [1, 0, 2, 4, 3]),
        (TONGS, "vertical", [0, 2, 1, 4, 3], [1, 0, 2, 4, 3]),
        (CORNERS, "vertical", [0, 1, 2, 3, 4], [3, 4, 2, 0, 1]),
        (CORNERS, "vertical", [3, 4, 2, 0, 1], [3, 4, 2, 0, 1]),
        (["LEye", "REye", "nose", "a", "b"], "horizontal", [0, 1, 2, 4, 3], [1, 0, 2, 4, 3]),
        (["a", "b", "c", "d", "e"], "horizontal", [0, 2, 1, 4, 3], [0, 2, 1, 4, 3]),
    ],
)
@pytest.mark.parametrize("as_list", [True, False])
def test_a_flip_follows_the_labels(project, labels, flip, given, right, as_list):
    text = " ".join(f"keypoint_flip_permutation: {n}" for n in ([given] if as_list else given))
    expected = ["keypoint-permutation"] * (given != right)
    assert flipped(project, labels, flip, text) == (expected, right)


def test_left_and_right_that_stay_upside_down_are_only_questioned(project):
    plain = [0, 1, 2, 3, 4]
    outcome = flipped(project, TONGS, "vertical", f"keypoint_flip_permutation: {plain}")
    assert outcome == (["keypoint-permutation"], plain)


@needs_shared
def test_the_shared_tongs_get_their_fix():
    path = SHARED / "cases/unwarned-flip-permutation-against-labels/pipeline.config"
    [finding] = [f for f in lint_file(path, read_data=True) if f.code == "keypoint-permutation"]
    assert finding.fix.summary == "set keypoint_flip_permutation: [1, 0, 2, 4, 3]"
