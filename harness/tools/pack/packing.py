"""A whole pack: reading the annotations, writing the records, and reporting both."""

import contextlib
import shlex
import tempfile
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from harness.annotations.classes import (
    about_ids,
    check_classes,
    doubtful_classes,
    keypoint_columns,
    label_map_text,
    new_label_map,
)
from harness.annotations.finder import ImageFinder
from harness.annotations.folders import Folder, data_root
from harness.annotations.formats import FormatName
from harness.annotations.outlines import Outlines
from harness.annotations.request import Request
from harness.annotations.samples import AnnotationSet, Object, Place
from harness.annotations.sources import Reading, read_source
from harness.config.label_map import LabelMap
from harness.findings.finding import Finding, HarnessError, errors_in, grouped_lines, stop, tally
from harness.findings.reporter import Reporter
from harness.records.masks import masks_are_boxes
from harness.storage.files import require_free, write_text
from harness.text import plural
from harness.tools.pack.earlier import (
    RecordOutput,
    earlier_split,
    refuse_annotation_files,
    stale_files,
)
from harness.tools.pack.examples import RecordSchema
from harness.tools.pack.held_out import Draw, held_out
from harness.tools.pack.writing import WrittenRecords, write_records
from harness.tools.scan.reading import require_label_map
from harness.tools.scan.tables import ClassTable


@dataclass(frozen=True, kw_only=True)
class PackOptions:
    source: Path
    outputs: list[RecordOutput]  # for training, and then for evaluation
    label_map: Path
    images: Path | None
    split: str | None
    format: FormatName | None
    classes: list[str]  # empty for all
    masks: bool
    keypoints: bool
    draw: Draw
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
    keypoints: int = field(repr=False)  # labelled ones
    num_keypoints: int = field(repr=False)  # for the config: how many each box has room for
    classes: dict[str, int] = field(repr=False)  # how many boxes each has
    omitted: dict[str, int] = field(repr=False)  # how many of each thing were left out
    files: list[Path] = field(repr=False)
    findings: list[Finding] = field(repr=False)


class NothingPacked(HarnessError):
    def __init__(self, *findings: Finding, left_out: int = 0, advice: str = "") -> None:
        super().__init__(*dict.fromkeys(findings))
        self.left_out, self._advice = left_out, advice

    def lines(self) -> list[str]:
        return [*grouped_lines(self.findings, limits_all=True), *filter(None, [self._advice])]

    def __str__(self) -> str:
        return "\n".join(self.lines()).rstrip()


def pack_annotations(options: PackOptions, reporter: Reporter) -> PackResult:
    """Packs a source. Raises NothingPacked, with the findings that came before the error."""
    findings: list[Finding] = []
    written, map_path = WrittenRecords(), options.label_map
    try:
        stale = stale_files(options.outputs)
        refuse_annotation_files(options.files)
        require_free([*options.files, *stale], [options.source], overwrite=options.overwrite)
        given, findings = require_label_map(map_path if map_path.exists() else None)
        with _request(options, given) as request:
            reading = _read(request, options, reporter)
            annotations, samples = reading.annotations, reading.annotations.samples
            findings += annotations.findings
            label_map = given or new_label_map(annotations, with_keypoints=options.keypoints)
            check_classes(annotations, label_map, str(map_path))
            findings += about_ids(annotations, given, str(options.source))
            findings += doubtful_classes(annotations, label_map)
            schema = _schema(annotations, label_map, options)
            inputs = {
                path for sample in samples for path in (sample.place.file, sample.image) if path
            }
            require_free(options.files, inputs, overwrite=options.overwrite)

            for_eval = set[int]()
            if options.outputs[1:]:
                earlier = earlier_split(*options.outputs)
                for_eval, notes = held_out(samples, options.draw, earlier, options.outputs[1].path)
                findings += notes
            outputs = options.outputs, for_eval, str(options.draw)
            with write_records(
                samples, request.outlines, schema, *outputs, options.workers, reporter
            ) as written:
                findings += written.findings
                if written.left_out and options.on_bad_record == "fail":
                    raise _refusal(findings, written)
                _require_filled(options.outputs, options.source)
                if not given:
                    map_path.parent.mkdir(parents=True, exist_ok=True)
                    write_text(map_path, label_map_text(label_map))
        for path in stale:
            path.unlink(missing_ok=True)
    except NothingPacked:
        raise
    except HarnessError as error:
        raise NothingPacked(*findings, *error.findings, left_out=written.left_out) from None

    train, *others = options.outputs
    boxes = sum((output.boxes for output in options.outputs), Counter[int]())
    if options.masks and not written.shaped_masks:
        findings.append(masks_are_boxes(boxes.total(), str(options.source)))
    omitted = Counter({"faulty image": written.left_out, "empty box": written.empty_boxes})
    result = PackResult(
        out=train.pattern,
        eval_out=others[0].pattern if others else None,
        label_map=map_path,
        records=sum(output.records for output in options.outputs),
        boxes=boxes.total(),
        left_out=written.left_out,
        keypoints=written.keypoints,
        num_keypoints=schema.num_keypoints,
        classes={name: boxes[number] for number, name in label_map.names.items()},
        omitted=dict(omitted + reading.omitted),
        files=options.files,
        findings=list(dict.fromkeys(findings)),
    )
    summary = _summary(result, options, label_map, stale, is_new=not given)
    reporter.result(*grouped_lines(result.findings, limits_all=True), *summary)
    return result


