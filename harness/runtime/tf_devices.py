"""Setting TensorFlow up for the devices that a model will run on, and the precision they use.

TensorFlow fixes its devices at its first operation. So a borrowed process keeps every GPU visible,
and each call picks its own by name.
"""

import contextlib
import copy
import functools
import logging
import os
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeVar

import tensorflow as tf

from harness.findings.finding import HarnessError, stop
from harness.runtime import process, tf_compat, versions
from harness.runtime.devices import Devices
from harness.runtime.versions import GpuCard, Libraries, listed_cards
from harness.text import plural

# The CPU can be split only once, so a borrowed process gets enough for its later calls too.
_SPARE_CPUS = 16
_TUNING, MOST_TUNED_SIZES = "TF_CUDNN_USE_AUTOTUNE", 32  # as many as there can be buckets
_Tensors = TypeVar("_Tensors")
POLICIES = {"float32": "float32", "bfloat16": "mixed_bfloat16", "float16": "mixed_float16"}


def visible_gpus() -> list[Any]:
    """Lists TensorFlow's GPUs. It looks for them only once, so ask here and nowhere else."""
    versions.load_missed_library()
    return list(tf.config.get_visible_devices("GPU"))


def use_devices(
    gpus: int, cpu_replicas: int = 1, *, for_good: bool = False, first_gpu: int = 0
) -> None:
    """Uses up to `gpus` GPUs, or else the CPU. Call it before building or loading a model.

    `for_good` treats a borrowed process as our own, and leaves TensorFlow unstarted. Only our own
    can leave out the GPUs before `first_gpu`.
    """
    visible = visible_gpus()
    is_borrowed = process.is_borrowed() and not for_good
    if os.environ.get("TF_CPP_MIN_LOG_LEVEL") != "0":
        process.apply(_errors_only)
    if not visible[:gpus]:
        process.apply(_no_remapping)
    if not is_borrowed:
        with contextlib.suppress(RuntimeError):  # TensorFlow has started.
            tf.config.set_visible_devices(visible[first_gpu:][:gpus], "GPU")
    for gpu in visible_gpus():
        # TensorFlow has started, or the user has given this GPU a memory limit.
        with contextlib.suppress(RuntimeError, ValueError):
            tf.config.experimental.set_memory_growth(gpu, True)
    if cpu_replicas > 1:
        _split_cpu(max(cpu_replicas, _SPARE_CPUS) if is_borrowed else cpu_replicas)
    if is_borrowed and visible:
        # None lets TensorFlow choose, which it does by taking the first GPU for what can run there.
        process.undoing().enter_context(tf.device(None if gpus else "CPU:0"))


def device_names(kind: str, count: int) -> list[str]:
    """Returns the first `count` devices of this kind, "CPU" or "GPU", after `use_devices`."""
    names = [device.name for device in tf.config.list_logical_devices(kind)]
    if len(names) < count:
        found = plural(len(names), f"{kind} device")
        raise already_started(
            f"the run needs {count} {kind} devices, but TensorFlow has started with {found}",
            f"or: ask for {len(names)} or fewer",
        )
    return names[:count]


def cards_for(devices: Devices) -> list[GpuCard]:
    """Returns the run's cards, or all if TensorFlow misses any. Call it before `use_devices`."""
    listed = listed_cards()
    gpus = visible_gpus()[devices.first_gpu :][: devices.replicas]
    if len(gpus) < devices.replicas:
        return listed
    # CUDA and nvidia-smi number the cards in different orders.
    by_name, driver = {card.name: card for card in listed}, listed[0].driver if listed else None
    cards = []
    for details in map(tf.config.experimental.get_device_details, gpus):
        name = details.get("device_name", "GPU")
        card = by_name.get(name, GpuCard(name, driver=driver))
        cards.append(replace(card, capability=details.get("compute_capability")))
    return cards


def cuda_libraries() -> Libraries:
    build = tf.sysconfig.get_build_info()
    cuda, targets = build.get("cuda_version"), tuple(build.get("cuda_compute_capabilities", ()))
    if not cuda and build.get("is_cuda_build"):  # as in TensorFlow 2.22
        cuda, targets = versions.built_for(Path(tf.sysconfig.get_include()))
    return Libraries(cuda, targets, versions.installed()["cudnn"])


