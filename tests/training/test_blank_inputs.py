import numpy as np
import pytest

from harness.training.blank_inputs import BlankInputs
from tests.support import example

COUNT = 200


def warnings_for(project, fractions):
    """For each epoch, this fraction of the examples loses its boxes to the crop."""
    project.write_train({n: example() for n in range(COUNT)}, COUNT)
    job = project.job("train_config.data_augmentation_options={ random_crop_image {} }")
    blanks, findings = BlankInputs(job.config, job.train_data), []
    for epoch, fraction in enumerate(fractions, 1):
        stages = np.full((COUNT, 2), -1)
        stages[: round(fraction * COUNT), 1] = 1
        findings += blanks.add(np.arange(COUNT), stages, epoch, epoch)
    assert blanks.fractions() == {"flat_image": 0, "no_boxes": fractions[-1]}
    return [finding.message for finding in findings + blanks.close(len(fractions))]


def test_a_crop_that_sometimes_misses_is_normal(project):
    assert warnings_for(project, [0.1, 0.2, 0.15]) == []


@pytest.mark.parametrize(
    ("fractions", "words"),
    [([0.5, 0.5, 0.5], "50% of the examples of epoch 1"), ([0.02, 0.25], "up from 2% in epoch 1")],
)
def test_a_high_rate_or_a_jump_warns_once(project, fractions, words):
    [message] = warnings_for(project, fractions)
    assert words in message
