"""A scan: read every record, then gather what was found."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from harness.findings.fault import Fault
from harness.findings.finding import Finding
from harness.findings.reporter import SILENT, Reporter
from harness.records.cache import RecordFile
from harness.records.dataset import Dataset
from harness.records.index import NO_LABEL, NO_TEXT
from harness.records.labels import ANY_CLASS
from harness.records.masks import MaskKind, is_its_box, masks_are_boxes
from harness.records.overlap import training_twins
from harness.records.tiles import TiledDataset
from harness.specs.tiles import MOST_TILES, Tiling
from harness.text import plural
from harness.tools.scan.reading import Reader, ScanPlan, read_files
from harness.tools.scan.whole_file import SharedFault, shared_faults

_UNREAD = ("record-corrupt", "record-truncated", "record-not-example")

_BOXES_AT_ONCE = 2**14
_SAMPLED_RECORDS = 300


@dataclass(frozen=True)
class ScanReport:
    """Every finding, and how many records and boxes could be read, usable or not."""

    findings: list[Finding]
    records: int
    boxes: int


@dataclass(frozen=True)
class SurveyedSplit:
    reader: Reader
    dataset: Dataset
    names: dict[int, str]

    @classmethod
    def of(cls, reader: Reader, files: list[RecordFile]) -> "SurveyedSplit":
        label_map, num_classes = reader.label_map, reader.num_classes
        if label_map:
            names, num_classes = label_map.names, num_classes or label_map.highest_id
        elif num_classes:  # a config with no label map, which trains by the stored ids alone
            names = _with_own_classes(files)[1]
        else:
            (files, names), num_classes = _with_own_classes(files), ANY_CLASS
        kind = _usual_masks(files) if reader.mask_kind is None else reader.mask_kind
        count = _usual_keypoints(files) if reader.num_keypoints is None else reader.num_keypoints
        dataset = Dataset(
            files,
            label_map,
            num_classes,
            max_boxes=reader.max_boxes,
            mask_kind=kind,
            num_keypoints=count,
        )
        return cls(reader, dataset, names)

    def examples(self, tiling: Tiling | None) -> Dataset:
        """Returns what a model is shown: the records' tiles, unless lint refuses so many."""
        if not tiling or max(map(tiling.count, self.dataset.sizes), default=0) > MOST_TILES:
            return self.dataset
        return TiledDataset(self.dataset, tiling, balanced=False)


@dataclass
class Survey:
    plan: ScanPlan
    files: dict[str, RecordFile] = field(default_factory=dict)
    splits: list[SurveyedSplit] = field(default_factory=list)
    general: list[Finding] = field(default_factory=list)  # about no one record
    shared: list[SharedFault] = field(default_factory=list)
    single: list[Finding] = field(default_factory=list)  # of records, and not part of a shared one

    def grouped(self) -> list[Finding]:
        """Returns the findings, with each shared fault only once."""
        return [*self.general, *(fault.summary for fault in self.shared), *self.single]

    def report(self) -> ScanReport:
        listed = [m for fault in self.shared if not fault.is_universal for m in fault.members]
        indexes = [file.index for file in self.files.values()]
        unread = sum(fault.code in _UNREAD for index in indexes for _, fault in index.faults)
        return ScanReport(
            self.grouped() + listed,
            records=sum(len(index.records) for index in indexes) - unread,
            boxes=sum(index.boxes_read for index in indexes),
        )


def take_survey(plan: ScanPlan, workers: int | None = None, reporter: Reporter = SILENT) -> Survey:
    with_masks = any(reader.mask_kind != MaskKind.NONE for reader in plan.readers)
    files, refusals = read_files(plan.paths, workers, reporter, with_masks=with_masks)
    survey = Survey(plan, files, general=plan.findings + refusals)
    for reader in plan.readers:
        if readable := [files[path] for path in reader.paths if path in files]:
            survey.splits.append(SurveyedSplit.of(reader, readable))

    by_file: dict[str | None, dict[Finding, None]] = defaultdict(dict)
    for split in survey.splits:
        faults = [*split.dataset.faults, *_also_trained_on(split, survey.splits[0])]
        for record_id, fault in sorted(faults, key=lambda entry: entry[0]):
            finding = split.dataset.finding(record_id, fault)
            by_file[finding.file][finding] = None
        survey.general += [*_without_boxes(split), *_without_outlines(split.dataset)]
    label_maps = {path: r.label_map for r in reversed(plan.readers) for path in r.paths}
    for path, file in files.items():
        shared = shared_faults(file, list(by_file[path]), label_maps[path], list(files.values()))
        covered = {member for fault in shared for member in fault.members}
        survey.shared += shared
        survey.single += [finding for finding in by_file[path] if finding not in covered]
    return survey


