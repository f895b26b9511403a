"""Run by --peer_python: the OD API's own loop or input, called so that it can be timed.

od_api.py train CONFIG FOLDER STEPS_A_BLOCK REPLICAS
od_api.py input CONFIG BATCHES_A_BLOCK
"""

import sys

import tensorflow as tf
from object_detection import inputs, model_lib_v2
from object_detection.utils import config_util


def train(config: str, folder: str, block: str, replicas: str) -> None:
    [cpu] = tf.config.list_physical_devices("CPU")
    logical = [tf.config.LogicalDeviceConfiguration()] * int(replicas)
    tf.config.set_logical_device_configuration(cpu, logical)
    tf.config.set_soft_device_placement(True)
    write_scalar = tf.summary.scalar

    def announce(name: str, value: float, step: tf.Variable) -> None:
        """It logs every 100 steps, but writes this summary after every block."""
        if name == "steps_per_sec":
            print(f"Step {step.numpy()} per-step")
        write_scalar(name, value, step=step)

    tf.compat.v2.summary.scalar = announce
    with tf.distribute.MirroredStrategy([f"CPU:{n}" for n in range(int(replicas))]).scope():
        model_lib_v2.train_loop(config, folder, num_steps_per_iteration=int(block))


def read(config: str, block: str) -> None:
    blocks = config_util.get_configs_from_pipeline_file(config)
    settings = (blocks[name] for name in ("train_config", "train_input_config", "model"))
    for number, _ in enumerate(inputs.train_input(*settings).repeat(), 1):
        if number % int(block) == 0:
            print(f"Step {number} per-step")


{"train": train, "input": read}[sys.argv[1]](*sys.argv[2:])
