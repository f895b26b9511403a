"""The images with doubted labels, as a set that a person corrects in a labelling tool."""

import shlex
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from harness.annotations.writing.folder import writing_set
from harness.annotations.writing.items import LabelledObject
from harness.config.label_map import LabelMap
from harness.findings.reporter import FindingLog
from harness.records.cache import open_record_file
from harness.tools.report.analysis import Analysis, Doubt
from harness.tools.unpack.classes import with_stored_classes
from harness.tools.unpack.labels import RecordLabels
from harness.tools.unpack.unpacking import as_argument

_HOW_TO_REVIEW = (
    'To accept a box of a class "suggested:NAME", give it the class NAME, and remove any label '
    'that it replaces. "suggested:nothing" lies on a label where the model sees no object. '
    "harness pack leaves out each box that still has the mark."
)


class ReviewPlan(NamedTuple):
    to: str
    out: Path
    inputs: list[Path]
    overwrite: bool


class Review(NamedTuple):
    """What was written."""

    out: str | None
    images: int = 0
    boxes: int = 0
    suggestions: int = 0


def write_review(
    found: Analysis | None, label_map: LabelMap | None, plan: ReviewPlan, log: FindingLog
) -> Review:
    """Writes each doubted image with all of its labels, and a marked box for each doubt."""
    if not (found and found.doubts):
        why = "the model is not yet good enough to judge the labels"
        why = "the model doubts no label" if found and found.can_judge_labels else why
        why = why if found else "there are no records to evaluate on"
        log.reporter.info(f"Nothing was written to {plan.out}: {why}.")
        return Review(None)
    # Scoring may have left out some classes' boxes, and the corrected files must lose none.
    paths = list(dict.fromkeys(doubt.place.file for doubt in found.doubts))
    files = {path: open_record_file(path, log.reporter) for path in paths}
    suggested = {doubt.suspect.detected for doubt in found.doubts}
    known = with_stored_classes(label_map or LabelMap({}, {}), list(files.values()))
    known = replace(known, names={n: found.names[n] for n in suggested if n} | known.names)
    labels = RecordLabels(list(files.values()), known)
    by_image: dict[int, list[tuple[int, Doubt]]] = defaultdict(list)  # Records may share an image.
    for doubt in found.doubts:
        record_id = labels.dataset.id_of(files[doubt.place.file], doubt.place.record)
        assert record_id is not None
        by_image[int(labels.dataset.records["image_digest"][record_id])].append((record_id, doubt))
    with writing_set(
        plan.out,
        plan.to,
        labels.label_map,
        inputs=[*plan.inputs, *paths],
        overwrite=plan.overwrite,
        suggests=suggested,
        reviewed=set(labels.dataset.box_classes.tolist()),
    ) as writer:
        for doubts in by_image.values():
            if image := labels.read(doubts[0][0]):
                boxes = _suggestions([doubt for _, doubt in doubts])
                writer.add(image._replace(objects=[*image.objects, *boxes]))
    log.report([*labels.findings(), *writer.findings])
    words = shlex.join([as_argument(plan.out), *writer.pack_flags])
    again = f"Then add {words} to your harness pack command, after its other sources."
    log.reporter.info(*writer.summary(), *([_HOW_TO_REVIEW, again] if writer.images else []))
    out = str(plan.out) if writer.images else None
    return Review(out, writer.images, writer.boxes, writer.suggestions)


def _suggestions(doubts: Sequence[Doubt]) -> list[LabelledObject]:
    distinct = dict.fromkeys((doubt.suspect.detected, doubt.suspect.box) for doubt in doubts)
    return [
        LabelledObject(class_id, (ymin, xmin, ymax, xmax), is_suggestion=True)
        for class_id, (ymin, xmin, ymax, xmax) in distinct
    ]
