"""harness predict"""

import argparse
import json
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np

from harness.cli import flags
from harness.deploy.class_names import names_missing, read_names
from harness.deploy.deployed import find_label_map, find_model
from harness.deploy.found import Detect, DetectionFailed
from harness.deploy.litert import LiteModel
from harness.deploy.photos import Photo, find_photos, read_photo
from harness.deploy.predictions import MARK, RESULTS, Prediction, picture_paths
from harness.findings.finding import errors_in, stop
from harness.findings.render import plural
from harness.records.outputs import is_ours, require_free
from harness.reporters.terminal import TERMINAL
from harness.runs.journal import FindingLog
from harness.storage.files import write_text


def add_flags(parser: flags.Parser) -> None:
    parser.add_argument(
        "images", nargs="+", type=flags.path, metavar="IMAGE", help="files or folders"
    )
    parser.add_argument(
        "--model",
        required=True,
        type=flags.path,
        metavar="DIR",
        help="an export, ours or the OD API's, or a .tflite file of ours",
    )
    parser.add_argument(
        "--out", type=flags.path, metavar="DIR", help=f"write pictures and {RESULTS} here"
    )
    parser.add_argument(
        "--min_score",
        "--threshold",
        type=flags.fraction,
        default=0.3,
        metavar="S",
        help="leave out detections that score less (default: %(default)s)",
    )
    flags.add_label_map(parser, "default: the export's")
    flags.add_overwrite(parser)
    flags.add_gpus(parser, "0 runs on the CPU; otherwise one GPU is used if there is one")
    flags.add_format(parser)


def run(args: argparse.Namespace) -> int:
    model, log = find_model(args.model), FindingLog(TERMINAL)
    label_map = args.label_map or find_label_map(model)
    names = read_names(label_map) if label_map else {}
    if not label_map:
        log.report([names_missing(args.model)])
    photos = find_photos(args.images, log.report, skipped=args.out)
    entries = []
    if photos:
        pictures = _prepare_out(photos, args) if args.out else [None] * len(photos)
        detect = _load(model, use_gpu=args.gpus != 0)
        pairs = zip(photos, pictures, strict=True)
        for prediction in _predictions(detect, pairs, names, args.min_score, log):
            entries.append(prediction.to_json())
            if args.format == "text":
                TERMINAL.result(*prediction.lines())

    findings = [finding.to_json() for finding in log.new]
    results = json.dumps({"note": MARK, "images": entries, "findings": findings}, indent=2)
    if args.format == "json":
        print(results)
    if args.out and photos:
        write_text(args.out / RESULTS, results + "\n")
        TERMINAL.info(f"Wrote {plural(len(entries), 'picture')} and {RESULTS} to {args.out}")
    if failed := len(photos) - len(entries):
        TERMINAL.info(
            f"{failed:,} of {plural(len(photos), 'image')} failed; --format json lists them all."
        )
    return int(bool(errors_in(log.new)))


def _prepare_out(photos: list[Photo], args: argparse.Namespace) -> list[Path | None]:
    pictures = picture_paths(photos, args.out)
    outputs, inputs = [*pictures, args.out / RESULTS], [photo.path for photo in photos]
    require_free(outputs, inputs, overwrite=True)
    require_free((p for p in outputs if not is_ours(p, MARK)), (), overwrite=args.overwrite)
    if args.out.is_file():
        message = "this is a file, and --out names a folder"
        raise stop("output-exists", message, "fix: write somewhere else", file=str(args.out))
    args.out.mkdir(parents=True, exist_ok=True)
    return list(pictures)


def _load(model: Path, *, use_gpu: bool) -> Detect:
    if model.is_file():
        return LiteModel(model)

    from harness.deploy.saved_model import SavedModel
    from harness.runtime.tf_devices import use_devices

    use_devices(gpus=int(use_gpu))
    return SavedModel(model)


def _predictions(
    detect: Detect,
    photos: Iterable[tuple[Photo, Path | None]],
    names: dict[int, str],
    min_score: float,
    log: FindingLog,
) -> Iterator[Prediction]:
    for (path, _), picture in photos:
        if (pixels := read_photo(path, log.report)) is None:
            continue
        height, width = pixels.shape[:2]
        try:
            found = detect(pixels)
        except DetectionFailed as error:
            message = f"the model failed on this {width} x {height} image: {error}"
            remedy = "fix: if it is large, scale it down; an OD API export must not take tf_example"
            log.report(stop("prediction-failed", message, remedy, file=str(path)).findings)
            continue
        prediction = Prediction(
            file=path,
            height=height,
            width=width,
            found=found[found.scores >= np.float32(min_score)],
            best_score=max(found.scores.tolist(), default=None),
            names=names,
            picture=picture,
        )
        if picture:
            prediction.draw(pixels, picture)
        yield prediction
