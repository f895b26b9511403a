"""`harness`, which says how each step was taken. The last worker's first gradients raise."""

import json
import os
import runpy
import sys

import tensorflow as tf

from harness.training.pending import PendingSteps
from harness.training.step import Learner

wait_next, attempt = PendingSteps.wait_next, Learner.attempt
failures_left = [1] * json.loads(os.environ["TF_CONFIG"])["task"]["index"]


def counted(pending):
    under_way, result = len(pending), wait_next(pending)
    print(f"{'taken' if result else 'refused'} with {under_way} under way", file=sys.stderr)
    return result


def failing_once(learner, *arguments):
    if failures_left and failures_left.pop():
        raise tf.errors.InternalError(None, None, "a kernel failed")
    return attempt(learner, *arguments)


if __name__ == "__main__":
    PendingSteps.wait_next, Learner.attempt = counted, failing_once
    runpy.run_module("harness", run_name="__main__")
