"""A whole unpack: checking the records, writing the set, and reporting both."""

import re
import shlex
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from harness.annotations.writing.folder import require_room, writing_set
from harness.config.label_map import LabelMap
from harness.findings.finding import Finding, HarnessError, errors_in, grouped_lines
from harness.findings.reporter import Reporter
from harness.records.cache import RecordFile
from harness.storage.files import unused_name
from harness.text import plural
from harness.tools.scan.reading import find_files, read_files, require_label_map
from harness.tools.unpack.classes import with_stored_classes, without_empty_texts
from harness.tools.unpack.labels import RecordLabels

_SHARD = re.compile(r"-\d+-of-\d+")


@dataclass(frozen=True, kw_only=True)
class UnpackOptions:
    records: list[Path]
    to: str
    out: Path
    label_map: Path | None
    overwrite: bool
    workers: int | None


@dataclass(frozen=True, kw_only=True)
class UnpackResult:
    out: Path
    images: int
    boxes: int
    masks: int
    keypoints: int
    left_out: int  # bad records
    findings: list[Finding] = field(repr=False)


def unpack_records(options: UnpackOptions, reporter: Reporter) -> UnpackResult:
    """Writes every sound record. Raises HarnessError if a file cannot be read, or none is sound."""
    given, findings = require_label_map(options.label_map)
    paths, missing = find_files(options.records)
    if missing:
        raise HarnessError(*missing)
    out, inputs = options.out, [*paths, *filter(None, [options.label_map])]
    require_room(out, map(str, inputs), overwrite=options.overwrite)
    opened, refusals = read_files(paths, options.workers, reporter)
    if refusals:
        raise HarnessError(*refusals)
    files = [without_empty_texts(opened[path]) for path in paths]
    labels = RecordLabels(files, given or with_stored_classes(LabelMap({}, {}), files))
    count = len(labels.dataset)
    with (
        writing_set(
            out, options.to, labels.label_map, inputs=map(str, inputs), overwrite=options.overwrite
        ) as writer,
        reporter.progress("Writing", count) as advance,
    ):
        for record_id in range(count):
            if image := labels.read(record_id):
                writer.add(image)
            advance(1)
    findings += [*labels.findings(), *_assumed(labels.label_map, files), *writer.findings]
    if not writer.images:
        raise HarnessError(*errors_in(findings))
    left_out = count - writer.images
    again = shlex.join(["harness", "pack", as_argument(out), *writer.pack_flags])
    reporter.result(
        *grouped_lines(findings, limits_all=True),
        *writer.summary(),
        f"Left out {plural(left_out, 'bad record')}." if left_out else "No record was left out.",
        f"To make records again: {again} --out {unused_name('repacked')}/train.record",
    )
    return UnpackResult(
        out=out,
        images=writer.images,
        boxes=writer.boxes,
        masks=writer.masks,
        keypoints=writer.keypoints,
        left_out=left_out,
        findings=findings,
    )


def as_argument(path: Path) -> str:
    """Returns a path that no command takes for a flag."""
    return f"./{path}" if str(path).startswith("-") else str(path)


def _assumed(label_map: LabelMap, files: Sequence[RecordFile]) -> Iterator[Finding]:
    if nameless := [name for name in label_map.names.values() if name not in label_map.ids]:
        yield Finding(
            code="class-names-missing",
            severity="warning",
            message=f"nothing names {plural(len(nameless), 'class')}, so each is called by its id, "
            f'as in "{nameless[0]}"',
            file=files[0].path,
            details=("fix: name the records' label map with --label_map",),
        )
    if len({_SHARD.sub("", file.path) for file in files}) > 1:
        yield Finding(
            code="format-lacks",
            severity="note",
            message=f"the images of {len(files)} files become one set, which has no split",
            file=files[0].path,
            details=("or: to keep training and evaluation apart, unpack each to its own folder",),
        )
