"""A Mask R-CNN's run, from records with bad masks to an export's predictions."""

import json
from dataclasses import replace

import numpy as np
import pytest
from pycocotools import mask as rle

import harness
from harness.exporting.checks import FLOAT, agreement
from harness.records.example import IMAGE_KEY
from harness.structures import Detections
from tests.masks import SPOILED, spoiled, use_masks
from tests.support import Project, example, run

pytestmark = pytest.mark.tensorflow

SOUND = 3
FREE_SIZE = "model.faster_rcnn.image_resizer.keep_aspect_ratio_resizer.pad_to_max_dimension=false"


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    bad = {SOUND + n: spoiled(size, change) for n, (_, size, change) in enumerate(SPOILED)}
    project = use_masks(Project(tmp_path_factory.mktemp("masks")), bad, SOUND + len(bad))
    project.rewrite(
        FREE_SIZE,
        # Untrained logits are so large that every score would round to 0.
        "model.faster_rcnn.second_stage_post_processing.logit_scale=1000",
        "train_config.batch_size=1",
        "train_config.optimizer.momentum_optimizer.learning_rate"
        "={ constant_learning_rate { learning_rate: 1e-9 } }",
        "train_config.data_augmentation_options=[{ random_horizontal_flip {} }]",
    )
    outcome = project.train(f"--steps={SOUND + len(bad)}", "--max_bad_fraction=1")
    assert outcome.code == 0, outcome.err
    return project


def test_each_bad_mask_is_named_with_its_record_and_the_run_goes_on(trained):
    named = [(f["record"], f["code"]) for f in trained.log("findings") if f["code"][:5] == "mask-"]
    assert sorted(named) == [(SOUND + n, code) for n, (code, *_) in enumerate(SPOILED)]
    assert "record-unusable" not in [finding["code"] for finding in trained.log("findings")]
    metrics = trained.log("metrics")[-1]["metrics"]
    assert metrics["Loss/BoxClassifierLoss/mask_loss"] is not None
    assert metrics["DetectionMasks_Precision/mAP"] is not None


@pytest.mark.filterwarnings("ignore::DeprecationWarning:pycocotools")
def test_an_export_gives_masks_to_python_and_to_json(trained):
    out, photo = trained.folder / "exported", trained.folder / "photo.jpg"
    photo.write_bytes(example()[IMAGE_KEY][0])
    harness.export(model_dir=trained.run_folder, out=out)
    found = harness.load(out)(photo, min_score=0)
    assert (found.masks.dtype, found.masks.shape) == (bool, (len(found), found.height, found.width))
    assert found.masks.any()
    for mask, (left, top, right, bottom) in zip(found.masks, found.boxes.astype(int), strict=True):
        assert mask[top : bottom + 1, left : right + 1].sum() >= 0.9 * mask.sum()

    outcome = run("predict", "--model", out, photo, "--min_score", 0, "--format", "json")
    codes = [each["mask"] for each in json.loads(outcome.out)["images"][0]["detections"]]
    np.testing.assert_array_equal([rle.decode(code) for code in codes], found.masks)


def test_an_exports_check_compares_masks():
    one = np.ones(1, np.float32)
    found = Detections(
        boxes=np.float32([[0, 0, 1, 1]]), classes=one, scores=one, masks=np.ones((1, 3, 3))
    )
    others = [replace(found, masks=masks) for masks in (found.masks, found.masks / 2, None)]
    assert [agreement(found, other, FLOAT)[0] for other in others] == [1, 0, 0]
