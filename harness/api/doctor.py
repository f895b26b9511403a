"""harness.doctor"""

import contextlib
import os
import platform
from collections.abc import Iterator
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from harness.api import arguments
from harness.api.arguments import Overrides, PathLike
from harness.api.scope import call_scope
from harness.api.train import check_options
from harness.findings.finding import Finding, HarnessError, WrongCall, grouped_lines, tally
from harness.findings.reporter import FindingLog, Reporter
from harness.findings.system import system_failure
from harness.planning.forecast import GIGABYTE, Room, gigabytes, machine_memory
from harness.planning.train_plan import TrainPlan, plan_training
from harness.rules import engine
from harness.runs.folder import RunFolder
from harness.runtime import versions
from harness.runtime.devices import Devices, choose_devices, find_hardware
from harness.runtime.versions import GpuCard, dotted, listed_cards
from harness.text import plural, table
from harness.tuning.choice import nothing_agrees
from harness.tuning.self_test import run_self_test
from harness.tuning.settings import Timing, fastest, timing_lines
from harness.tuning.tuner import time_settings
from harness.tuning.verdicts import Verdict, verdict_lines

if TYPE_CHECKING:
    import tensorflow as tf

_MOST_GIGABYTES = 4096
_CPU_TRIAL_BYTES = 2**30  # A CPU is no faster on a larger batch.


@dataclass(kw_only=True, repr=False)
class Checkup:
    """What `harness doctor` found. A figure that cannot be known is None."""

    findings: list[Finding] = field(default_factory=list)
    versions: dict[str, str | None]
    devices: list[dict[str, Any]] = field(default_factory=list)
    parameters: int | None = None  # trainable
    memory_bytes: int | None = None  # one replica's peak, estimated
    memory_for: str | None = None  # "GPU" or "CPU"
    largest_tensor: int | None = None  # its elements, at the micro-batch that train would use
    images_per_second: float | None = None  # of the steps alone, on all replicas
    input_images_per_second: float | None = None
    seconds: float | None = None  # of the whole run, without compiling or evaluation
    timed_on: str | None = None  # "GPU" or "CPU"
    self_test: list[Verdict] | None = None  # one for each model
    settings: list[Timing] | None = None  # that tuning tried
    recommended: Timing | None = None  # the fastest of those that agree with the plain step
    _rows: list[tuple[str, str]] = field(default_factory=list)

    def to_json(self) -> dict[str, Any]:
        public = asdict(replace(self, findings=[]))
        del public["_rows"]
        return public | {"findings": [finding.to_json() for finding in self.findings]}

    def __repr__(self) -> str:
        rows = table(self._rows, left=2)
        if self.self_test:
            rows += ["", *verdict_lines(self.self_test)]
        if self.settings:
            rows += ["", "settings", *timing_lines(self.settings)]
        if best := self.recommended:
            words = f"--precision {best.precision}" + " --xla" * best.xla
            rows.append(f"Recommended: {best.setting}. Train with {words}, or with --tune.")
        return "\n".join([*rows, "", f"{tally(self.findings).capitalize()}."])


def doctor(
    pipeline: PathLike | None = None,
    *,
    gpus: int | None = None,
    gpu_memory: float | None = None,
    set: Overrides = None,
    precision: str | None = None,
    xla: bool = False,
    self_test: bool = False,
    tune: bool = False,
    epochs: int | None = None,
    lr: float | None = None,
    batch_size: int | None = None,
    image_size: arguments.ImageSize = None,
    reporter: Reporter | None = None,
) -> Checkup:
    """Checks this machine and, given a config, whether it fits and how long it would take.

    `gpu_memory` is one card's, in GB. `self_test` holds tiny models to the CPU's results, and
    `tune` times the config's step in each setting. What it finds is in `findings`; only a wrong
    argument raises.
    """
    with call_scope("doctor", reporter) as reporter:
        config_path = arguments.optional_path("pipeline", pipeline)
        gpus, overrides = arguments.gpus(gpus), arguments.overrides(set)
        self_test, tune = arguments.switch("self_test", self_test), arguments.switch("tune", tune)
        for_run: dict[str, Any] = {"precision": precision, "xla": xla, "epochs": epochs, "lr": lr}
        for_run |= {"batch_size": batch_size, "image_size": image_size}
        options = check_options(**for_run)
        if gpu_memory is not None:
            gpu_memory = arguments.positive("gpu_memory", gpu_memory, _MOST_GIGABYTES)
        for name, value in {**for_run, "gpu_memory": gpu_memory, "set": set, "tune": tune}.items():
            if value and not config_path:
                raise WrongCall(f"--{name} needs --pipeline")

        exam, devices, plan = _Exam(reporter), None, None
        with exam.noting_errors():
            devices = choose_devices(find_hardware(), gpus, require_gpus=False)
            exam.log.keep([devices.warning] if devices.warning else [])
        if config_path:
            with exam.noting_errors():
                source = engine.load(config_path, overrides)
                wanted, no_folder = devices or Devices(gpus or 1, True), RunFolder(Path(os.devnull))
                plan = plan_training(source, options, wanted, no_folder, _OnlyProgress(reporter))
                exam.log.keep(plan.findings)
        # These run other processes, which need the GPUs before this one takes their memory.
        with exam.noting_errors():
            if devices and self_test:
                exam.self_test(devices)
            if devices and plan and tune:
                plan = exam.tune(plan)
        with exam.noting_errors():
            strategy = exam.machine(devices)
            if plan and strategy:
                exam.run(plan, strategy, gpu_memory)
        exam.result.findings = exam.log.findings
        reporter.result(*grouped_lines(exam.log.findings))
        reporter.result(*repr(exam.result).split("\n"))
        return exam.result


