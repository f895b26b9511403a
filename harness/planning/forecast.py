"""What a run would need and how fast it would go, set against the machine that it has."""

import contextlib
import datetime
import os
from collections.abc import Sequence
from dataclasses import dataclass

from harness.config import messages
from harness.findings.finding import Finding, Severity
from harness.runtime.versions import GpuCard
from harness.sampling.batch_sizes import examples_in_run
from harness.specs.resizers import Size
from harness.text import plural

GIGABYTE = 2**30  # as cards are sold
# Allowances, not measurements: CUDA's context and cuDNN's workspace, and then fragmentation.
_GPU_RESERVE, _GPU_USABLE_FRACTION = GIGABYTE, 0.9


def gigabytes(count: int) -> str:
    return f"{count / GIGABYTE:,.1f} GB" if count >= GIGABYTE else f"{count / 2**20:,.0f} MB"


def machine_memory() -> int | None:
    with contextlib.suppress(AttributeError, ValueError):  # Windows
        return os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    return None


@dataclass(frozen=True)
class Room:
    """The memory that one replica may use."""

    name: str
    usable_bytes: int

    @classmethod
    def on_gpu(cls, total: int) -> "Room":
        usable = max(total - _GPU_RESERVE, 0) * _GPU_USABLE_FRACTION
        return cls(f"a GPU of {gigabytes(total)}", int(usable))

    @classmethod
    def on_smallest(cls, cards: Sequence[GpuCard]) -> "Room | None":
        sizes = [card.memory_bytes or 0 for card in cards]
        return cls.on_gpu(min(sizes)) if sizes and all(sizes) else None

    @classmethod
    def on_cpu(cls, replicas: int) -> "Room | None":
        total = machine_memory()
        return cls("this machine", total // replicas) if total else None


@dataclass(frozen=True)
class Footprint:
    """One replica's memory, at the run's largest batch, canvas and count of boxes."""

    parameters: int
    batch_size: int
    at_a_time: int  # the micro-batch, if there is one
    canvas: Size
    variable_bytes: int  # the weights, and the optimizer's state
    input_bytes: int
    step_bytes: int
    largest_tensor: int = 0  # its elements

    @property
    def peak_bytes(self) -> int:
        return self.variable_bytes + self.input_bytes + self.step_bytes

    def images_within(self, step_bytes: int) -> int:
        """Returns how many images would fit at a time, if memory were in proportion to them."""
        return max(step_bytes, 0) * self.at_a_time // self.step_bytes

    def fits(self, room: Room | None) -> bool:
        return not room or self.peak_bytes <= room.usable_bytes

    def describe(self, room: Room | None) -> str:
        text = f"about {gigabytes(self.peak_bytes)} for {self._load}"
        return f"{text}; {room.name} leaves it {gigabytes(room.usable_bytes)}" if room else text

    @property
    def _load(self) -> str:
        load = "a replica's {} of {} x {}".format(plural(self.batch_size, "image"), *self.canvas)
        return load if self.at_a_time == self.batch_size else f"{load}, {self.at_a_time} at a time"

    def too_large(self, room: Room, severity: Severity = "error") -> Finding:
        # Micro-batches also keep a sum of their gradients.
        spare = room.usable_bytes - self.input_bytes - 2 * self.variable_bytes
        return self._too_small(f"the run needs {self.describe(room)}", spare, severity)

    def ran_out(self) -> Finding:
        message = f"a trial step ran out of memory on {self._load}"
        return self._too_small(message, self.step_bytes // 2, "error", "or: free the GPUs")

    def _too_small(self, message: str, spare: int, severity: Severity, *more: str) -> Finding:
        others = "use more GPUs, a smaller batch or image size, or --precision bfloat16"
        details = [f"fix: {others}"]
        if fitting := self.images_within(spare):
            setting = f"--set harness.micro_batch_size={1 << fitting.bit_length() - 1}"
            details = [f"fix: {setting} keeps the batch, and processes it in parts"]
            details.append(f"or: {others}")
        return Finding(
            code="memory-too-small", severity=severity, message=message, details=(*details, *more)
        )


def tensor_too_large(elements: int, images: int, fitting: int, *, is_enough: bool) -> Finding:
    """Returns the warning for a tensor that GPUs cannot count, and `fitting` images as its cure."""
    details = []
    if fitting < images:
        details += [
            f"the batch stays as it is, and each replica processes it {fitting} at a time",
            "each part is normalized, clipped and batch-normalized by itself, as a replica's is",
        ]
    if is_enough:
        details.append(f"fix: to choose that yourself, --set harness.micro_batch_size={fitting}")
        details.append("or: use more GPUs, or a smaller batch or image size")
    else:
        details.append("even one image is too much, so a GPU may abort at the largest")
        details.append("fix: lower the image size, or the number of proposals or boxes")
    message = (
        f"{plural(images, 'image')} at a time would make a tensor of {elements:,} elements, "
        "and a GPU counts only to 2^31"
    )
    return Finding(
        code="tensor-too-large", severity="warning", message=message, details=tuple(details)
    )


@dataclass(frozen=True)
class Speeds:
    """In images a second, each measured while the other is idle."""

    step: float
    input: float
    batch_size: int  # that they were timed on
    on_gpu: bool

    def seconds_for(self, config: messages.Pipeline) -> float | None:
        """Estimates the time, or None with no last step. On a CPU, input and steps share cores."""
        costs = 1 / self.step, 1 / self.input
        return examples_in_run(config) * (max(costs) if self.on_gpu else sum(costs)) or None

    def describe(self, config: messages.Pipeline) -> dict[str, str]:
        where = "the GPUs" if self.on_gpu else "this machine's CPU, and not a GPU"
        length = "no num_steps, so until it is stopped"
        if seconds := self.seconds_for(config):
            length = (
                f"about {datetime.timedelta(seconds=round(seconds))} on {where}, for "
                f"{plural(config.train_config.num_steps, 'step')} without evaluation"
            )
        return {
            "steps": f"{self.step:,.1f} images a second on {where}, {self.batch_size} at a time",
            "input": f"{self.input:,.1f} images a second on this machine's CPU",
            "run": length,
        }

    def findings(self) -> list[Finding]:
        if self.input >= self.step:
            return []
        finding = Finding(
            code="input-too-slow",
            severity="warning" if self.on_gpu else "note",
            message=(
                f"input gives {self.input:,.1f} images a second, "
                f"and the steps could take {self.step:,.1f}"
            ),
            details=(
                "fix: give the run more CPU cores, or store the images nearer their training size",
                "or: if the records are on a network mount, copy them to a local disk",
            ),
        )
        return [finding]
