import numpy as np

from harness.training.hardest import RecordLosses


def test_the_hardest_are_judged_against_their_time_not_against_the_start_of_the_run():
    losses, usable = RecordLosses(800), np.ones(800, bool)
    for step, ids in enumerate(np.arange(800).reshape(-1, 4)):
        values = np.full((4, 2), 10 * 0.98**step, np.float32)
        values[:, 1] = np.where(ids == 700, 0.6, 0.05)
        values[ids == 750, 0] *= 2
        values[ids == 790] *= 5
        losses.add(ids, values)
    usable[790] = False
    assert [hard.record_id for hard in losses.hardest(2, usable)] == [700, 750]


def test_with_no_doubt_as_with_one_class_the_loss_alone_ranks():
    losses = RecordLosses(20)
    losses.add(np.arange(20), np.stack([np.arange(1, 21), np.zeros(20)], 1))
    assert [hard.record_id for hard in losses.hardest(4, np.ones(20, bool))] == [19, 18, 17, 16]
