"""Writing mended copies of record files."""

import os
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from harness.findings.finding import Finding, HarnessError, WrongCall, errors_in, stop
from harness.findings.reporter import Reporter
from harness.records.cache import RecordFile, open_record_file
from harness.storage.files import require_free
from harness.tools.repair import copies
from harness.tools.repair.copies import Repaired, Targets, repair_files
from harness.tools.repair.policy import RepairChoices, choose_policies, doubtful_ids
from harness.tools.scan.reading import plan_files


def repair(
    names: Sequence[Path],
    *,
    out: Path,
    label_map: Path | None,
    choices: RepairChoices,
    overwrite: bool,
    workers: int | None,
    reporter: Reporter,
) -> tuple[list[Finding], list[Repaired]]:
    """What is still wrong, and what became of each file."""
    plan = plan_files(names, label_map)
    if errors_in(plan.findings):
        raise HarnessError(*plan.findings)
    _require_room(plan.paths, plan.other_inputs, out, overwrite=overwrite)
    findings, files = list(plan.findings), list[RecordFile]()
    for path in plan.paths:
        try:
            files.append(open_record_file(path, reporter))
        except HarnessError as error:  # The other files are still worth mending.
            findings += error.findings
    command, classes = _command(names, out, label_map, choices), plan.readers[0].label_map
    if doubt := doubtful_ids(files, classes, choices):
        command += ["--overwrite"] * overwrite
        raise HarnessError(*findings, copies.about_ids(*doubt, command))
    policies, doubts = choose_policies(files, classes, choices)
    results = repair_files(files, policies, out, workers, reporter)
    for result in (result for result in results if not result.kept):
        message = "none of its records can be mended, so there is no copy of it"
        remedy = "fix: see the causes above, and write the records again"
        findings += stop("no-usable-boxes", message, remedy, file=result.path).findings
    doubts += [asked for result in results for asked in copies.about_copy(result, command)]
    return findings + doubts, results


def _command(
    names: Sequence[Path], out: Path, label_map: Path | None, choices: RepairChoices
) -> list[str]:
    """Gives this call's words, for the advice to add to."""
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
