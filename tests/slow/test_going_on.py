"""The loop on tiny shapes: more epochs on a finished run, and then one more class."""

import pytest

import harness
from harness.findings.reporter import SILENT
from tests.support import example, slow

pytestmark = [slow, pytest.mark.tensorflow]

AP = "DetectionBoxes_Precision/mAP@.50IOU"
ADAM = """train_config.optimizer={ use_moving_average: true adam_optimizer { learning_rate {
  cosine_decay_learning_rate { learning_rate_base: 0.01 warmup_steps: 50 total_steps: 1000 }
} } }"""


def without_triangles(count):
    numbers = (n for n in range(10_000) if "triangle" not in example(n)["image/object/class/text"])
    return {place: example(next(numbers)) for place in range(count)}


def test_a_run_goes_on_learning_and_then_takes_a_new_class(project):
    labels, folder = project.folder / "labels.pbtxt", project.folder
    three_classes = labels.read_text()
    labels.write_text(three_classes.rpartition("\n")[0])
    project.write_train(without_triangles(8), count=8)
    project.write_eval(without_triangles(8), count=8)  # Its own images are learned in seconds.
    project.rewrite(ADAM, "model.ssd.num_classes=2", "eval_config.use_moving_averages=true")
    usual = {"gpus": 0, "reporter": SILENT, "eval_every": 0}
    first, second = (
        harness.train(project.config, model_dir=project.run_folder, epochs=epochs, **usual)
        for epochs in (25, 125)
    )
    print("mAP@.5 after 25 and 125 epochs:", first.metrics[AP], second.metrics[AP])
    assert second.metrics[AP] > first.metrics[AP] + 0.1

    harness.export(project.run_folder, out=folder / "export", reporter=SILENT)
    labels.write_text(three_classes)
    records = project.write_train(without_triangles(8), count=12)
    again = {"label_map": labels, "eval": folder / "eval.record", "reporter": SILENT}
    harness.init(records, out=folder / "new.config", checkpoint=folder / "export", **again)
    by_hand = {
        "model.ssd.num_classes": 3,
        "model.ssd.freeze_batchnorm": True,  # At its decay of 0.5, one batch would sway the score.
        "train_config.fine_tune_checkpoint": project.run_folder,
        "train_config.fine_tune_checkpoint_type": "full",
    }
    for name, changes in (("new", None), ("small", by_hand)):
        config = folder / f"{name}.config"
        grown = harness.train(config, model_dir=folder / name, steps=1, set=changes, **usual)
        print(f"after one step of {config.name}:", grown.metrics[AP])
        assert grown.metrics[AP] > 0.9 * second.metrics[AP]
