"""From polygons to an export's masks, in about two minutes."""

import json

import numpy as np
import pytest
from PIL import Image, ImageDraw

import harness
from harness.records.masks import MASK_KEY
from tests.annotations.writers import Picture, coco
from tests.masks import HEAD, use_masks
from tests.records.support import read_back
from tests.support import full_run, record_bytes, run

pytestmark = [pytest.mark.tensorflow, pytest.mark.timeout(3600), full_run]

STEPS = 300
# Each in a square of side 1. None fills its box, and a flip or a turn would show.
OUTLINES = {
    "corner": [(0, 0), (0.5, 0), (0.5, 0.5), (1, 0.5), (1, 1), (0, 1)],
    "kite": [(0.3, 0), (1, 0.2), (0.8, 1), (0, 0.6)],
    "wedge": [(0, 0), (1, 0), (1, 1), (0.7, 1)],
}
SIZES = [(128, 128), (128, 96), (96, 128), (128, 96), (128, 96)]


def drawn_set(root):
    random, pictures = np.random.default_rng(0), []
    (root / "images").mkdir(parents=True)
    for number, (width, height) in enumerate(SIZES):
        image, objects = Image.new("RGB", (width, height), (20 * number, 40, 60)), []
        for place, name in enumerate(np.roll(list(OUTLINES), number)[:2].tolist()):
            side = random.integers(38, 46)
            corner = (width - side - 3, height - side - 3) if place else (3, 3)
            points = [tuple(point) for point in (np.array(OUTLINES[name]) * side + corner).tolist()]
            ImageDraw.Draw(image).polygon(points, tuple(random.integers(140, 255, 3).tolist()))
            objects.append((name, points))
        image.save(root / f"images/{number}.jpg", quality=95)
        pictures.append(Picture(str(number), width, height, objects))
    coco(root, pictures, outlines=True)
    return pictures


def test_polygons_are_packed_overfitted_exported_and_predicted(project):
    source, data, out = (project.folder / name for name in ("source", "data", "exported"))
    pictures = drawn_set(source)
    harness.pack(source, out=data / "train.record", masks=True)
    *sound, last = sorted(read_back(data / "train.record"), key=lambda f: f["image/filename"])
    last[MASK_KEY].reverse()
    (data / "train.record").write_bytes(record_bytes([*sound, last]))

    rate = f"learning_rate_base: 3e-4 warmup_learning_rate: 0 warmup_steps: 20 total_steps: {STEPS}"
    reader = (
        "label_map_path=data/label_map.pbtxt",
        "tf_record_input_reader.input_path=data/*.record",
    )
    use_masks(project).rewrite(
        f"train_config.optimizer.adam_optimizer.learning_rate.cosine_decay_learning_rate={{{rate}}}",
        "train_config.batch_size=2",
        "model.faster_rcnn.second_stage_mask_prediction_loss_weight=4",
        f"{HEAD}.conv_hyperparams.initializer.truncated_normal_initializer.stddev=0.01",
        *(f"{name}_input_reader.{setting}" for name in ("train", "eval") for setting in reader),
    )
    outcome = project.train(f"--steps={STEPS}", f"--eval_every={STEPS}", "--max_bad_fraction=0.3")
    assert outcome.code == 0, outcome.err
    named = {(f["code"], f["record"]) for f in project.log("findings") if f["severity"] == "error"}
    assert named == {("mask-outside-box", 4)}
    score = project.log("metrics")[-1]["metrics"]["DetectionMasks_Precision/mAP"]
    print(f"mask mAP {score:.3f}")
    assert score > 0.7

    harness.export(model_dir=project.run_folder, out=out)
    assert run("predict", "--model", out, source / "images", "--out", data / "drawn").code == 0
    model = harness.load(out)
    for picture in pictures[:-1]:  # Most are padded, which must not move a mask.
        found = model(source / f"images/{picture.stem}.jpg")
        for name, points in picture.objects:
            ImageDraw.Draw(drawn := Image.new("1", (found.width, found.height))).polygon(points, 1)
            mask, wanted = found.masks[found.names.index(name)], np.asarray(drawn)
            assert (mask & wanted).sum() > 0.7 * (mask | wanted).sum()

    results = data / "results.json"
    deployed = harness.evaluate(model=out, pipeline=project.config, detections=results)
    assert deployed.metrics["DetectionMasks_Precision/mAP"] == pytest.approx(score, abs=0.02)
    assert all("segmentation" in entry for entry in json.loads(results.read_text()))
