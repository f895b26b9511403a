"""What exports score, and that TFLite takes each kind of SSD and resizer."""

import json

import numpy as np
import pytest

from harness.evaluation.metrics.coco import CocoScorer
from harness.evaluation.metrics.names import MAP
from harness.evaluation.metrics.scored_image import ScoredImage
from harness.records.example import read_record
from harness.structures import Detections
from tests.exporting.support import export_random, predicted, tflite_ops
from tests.model_blocks import EFFICIENTDET, FASTER_RCNN_C4, PLAIN_SSD
from tests.support import SHARED, job_for, needs_shared, run, slow

pytestmark = [
    pytest.mark.tensorflow,
    slow,
]

CHECKPOINT_MAP = 0.4323
FIXED = "model.ssd.image_resizer={ fixed_shape_resizer { height: 64 width: 96 %s } }"
COLOURED = """model.ssd.image_resizer={ keep_aspect_ratio_resizer {
  min_dimension: 48 max_dimension: 64 pad_to_max_dimension: true per_channel_pad_value: [1, 2, 3]
} }"""


@needs_shared
def test_each_export_of_the_od_apis_bccd_checkpoint_scores_what_it_scores(tmp_path):
    config, out = SHARED / "bccd/ssd_fpnlite_256.config", tmp_path / "export"
    source = "--pipeline", config, "--checkpoint", SHARED / "bccd/od_api_run/ckpt-7"
    assert run("export", *source, "--out", out, "--tflite=int8").code == 0
    metrics = json.loads(run("eval", "--model_dir", out, "--format=json").out)["metrics"]
    assert metrics[MAP] == pytest.approx(CHECKPOINT_MAP, abs=1e-4)
    dataset = job_for(config).eval_data
    files = [tmp_path / f"{record_id}.jpg" for record_id in range(len(dataset))]
    for record_id, path in enumerate(files):
        file, number = dataset.locate(record_id)
        path.write_bytes(read_record(file.frame(number).payload).image)

    for name, tolerance in {
        "saved_model": 0.002,
        "model.tflite": 0.01,
        "model_int8.tflite": 0.02,
    }.items():
        scorer = CocoScorer(3)
        for record_id, image in enumerate(predicted(out / name, *files)):
            size, rows = dataset.size(record_id), image["detections"]
            boxes = [[row["box"][key] for key in ("ymin", "xmin", "ymax", "xmax")] for row in rows]
            classes, scores = (
                np.array([row[key] for row in rows]) for key in ("class_id", "score")
            )
            found = Detections(boxes=boxes / np.tile(size, 2), classes=classes, scores=scores)
            scorer.add(ScoredImage(size, dataset.instances(record_id), found))
        score = scorer.metrics()[MAP]
        print(f"{name}: mAP {score:.4f}")
        assert score == pytest.approx(CHECKPOINT_MAP, abs=tolerance)


@pytest.mark.parametrize(
    "overrides",
    [
        [PLAIN_SSD, FIXED % "resize_method: AREA"],
        [PLAIN_SSD, FIXED % "resize_method: NEAREST_NEIGHBOR convert_to_grayscale: true"],
        [EFFICIENTDET],
        ["model.ssd.feature_extractor.type=ssd_resnet18_v1_fpn_keras", COLOURED],
        [
            PLAIN_SSD,
            "model.ssd.feature_extractor.type=ssd_inception_v2",
            "model.ssd.feature_extractor.use_depthwise=false",
        ],
        [PLAIN_SSD, "model.ssd.num_classes=90", "model.ssd.feature_extractor.pad_to_multiple=48"],
    ],
    ids=["area", "grey", "efficientdet", "resnet", "inception", "90 classes"],
)
def test_tflite_takes_each_kind_of_ssd(tmp_path, overrides):
    outcome = export_random(tmp_path, overrides, "--tflite=int8")
    assert outcome.code == 0, outcome.err
    assert (
        "agree"
        in json.loads((tmp_path / "export/export.json").read_text())["checks"]["model.tflite"]
    )
    ops = tflite_ops(tmp_path / "export/model_int8.tflite")
    assert {kind for op, kind in ops if "CONV" in op} == {"INT8"}
    assert "CUSTOM" not in dict(ops)


def test_a_faster_rcnn_without_an_fpn_exports(tmp_path):
    outcome = export_random(tmp_path, [FASTER_RCNN_C4])
    assert (outcome.code, "best detections agree" in outcome.out) == (0, True)
