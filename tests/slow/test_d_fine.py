"""A D-FINE that transformers trained, through each command. `learned` is from the benchmark."""

from pathlib import Path

import pytest
from matplotlib.cbook import get_sample_data

import harness
from harness.findings.finding import HarnessError
from harness.specs.published import HUB_NAMES
from harness.storage.downloads import from_hub
from tests.reference.d_fine import shapes

pytestmark = [pytest.mark.tensorflow, pytest.mark.slow]

LEARNED = Path(shapes.__file__).with_name("learned")
THEIR_SCORES = [0.9058, 0.9942]  # as benchmarks/d_fine_shapes.py prints them


def test_it_scores_here_as_it_does_in_transformers(tmp_path):
    test = shapes.write_shapes(tmp_path / "test", 60)
    ours = shapes.score(shapes.detections_of(LEARNED, test), test)
    assert ours == pytest.approx(THEIR_SCORES, abs=1e-3)


@pytest.mark.full_run
def test_it_is_fine_tuned_on_other_class_ids_and_exported(tmp_path):
    names = enumerate(("triangle", "circle", "square"), 1)
    items = (f'item {{ id: {number} name: "{name}" }}\n' for number, name in names)
    (tmp_path / "label_map.pbtxt").write_text("".join(items))
    for name in ("train", "eval"):
        harness.pack(shapes.write_shapes(tmp_path / name, 16), out=tmp_path / f"{name}.record")
    config, run = tmp_path / "pipeline.config", tmp_path / "run"
    harness.init(tmp_path / "train.record", pretrained=LEARNED, out=config, epochs=1)
    harness.train(config, model_dir=run, set=["harness.tune=false"])
    exported = harness.export(run, out=tmp_path / "exported", onnx=True, tflite="int8")
    assert {"checkpoint", "model.onnx", "model.tflite"} <= exported.scores.keys()
    assert exported.scores["checkpoint"] > 0.7
    assert exported.scores.pop("model_int8.tflite") > 0.7
    same = dict.fromkeys(exported.scores, exported.scores["checkpoint"])
    assert exported.scores == pytest.approx(same, abs=2e-3)


def test_the_published_weights_find_the_person_and_her_tie():
    try:
        from_hub(HUB_NAMES["dfine-small"])
    except HarnessError as error:
        pytest.skip(f"the published weights are not to be had: {error.findings[0].message}")
    found = harness.load("dfine-small")(get_sample_data("grace_hopper.jpg", asfileobj=False), 0.3)
    assert found.names[0] == "person" and found.scores[0] > 0.8
    left, top, right, bottom = found.boxes[0]
    assert right - left > 400 and bottom - top > 500  # of 512 x 600
    left, top, right, bottom = found.boxes[list(found.names).index("tie")]
    assert left < 270 < right and top < 440 < bottom
