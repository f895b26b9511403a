"""Choosing the precision that a model computes in. Its variables are always float32."""

import tensorflow as tf

from harness.runtime.devices import Devices

POLICIES = {"float32": "float32", "bfloat16": "mixed_bfloat16", "float16": "mixed_float16"}


def best_half_precision(capabilities: list[tuple[int, int]]) -> str:
    """For GPUs of these CUDA compute capabilities."""
    lowest = min(capabilities, default=(0, 0))
    return "bfloat16" if lowest >= (8, 0) else "float16" if lowest >= (7, 0) else "float32"


def choose_precision(asked: str | None, use_bfloat16: bool, devices: Devices) -> str:
    if asked or not use_bfloat16:
        return asked or "float32"
    gpus = tf.config.get_visible_devices("GPU")[: devices.replicas] if devices.on_gpu else []
    details = map(tf.config.experimental.get_device_details, gpus)
    return best_half_precision([gpu.get("compute_capability", (0, 0)) for gpu in details])
