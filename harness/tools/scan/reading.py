"""What a scan is to read, and reading all of it, pixels included, on every core."""

import contextlib
import glob
import itertools
import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from harness.config.document import Field
from harness.config.label_map import LabelMap, read_label_map
from harness.config.paths import reader_paths, record_files, resolve
from harness.config.schema import Pipeline
from harness.findings.finding import Finding, HarnessError, errors_in, stop
from harness.findings.reporter import SILENT, Reporter
from harness.records.cache import PlainFile, RecordFile, uncompressed, unreadable
from harness.records.framing import read_frames, spans_of
from harness.records.index import (
    FileIndex,
    index_frames,
    join_indexes,
    require_records,
    with_lost_end,
)
from harness.records.masks import MaskKind
from harness.records.workers import map_in_order, workers_for
from harness.rules import engine
from harness.rules.context import Context, LintOptions
from harness.runs.input_paths import of_config
from harness.specs.architectures.base import Architecture
from harness.specs.tiles import Tiling

_CHUNK_BYTES = 2**21
DEFAULT_MAX_BOXES: int = Pipeline().train_input_reader.max_number_of_boxes
# Lint's other findings are about the model, and a scan's result does not depend on them.
_ABOUT_DATA = ("path-", "label-map", "num-classes-", "shards-")


class _Chunk(NamedTuple):
    path: str
    plain_path: str
    span: range
    lost_end: str | None
    with_masks: bool


def find_files(names: Iterable[str | os.PathLike[str]]) -> tuple[list[str], list[Finding]]:
    """Returns each file once, with patterns expanded, and a finding for each name with none."""
    found: dict[str, str] = {}
    findings: list[Finding] = []
    for name in (os.fspath(name) for name in names):
        paths = [name] if os.path.exists(name) else sorted(glob.glob(name))
        if files := list(filter(os.path.isfile, paths)):
            for file in files:
                found.setdefault(os.path.realpath(file), file)
        else:
            findings += _no_file(name).findings
    return list(found.values()), findings


def _no_file(name: str) -> HarnessError:
    if os.path.isdir(name):
        remedy = f"fix: name the files in it, as in {os.path.join(name, '*.record')}"
        return stop("file-unreadable", "this is a folder", remedy, file=name)
    if os.path.exists(name):
        remedy = "fix: save the records to a file first"
        return stop("file-unreadable", "this is a pipe or a device", remedy, file=name)
    remedy = f"fix: check the path; the working directory is {os.getcwd()}"
    if glob.glob(f"{glob.escape(name)}-*-of-*"):
        remedy = f"fix: it is in shards, so write '{name}-*'"
    return stop("path-not-found", "there is no such file", remedy, file=name)


