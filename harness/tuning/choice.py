"""A run's choice of setting: tuning for it, agreeing on it with other workers, and keeping it."""

import json
import platform
from collections.abc import Callable
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from harness.findings.finding import Finding, Severity, stop
from harness.findings.reporter import FindingLog
from harness.planning.train_plan import TrainPlan
from harness.runtime import versions
from harness.storage.files import write_text
from harness.tuning.settings import Timing, fastest, open_settings, timing_lines
from harness.tuning.tuner import obstacle_to, time_settings

FILE = "tuning.json"

Gather = Callable[[Any], list[Any]]  # It returns every worker's value, by rank.


def prepare_choice(
    plan: TrainPlan, log: FindingLog, *, asked: bool
) -> Callable[[Gather], TrainPlan]:
    """Times this worker's devices if need be. Call it before this process uses them.

    Returns a function for when the workers have met, which gives each the plan with one choice.
    """
    own = _own_timings(plan, log) if _is_wanted(plan, asked) else None
    path, is_fresh = plan.folder.path / FILE, not plan.folder.latest_checkpoint
    if is_fresh and plan.devices.cluster.is_chief and _stored(path)[0]:
        path.unlink()  # An earlier start tuned, and saved nothing. No resume may take its choice.

    def choose(gather: Gather) -> TrainPlan:
        workers = gather(own)
        if not any(workers):
            return plan
        tried = [w and [(t["precision"], t["xla"]) for t in w["settings"]] for w in workers]
        if any(each != tried[0] for each in tried):
            message = "the workers differ in what they tune, so they cannot train one run"
            remedy = "fix: give each the same --tune, --precision and --xla, and one --model_dir"
            raise stop("workers-disagree", message, remedy)
        return _chosen(plan, log, workers)

    return choose


def _is_wanted(plan: TrainPlan, asked: bool) -> bool:
    config, folder = plan.job.config, plan.folder
    if len(open_settings(plan.options)) == 1 or folder.is_finished(config):
        return False
    if asked or config.harness.HasField("tune"):
        return asked or config.harness.tune
    return bool(folder.latest_checkpoint) and (folder.path / FILE).exists()


def _own_timings(plan: TrainPlan, log: FindingLog) -> dict[str, Any]:
    """Returns the stored timings if their choice still holds, and otherwise new ones."""
    machine = _machine(plan)
    machines, timings = (
        _stored(plan.folder.path / FILE) if plan.folder.latest_checkpoint else ([], [])
    )
    best = fastest(timings)
    is_open = best and best.setting in open_settings(plan.options)
    is_kept = bool(best and is_open and not obstacle_to(best.setting, plan) and machine in machines)
    if not is_kept:
        if machines and machine not in machines:
            log.reporter.info("The run was tuned on other hardware or software, so it tunes again.")
        timings = time_settings(plan, log.reporter)
    by_setting = {timing.setting: asdict(timing) for timing in timings}
    rows = [by_setting[each] for each in open_settings(plan.options) if each in by_setting]
    return {"machine": machine, "settings": rows, "is_kept": is_kept}


def _chosen(plan: TrainPlan, log: FindingLog, workers: list[dict[str, Any]]) -> TrainPlan:
    columns = zip(*(worker["settings"] for worker in workers), strict=True)
    timings = [_slowest([Timing(**row) for row in column]) for column in columns]
    best, is_kept = fastest(timings), all(worker["is_kept"] for worker in workers)
    if not is_kept:
        log.reporter.info(*timing_lines(timings))
        if plan.devices.cluster.is_chief:
            record = {
                "machines": [worker["machine"] for worker in workers],
                "settings": list(map(asdict, timings)),
                "recommended": best and asdict(best),
            }
            write_text(plan.folder.path / FILE, json.dumps(record, indent=2) + "\n")
    if not best:
        log.report(
            [nothing_agrees(timings, "warning", "the run goes on as it would without tuning")]
        )
        return plan
    verb = "keeps its tuned setting" if is_kept else "is tuned, and trains in the fastest setting"
    log.reporter.info(f"The run {verb}: {best.setting}.")
    return best.setting.applied_to(plan)


def nothing_agrees(timings: list[Timing], severity: Severity, outcome: str) -> Finding:
    return Finding(
        code="tuning-failed",
        severity=severity,
        message="no setting both ran and agreed with the plain step",
        details=(
            f"{timings[0].setting}: {timings[0].problem}",
            outcome,
            "fix: test the machine with harness doctor --self_test",
        ),
    )


def _slowest(timings: list[Timing]) -> Timing:
    """Returns the result for all the workers. Each step waits for the slowest of them."""
    for rank, timing in enumerate(timings):
        if not timing.agrees and any(other.agrees for other in timings):
            return replace(timing, problem=f"on worker {rank}, {timing.problem}")
    return min(timings, key=lambda timing: timing.images_per_second or 0)


def _stored(path: Path) -> tuple[list[Any], list[Timing]]:
    """Returns the machines and their timings. A file that is absent or damaged holds none."""
    try:
        record = json.loads(path.read_bytes())
        return list(record["machines"]), [Timing(**row) for row in record["settings"]]
    except (FileNotFoundError, ValueError, KeyError, TypeError):
        return [], []


def _machine(plan: TrainPlan) -> dict[str, Any]:
    """Returns what a choice depends on. It has no host name, since a job may resume on any node."""
    cards = versions.listed_cards() if plan.devices.on_gpu else []
    installed = versions.installed()
    return {
        **plan.devices.to_json(),
        "processors": sorted({card.name for card in cards}) or [_cpu_name()],
        **{name: installed[name] for name in ("tensorflow", "cudnn")},
    }


def _cpu_name() -> str:
    listing = Path("/proc/cpuinfo")
    lines = listing.read_text().splitlines() if listing.exists() else []
    names = (line.partition(":")[2].strip() for line in lines if line.startswith("model name"))
    return next(names, platform.processor() or platform.machine())