def _usual_masks(files: Sequence[RecordFile]) -> MaskKind:
    kinds = np.concatenate([file.index.mask_kinds for file in files])
    return MaskKind(int(np.bincount(kinds[kinds != MaskKind.NONE], minlength=1).argmax()))


def _usual_keypoints(files: Sequence[RecordFile]) -> int:
    """Returns the usual count of keypoints. If none can be read, any count gets that reported."""
    counts = np.concatenate([file.index.keypoint_counts for file in files])
    values, records = np.unique(counts[counts > 0], return_counts=True)
    return int(values[records.argmax()]) if len(values) else int(counts.any())


def _also_trained_on(split: SurveyedSplit, first: SurveyedSplit) -> Iterator[tuple[int, Fault]]:
    if split is first or first.reader.name != "train":
        return
    train = first.dataset
    for record_id, twin in training_twins(split.dataset, train).items():
        message = f"this evaluation image is trained on too, as {train.describe(twin)}"
        yield record_id, Fault("image-in-train-and-eval", message)


def _without_outlines(dataset: Dataset) -> Iterator[Finding]:
    """Warns if every mask is its box. With real outlines, the first record usually ends it."""
    ids = np.flatnonzero(dataset.usable & (dataset.records["box_count"] > 0))
    count = 0
    for record_id in ids[:: len(ids) // _SAMPLED_RECORDS + 1].tolist() if dataset.mask_kind else ():
        boxes = dataset.instances(record_id).boxes
        if not all(map(is_its_box, dataset.masks(record_id), boxes)):
            return
        count += len(boxes)
    if count:
        yield masks_are_boxes(count, dataset.files[0].path)


def _without_boxes(split: SurveyedSplit) -> Iterator[Finding]:
    dataset, name = split.dataset, split.reader.name
    if not dataset.box_count and dataset.usable.all():  # Otherwise the faults say why.
        yield Finding(
            code="no-usable-boxes",
            severity="error" if name else "warning",  # A file on its own may be all background.
            message=f"there is no usable box in {plural(len(dataset), f'{name} record'.strip())}",
            file=dataset.files[0].path,
            details=("fix: write the boxes as image/object/bbox/xmin, ymin, xmax and ymax",),
        )


def _with_own_classes(files: Sequence[RecordFile]) -> tuple[list[RecordFile], dict[int, str]]:
    """Returns the files with an id for each box with text, and each id's most common text."""
    pairs: Counter[tuple[str, int]] = Counter()
    for index in (file.index for file in files):
        for start in range(0, len(index.boxes), _BOXES_AT_ONCE):
            boxes = index.boxes[start : start + _BOXES_AT_ONCE]
            found = Counter(zip(boxes["text"].tolist(), boxes["label"].tolist(), strict=True))
            pairs.update({(index.texts[t], n): c for (t, n), c in found.items() if t != NO_TEXT})
    ids: dict[str, int] = {}
    names: dict[int, str] = {}
    for (text, label), _ in pairs.most_common():
        if label != NO_LABEL:
            ids.setdefault(text, label)
            names.setdefault(label, text)
    # Text with no id needs a label map to train. Here it gets an id that no real one is near.
    unnumbered = sorted({text for text, _ in pairs} - ids.keys())
    for label, text in enumerate(unnumbered, ANY_CLASS - len(unnumbered) + 1):
        ids[text], names[label] = label, text
    return [_numbered(file, ids) for file in files], names


def is_made_up(class_id: int) -> bool:
    return class_id > ANY_CLASS // 2


def _numbered(file: RecordFile, ids: dict[str, int]) -> RecordFile:
    index, boxes = file.index, file.index.boxes
    usual = np.array([*(ids[text] for text in index.texts), NO_LABEL])[boxes["text"]]
    has_text, has_id = boxes["text"] != NO_TEXT, boxes["label"] != NO_LABEL
    odd = np.flatnonzero(has_text & has_id & (boxes["label"] != usual))
    owners = index.owners(odd)
    faults = []
    for number, box in dict(zip(owners.tolist(), odd.tolist(), strict=True)).items():
        text, label = index.texts[boxes["text"][box]], boxes["label"][box]
        message = f'"{text}" is id {label} here, but most often id {usual[box]}'
        faults.append((number, Fault("label-id-mismatch", message)))
    if not has_id.all():
        boxes = boxes.copy()
        boxes["label"] = np.where(has_id, boxes["label"], usual)
    return replace(file, index=replace(index, boxes=boxes, faults=index.faults + faults))
