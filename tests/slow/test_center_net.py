"""A few minutes each."""

import numpy as np
import pytest

import harness
from harness.evaluation.metrics.names import MAP
from harness.images.decoding import decode
from harness.records.example import IMAGE_KEY
from tests.keypoints import CENTER_NET, FLIP, points_of, use_keypoints, with_keypoints
from tests.support import example, full_run, run

pytestmark = [pytest.mark.tensorflow, pytest.mark.timeout(3600), full_run]

ON_THE_SAME = "--set=eval_input_reader.tf_record_input_reader.input_path=train.record"


def overfit(project, steps, *words):
    cosine = (
        f"learning_rate_base: 4e-3 warmup_learning_rate: 0 warmup_steps: 20 total_steps: {steps}"
    )
    rate = "train_config.optimizer.adam_optimizer.learning_rate.cosine_decay_learning_rate"
    outcome = project.train(f"--steps={steps}", f"--set={rate}={{{cosine}}}", ON_THE_SAME, *words)
    assert outcome.code == 0, outcome.err
    return project.log("metrics")[-1]["metrics"]


def test_boxes_overfit_a_few_images(project):
    project.write_train(count=4)
    score = overfit(project, 300, f"--set={CENTER_NET}")[MAP]
    print(f"boxes: mAP {score:.3f}")
    assert score > 0.7


def test_keypoints_overfit_through_flips_past_a_bad_record_and_are_exported(project):
    in_pixels = with_keypoints(example(9), np.full_like(points_of(example(9)), 50))
    use_keypoints(project, {4: in_pixels}, count=5)
    flips = f"--set=train_config.data_augmentation_options=[{{{FLIP}}}]"
    metrics = overfit(project, 400, flips, "--max_bad_fraction=0.5")
    scores = [metrics[f"Keypoints_Precision/mAP ByCategory/{n}"] for n in ("triangle", "square")]
    print(f"boxes: mAP {metrics[MAP]:.3f}; keypoints: mAP {scores[0]:.3f} and {scores[1]:.3f}")
    assert min(scores) > 0.7
    named = {(one["code"], one["record"]) for one in project.log("findings") if one.get("record")}
    assert ("keypoint-not-normalized", 4) in named

    out = project.folder / "export"
    outcome = run("export", "--model_dir", project.run_folder, "--out", out, "--tflite=float")
    assert outcome.code == 0, outcome.err
    features = example(1)
    pixels, true = decode(features[IMAGE_KEY][0]), points_of(features)
    true = true[np.argsort(features["image/object/bbox/xmin"])] * pixels.shape[:2]
    for model in (out, out / "model.tflite"):
        found = harness.load(model)(pixels)
        points = found.keypoints[np.argsort(found.boxes[:, 0])]
        np.testing.assert_allclose(points[..., ::-1], true, atol=2)
