import json

import pytest
import tensorflow as tf
from tensorflow.python.ops import gen_nn_ops

from harness.runtime.devices import Devices
from harness.tuning import checks, self_test, tiny
from harness.tuning.isolation import TrialLost
from harness.tuning.verdicts import Check
from tests.support import full_run, run, slow

pytestmark = pytest.mark.tensorflow

TWO = Devices(2, on_gpu=False)


@slow
def test_a_wrong_kernel_is_caught_and_a_missing_one_is_told_apart(tmp_path, monkeypatch):
    right = tf.raw_ops.Relu6Grad

    def planted(gradients, features, name=None):
        if gradients.dtype == tf.float16:
            raise tf.errors.NotFoundError(None, None, "No registered 'Relu6Grad' OpKernel")
        is_on_replicas = tf.distribute.get_strategy().num_replicas_in_sync > 1
        return right(gradients=gradients, features=features) * (1.3 if is_on_replicas else 1)

    monkeypatch.setattr(gen_nn_ops, "relu6_grad", planted)
    wrong, missing, *later = checks.check_model("ssd", TWO, tmp_path, ["float32", "float16"])
    assert (wrong.result, missing.result) == ("failed", "unsupported")
    assert "the gradient of" in wrong.detail and "off by 30.0%" in wrong.detail
    assert [check.result for check in later] == ["not run"] * 2


@slow
def test_a_sound_machine_passes(tmp_path):
    names = "float32", "resume", "detections"
    found = checks.check_model("ssd", TWO, tmp_path, ["float32"])
    assert found == [Check(name, "passed") for name in names]


def test_each_model_has_a_row_and_only_a_failure_is_an_error(monkeypatch):
    def isolated(_work, model, *_arguments, seconds):
        if model == "mask_rcnn":
            raise TrialLost("it crashed (Aborted)")
        return [Check("float32", "passed"), Check("float16", "unsupported", "no kernel")]

    monkeypatch.setattr(self_test, "run_isolated", isolated)
    outcome = run("doctor", "--self_test", "--format=json")
    report = json.loads(outcome.out)
    passed = {row["model"]: row["passed"] for row in report["self_test"]}
    assert passed == dict.fromkeys(tiny.MODELS, True) | {"mask_rcnn": False}
    errors = [f["message"] for f in report["findings"] if f["severity"] == "error"]
    assert errors == ["mask_rcnn failed its process check: it crashed (Aborted)"]
    assert outcome.code == 1
    assert "unsupported" in run("doctor", "--self_test").out


@full_run
@pytest.mark.timeout(3600)
def test_every_model_passes_on_four_replicas():
    outcome = run("doctor", "--self_test", "--gpus=4", "--format=json")
    assert [row["passed"] for row in json.loads(outcome.out)["self_test"]] == [True] * len(
        tiny.MODELS
    )
