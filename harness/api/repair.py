"""Writing repaired copies of record files."""

import os
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import get_args

from harness.api import arguments
from harness.api.arguments import PathLike
from harness.findings.finding import Finding, HarnessError, WrongCall, errors_in, stop
from harness.findings.reporter import Reporter
from harness.records.cache import RecordFile, open_record_file
from harness.storage.files import require_free
from harness.tools.repair import copies
from harness.tools.repair.copies import Repaired, Targets, repair_files
from harness.tools.repair.policy import (
    DrawnAs,
    DrawnSize,
    RepairChoices,
    choose_policies,
    doubtful_ids,
)
from harness.tools.scan.reading import plan_files

DRAWN_SIZES, DRAWN_AS = get_args(DrawnSize), get_args(DrawnAs)
_MAX_SHIFT = 2**31 - 1


def repair(
    files: Sequence[PathLike],
    *,
    out: PathLike,
    label_map: PathLike | None = None,
    shift_class_ids: int | None = None,
    drawn_size: DrawnSize | None = None,
    drawn_as: DrawnAs | None = None,
    overwrite: bool = False,
    workers: int | None = None,
    reporter: Reporter,
) -> tuple[list[Finding], list[Repaired]]:
    """Repairs the files, and returns what is still wrong and what was done to each."""
    names, out = arguments.paths("files", files), arguments.path("out", out)
    label_map, workers = arguments.optional_path("label_map", label_map), arguments.workers(workers)
    choices = RepairChoices(
        arguments.optional_number("shift_class_ids", shift_class_ids, -_MAX_SHIFT, _MAX_SHIFT),
        arguments.choice("drawn_size", drawn_size, (None, *DRAWN_SIZES)),
        arguments.choice("drawn_as", drawn_as, (None, *DRAWN_AS)),
    )
    plan = plan_files(names, label_map)
    if errors_in(plan.findings):
        raise HarnessError(*plan.findings)
    _require_room(plan.paths, plan.other_inputs, out, overwrite=overwrite)
    findings, opened = list(plan.findings), list[RecordFile]()
    for path in plan.paths:
        try:
            opened.append(open_record_file(path, reporter))
        except HarnessError as error:  # The other files are still worth repairing.
            findings += error.findings
    command, classes = _command(names, out, label_map, choices), plan.readers[0].label_map
    if doubt := doubtful_ids(opened, classes, choices):
        command += ["--overwrite"] * overwrite
        raise HarnessError(*findings, copies.ask_about_ids(*doubt, command))
    policies, doubts = choose_policies(opened, classes, choices)
    results = repair_files(opened, policies, out, workers, reporter)
    for result in (result for result in results if not result.kept):
        message = "none of its records can be repaired, so there is no copy of it"
        remedy = "fix: see the causes above, and write the records again"
        findings += stop("no-usable-boxes", message, remedy, file=result.path).findings
    doubts += [asked for result in results for asked in copies.ask_about_copy(result, command)]
    return findings + doubts, results


def _command(
    names: Sequence[Path], out: Path, label_map: Path | None, choices: RepairChoices
) -> list[str]:
    """Returns this call's words, for the advice to add to."""
    options = {"out": out, "label_map": label_map, **choices._asdict()}
    given = [f"--{name}={value}" for name, value in options.items() if value is not None]
    return ["harness", "repair", *map(str, names), *given]


def _require_room(paths: list[str], others: list[str], folder: Path, *, overwrite: bool) -> None:
    if folder.exists() and not folder.is_dir():
        raise WrongCall(f"--out must be a folder, and {folder} is a file")
    [(name, count)] = Counter(map(os.path.basename, paths)).most_common(1)
    if count > 1:
        raise WrongCall(f"{count} files are named {name}; repair each into its own --out")
    targets = [target for path in paths for target in Targets.of(path, folder)]
    require_free(targets, [*paths, *others], overwrite=overwrite)
