"""A whole pack: reading the annotations, writing the records, and reporting both."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from harness.annotations.classes import check_classes, doubtful_classes, flag, keypoint_columns
from harness.annotations.samples import AnnotationSet, Object, Place
from harness.config.label_map import LabelMap
from harness.findings.finding import Finding, HarnessError, errors_in, grouped_lines, stop, tally
from harness.findings.reporter import Reporter
from harness.records.masks import masks_are_boxes
from harness.storage.files import require_free
from harness.text import plural
from harness.tools.pack.earlier import (
    RecordOutput,
    earlier_split,
    refuse_annotation_files,
    stale_files,
)
from harness.tools.pack.examples import RecordSchema
from harness.tools.pack.held_out import Draw, held_out
from harness.tools.pack.label_maps import LabelMapFile
from harness.tools.pack.merging import Selection, merged_sources
from harness.tools.pack.writing import WrittenRecords, write_records
from harness.tools.scan.tables import ClassTable


@dataclass(frozen=True, kw_only=True)
class PackOptions:
    selection: Selection
    outputs: list[RecordOutput]  # for training, and then for evaluation
    label_map: Path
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
    replaced: int = field(repr=False)  # images whose labels a later source gave
    added_classes: list[str] = field(repr=False)  # to a label map that existed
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
    """Packs the sources. Raises NothingPacked, with the findings that came before the error."""
    findings: list[Finding] = []
    written, selection = WrittenRecords(), options.selection
    paths = [source.path for source in selection.sources]
    try:
        stale = stale_files(options.outputs)
        refuse_annotation_files(options.files)
        require_free([*options.files, *stale], paths, overwrite=options.overwrite)
        map_file = LabelMapFile(options.label_map, options.outputs[0].path.parent, paths)
        findings += map_file.findings
        with merged_sources(selection, map_file.given, reporter) as merged:
            annotations, samples = merged.annotations, merged.annotations.samples
            findings += annotations.findings
            label_map = merged.label_map
            map_file.prepare(label_map)
            check_classes(annotations, label_map, str(map_file.path), merged.doubts)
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
                samples, merged.outlines, schema, *outputs, options.workers, reporter
            ) as written:
                findings += written.findings
                if written.left_out and options.on_bad_record == "fail":
                    raise _refusal(findings, written)
                _require_filled(options.outputs, paths[0])
                map_file.save()
        for path in stale:
            path.unlink(missing_ok=True)
    except NothingPacked:
        raise
    except HarnessError as error:
        raise NothingPacked(*findings, *error.findings, left_out=written.left_out) from None

    train, *others = options.outputs
    boxes = sum((output.boxes for output in options.outputs), Counter[int]())
    if selection.masks and not written.shaped_masks:
        findings.append(masks_are_boxes(boxes.total(), str(paths[0])))
    omitted = Counter({"faulty image": written.left_out, "empty box": written.empty_boxes})
    result = PackResult(
        out=train.pattern,
        eval_out=others[0].pattern if others else None,
        label_map=map_file.path,
        records=sum(output.records for output in options.outputs),
        boxes=boxes.total(),
        left_out=written.left_out,
        replaced=merged.replaced,
        added_classes=list(map_file.added.values()),
        keypoints=written.keypoints,
        num_keypoints=schema.num_keypoints,
        classes={name: boxes[number] for number, name in label_map.names.items()},
        omitted=dict(omitted + merged.omitted),
        files=options.files,
        findings=list(dict.fromkeys(findings)),
    )
    summary = _summary(result, options, label_map, stale, map_file)
    reporter.result(*grouped_lines(result.findings, limits_all=True), *summary)
    return result


def _schema(annotations: AnnotationSet, label_map: LabelMap, options: PackOptions) -> RecordSchema:
    selection = options.selection
    objects = [item for sample in annotations.samples for item in sample.objects]
    # A sample's own error is often the cause, and is shown as it is packed.
    has_errors = any(errors_in(sample.findings) for sample in annotations.samples)
    for name, what, is_absent in (
        ("--masks", "an outline", selection.masks and all(i.outline is None for i in objects)),
        (
            "--keypoints",
            "a keypoint",
            selection.keypoints and not any(i.keypoints for i in objects),
        ),
    ):
        if is_absent and objects and not (has_errors and options.on_bad_record == "fail"):
            message = f"{name} was given, but no object has {what}, so nothing was written"
            remedy = f"leave {name} out, or choose an export that has them"
            raise HarnessError(Place(str(selection.sources[0].path)).invalid(message, remedy))
    if selection.masks and options.on_bad_record == "fail" and not has_errors:
        _require_outlines(objects)
    columns = keypoint_columns(label_map) if selection.keypoints else {}
    count = max((n + 1 for by_name in columns.values() for n in by_name.values()), default=0)
    return RecordSchema(label_map.ids, selection.masks, columns, count)


def _require_outlines(objects: list[Object]) -> None:
    """Reports a class that was only ever drawn as boxes once, and not for each image."""
    outlined = dict.fromkeys(item.name for item in objects if item.outline is not None)
    if boxes := [item for item in objects if item.name not in outlined]:
        names = ", ".join(dict.fromkeys(f'"{item.name}"' for item in boxes))
        message = f"--masks needs outlines, and there are only boxes of {names} ({len(boxes):,})"
        classes = flag("classes", ",".join(outlined))
        remedy = f"pass {classes} to pack the rest, draw their outlines, or leave --masks out"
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
    map_file: LabelMapFile,
) -> Iterator[str]:
    outputs = options.outputs
    counts = {output.path.name: output.boxes for output in outputs}
    yield from [*ClassTable.of(label_map.names, counts).lines(), ""]
    for output in outputs:
        contents = f"{plural(output.records, 'image')}, {plural(output.boxes.total(), 'box')}"
        yield f"Wrote {output.pattern}: {contents}"
    if stale:
        yield f"Removed {plural(len(stale), 'older file')} with other --shards, such as {stale[0]}"
    yield map_file.summary()
    if result.replaced:
        yield f"A later source replaced the labels of {plural(result.replaced, 'image')}"
    if options.selection.masks:
        yield "Each box has a mask: set load_instance_masks: true and mask_type: PNG_MASKS"
    if options.selection.keypoints:
        labelled = plural(result.keypoints, "labelled keypoint")
        yield f"The boxes have {labelled}: set num_keypoints: {result.num_keypoints}"
    omitted = ", ".join(plural(count, what) for what, count in result.omitted.items())
    yield f"Left out {omitted}." if omitted else "No image or box was left out."
