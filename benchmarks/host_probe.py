"""Runs `train` under watch, and prints its figures."""

import json
import os
import statistics
import sys
import tempfile
import threading
import time
from collections import Counter

from harness.cli.main import main, prepare_process

prepare_process()

import loky  # noqa: E402
import numpy as np  # noqa: E402
import tensorflow as tf  # noqa: E402
from tensorflow.python.eager import context  # noqa: E402
from tensorflow.python.framework import ops  # noqa: E402

from harness.inputs.loading import Loader  # noqa: E402
from harness.training.guard import Guard  # noqa: E402

PROBE, CONFIG, SCRATCH = sys.argv[1:]
WARM, STEPS, CORES = 12, 52, 64
_WEIGHTS = 100  # A call with more inputs than this is one of the step's.


def wrap(owner, name, wrapper):
    original = getattr(owner, name)
    setattr(owner, name, lambda *args, **options: wrapper(original, *args, **options))


def is_training(thread):
    """Returns whether the thread launches steps or reads their results."""
    return thread.name in ("MainThread", "harness-launch")


def train(steps):
    words = ["--gpus=4", "--set=train_config.batch_size=128", "--set=eval_input_reader=[]"]
    words += [f"--steps={steps}", "--log_every=1000"]
    words += [f"--model_dir={tempfile.mkdtemp(dir=SCRATCH)}"]
    assert not main(["train", f"--pipeline={CONFIG}", *words])


def steps():
    counts, marks, calls, inputs = Counter(), [], [], {}

    def count_file(*_):
        counts["files"] += is_training(threading.current_thread())

    def read(original, tensor):
        counts["reads"] += 1
        return original(tensor)

    def call(original, self, name, tensor_inputs, num_outputs):
        started = time.perf_counter()
        outputs = original(self, name, tensor_inputs, num_outputs)
        if len(tensor_inputs) > _WEIGHTS and len(marks) <= STEPS:
            calls.append((started, time.perf_counter()))
            inputs[name] = tensor_inputs
        return outputs

    def step(original, *arguments):
        own = filter(is_training, threading.enumerate())
        cpu = sum(time.clock_gettime(time.pthread_getcpuclockid(t.ident)) for t in own)
        marks.append((time.perf_counter(), cpu, counts["reads"], counts["files"]))
        return original(*arguments)

    sys.addaudithook(lambda event, _: event == "open" and count_file())
    wrap(os, "stat", lambda original, *args, **more: count_file() or original(*args, **more))
    wrap(ops._EagerTensorBase, "_numpy", read)
    wrap(context.Context, "call_function", call)
    wrap(Guard, "step", step)
    train(STEPS)

    first, last, count = marks[WARM], marks[-2], STEPS - WARM - 2
    wall, cpu, reads, files = np.subtract(last, first) / count
    inside = sum(max(0, min(end, last[0]) - max(start, first[0])) for start, end in calls)
    between = wall - inside / count
    entering = sum(map(cost_of_entering, list(inputs.values())))
    return {
        "ms a step with every device idle": (between + entering) * 1e3,
        "of which between compiled calls": between * 1e3,
        "CPU ms a step in the training thread": cpu * 1e3,
        "tensors read a step": reads,
        "file operations a step in the training thread": files,
        "ms a step": wall * 1e3,
    }


def cost_of_entering(tensors):
    """The time of a compiled call that takes these inputs to their devices, and does no work."""

    @tf.function(autograph=False)
    def touch():
        for device in {tensor.device for tensor in tensors}:
            with tf.device(device):
                taken = tf.identity_n([tensor for tensor in tensors if tensor.device == device])
                tf.compat.v1.get_default_graph().control_outputs.append(taken[0].op)

    traced, times = touch.get_concrete_function(), []
    name, captures = traced.name, traced.captured_inputs
    for _ in range(30):
        started = time.perf_counter()
        context.context().call_function(name, captures, 0)
        times.append(time.perf_counter() - started)
    return statistics.median(times)


def loads():
    lock, counts = threading.Lock(), Counter()

    def sleep():
        with lock:
            counts["now"] += 1
            counts["most"] = max(counts["most"], counts["now"])
        time.sleep(0.5)
        with lock:
            counts["now"] -= 1
        return True

    def load(original, loader, slot):
        with tf.control_dependencies([tf.numpy_function(sleep, [], tf.bool)]):
            return original(loader, slot._replace(offset=tf.identity(slot.offset)))

    # As on a machine with that many cores.
    tf.config.threading.set_inter_op_parallelism_threads(CORES)
    loky.cpu_count = lambda *_, **__: CORES
    wrap(Loader, "_load", load)
    train(2)
    return {f"images loading at once, given {CORES} cores": counts["most"]}


print(json.dumps(steps() if PROBE == "steps" else loads()))
