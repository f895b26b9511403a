import pytest

from tests.support import one_box

CROWD, DIFFICULT = "image/object/is_crowd", "image/object/difficult"
PASCAL = "eval_config.metrics_set=pascal_voc_detection_metrics"


@pytest.mark.parametrize(
    ("key", "flags", "overrides", "expected"),
    [
        (CROWD, [1, 1, 1], [], "all 3 evaluation boxes are is_crowd, so COCO mAP cannot"),
        (DIFFICULT, [1, 1, 1], [PASCAL], "are difficult, so Pascal VOC mAP cannot"),
        (CROWD, [1, 1, 0], [], "every evaluation box of square is is_crowd"),
        (CROWD, [1, 0, 0], [], None),
        (CROWD, [1, 1, 1], [PASCAL], None),
        (DIFFICULT, [1, 1, 1], [], None),
    ],
)
def test_boxes_that_the_metric_ignores(project, key, flags, overrides, expected):
    boxes = [one_box(0), one_box(1), one_box(2, text=["circle"])]
    project.write_eval({n: boxes[n] | {key: [flag]} for n, flag in enumerate(flags)}, count=3)
    found = [f for f in project.lint(*overrides, read_data=True) if f.code == "eval-boxes-ignored"]
    assert [expected in finding.message for finding in found] == ([True] if expected else [])
