"""One record as training will see it: its features, its faults and its picture."""

import contextlib
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

from PIL import Image

from harness.api import arguments
from harness.api.arguments import Overrides, PathLike
from harness.api.scan import source_of_classes
from harness.findings.fault import errors_among
from harness.findings.finding import Finding, HarnessError, WrongCall, errors_in
from harness.findings.reporter import Reporter
from harness.records.cache import RecordFile, open_record_file
from harness.records.dataset import Dataset
from harness.records.tiles import TiledDataset, View
from harness.specs.resizers import Resizer, build_resizer
from harness.storage.files import replacing, require_free
from harness.text import plural
from harness.tools.scan.previews import preview, readable_features
from harness.tools.scan.reading import Reader, ScanPlan, find_files, plan_files, plan_pipeline
from harness.tools.scan.survey import SurveyedSplit

_LONGEST_CANVAS = 2**14


class ShownRecord(NamedTuple):
    file: str
    number: int
    offset: int
    features: dict[str, list[Any]]
    findings: list[Finding]


def show_record(
    file: PathLike,
    record: int,
    *,
    label_map: PathLike | None = None,
    pipeline: PathLike | None = None,
    set: Overrides = None,
    tile: int | None = None,
    out: PathLike | None = None,
    overwrite: bool = False,
    on_record: Callable[[ShownRecord], None],
    reporter: Reporter,
) -> tuple[ShownRecord, Image.Image | None]:
    """Returns a record and its picture. It calls `on_record` first, in case the picture fails."""
    path, number = arguments.path("file", file), arguments.whole_number("record", record, 0)
    label_map, pipeline, overrides = source_of_classes(label_map, pipeline, set)
    out, tile = arguments.optional_path("out", out), arguments.optional_number("tile", tile, 0)
    if out and out.suffix.lower() != ".png":
        raise WrongCall("--out writes a PNG, so its name must end in .png")
    opened = _open(path, reporter)
    plan = plan_pipeline(pipeline, overrides) if pipeline else plan_files([], label_map)
    if errors_in(plan.findings):
        raise HarnessError(*plan.findings)
    if number >= (count := len(opened.index.records)):
        raise WrongCall(f"{path} has {plural(count, 'record')}, from 0 to {count - 1}")
    if out:
        require_free([out], [opened.path, *plan.paths, *plan.other_inputs], overwrite=overwrite)

    frame, reader = opened.frame(number), _reader_of(path, plan)
    split = SurveyedSplit.of(reader, [opened])
    findings, (view, about) = _findings(split.dataset, number), _view(split, number, plan, tile)
    shown = ShownRecord(opened.path, number, frame.offset, readable_features(frame), findings)
    on_record(shown)

    resizer = _resizer(plan, reporter)
    drawn = preview(frame, reader.label_map, resizer=resizer, max_boxes=reader.max_boxes, view=view)
    if drawn is None:
        reporter.info("There is no picture, because no image can be decoded.")
        return shown, None
    if view:
        reporter.info(about)
    if out:
        _save(drawn.picture, out)
        reporter.info(f"Wrote {out} ({drawn.caveat})" if drawn.caveat else f"Wrote {out}")
    return shown, drawn.picture


def _open(name: Path, reporter: Reporter) -> RecordFile:
    paths, missing = find_files([name])
    if missing:
        raise HarnessError(*missing)
    if len(paths) > 1:
        raise WrongCall(f"{name} matches {len(paths)} files; name one")
    return open_record_file(paths[0], reporter)


def _reader_of(path: Path, plan: ScanPlan) -> Reader:
    for reader in plan.readers:
        if any(Path(each).resolve() == path.resolve() for each in reader.paths):
            return reader
    return plan.readers[0]


def _resizer(plan: ScanPlan, reporter: Reporter) -> Resizer | None:
    if not plan.model:
        return None
    with contextlib.suppress(ArithmeticError, ValueError):
        resizer = build_resizer(plan.model.config.image_resizer)
        if all(0 < side <= _LONGEST_CANVAS for side in resizer.padded((1, 1))):
            return resizer
    reporter.info(
        "The resizer gives no usable size, so the image is drawn at its own size; see harness lint."
    )
    return None


def _view(
    split: SurveyedSplit, number: int, plan: ScanPlan, tile: int | None
) -> tuple[View | None, str]:
    """Returns the tile to draw, and a line about it. A bad record is drawn whole."""
    tiles = split.examples(plan.tiling)
    if tile is not None and not isinstance(tiles, TiledDataset):
        raise WrongCall("--tile needs a --pipeline with harness { tiles { ... } }")
    if not (isinstance(tiles, TiledDataset) and split.dataset.usable[number]):
        return None, ""
    ids = (tiles.owners == number).nonzero()[0].tolist()
    tile = ids.index(tiles.fullest(number)) if tile is None else tile
    if tile >= len(ids):
        raise WrongCall(f"--tile must be from 0 to {len(ids) - 1} for this record, not {tile}")
    view = tiles.view(ids[tile])
    return view, f"The picture is {view}. That is --tile {tile}, of 0 to {len(ids) - 1}."


def _findings(dataset: Dataset, number: int) -> list[Finding]:
    faults = [fault for record_id, fault in dataset.faults if record_id == number]
    if dataset.usable[number]:
        faults += dataset.diagnose(number)
    return [dataset.finding(number, fault) for fault in errors_among(faults) or faults]


def _save(picture: Image.Image, path: Path) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with replacing(path) as file:
        picture.save(file, "PNG")