def read_files(
    paths: Sequence[str],
    workers: int | None = None,
    reporter: Reporter = SILENT,
    *,
    with_masks: bool = False,
) -> tuple[dict[str, RecordFile], list[Finding]]:
    """Returns the files that hold records, by path, and why the others were refused.

    The cached index is never trusted here: finding damage that the dates do not show is the point.
    """
    sizes = {path: os.path.getsize(path) for path in paths}
    opened: dict[str, PlainFile] = {}
    refusals: dict[str, HarnessError] = {}
    files = {}
    with reporter.progress("Scanning", sum(sizes.values())) as advance:

        def chunks() -> Iterator[_Chunk]:
            for path in paths:
                try:
                    with open(path, "rb") as file, uncompressed(file, path) as plain:
                        opened[path], plain_size = plain, plain.stream.seek(0, 2)
                        require_records(plain.stream, path)
                        for span in spans_of(plain.stream, _CHUNK_BYTES):
                            lost_end = plain.lost_end if span.stop >= plain_size else None
                            yield _Chunk(path, plain.path, span, lost_end, with_masks)
                            advance(len(span) * sizes[path] // plain_size)
                except HarnessError as error:
                    refusals[path] = error
                except OSError as error:
                    refusals[path] = unreadable(path, error)

        def indexes(parts: Iterable[tuple[str, FileIndex | OSError]]) -> Iterator[FileIndex]:
            for path, part in parts:
                if isinstance(part, OSError):
                    refusals[path] = unreadable(path, part)
                else:
                    yield part

        results = map_in_order(_check, chunks(), workers_for(sum(sizes.values()), workers))
        with contextlib.closing(results):
            for path, parts in itertools.groupby(results, key=lambda result: result[0]):
                index = join_indexes(indexes(parts))
                if path not in refusals:
                    files[path] = RecordFile(path, opened[path].path, opened[path].stamp, index)
                    files[path].require_unchanged()
    return files, [finding for error in refusals.values() for finding in error.findings]


def _check(chunk: _Chunk) -> tuple[str, FileIndex | OSError]:
    try:
        with open(chunk.plain_path, "rb") as file:
            frames = with_lost_end(read_frames(file, chunk.span), chunk.lost_end)
            return chunk.path, index_frames(frames, with_pixels=True, with_masks=chunk.with_masks)
    except OSError as error:
        return chunk.path, error


@dataclass(frozen=True)
class Reader:
    name: str  # empty for files that were named one by one
    paths: list[str]
    label_map: LabelMap | None = None
    num_classes: int | None = None
    max_boxes: int | None = DEFAULT_MAX_BOXES
    mask_kind: MaskKind | None = None  # With no config, it is the kind that most records have.
    num_keypoints: int | None = None  # likewise


@dataclass(frozen=True)
class ScanPlan:
    readers: list[Reader]
    findings: list[Finding]
    model: Architecture | None = None
    other_inputs: list[str] = field(default_factory=list)
    tiling: Tiling | None = None

    @property
    def paths(self) -> list[str]:
        return list(dict.fromkeys(path for reader in self.readers for path in reader.paths))


def require_label_map(path: str | os.PathLike[str] | None) -> tuple[LabelMap | None, list[Finding]]:
    """Reads a label map. Its errors raise, since every class would then be judged wrongly."""
    label_map, findings = read_label_map(os.fspath(path)) if path else (None, [])
    if errors_in(findings):
        raise HarnessError(*findings)
    return label_map, findings


def plan_files(
    names: Iterable[str | os.PathLike[str]], label_map_path: str | os.PathLike[str] | None
) -> ScanPlan:
    label_map, findings = require_label_map(label_map_path)
    paths, missing = find_files(names)
    reader = Reader("", paths, label_map)
    others = [os.fspath(label_map_path)] if label_map_path else []
    return ScanPlan([reader], findings + missing, other_inputs=others)


def plan_pipeline(path: str | os.PathLike[str], overrides: Iterable[str] = ()) -> ScanPlan:
    checked = engine.check(engine.load(path, overrides), LintOptions())
    context = checked.context
    checkpoint = context.train_config / "fine_tune_checkpoint"
    at_checkpoint = checkpoint.finding("note", "", "") if checkpoint.is_set else None
    findings = errors_in(context.document.findings) + [
        finding
        for finding in checked.findings
        if finding.code.startswith(_ABOUT_DATA) or finding.file != context.document.source.path
        if not (at_checkpoint and _same_place(finding, at_checkpoint))
    ]
    fields = {"train": context.train_reader} if context.train_reader.is_set else {}
    for number, reader in enumerate((context.root / "eval_input_reader").items(), 1):
        fields["eval" if number == 1 else f"eval {number}"] = reader
        if number > 1:  # Training reads only the first, so lint has not looked at these.
            for input_path in reader_paths(reader):
                findings += [] if resolve(input_path).files else find_files([input_path.value])[1]
    readers = [_reader(context, name, reader) for name, reader in fields.items()]
    if not any(reader.paths for reader in readers) and not errors_in(findings):
        remedy = "fix: set input_path in train_input_reader, or name the files to scan"
        raise stop("path-not-found", "this config names no records", remedy, file=os.fspath(path))
    inputs = [*map(str, of_config(context.document.source))]
    return ScanPlan(
        readers, list(dict.fromkeys(findings)), context.architecture, inputs, context.tiling
    )


def _reader(context: Context, name: str, reader: Field) -> Reader:
    label_map = context.read_label_map(reader)[0]
    # A label map that cannot be read has its own finding, which should not echo in every record.
    knows_classes = label_map or not context.label_map_field(reader).value
    return Reader(
        name,
        list(dict.fromkeys(record_files(reader))),
        label_map,
        context.model.value.num_classes if context.model and knows_classes else None,
        reader.value.max_number_of_boxes if name == "train" and not context.tiling else None,
        MaskKind.of(reader.value.mask_type) if context.reads_masks else MaskKind.NONE,
        (max(0, reader.value.num_keypoints) or None) if context.reads_keypoints else 0,
    )


def _same_place(first: Finding, second: Finding) -> bool:
    return (first.file, first.line, first.column) == (second.file, second.line, second.column)