class _OnlyProgress(Reporter):
    """Shows only progress, since the findings are shown at the end, as results."""

    def __init__(self, reporter: Reporter) -> None:
        self._reporter = reporter

    def progress(self, label: str, total: int) -> Any:
        return self._reporter.progress(label, total)


class _Exam:
    def __init__(self, reporter: Reporter) -> None:
        self.log, self._reporter = FindingLog(), reporter
        self.result = Checkup(versions=versions.installed() | {"cuda": None, "driver": None})
        self._cards: list[GpuCard] = []

    @contextlib.contextmanager
    def noting_errors(self) -> Iterator[None]:
        try:
            yield
        except WrongCall:
            raise
        except Exception as error:
            failure = system_failure(error, "harness doctor") or error
            if not isinstance(failure, HarnessError):
                raise
            self.log.keep(failure.findings)

    def self_test(self, devices: Devices) -> None:
        self.result.self_test = run_self_test(devices, self._reporter)
        self.log.keep(f for verdict in self.result.self_test for f in verdict.findings())

    def tune(self, plan: TrainPlan) -> TrainPlan:
        """Returns the plan with the recommended setting, which the other figures are then for."""
        timings = self.result.settings = time_settings(plan, self._reporter)
        best = self.result.recommended = fastest(timings)
        if not best:
            self.log.keep([nothing_agrees(timings, "error", "so none is recommended")])
        return best.setting.applied_to(plan) if best else plan

    def machine(self, devices: Devices | None) -> "tf.distribute.Strategy | None":
        """Makes the checks that start a run. Without `devices`, it only lists the cards."""
        from harness.runtime.strategy import (
            TRIAL_SECONDS,
            make_strategy,
            try_all_reduce,
            try_kernels,
        )
        from harness.runtime.tf_devices import cards_for, cuda_libraries

        on_cpu = devices is not None and not devices.on_gpu
        self._cards = [] if on_cpu else cards_for(devices) if devices else listed_cards()
        found = self.result.versions
        found["cuda"] = cuda_libraries().cuda
        found["driver"] = next((card.driver for card in self._cards), None)
        self._add("versions", ", ".join(f"{name} {each}" for name, each in found.items() if each))
        cores = plural(os.cpu_count() or 1, "core")
        cpu = GpuCard(f"{platform.machine()}, {cores}", memory_bytes=machine_memory())
        for card in [cpu] if on_cpu else self._cards:
            kind = "CPU" if on_cpu else "GPU"
            self.result.devices.append({"kind": kind, **card.to_json()})
            self._add(kind, _described(card))
        versions.check_keras()
        if not devices:
            return None
        self._reporter.info(f"Trying {devices}.")
        strategy = make_strategy(devices, self.log)
        if on_cpu:  # A run takes the CPU on trust.
            self._add("GPU", "none in use")
            try_kernels(strategy.extended.worker_devices)
            try_all_reduce(strategy, TRIAL_SECONDS)
        summed = ", and a sum across them" if devices.replicas > 1 else ""
        self._add("tried", f"a convolution on {devices}{summed}")
        return strategy

    def run(
        self, plan: TrainPlan, strategy: "tf.distribute.Strategy", gpu_memory: float | None
    ) -> None:
        from harness.runtime.tf_devices import choose_precision
        from harness.training import sizing

        config, on_gpu, result = plan.job.config, plan.devices.on_gpu, self.result
        use_bfloat16 = config.train_config.use_bfloat16
        precision = choose_precision(plan.options.precision, use_bfloat16, plan.devices)
        here = Room.on_smallest(self._cards) if on_gpu else Room.on_cpu(plan.devices.replicas)
        room = Room.on_gpu(int(gpu_memory * GIGABYTE)) if gpu_memory else here
        self._reporter.info("Tracing the step, to estimate its memory.")
        result.memory_for = "GPU" if on_gpu or gpu_memory else "CPU"
        needs = sizing.footprint(plan, precision, for_gpu=result.memory_for == "GPU", log=self.log)
        result.parameters, result.memory_bytes = needs.parameters, needs.peak_bytes
        self._add("model", f"{plural(needs.parameters, 'parameter')}, computing in {precision}")
        self._add("memory", needs.describe(room))
        result.largest_tensor = needs.largest_tensor
        self._add("largest tensor", plural(needs.largest_tensor, "element"))

        speeds = None
        try:
            # A GPU refuses what does not fit, where the system would kill this process.
            if on_gpu or needs.images_within((machine_memory() or 2 * _CPU_TRIAL_BYTES) // 2):
                self._reporter.info("Timing a few steps, and the input.")
                most = max(needs.images_within(_CPU_TRIAL_BYTES), 1)
                speeds = sizing.speeds(plan, precision, strategy, most, needs.at_a_time)
                if not speeds and needs.fits(room):
                    self.log.keep([needs.ran_out()])
        finally:
            if room and not needs.fits(room):
                has_run = speeds and on_gpu and not gpu_memory  # though maybe not the largest batch
                self.log.keep([needs.too_large(room, "warning" if has_run else "error")])
        if speeds:
            result.images_per_second, result.input_images_per_second = speeds.step, speeds.input
            result.seconds, result.timed_on = speeds.seconds_for(config), "GPU" if on_gpu else "CPU"
            result._rows += speeds.describe(config).items()
            self.log.keep(speeds.findings())

    def _add(self, name: str, text: str) -> None:
        self.result._rows.append((name, text))


def _described(card: GpuCard) -> str:
    parts = [card.name]
    if card.capability:
        parts.append(f"compute capability {dotted(card.capability)}")
    if card.memory_bytes:
        parts.append(gigabytes(card.memory_bytes))
    return ", ".join(parts)
