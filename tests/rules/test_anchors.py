"""Anchors are judged for each class."""

import pytest

from benchmarks.stock_configs import with_data
from harness.findings.finding import errors_in
from harness.tools.demo.data import write_data
from tests.rules.support import as_run, write_boxes
from tests.support import SHARED, codes, lint_file, needs_shared

CODE = "anchors-miss-boxes"
FITTING = {"circle": (28, 28), "square": (32, 32)}


def findings(project, *overrides):
    return [f for f in project.lint(*overrides, read_data=True) if f.code == CODE]


def test_one_class_of_tiny_boxes_is_named_and_refused(project):
    write_boxes(project, FITTING | {"triangle": (4, 4)})
    [finding] = findings(project)
    assert finding.severity == "error"
    assert finding.details[0] == (  # 16 pixels, within an anchor of 16 x 16
        "triangle: 100% of 12 boxes; the median one is 4 x 4 pixels after resizing, "
        "with a best IoU of 0.06"
    )
    assert not [line for line in finding.details if line.startswith(tuple(FITTING))]
    assert project.train("--dry_run").code == 1
    assert errors_in(as_run(project, resuming=True).findings) == []

    project.edit("aspect_ratios: 1 }", f"aspect_ratios: 1 }}  # harness: ignore[{CODE}]")
    assert project.train("--dry_run").code == 0


@pytest.mark.parametrize(("forced", "severity"), [("true", "warning"), ("false", "error")])
def test_a_near_miss_is_refused_only_if_its_boxes_get_no_anchor(project, forced, severity):
    write_boxes(project, FITTING | {"triangle": (11, 11)})
    matcher = f"model.ssd.matcher.argmax_matcher.force_match_for_each_row={forced}"
    assert [f.severity for f in findings(project, matcher)] == [severity]


@needs_shared
@pytest.mark.parametrize(
    "name",
    [
        "tf1/ssd_mobilenet_v2_coco",
        "tf1/faster_rcnn_resnet50_coco",
        "tf2/ssd_efficientdet_d0_512x512_coco17_tpu-8",
    ],
)
def test_a_stock_config_is_not_refused_on_blood_cells(tmp_path, name):
    path = SHARED / f"corpus/{name}.config"
    cells = (
        f"train_input_reader.tf_record_input_reader.input_path={SHARED}/bccd/train.record",
        f"train_input_reader.label_map_path={SHARED}/bccd/label_map.pbtxt",
        "eval_input_reader=[]",
    )
    found = lint_file(path, *with_data(path, write_data(tmp_path).parent), *cells, read_data=True)
    assert "run-length" in codes(found) and CODE not in codes(errors_in(found))
