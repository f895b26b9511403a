"""CenterNet against the numbers that the OD API computed."""

import numpy as np
import pytest

from harness.models.architectures.center_net import maps
from harness.models.architectures.center_net.detector import in_cells
from harness.models.backbones import run
from harness.models.layers import INFERENCE
from tests.reference.cases import assert_close, check_variables, load_case
from tests.support import SHARED, cases, needs_shared

pytestmark = [pytest.mark.tensorflow, needs_shared]

QUICK = ["mobilenet_v2_fpn", "hourglass20_keypoints"]
HEAVY = ["resnet50_v1_fpn_keypoints", "resnet50_v2", "hourglass104"]


@pytest.fixture(scope="module", params=cases(QUICK, HEAVY))
def case(request, tmp_path_factory):
    name = f"centernet_{request.param}"
    labels = SHARED / "reference/models_next" / name / "labels.pbtxt"
    overrides = [f"model.center_net.keypoint_label_map_path={labels}"] if labels.exists() else []
    case = load_case(name, tmp_path_factory.mktemp("reference"), *overrides)
    case.outputs = case.model.predict(case.batch.images, INFERENCE)
    return case


def test_the_input_and_the_raw_outputs(case):
    model, outputs, expected = case.model, case.outputs, case.expected
    assert_close(case.batch.images, expected["preprocessed_image"])
    assert case.batch.true_sizes.numpy().tolist() == expected["true_image_shape"][:, :2].tolist()
    heads = {"object_center": outputs.logits}
    for name, own in {"scale": model.boxes.size_heads, "offset": model.boxes.offset_heads}.items():
        heads[f"box/{name}"] = [h(f, INFERENCE) for h, f in zip(own, outputs.features, strict=True)]
    for stacks in outputs.keypoints:
        for number, name in enumerate(("heatmap", "offset", "regression")):
            heads[f"rim/keypoint/{name}"] = [stack[number] for stack in stacks]
    assert {f"head/{name}" for name in heads} == {n for n in expected if n.startswith("head/")}
    for name, stacks in heads.items():
        assert_close(stacks, expected[f"head/{name}"])
    if "backbone_mean/0" in expected:
        taps, spec = run(model.backbone, case.batch.images, INFERENCE), model.extractor.backbone
        for number, tap in enumerate([*reversed(spec.upsampled)] or [5]):
            assert_close(np.mean(taps[tap], (1, 2)), expected[f"backbone_mean/{number}"])


def test_the_targets_and_each_loss(case):
    model, expected, logits = case.model, case.expected, case.outputs.logits[0]
    objects = in_cells(case.batch.instances, logits)
    assert_close(model.centres.targets(logits, objects), expected["target/object_center"])
    for task in model.keypoints:
        targets, weights = task.targets(logits, objects)
        assert_close(targets, expected["target/rim/keypoint/heatmap"])
        assert_close(weights, expected["target/rim/keypoint/heatmap_weights"])
    terms = model.assess(case.batch, INFERENCE).terms
    assert {f"Loss/{name}" for name in terms} == {n for n in expected if n.startswith("Loss/")}
    for name, loss in terms.items():
        assert_close(loss, expected[f"Loss/{name}"])


def decoded(case):
    """Our outputs and the OD API's, by its names."""
    found, others = case.model.decode(case.outputs, case.batch.true_sizes)
    arrays = {f"detection_{name}": column for name, column in found.columns().items()} | others
    arrays["detection_classes"] -= 1
    expected = {n: a[0] for n, a in case.expected.items() if n.startswith("detection_")}
    return {name: array.numpy()[0] for name, array in arrays.items()}, expected


def rows_in(ours, expected):
    """For each of the OD API's detections, the row of ours with that box and class, or -1."""
    keys = [
        np.column_stack([side["detection_boxes_strided"], side["detection_classes"]])
        for side in (ours, expected)
    ]
    distances = np.abs(keys[1][:, None] - keys[0]).max(-1)
    return np.where(distances.min(1) < 1e-2, distances.argmin(1), -1)


def test_the_detections(case, monkeypatch):
    """The OD API fails to drop the peaks in the padding, so here we keep them too."""
    monkeypatch.setattr(maps, "on_image", lambda *_: 1.0)
    ours, expected = decoded(case)
    assert ours.keys() == expected.keys()
    assert (np.diff(ours["detection_scores"]) <= 0).all()
    rows = rows_in(ours, expected)
    assert sorted(rows) == list(range(len(rows)))
    for name, array in ours.items():
        assert_close(array[rows], expected[name])


def test_peaks_in_the_padding_are_dropped_and_no_others(case):
    cells = case.model.centres.peaks(case.outputs.logits[-1], 1.0).cells.numpy()[0]
    is_on_image = (4 * cells < case.batch.true_sizes.numpy()).all(1)
    assert is_on_image.any()
    assert (rows_in(*decoded(case)) >= 0).tolist() == is_on_image.tolist()


def test_the_same_variables_and_no_decay(case):
    assert not case.model.regularized()
    check_variables(case, unused=("post_bn",))
