"""Counting NVIDIA GPUs without TensorFlow, which is slow to load and silent when it misses one."""

import contextlib
import itertools
import os
import platform
import subprocess
from dataclasses import dataclass, field, replace
from pathlib import Path

from harness.findings.finding import Finding, HarnessError, stop
from harness.runtime.cluster import Cluster
from harness.runtime.versions import has_cuda_libraries
from harness.text import plural

_NVIDIA_VENDOR = "0x10de"
_DISPLAY_CLASS = "0x03"
_USE_CPU = "or: pass --gpus 0 to train on the CPU"


@dataclass(frozen=True)
class Hardware:
    on_bus: int = 0
    with_driver: int = 0
    selection: str | None = None  # CUDA_VISIBLE_DEVICES

    @property
    def present(self) -> int:
        return self.with_driver or self.on_bus

    @property
    def visible(self) -> int:
        if self.selection is None or not self.present:
            return self.present
        # CUDA reads the list up to its first entry that names no device.
        entries = (entry.strip() for entry in self.selection.split(","))
        return len(list(itertools.takewhile(self._is_device, entries)))

    def _is_device(self, entry: str) -> bool:
        is_number = entry.isascii() and entry.isdigit()
        return int(entry) < self.present if is_number else entry.startswith(("GPU-", "MIG-"))


@dataclass(frozen=True)
class Devices:
    replicas: int  # on each worker
    on_gpu: bool
    warning: Finding | None = None
    cluster: Cluster = field(default_factory=Cluster)
    first_gpu: int = 0  # Those before it are other workers'.

    @property
    def all_replicas(self) -> int:
        return self.replicas * self.cluster.workers

    def to_json(self) -> dict[str, int | str]:
        kind = "GPU" if self.on_gpu else "CPU"
        return {"replicas": self.all_replicas, "workers": self.cluster.workers, "device": kind}

    def __str__(self) -> str:
        own = plural(self.replicas, "GPU" if self.on_gpu else "CPU replica")
        if self.cluster.workers == 1:
            return own
        return (
            f"{own} on each of {self.cluster.workers} workers; this is worker {self.cluster.rank}"
        )


def find_hardware(pci_devices: Path = Path("/sys/bus/pci/devices")) -> Hardware:
    on_bus = with_driver = 0
    for device in pci_devices.glob("*"):
        with contextlib.suppress(OSError):
            vendor, kind = ((device / name).read_text() for name in ("vendor", "class"))
            on_bus += vendor.startswith(_NVIDIA_VENDOR) and kind.startswith(_DISPLAY_CLASS)
    with contextlib.suppress(OSError, subprocess.SubprocessError):
        listing = subprocess.run(["nvidia-smi", "-L"], capture_output=True, check=True, timeout=60)
        with_driver = sum(line.startswith(b"GPU ") for line in listing.stdout.splitlines())
    return Hardware(on_bus, with_driver, os.environ.get("CUDA_VISIBLE_DEVICES"))


def choose_devices(hardware: Hardware, wanted: int | None, *, require_gpus: bool) -> Devices:
    """Chooses the devices. `wanted` is the value of --gpus: None for all, and 0 for the CPU."""
    count = hardware.visible if wanted is None else wanted
    if wanted == 0 or (count == 0 and not require_gpus and not hardware.present):
        return Devices(1, on_gpu=False)
    if count == 0 and not require_gpus and hardware.selection in ("", "-1"):
        message = "CUDA_VISIBLE_DEVICES hides every GPU, so the run is on the CPU"
        remedy = "fix: unset it, or pass --gpus 0 if that is meant"
        return Devices(1, on_gpu=False, warning=_warning(message, remedy))
    if hardware.present:
        if not 0 < count <= hardware.visible:
            raise _too_few(hardware, max(count, 1))
        return Devices(count, on_gpu=True)
    if require_gpus:
        message = "this machine has no NVIDIA GPU, and --require_gpus was given"
        remedy = "fix: run where there is one, or leave the flag out to rehearse on the CPU"
        raise stop("gpus-missing", message, remedy)
    warning = _warning(
        f"this machine has no GPU; rehearsing on {plural(count, 'logical CPU replica')}",
        "the code and the arithmetic are those of a run on GPUs, but it is far slower",
        "fix: run where there are GPUs; --require_gpus makes this an error",
    )
    return Devices(count, on_gpu=False, warning=warning)


