"""Keypoints in a prediction, and through an export."""

import json

import numpy as np
import pytest

import harness
from harness.inference.predictor import Prediction
from harness.inference.results import detections_json
from harness.records.example import IMAGE_KEY
from harness.structures import Detections
from tests.exporting.support import write_checkpoint
from tests.keypoints import use_keypoints
from tests.support import example, run


def test_they_are_in_pixels_with_their_names_and_are_drawn():
    found = Detections(
        boxes=np.float32([[0, 0, 1, 1]]),
        classes=np.int32([2]),
        scores=np.float32([0.9]),
        keypoints=np.float32([[[0, 0], [0.5, 0.75], [0.25, 1]]]),
        keypoint_scores=np.float32([[0, 0.5, 0]]),
    )
    pixels = np.zeros((100, 200, 3), np.uint8)
    prediction = Prediction(pixels, found, {2: "hand"}, 0.3, None, {2: {1: "thumb"}})
    np.testing.assert_array_equal(prediction.keypoints, [[[np.nan] * 2, [150, 50], [200, 25]]])
    assert detections_json(prediction)[0]["keypoints"] == [
        {"id": 1, "name": "thumb", "x": 150, "y": 50, "score": 0.5},
        {"id": 2, "name": "keypoint 2", "x": 200, "y": 25, "score": 0},
    ]
    drawn = np.asarray(prediction.draw()).any(-1)
    assert (drawn[50, 150], drawn[50, 140]) == (True, False)


@pytest.mark.tensorflow
def test_an_export_gives_the_checkpoints_and_keeps_their_names(project):
    from harness.images.decoding import decode
    from harness.inference.serving import load_checkpoint
    from harness.models.build import build_model

    config, out = use_keypoints(project).job().config, project.folder / "export"
    prefix = write_checkpoint(project.folder / "ckpt-1", build_model(config).variables())
    outcome = run("export", "--pipeline", project.config, "--checkpoint", prefix, "--out", out)
    assert outcome.code == 0, outcome.err
    pixels = decode(example()[IMAGE_KEY][0])
    expected = load_checkpoint(config, prefix)(pixels)
    (project.folder / "labels.pbtxt").unlink()

    found = harness.load(out)(pixels, min_score=0)
    in_fractions = np.nan_to_num(found.keypoints[..., ::-1] / pixels.shape[:2])
    np.testing.assert_allclose(in_fractions, expected.keypoints, atol=1e-4)
    labels = {1: [], 2: ["top_left", "top_right"], 3: ["apex", "left", "right"]}
    entries = json.loads(json.dumps(detections_json(found), allow_nan=False))
    assert any(entry["keypoints"] for entry in entries)
    for entry in entries:
        assert [point["name"] for point in entry["keypoints"]] == labels[entry["class_id"]]
