import pytest

from harness.training.progress import StatusLine, StepResult

pytestmark = pytest.mark.tensorflow


def step(task_loss):
    figures = {"total_loss": 10.1 + task_loss, "regularization_loss": 10.1}
    return StepResult([], figures, 0.1, (), (), ())


def test_the_bar_leaves_out_regularization_and_the_log_keeps_the_total():
    status = StatusLine()
    first = status.after(1, step(0.6), None, "", is_logged=False)
    assert first.bar_text == "task loss 0.600"
    status.after(2, step(float("nan")), None, "", is_logged=False)
    third = status.after(3, step(0.2), 0.5921, "  4.0 images/s", is_logged=True)
    assert third.bar_text == "task loss 0.400  mAP 0.592  4.0 images/s"
    assert third.text == "loss 10.3000  4.0 images/s  task loss 0.400  mAP 0.592"