def copied_to(devices: Sequence[str], parts: Sequence[_Tensors]) -> list[_Tensors]:
    """Copies each structure of tensors to its device, all in one call.

    A copy to a GPU first waits for that card's queued work. Made one by one, most would miss the
    step that they should overlap. int32 stays on the host, where functions take it.
    """
    placed = list(zip(map(tf.nest.flatten, parts), devices, strict=True))
    if all(tensors[0].backing_device.endswith(device) for tensors, device in placed):
        return list(parts)
    places = tuple((each.dtype, device) for tensors, device in placed for each in tensors)
    return list(tf.nest.pack_sequence_as(parts, _copier(places)(*tf.nest.flatten(parts))))


@functools.cache
def _copier(places: tuple[tuple[tf.DType, str], ...]) -> Any:
    def copy_all(*tensors: tf.Tensor) -> list[tf.Tensor]:
        copies = []
        for tensor, (_, device) in zip(tensors, places, strict=True):
            with tf.device(device):
                copies.append(tf.identity(tensor))
        return copies

    signature = (tf.TensorSpec(None, dtype) for dtype, _ in places)
    return tf.function(copy_all, autograph=False).get_concrete_function(*signature)


@process.SharedChange
def untuned_convolutions(undo: contextlib.ExitStack) -> None:
    """Makes cuDNN estimate its best algorithm, where it would time each for every new shape.

    A function reads this at its first call on a device, and keeps it. The user's own setting wins.
    """
    if _TUNING not in os.environ:
        os.environ[_TUNING] = "0"
        undo.callback(os.environ.pop, _TUNING, None)


def on_copies(function: Any, copies: Iterable[tuple[tf.Variable, tf.Variable]]) -> Any:
    """Returns the function with each variable's copy in its place, so devices share one trace."""
    handles = {id(variable.handle): own.handle for variable, own in copies}
    twin = copy.copy(function)
    twin.set_external_captures([handles.get(id(each), each) for each in function.captured_inputs])
    return twin


def already_started(message: str, *remedies: str) -> HarnessError:
    return stop(
        "devices-fixed",
        message,
        "TensorFlow cannot change its devices once it has run an operation",
        "fix: restart Python or the notebook's kernel, and make this call before any other",
        *remedies,
    )


@process.SharedChange
def _errors_only(undo: contextlib.ExitStack) -> None:
    """Hides TensorFlow's warnings, which the user cannot act on."""
    logger = tf.get_logger()
    undo.callback(logger.setLevel, logger.level)
    logger.setLevel(logging.ERROR)


@process.SharedChange
def _no_remapping(undo: contextlib.ExitStack) -> None:
    """Turns fusing off. oneDNN runs a convolution fused with batch norm far more slowly."""
    before = tf.config.optimizer.get_experimental_options().get("remapping")
    undo.callback(tf.config.optimizer.set_experimental_options, {"remapping": before})
    tf.config.optimizer.set_experimental_options({"remapping": False})


def _split_cpu(count: int) -> None:
    cpu = tf.config.list_physical_devices("CPU")[0]
    if len(tf.config.get_logical_device_configuration(cpu) or ()) >= count:
        return
    try:
        logical = [tf.config.LogicalDeviceConfiguration()] * count
        tf.config.set_logical_device_configuration(cpu, logical)
    except RuntimeError:  # TensorFlow has started.
        if len(tf.config.list_logical_devices("CPU")) == 1:
            tf_compat.split_running_cpu(count)


def best_half_precision(capabilities: list[tuple[int, int]]) -> str:
    """Returns the best precision for GPUs of these CUDA compute capabilities."""
    lowest = min(capabilities, default=(0, 0))
    return "bfloat16" if lowest >= (8, 0) else "float16" if lowest >= (7, 0) else "float32"


def choose_precision(asked: str | None, use_bfloat16: bool, devices: Devices) -> str:
    if asked or not use_bfloat16:
        return asked or "float32"
    gpus = visible_gpus()[: devices.replicas] if devices.on_gpu else []
    details = map(tf.config.experimental.get_device_details, gpus)
    return best_half_precision([gpu.get("compute_capability", (0, 0)) for gpu in details])