@contextlib.contextmanager
def _request(options: PackOptions, label_map: LabelMap | None) -> Iterator[Request]:
    path, folder = options.source, options.images
    remedy = f"fix: check the path; the working directory is {Path.cwd()}"
    if not (path.is_dir() or path.is_file()):
        raise stop("path-not-found", "there is no such file or folder", remedy, file=str(path))
    if folder and not folder.is_dir():
        raise stop("path-not-found", "there is no such folder", remedy, file=str(folder))
    root = Folder(data_root(path))
    images = ImageFinder(Folder(folder) if folder else root, is_given=bool(folder))
    with (
        tempfile.TemporaryDirectory(prefix="harness-") as scratch,
        tempfile.TemporaryFile() as file,
    ):
        outlines = Outlines(file) if options.masks else None
        yield Request(path, root, images, label_map, Path(scratch), outlines, options.keypoints)


def _read(request: Request, options: PackOptions, reporter: Reporter) -> Reading:
    reading = read_source(request, options.split, options.format, options.classes)
    samples = reading.annotations.samples
    images, boxes = plural(len(samples), "image"), sum(len(sample.objects) for sample in samples)
    reporter.info(f"Reading {images} from {reading.title}, with {plural(boxes, 'box')}.")
    if len(reading.splits) > 1:
        reporter.info(f"That is every split; --split picks one of {', '.join(reading.splits)}.")
    return reading


def _schema(annotations: AnnotationSet, label_map: LabelMap, options: PackOptions) -> RecordSchema:
    objects = [item for sample in annotations.samples for item in sample.objects]
    # A sample's own error is often the cause, and is shown as it is packed.
    has_errors = any(errors_in(sample.findings) for sample in annotations.samples)
    for flag, what, is_absent in (
        ("--masks", "an outline", options.masks and all(i.outline is None for i in objects)),
        ("--keypoints", "a keypoint", options.keypoints and not any(i.keypoints for i in objects)),
    ):
        if is_absent and objects and not (has_errors and options.on_bad_record == "fail"):
            message = f"{flag} was given, but no object has {what}, so nothing was written"
            remedy = f"leave {flag} out, or choose an export that has them"
            raise HarnessError(Place(str(options.source)).invalid(message, remedy))
    if options.masks and options.on_bad_record == "fail" and not has_errors:
        _require_outlines(objects)
    columns = keypoint_columns(label_map) if options.keypoints else {}
    count = max((n + 1 for by_name in columns.values() for n in by_name.values()), default=0)
    return RecordSchema(label_map.ids, options.masks, columns, count)


def _require_outlines(objects: list[Object]) -> None:
    """Reports a class that was only ever drawn as boxes once, and not for each image."""
    outlined = dict.fromkeys(item.name for item in objects if item.outline is not None)
    if boxes := [item for item in objects if item.name not in outlined]:
        names = ", ".join(dict.fromkeys(f'"{item.name}"' for item in boxes))
        message = f"--masks needs outlines, and there are only boxes of {names} ({len(boxes):,})"
        flag = shlex.quote(",".join(outlined))
        flag = f"--classes={flag}" if flag.startswith("-") else f"--classes {flag}"
        remedy = f"pass {flag} to pack the rest, draw their outlines, or leave --masks out"
        raise HarnessError(boxes[0].place.invalid(message, remedy))


def _refusal(findings: list[Finding], written: WrittenRecords) -> NothingPacked:
    advice = (
        f"Nothing was written: {tally(errors_in(written.findings))}. Fix them, or pass "
        f"--on_bad_record skip to leave out {plural(written.left_out, 'image')}."
    )
    return NothingPacked(*findings, left_out=written.left_out, advice=advice)


def _require_filled(outputs: list[RecordOutput], path: Path) -> None:
    if not any(output.boxes for output in outputs):
        message = "these annotations have no usable box, so nothing was written"
        raise stop("no-usable-boxes", message, "fix: check the path and --split", file=str(path))
    for output in outputs:
        if output.records < output.shards:
            message = f"only {plural(output.records, 'image')} for {plural(output.shards, 'file')}"
            remedy = "fix: use fewer --shards, or another --eval_fraction; nothing was written"
            raise stop("file-empty", message, remedy, file=str(output.path))


def _summary(
    result: PackResult,
    options: PackOptions,
    label_map: LabelMap,
    stale: list[Path],
    *,
    is_new: bool,
) -> Iterator[str]:
    outputs = options.outputs
    counts = {output.path.name: output.boxes for output in outputs}
    yield from [*ClassTable.of(label_map.names, counts).lines(), ""]
    for output in outputs:
        contents = f"{plural(output.records, 'image')}, {plural(output.boxes.total(), 'box')}"
        yield f"Wrote {output.pattern}: {contents}"
    if stale:
        yield f"Removed {plural(len(stale), 'older file')} with other --shards, such as {stale[0]}"
    yield f"{'Wrote' if is_new else 'Took the class ids from'} {result.label_map}"
    if options.masks:
        yield "Each box has a mask: set load_instance_masks: true and mask_type: PNG_MASKS"
    if options.keypoints:
        labelled = plural(result.keypoints, "labelled keypoint")
        yield f"The boxes have {labelled}: set num_keypoints: {result.num_keypoints}"
    omitted = ", ".join(plural(count, what) for what, count in result.omitted.items())
    yield f"Left out {omitted}." if omitted else "No image or box was left out."
