"""Writing each file's repaired copy, and asking what repair cannot settle by itself."""

import contextlib
import itertools
import json
import os
import shlex
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import BinaryIO, NamedTuple

from harness.findings.fault import Fault, errors_among
from harness.findings.finding import Finding, Severity
from harness.findings.reporter import Reporter
from harness.records.cache import RecordFile
from harness.records.framing import HEADER_BYTES, Frame, compressed_like, frame, read_frames
from harness.records.workers import map_in_order, workers_for
from harness.storage.files import replacing
from harness.text import plural
from harness.tools.repair.fixes import RepairChunk, RepairOutcome, fix_chunk
from harness.tools.repair.policy import Policy

_COPY_BYTES = 2**20


class Targets(NamedTuple):
    """The last two have folders of their own, where no input_path pattern will find them."""

    copy: Path
    quarantine: Path
    changes: Path

    @classmethod
    def of(cls, path: str, folder: Path) -> "Targets":
        name = os.path.basename(path)
        return cls(
            folder / name,
            folder / "quarantine" / f"{name}.quarantine",
            folder / "changes" / f"{name}.jsonl",
        )


@dataclass
class Repaired:
    path: str
    targets: Targets
    kept: int = 0
    fixed: int = 0
    quarantined: int = 0
    changes: list[Finding] = field(default_factory=list)
    remaining: Counter[str] = field(default_factory=Counter)  # faults in the copy, by code


def repair_files(
    files: Sequence[RecordFile],
    policies: Sequence[Policy],
    folder: Path,
    workers: int | None,
    reporter: Reporter,
) -> list[Repaired]:
    total = sum(os.path.getsize(file.plain_path) for file in files)
    with reporter.progress("Repairing", total) as advance:

        def chunks() -> Iterator[RepairChunk]:
            for number, (file, policy) in enumerate(zip(files, policies, strict=True)):
                for frames in _in_chunks(_frames(file)):
                    yield RepairChunk(number, frames, policy)
                    advance(sum(frame.size for frame in frames))

        results = map_in_order(fix_chunk, chunks(), workers_for(total, workers))
        with contextlib.closing(results):
            return [
                _write(files[number], (o for _, outcomes in parts for o in outcomes), folder)
                for number, parts in itertools.groupby(results, key=lambda result: result[0])
            ]


def _frames(file: RecordFile) -> Iterator[Frame]:
    with open(file.plain_path, "rb") as stream:
        yield from read_frames(stream)
        end = stream.seek(0, 2)
    # A compressed file may break off between two records, which only its index has noted.
    if file.index.records["offset"][-1] == end:
        yield Frame(end, 0, b"", file.index.faults[-1][1])


def _in_chunks(frames: Iterable[Frame]) -> Iterator[list[Frame]]:
    chunk: list[Frame] = []
    size = 0
    for found in frames:
        chunk.append(found)
        size += found.size
        if size >= _COPY_BYTES:
            yield chunk
            chunk, size = [], 0
    if chunk:
        yield chunk


class _NothingKept(Exception):
    """An empty record file stops a run, so none is written."""


def _write(file: RecordFile, outcomes: Iterable[RepairOutcome], folder: Path) -> Repaired:
    result = Repaired(file.path, targets := Targets.of(file.path, folder))
    with open(file.path, "rb") as original:
        start = original.read(HEADER_BYTES)
    folder.mkdir(parents=True, exist_ok=True)
    set_aside: list[Frame] = []
    with contextlib.suppress(_NothingKept), replacing(targets.copy) as copy:
        with compressed_like(start, copy) as write:
            for number, outcome in enumerate(outcomes):
                if errors_among(outcome.faults):
                    set_aside.append(outcome.frame._replace(payload=b""))
                else:
                    write(frame(outcome.frame.payload))
                _note(result, number, outcome)
        file.require_unchanged()
        # The copy appears last, so that it is never there without the account of it.
        _write_if(targets.quarantine, bool(set_aside), lambda out: _copy(file, set_aside, out))
        lines = [json.dumps(change.to_json()).encode() + b"\n" for change in result.changes]
        _write_if(targets.changes, bool(lines), lambda out: out.writelines(lines))
        if not result.kept:
            targets.copy.unlink(missing_ok=True)
            raise _NothingKept
    return result


def _note(result: Repaired, number: int, outcome: RepairOutcome) -> None:
    def change(severity: Severity, fault: Fault, verb: str) -> Finding:
        return Finding(
            code=fault.code,
            severity=severity,
            message=f"{verb}: {fault.message}",
            file=result.path,
            record=number,
            offset=outcome.frame.offset,
            filename=outcome.filename or None,
        )

    if errors := errors_among(outcome.faults):
        result.quarantined += 1
        result.changes += [change("warning", error, "quarantined") for error in errors]
        return
    result.kept += 1
    result.fixed += bool(outcome.changes)
    result.changes += [change("note", done, "fixed") for done in outcome.changes]
    result.remaining.update(f.code for f in outcome.faults if f.severity == "warning")
    result.remaining.update(f.code for f in outcome.other_faults if f.severity != "note")


def _write_if(path: Path, is_needed: bool, write: Callable[[BinaryIO], None]) -> None:
    if not is_needed:
        path.unlink(missing_ok=True)  # One from an earlier repair would now be untrue.
        return
    path.parent.mkdir(exist_ok=True)
    with replacing(path) as file:
        write(file)


def _copy(file: RecordFile, frames: list[Frame], target: BinaryIO) -> None:
    """Copies records byte for byte, so that a damaged record gets no fresh checksum."""
    with open(file.plain_path, "rb") as source:
        for offset, size, *_ in frames:
            source.seek(offset)
            for done in range(0, size, _COPY_BYTES):
                target.write(source.read(min(_COPY_BYTES, size - done)))


def ask_about_ids(file: str, highest: int, command: Sequence[str]) -> Finding:
    return Finding(
        code="label-out-of-range",
        severity="error",
        message=f"class ids run from 0 to {highest}, so all may be off by one; nothing was written",
        file=file,
        details=(
            "a copy without the records of id 0 would look correct, and train the wrong names",
            f"fix: if they are, run: {_answer(command, '--shift_class_ids', '1')}",
            f"or: to set those records aside, run: {_answer(command, '--shift_class_ids', '0')}",
        ),
    )


def ask_about_copy(result: Repaired, command: Sequence[str]) -> Iterator[Finding]:
    again = [*command, "--overwrite"]
    if count := result.remaining["image-size-mismatch"]:
        yield Finding(
            code="image-size-mismatch",
            severity="error",
            message=f"the declared size is wrong in {plural(count, 'record')}, and was not changed",
            file=result.path,
            details=(
                "it is the only sign that the boxes may be wrong; look at them with harness show",
                "fix: if they fit the objects, the images were resized after labelling; run: "
                + _answer(again, "--drawn_size", "declared"),
                "or: if not, they were drawn at the real size and divided by the declared; run: "
                + _answer(again, "--drawn_size", "real"),
            ),
        )
    if count := sum(change.code == "image-exif-ambiguous" for change in result.changes):
        yield Finding(
            code="image-exif-ambiguous",
            severity="warning",
            message=f"set aside {plural(count, 'record')} that may be labelled as stored or turned",
            file=result.path,
            details=(
                "fix: if the annotation tool showed the photographs upright, as most do, run: "
                + _answer(again, "--drawn_as", "turned"),
                f"or: if it showed them as stored, run: {_answer(again, '--drawn_as', 'stored')}",
            ),
        )


def _answer(command: Sequence[str], flag: str, value: str) -> str:
    return shlex.join([*command, flag, value])
