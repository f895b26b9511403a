"""The sweep's loop: it keeps each GPU busy, prunes, and records how each trial ends."""

import time
from collections.abc import Callable, Iterator, Sequence

import filelock

from harness.findings.finding import Finding
from harness.findings.reporter import FindingLog
from harness.runs.checkpoints import read_best
from harness.runs.journal import read_entries
from harness.runtime import signals
from harness.tools.sweep import search
from harness.tools.sweep.folder import SweepFolder, Trial
from harness.tools.sweep.processes import TrialProcess
from harness.tools.sweep.space import Space, Values, as_words

POLL_SECONDS = 0.5


def trials_to_run(
    folder: SweepFolder, space: Space, count: int, seed: int, log: FindingLog
) -> Iterator[Trial]:
    """Yields the trials that were cut short, and then new ones, each chosen when it is needed."""
    # If none has a score, the cause may have been the machine's, such as a full disk.
    is_hopeless = all(trial.score is None for trial in folder.trials)
    left = [trial for trial in folder.trials if is_hopeless or trial.state == "unfinished"]
    for trial in left:
        _wait_for_earlier_process(trial, log)
    yield from left
    while len(folder.trials) < count:
        if (values := search.next_values(space, folder.trials, seed)) is None:
            log.reporter.info(f"There are only {len(folder.trials)} different settings to try.")
            return
        yield folder.add(values)


def run_trials(
    folder: SweepFolder,
    waiting: Iterator[Trial],
    words_for: Callable[[Values], list[str]],
    places: Sequence[str | None],
    log: FindingLog,
    *,
    prunes: bool,
) -> None:
    """Runs one trial in each place at a time. However it ends, no process is left."""
    free, running = list(places), list[TrialProcess]()
    try:
        while True:
            while free and (trial := next(waiting, None)):
                verb = "goes on" if trial.log.exists() else "starts"
                trial.state, trial.cause, gpu = "unfinished", None, free.pop(0)
                with signals.held_back():
                    running.append(TrialProcess(trial, words_for(trial.values), gpu))
                where = f" on GPU {gpu}" if gpu else ""
                log.reporter.info(f"Trial {trial.number} {verb}{where}: {as_words(trial.values)}")
            if not running:
                return
            time.sleep(POLL_SECONDS)
            for process in list(running):
                has_ended = process.exit_code is not None  # before its last lines are read
                _follow(process, folder, log, prunes=prunes and not has_ended)
                if has_ended:
                    _conclude(process, folder, log)
                    running.remove(process)
                    free.append(process.gpu)
    finally:
        _stop(running, log)


def findings_of(trial: Trial) -> Iterator[Finding]:
    """Yields a trial's failure, and each patch that replaced one of its values."""
    name = f"trial {trial.number} ({as_words(trial.values)})"
    if trial.cause:
        is_failed = trial.state == "failed"
        remedy = "see the cause in this log" if is_failed else "run the same command to go on"
        yield Finding(
            code="trial-failed",
            severity="warning",
            message=f"{name} {'failed' if is_failed else 'was cut short'}",
            file=str(trial.log),
            details=(trial.cause, f"fix: {remedy}"),
        )
    for entry in read_entries(trial.model_dir / "findings.jsonl"):
        flags = entry.get("fix_overrides", ())
        if replaced := [flag for flag in flags if varied_by(flag) in trial.values]:
            yield Finding(
                code="trial-patched",
                severity="warning",
                message=f"{name} did not train with {replaced[0]}",
                file=str(trial.model_dir),
                details=(entry["message"], "fix: leave that value out of --vary"),
            )


def varied_by(flag: str) -> str:
    """Returns the NAME in a flag as a finding quotes it, such as `--lr 1` or `--set a.b=1`."""
    return flag.removeprefix("--set ").removeprefix("--").replace("=", " ").partition(" ")[0]


def _wait_for_earlier_process(trial: Trial, log: FindingLog) -> None:
    """Waits for the process of a killed sweep, which may still be saving."""
    if not (path := trial.model_dir / ".lock").exists():
        return
    lock = filelock.FileLock(path)
    try:
        lock.acquire(timeout=0)
    except filelock.Timeout:
        log.reporter.info(f"Waiting for the process that is still training in {trial.model_dir}.")
        lock.acquire()
    lock.release()


def _follow(process: TrialProcess, folder: SweepFolder, log: FindingLog, *, prunes: bool) -> None:
    trial, known = process.trial, len(process.trial.curve)
    trial.read_curve()
    if len(trial.curve) <= known or process.is_stopping:
        return
    share, score = trial.curve[-1]
    log.reporter.info(f"Trial {trial.number} scores {score:.4f} after {share:.0%} of its steps.")
    if prunes and search.is_poor(trial, folder.trials):
        process.ask_to_stop()


def _conclude(process: TrialProcess, folder: SweepFolder, log: FindingLog) -> None:
    trial, best = process.trial, read_best(process.trial.model_dir)
    if best and (process.exit_code == 0 or process.is_stopping):
        trial.state, trial.score = "complete" if process.exit_code == 0 else "pruned", best.value
        log.reporter.info(f"Trial {trial.number} is {trial.state}: {best.metric} {best.value:.4f}")
    else:
        trial.state = "unfinished" if process.was_stopped else "failed"
        trial.cause = process.cause() if process.exit_code else "it ended with no score"
    process.ask_to_stop()  # This closes our end of the pipe.
    folder.save()
    log.report(findings_of(trial))


def _stop(running: Sequence[TrialProcess], log: FindingLog) -> None:
    """Lets each trial save. A second Ctrl-C kills them."""
    try:
        with signals.held_back(unless_repeated=True):
            for process in running:
                process.ask_to_stop()
            if running:
                log.reporter.info("Stopping the trials; the same command goes on with them.")
            for process in running:
                process.wait()
    finally:
        for process in running:
            process.kill()
