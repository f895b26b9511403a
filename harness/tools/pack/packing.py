"""A whole pack: reading the annotations, writing the records, and reporting both."""

import glob
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

from harness.config.label_map import LabelMap
from harness.findings.finding import Finding, HarnessError, errors_in, stop
from harness.findings.render import plural, render, tally
from harness.findings.reporter import Reporter
from harness.storage.files import require_free, write_text
from harness.tools.pack.classes import check_classes, label_map_text, new_label_map
from harness.tools.pack.folders import (
    ImageFinder,
    attach_images,
    data_root,
    notice_fractions,
    notice_unannotated,
)
from harness.tools.pack.samples import AnnotationSet
from harness.tools.pack.sources import Format, read_annotations
from harness.tools.pack.writing import Output, Written, held_out, write_records
from harness.tools.scan.plans import require_label_map
from harness.tools.scan.tables import ClassTable

_LISTED = {"error": 20, "warning": 5, "note": 3}


@dataclass(frozen=True, kw_only=True)
class PackOptions:
    source: Path
    outputs: list[Output]  # for training, and then for evaluation
    label_map: Path
    images: Path | None
    split: str | None
    format: Format | None
    eval_fraction: float
    seed: int
    on_bad_record: str
    overwrite: bool
    workers: int | None

    @property
    def files(self) -> list[Path]:
        return [path for output in self.outputs for path in output.paths]


@dataclass(frozen=True, kw_only=True)
class PackResult:
    out: str  # a pattern, if it is in shards
    eval_out: str | None
    label_map: Path
    records: int
    boxes: int
    left_out: int  # images with errors
    files: list[Path] = field(repr=False)
    findings: list[Finding] = field(repr=False)


class NothingPacked(HarnessError):
    def __init__(self, *findings: Finding, left_out: int = 0, advice: str = "") -> None:
        super().__init__(*dict.fromkeys(findings))
        self.left_out, self._advice = left_out, advice

    def lines(self) -> list[str]:
        return [*_grouped(self.findings), *filter(None, [self._advice])]

    def __str__(self) -> str:
        return "\n".join(self.lines()).rstrip()


def pack_annotations(options: PackOptions, reporter: Reporter) -> PackResult:
    """Raises NothingPacked, with the warnings and notes that came before the error."""
    findings: list[Finding] = []
    written = Written()
    try:
        require_free(options.files, [options.source], overwrite=options.overwrite)
        given, findings = require_label_map(
            options.label_map if options.label_map.exists() else None
        )
        annotations = _read(options, given, reporter)
        label_map = given or new_label_map(annotations)
        check_classes(annotations, label_map, str(options.label_map))
        findings += annotations.findings
        inputs = [path for s in annotations.samples for path in (s.place.file, s.image) if path]
        require_free(options.files, inputs, overwrite=options.overwrite)

        for_eval = held_out(annotations.samples, options.eval_fraction, options.seed)
        with write_records(
            annotations.samples, label_map.ids, options.outputs, for_eval, options.workers, reporter
        ) as written:
            findings += written.findings
            if written.left_out and options.on_bad_record == "fail":
                raise _refusal(findings, written)
            _require_filled(options.outputs, options.source)
            if not given:
                options.label_map.parent.mkdir(parents=True, exist_ok=True)
                write_text(options.label_map, label_map_text(label_map))
    except NothingPacked:
        raise
    except HarnessError as error:
        raise NothingPacked(*findings, *error.findings, left_out=written.left_out) from None

    train, *others = options.outputs
    result = PackResult(
        out=train.pattern,
        eval_out=others[0].pattern if others else None,
        label_map=options.label_map,
        records=sum(output.records for output in options.outputs),
        boxes=sum(output.boxes.total() for output in options.outputs),
        left_out=written.left_out,
        files=options.files,
        findings=list(dict.fromkeys(findings)),
    )
    summary = _summary(result, options.outputs, label_map, is_new=not given)
    reporter.result(*_grouped(result.findings), *summary)
    return result


def _read(options: PackOptions, label_map: LabelMap | None, reporter: Reporter) -> AnnotationSet:
    path, folder = options.source, options.images
    remedy = f"fix: check the path; the working directory is {Path.cwd()}"
    if not (path.is_dir() or path.is_file()):
        raise stop("path-not-found", "there is no such file or folder", remedy, file=str(path))
    if folder and not folder.is_dir():
        raise stop("path-not-found", "there is no such folder", remedy, file=str(folder))
    images = ImageFinder(folder or data_root(path), is_given=bool(folder))
    annotations = read_annotations(
        path, images, split=options.split, format=options.format, label_map=label_map
    )
    attach_images(annotations, images)
    notice_fractions(annotations)
    reporter.info(f"Reading {plural(len(annotations.samples), 'image')} from {annotations.format}.")
    if not options.split:
        notice_unannotated(annotations)
        if len(annotations.splits) > 1:
            reporter.info(
                f"That is every split; --split picks one of {', '.join(annotations.splits)}."
            )
    return annotations


def _refusal(findings: list[Finding], written: Written) -> NothingPacked:
    advice = (
        f"Nothing was written: {tally(errors_in(written.findings))}. Mend them, or pass "
        f"--on_bad_record skip to leave out {plural(written.left_out, 'image')}."
    )
    return NothingPacked(*findings, left_out=written.left_out, advice=advice)


def _require_filled(outputs: list[Output], path: Path) -> None:
    if not any(output.boxes for output in outputs):
        message = "these annotations have no usable box, so nothing was written"
        raise stop("no-usable-boxes", message, "fix: check the path and --split", file=str(path))
    for output in outputs:
        if output.records < output.shards:
            message = f"only {plural(output.records, 'image')} for {plural(output.shards, 'file')}"
            remedy = "fix: use fewer --shards, or another --eval_fraction; nothing was written"
            raise stop("file-empty", message, remedy, file=str(output.path))


def _summary(
    result: PackResult, outputs: list[Output], label_map: LabelMap, *, is_new: bool
) -> Iterator[str]:
    counts = {output.path.name: output.boxes for output in outputs}
    yield from [*ClassTable.of(label_map.names, counts).lines(), ""]
    for output in outputs:
        contents = f"{plural(output.records, 'image')}, {plural(output.boxes.total(), 'box')}"
        yield f"Wrote {output.pattern}: {contents}"
        siblings = output.path.parent.glob(f"{glob.escape(output.path.name)}-*-of-*")
        if older := set(siblings) - set(output.paths):
            yield f"  {plural(len(older), 'older shard')} of that name remain; remove them if stale"
    yield f"{'Wrote' if is_new else 'Took the class ids from'} {result.label_map}"
    if result.left_out:
        yield f"Left out {plural(result.left_out, 'image')} with errors."


def _grouped(findings: Iterable[Finding]) -> Iterator[str]:
    seen: Counter[tuple[str, str]] = Counter()
    advised = set()
    for finding in findings:
        seen[finding.severity, finding.code] += 1
        if seen[finding.severity, finding.code] <= _LISTED[finding.severity]:
            yield from [*render(finding, brief=finding.details in advised), ""]
            advised.add(finding.details)
    for (severity, code), count in seen.items():
        if count > _LISTED[severity]:
            yield from [
                f"{severity}[{code}]: {count - _LISTED[severity]:,} more, in --format json",
                "",
            ]
