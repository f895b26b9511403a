import pytest

from harness.evaluation.metrics.names import (
    MAP,
    PASCAL_MAP,
    WEIGHTED_PASCAL_MAP,
    headline,
    metric_lines,
)
from harness.evaluation.result import score, tag_names
from tests.evaluation.support import NAMES, A, B, image
from tests.support import small_config

IMAGES = [image([(A, 1), (B, 2)], [(A, 1, 0.9)])]
COCO, PASCAL = '"coco_detection_metrics"', '"pascal_voc_detection_metrics"'


def scored(*settings):
    config = small_config(*(f"eval_config.{setting}" for setting in settings))
    return score(IMAGES, config.eval_config, NAMES)


@pytest.mark.parametrize(
    ("sets", "name", "count"),
    [
        ("", MAP, 12),
        (PASCAL, PASCAL_MAP, 4),
        ('"pascal_voc_metrics"', PASCAL_MAP, 4),
        ('"weighted_pascal_voc_detection_metrics"', WEIGHTED_PASCAL_MAP, 4),
        (f"{PASCAL}, {COCO}", MAP, 16),
        ('"coco_mask_metrics"', MAP, 12),
    ],
)
def test_metrics_set_decides_the_metrics_and_the_headline(sets, name, count):
    metrics, _ = scored(f"metrics_set=[{sets}]")
    assert (headline(metrics), len(metrics)) == ((name, pytest.approx(0.5)), count)


def test_each_classes_ap_is_always_computed_and_joins_the_metrics_when_asked():
    tags = [f"DetectionBoxes_PerformanceByCategory/mAP/{name}" for name in NAMES.values()]
    _, per_class = scored()
    assert per_class == pytest.approx(dict(zip(tags, [1, 0, None], strict=True)))
    metrics, _ = scored("include_metrics_per_category=true")
    assert list(metrics)[12:] == tags
    assert metric_lines(metrics)[-1].endswith("bird  n/a: no objects of this class")


def test_all_metrics_per_category_gives_twelve_more_for_each_class():
    metrics, _ = scored("all_metrics_per_category=true")
    assert len(metrics) == 12 + 3 * 13
    assert metrics["DetectionBoxes_Recall AR@100 (large) ByCategory/cat"] == 1
    assert metrics["DetectionBoxes_Precision mAP@.50IOU ByCategory/dog"] == 0


def test_every_class_gets_a_tag_of_its_own():
    names = {1: "a", 2: "a", 3: "b\n<i>é", 4: "beyond num_classes"}
    assert tag_names(names, 3) == {1: "a #1", 2: "a #2", 3: "b\\n<i>é"}


@pytest.mark.parametrize(
    ("sets", "computed", "remedy"),
    [
        ('"coco_detection_metric"', COCO, "write coco_detection_metrics"),
        (f'{PASCAL}, "lvis_mask_metrics"', PASCAL, "or weighted_pascal_voc_detection_metrics"),
        ('"coco_mask_metrics"', COCO, "train a Mask R-CNN"),
    ],
)
def test_lint_names_a_set_that_is_not_computed(project, sets, computed, remedy):
    [finding] = [
        f for f in project.lint(f"eval_config.metrics_set=[{sets}]") if "metrics_set" in f.message
    ]
    assert (finding.severity, finding.code) == ("warning", "field-without-effect")
    assert finding.details[0] == f"evaluation gives {computed[1:-1]}"
    assert finding.details[1].endswith(remedy)


@pytest.mark.parametrize(("sets", "notes"), [(f"{COCO}, {PASCAL}", 0), (PASCAL, 1)])
def test_lint_is_silent_on_what_is_honoured(project, sets, notes):
    settings = f"eval_config.metrics_set=[{sets}]", "eval_config.include_metrics_per_category=true"
    assert len(project.lint(*settings)) == len(project.lint()) + notes