def in_cluster(
    devices: Devices, cluster: Cluster, hardware: Hardware, wanted: int | None
) -> Devices:
    """Divides a node's GPUs among its tasks, since Slurm shows all of them to each by default."""
    devices, nodes = replace(devices, cluster=cluster), cluster.slurm
    if not (devices.on_gpu and nodes and nodes.sharing_tasks > 1 and hardware.visible > 1):
        return devices
    count = wanted or max(hardware.visible // nodes.sharing_tasks, 1)
    if count * nodes.sharing_tasks > hardware.visible:
        raise stop(
            "gpus-missing",
            f"{nodes.sharing_tasks} tasks on this node need {plural(count, 'GPU')} each, "
            f"but they have {hardware.visible} between them",
            "fix: start one task on each node, with srun --ntasks-per-node=1",
            "or: start one for each GPU, and leave --gpus out; it counts one task's GPUs",
        )
    return replace(devices, replicas=count, first_gpu=nodes.local_rank * count)


def _warning(message: str, *details: str) -> Finding:
    return Finding(code="gpus-missing", severity="warning", message=message, details=details)


def _too_few(hardware: Hardware, wanted: int) -> HarnessError:
    message = f"the run needs {plural(wanted, 'GPU')}, but this machine has {hardware.present}"
    remedy = f"fix: pass --gpus {hardware.visible}"
    if hardware.visible < hardware.present:
        message += (
            f', of which CUDA_VISIBLE_DEVICES="{hardware.selection}" leaves {hardware.visible}'
        )
        remedy += ", or widen CUDA_VISIBLE_DEVICES"
    return stop("gpus-missing", message, remedy)


def unseen_gpus(hardware: Hardware, wanted: int, seen: int, *, cuda_build: bool) -> HarnessError:
    """Returns the error for GPUs that are in the machine, and that TensorFlow does not see."""
    if not hardware.with_driver:
        cause = "nvidia-smi lists no GPU, so the NVIDIA driver is missing or not loaded"
        remedy = "install the driver; in a container, start it with --gpus all"
    elif not cuda_build:
        cause = "this build of TensorFlow has no CUDA support"
        remedy = _way_to_cuda(platform.system(), platform.machine())
    elif not seen and has_cuda_libraries():
        cause = "the driver works and CUDA's libraries are installed, but one of them does not load"
        remedy = (
            "run it again with TF_CPP_MIN_LOG_LEVEL=0 TF_CPP_VMODULE=dso_loader=1, which names it; "
            "in Python, restart and call harness before anything else uses TensorFlow"
        )
    elif not seen:
        cause = "the driver works, so the CUDA libraries are missing or do not match it"
        remedy = "install detection-harness[gpu]; TF_CPP_MIN_LOG_LEVEL=0 shows TensorFlow's log"
    else:
        cause = "TensorFlow leaves out GPUs that are too small or too old for it"
        remedy = f"pass --gpus {seen}; TF_CPP_MIN_LOG_LEVEL=0 shows TensorFlow's log"
    message = f"the run needs {plural(wanted, 'GPU')}, but TensorFlow sees {seen}"
    return stop("gpus-missing", message, cause, f"fix: {remedy}", _USE_CPU)


def _way_to_cuda(system: str, machine: str) -> str:
    if system != "Linux":
        return "use Linux, or WSL2 on Windows, and install detection-harness[gpu] there"
    if machine != "x86_64":
        return (
            f"pip's TensorFlow for {machine} has none, so install a build with CUDA, from NVIDIA "
            "or from source; then run python launch/install.py, which keeps it"
        )
    return "uninstall this one, such as tensorflow-cpu, and install detection-harness[gpu]"
