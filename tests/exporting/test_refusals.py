"""All that export settles before TensorFlow loads."""

import subprocess
import sys

import pytest

from harness.exporting.formats import tflite
from harness.inference.loading import check_model
from harness.rules import engine
from harness.runs.checkpoints import choose_checkpoint
from tests.exporting.support import PADDED, empty_checkpoint, sets
from tests.keypoints import CENTER_NET
from tests.model_blocks import FASTER_RCNN_C4
from tests.support import codes, run

FREE = "model.ssd.image_resizer={keep_aspect_ratio_resizer {min_dimension: 64 max_dimension: 96}}"
NO_RECORDS = "train_input_reader.tf_record_input_reader.input_path=gone.record"


@pytest.mark.parametrize(
    ("words", "told"),
    [
        (["--tflite", *sets(FASTER_RCNN_C4)], "this is a Faster R-CNN"),
        (["--tflite", *sets(FREE)], "leaves the size free"),
        (["--tflite_layout=tf2", *sets(FASTER_RCNN_C4)], "use --onnx"),
        (["--tflite_layout=tf1", *sets(CENTER_NET)], "use --tflite_layout tf2"),
        (["--tflite_layout=tf1", *sets(PADDED)], "fixed_shape_resizer { height: "),
        (["--tflite=int8", *sets(NO_RECORDS)], "calibration-missing"),
        (["--tflite=int8", "--calibration_images=labels.pbtxt"], "calibration-missing"),
        (sets("model.ssd.feature_extractor.type=ssd_pnasnet"), "model-not-supported"),
        (["--label_map=gone.pbtxt"], "gone.pbtxt"),
        (["--checkpoint=ckpt-2"], "choose one of ckpt-1"),
        (["--out=small.config"], "this is not a folder"),
        (["--out=small.config/export"], "small.config/export"),
    ],
)
def test_a_refusal_loads_no_tensorflow_and_leaves_nothing(project, words, told):
    empty_checkpoint(project.folder / "ckpt-1")
    before = set(project.folder.iterdir())
    command = [sys.executable, "-X", "importtime", "-m", "harness", "export", "--out=export"]
    command += ["--pipeline=small.config", "--checkpoint=ckpt-1", *words]
    done = subprocess.run(command, cwd=project.folder, capture_output=True, text=True, check=False)
    assert (done.returncode, told in done.stderr) == (1, True)
    assert "tensorflow" not in done.stderr
    assert "Traceback" not in done.stderr
    assert set(project.folder.iterdir()) == before


@pytest.mark.parametrize(
    "words",
    [
        ["export", "--model_dir=run"],
        ["export", "--pipeline=a", "--out=b"],
        ["export", "--model_dir=run", "--out=b", "--tflite=int4"],
        ["export", "--model_dir=run", "--out=b", "--calibration_images=c"],
        ["predict", "--model=a"],
        ["predict", "--model=a", "b.jpg", "--min_score=50"],
    ],
    ids=" ".join,
)
def test_a_wrong_call_exits_2(words):
    assert run(*words).code == 2


def test_the_best_checkpoint_wins_over_the_newest(tmp_path):
    empty_checkpoint(tmp_path / "ckpt-9")
    newest = empty_checkpoint(tmp_path / "ckpt-10")
    (tmp_path / "best").mkdir()
    assert choose_checkpoint(tmp_path) == (newest, "the newest checkpoint; there is no best/")
    best = empty_checkpoint(tmp_path / "best/ckpt-9")
    assert choose_checkpoint(tmp_path) == (best, "the run's best checkpoint")


def test_only_the_model_block_has_to_be_sound(project):
    project.edit('"eval.record"', '"PATH_TO_BE_CONFIGURED"')
    (project.folder / "labels.pbtxt").unlink()
    assert check_model(engine.load(project.config))[1] == []
    project.config.write_text(project.config.read_text().partition("train_config")[0])
    assert check_model(engine.load(project.config))[1] == []
    project.edit("num_classes: 3", "num_classes: 0")
    assert check_model(engine.load(project.config))[1]


def test_a_resize_method_that_tflite_lacks_gives_a_warning(project):
    area = "model.ssd.image_resizer.fixed_shape_resizer.resize_method=AREA"
    found = [
        tflite.check(check_model(engine.load(project.config, s))[0], None) for s in ([], [area])
    ]
    assert list(map(codes, found)) == [[], ["tflite-resize-differs"]]
