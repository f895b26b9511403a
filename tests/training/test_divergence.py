"""Weights can be finite, and so large that the outputs are not. No command may take those up."""

import pytest

from harness.runs.checkpoints import checkpoints_in
from tests.training.support import flags, quick_project

pytestmark = pytest.mark.tensorflow

HUGE_THIRD_STEP = """train_config.optimizer.momentum_optimizer.learning_rate={
  manual_step_learning_rate { initial_learning_rate: 0.01 schedule { step: 2 learning_rate: 1e12 } }
}"""


@pytest.mark.parametrize(("evaluates", "steps"), [(True, 3), (False, 3), (True, 5)])
def test_the_newest_and_the_best_checkpoint_stay_sound(tmp_path, evaluates, steps):
    project = quick_project(tmp_path, evaluates=evaluates)
    words = f"--steps={steps}", "--keep_checkpoints=1", "--checkpoint_every_n=1"
    words += ("--eval_every=1",) * evaluates
    outcome = project.train(*words, *flags(HUGE_THIRD_STEP, "model.ssd.freeze_batchnorm=true"))
    assert (outcome.code, "loss-not-finite" in outcome.err) == (1, True), outcome.err
    assert [prefix.name for prefix in checkpoints_in(project.run_folder)] == ["ckpt-2"]
    assert (project.run_folder / "diverged-ckpt-3.index").exists()
    assert not (project.run_folder / "best/ckpt-3.index").exists()
    assert "ckpt-3 has those weights" in outcome.err
