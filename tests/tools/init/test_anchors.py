"""init writes anchors that fit every class, or nothing."""

import numpy as np
import pytest

import harness
from harness.config.document import parse
from harness.config.schema import active
from harness.config.source import Source
from harness.findings.finding import HarnessError
from harness.models.build import build_model
from harness.models.ops.anchors import build_anchors
from harness.models.weights.loading import load_for_fine_tuning
from harness.rules.anchor_fit import coverage
from harness.specs.architectures import architecture_of
from harness.tools.init.anchor_search import refit
from tests.keypoints import CENTER_NET
from tests.model_blocks import FASTER_RCNN_C4, PLAIN_SSD
from tests.models.weights.test_classes import run_of
from tests.models.weights.test_classes import saved as saved_run
from tests.models.weights.test_weights import saved
from tests.rules.support import write_boxes
from tests.support import job_for, small_config
from tests.tools.init.test_pretrained import resnet_keys

TINY = {"circle": (6, 6), "square": (7, 7), "triangle": (5, 6)}
MIXED = {"circle": (200, 200), "square": (150, 180), "triangle": (8, 8)}
THIN = {"circle": (100, 100), "square": (90, 120), "triangle": (240, 20)}


def init(project, **options):
    out, labels = project.folder / "new.config", project.folder / "labels.pbtxt"
    harness.init(project.folder / "train.record", out=out, label_map=labels, **options)
    return job_for(out)


def matched_by_class(job):
    """Every box against every anchor that the model itself lays out."""
    ssd = job.config.model.ssd
    size, block = active(ssd.image_resizer), active(ssd.anchor_generator)
    levels = range(block.min_level, block.max_level + 1)
    maps = [np.zeros([1, -(-size.height >> n), -(-size.width >> n), 0]) for n in levels]
    anchors = build_anchors(ssd.anchor_generator)(
        np.zeros([1, size.height, size.width, 0]), maps
    ).numpy()
    usable, best = job.train_data.usable_boxes(), []
    for box in usable.boxes * np.tile([size.height, size.width], 2):
        spans = np.minimum(box[2:], anchors[:, 2:]) - np.maximum(box[:2], anchors[:, :2])
        shared = spans.clip(0).prod(1)
        areas = (anchors[:, 2:] - anchors[:, :2]).prod(1) + (box[2:] - box[:2]).prod()
        best.append((shared / (areas - shared)).max() >= 0.5)
    return [np.mean(np.array(best)[usable.classes == number]) for number in (1, 2, 3)]


@pytest.mark.tensorflow
@pytest.mark.parametrize("sizes", [TINY, MIXED, THIN], ids=["tiny", "mixed", "thin"])
@pytest.mark.parametrize("pretrained", [False, True])
def test_most_boxes_of_every_class_match_an_anchor(project, sizes, pretrained):
    write_boxes(project, sizes, side=640)
    weights = pretrained and resnet_keys(project.folder / "model.safetensors")
    assert min(matched_by_class(init(project, pretrained=weights))) >= 0.5


@pytest.mark.tensorflow
@pytest.mark.parametrize("thin", [(400, 10), (8, 560)], ids=["pole", "wire"])
def test_very_thin_objects_get_anchors_of_their_own_shape(project, thin):
    write_boxes(project, {"circle": (200, 300), "square": (200, 200), "triangle": thin}, side=640)
    assert min(matched_by_class(init(project))) >= 0.5


@pytest.mark.tensorflow
def test_a_checkpoints_anchors_give_way_to_a_new_class(project):
    write_boxes(project, {"circle": (28, 28), "square": (32, 32), "triangle": (48, 8)})
    beside = project.config.rename(project.folder / "pipeline.config")
    prefix = saved(project.folder, build_model(parse(Source.read(beside)).message))
    job = init(project, checkpoint=prefix)
    assert min(matched_by_class(job)) >= 0.5
    said = load_for_fine_tuning(build_model(job.config), job.config.train_config)
    assert "starting fresh: the predictor" in said


@pytest.mark.tensorflow
@pytest.mark.parametrize(("new_size", "stays"), [((40, 12), True), ((60, 3), False)])
@pytest.mark.parametrize("known", [["circle", "square"], ["circle", "square", "triangle"]])
def test_a_run_keeps_its_anchors_unless_a_class_is_out_of_reach(project, new_size, stays, known):
    write_boxes(project, {"circle": (28, 28), "square": (32, 32), "triangle": new_size})
    trained = run_of(known, "ssd")
    saved_run(trained, project.folder / "ckpt-1")
    job = init(project, checkpoint=project.folder / "ckpt-1")
    assert (
        job.config.model.ssd.anchor_generator == trained.config.model.ssd.anchor_generator
    ) == stays
    assert (min(matched_by_class(job)) < 0.2) == stays


@pytest.mark.parametrize("block", [PLAIN_SSD, FASTER_RCNN_C4], ids=["ssd", "grid"])
def test_the_other_kinds_of_anchors_are_fitted_too(project, block):
    write_boxes(project, {"circle": (28, 28), "square": (16, 16), "triangle": (4, 8)})
    data, model = project.job(CENTER_NET).train_data, small_config(block).model
    before, after = (
        max(fit.missed for fit in coverage(data, architecture_of(each)).by_class())
        for each in (model, refit(model, data, 32))
    )
    assert before > 0.8 and after <= 0.5


def test_boxes_that_no_anchor_can_fit_get_no_config(project):
    write_boxes(project, MIXED | {"triangle": (1, 1)}, side=1000)
    with pytest.raises(HarnessError) as raised:
        init(project)
    [finding] = [f for f in raised.value.findings if f.code == "anchors-miss-boxes"]
    assert any(line.startswith("triangle: 100% of 12 boxes") for line in finding.details)
    assert not (project.folder / "new.config").exists()
