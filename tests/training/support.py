"""What the tests of whole runs share."""

import json
import os
import socket
import subprocess
import sys
import time

import numpy as np
import tensorflow as tf

from tests.model_blocks import QUICKEST
from tests.support import Project

NO_EVALUATION = "eval_input_reader=[]"


def flags(*overrides):
    return [f"--set={text}" for text in overrides]


def quick_project(folder, *, evaluates=False):
    """Its model is the quickest to compile, and it has dropout and augmentation to get right."""
    folder.mkdir(exist_ok=True)
    project = Project(folder)
    steps = "train_config.data_augmentation_options={ random_horizontal_flip {} }"
    project.rewrite(QUICKEST, steps, *([] if evaluates else [NO_EVALUATION]))
    return project


def start(project, *words, module="harness", **environment):
    command = [sys.executable, "-m", module, "train", f"--pipeline={project.config}", "--gpus=0"]
    command += [f"--model_dir={project.run_folder}", "--log_every=1", *words]
    return subprocess.Popen(
        command,
        env=os.environ | environment,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.PIPE,
        text=True,
    )


def start_workers(project, count, *words):
    addresses = [f"127.0.0.1:{_free_port()}" for _ in range(count)]
    tasks = ({"type": "worker", "index": index} for index in range(count))
    configs = (json.dumps({"cluster": {"worker": addresses}, "task": task}) for task in tasks)
    module = "tests.training.watched_worker"
    return [start(project, *words, module=module, TF_CONFIG=config) for config in configs]


def _free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def wait_until(condition, *processes):
    while not condition():
        for process in processes:
            assert process.poll() is None, process.stderr.read()
        time.sleep(0.002)


def named(project, code):
    return [entry for entry in project.log("findings") if entry["code"] == code]


def weights_of(project, checkpoint=""):
    stored = tf.train.load_checkpoint(str(project.run_folder / checkpoint))
    names = (name for name in stored.get_variable_to_shape_map() if not name.startswith("_"))
    return np.concatenate([stored.get_tensor(name).ravel() for name in sorted(names)])
