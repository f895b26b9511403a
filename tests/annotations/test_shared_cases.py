"""Files in the style of real exports, and a real one."""

import shlex

import pytest

from tests.records.support import as_json, read_back
from tests.support import SHARED, needs_shared, read_table
from tests.tools.pack.support import Packed

pytestmark = needs_shared

DISC, OBJECT = [("disc", 8, 6, 32, 30)], [("object", 8, 6, 32, 30)]
# The boxes that are packed, or their number, and words of the findings.
RESULTS = {
    "format-coco-bbox-object": (DISC, ""),
    "format-coco-via-no-category": (OBJECT, "packed as one"),
    "format-createml-json": (0, "CreateML"),
    "format-csv-automl": (0, "AutoML CSV"),
    "format-csv-excel-one-column": (DISC, "quotes around"),
    "format-csv-gtsrb": ([("0", 8, 6, 32, 30)], ""),
    "format-csv-makesense-no-header": (0, "CSV with no header"),
    "format-csv-no-class": (OBJECT, "packed as one"),
    "format-csv-via": (0, "VIA"),
    "format-csv-x-y-w-h": (DISC, ""),
    "format-cvat-xml": (DISC, ""),
    "format-dota-obb": (0, "DOTA / YOLOv5 OBB"),
    "format-kitti": ([("Disc", 8, 6, 32, 30)], "DontCare"),
    "format-label-studio-json": (DISC, ""),
    "format-labelme-json": (DISC, ""),
    "format-oid-toolkit-txt": (0, "a class name and four corners"),
    "format-supervisely-json": (0, "Supervisely"),
    "format-voc-rotated-box": (DISC, ""),
    "format-vott-json": (0, "VoTT JSON"),
    "message-yolo-split-folder-missing": (0, "../valid/images, which is not there"),
    "misread-coco-corners": ([("disc", 30, 20, 56, 44)] * 3, "xmax, ymax"),
    "misread-coco-cvat-rotation": ([("disc", 28, 4, 36, 44)], "rotated"),
    "misread-coco-large-id": (2, "numbered again"),
    "misread-coco-roboflow-root-class": (2, '"shapes", has no box'),
    "misread-csv-blank-split": (2, "line 3: this row has no split"),
    "misread-csv-foreign-true": (2, ""),
    "misread-csv-open-images-ids": ([("Disc", 8, 6, 32, 30)], "fractions"),
    "misread-csv-open-quote": (0, "line 3: a quote opens"),
    "misread-csv-score-as-class": (OBJECT * 2, "confidence"),
    "misread-yolo-class-count": (2, "nc is 2, but there are 3 names"),
    "misread-yolo-conf-and-track": (DISC, "a confidence and a track id"),
    "misread-yolo-keypoints": (1, "read as an outline"),
    "misread-yolo-name-twice": (2, "classes 0 and 2"),
    "misread-yolo-numbered-class-list": (DISC, "number"),
    "misread-yolo-pose-yaml-one-level-up": (DISC, "keypoints"),
    "misread-yolo-split-nested-folders": (DISC * 2, ""),
    "refused-coco-percent-encoded-name": (DISC, "raised by 1"),
    "refused-label-map-json": (0, "item { id: 1"),
    "refused-label-map-txt": (0, "item { id: 1"),
    "refused-tfds-record": (0, "TFDS"),
    "refused-voc-source-annotation-tag": (DISC * 2, ""),
    "refused-voc-vott-split-lists": (2, ""),
    "refused-yolo-confidence-column": (DISC, "confidence"),
    "refused-yolo-split-autosplit": (DISC * 2, ""),
    "refused-yolo-split-image-list": (DISC, ""),
}


@pytest.mark.parametrize("case", RESULTS)
def test_a_case_gives_its_result(tmp_path, monkeypatch, case):
    [row] = [row for row in read_table("annotations/expected.tsv") if row["case"] == case]
    monkeypatch.chdir(SHARED / "annotations" / case)
    out = tmp_path / "a.record"
    code, result = as_json(
        *(out if w == "out/a.record" else w for w in shlex.split(row["command"])[1:])
    )
    packed, (boxes, words) = Packed([] if code else read_back(out), result), RESULTS[case]
    assert (len(packed.boxes) if isinstance(boxes, int) else packed.boxes) == boxes
    assert words in packed.said if words else not packed.said


@pytest.mark.parametrize(("split", "counts"), [("train", (202, 2108)), ("valid", (58, 386))])
def test_roboflows_chess_has_13_classes(tmp_path, split, counts):
    _, result = as_json("pack", SHARED / "chess", "--out", tmp_path / "a", "--split", split)
    assert (len(result["classes"]), result["records"], result["boxes"]) == (13, *counts)
    assert {finding["severity"] for finding in result["findings"]} == {"note"}
