"""harness predict"""

import sys
from typing import Any

from harness.api.predict import predict
from harness.cli import flags
from harness.findings.finding import errors_in
from harness.inference.predictor import MIN_SCORE
from harness.inference.results import RESULTS
from harness.specs.tiles import USUAL_OVERLAP


def add_flags(parser: flags.Parser) -> None:
    parser.text("images", "IMAGE", "images, videos, or folders of images", nargs="+")
    parser.text(
        "--model",
        "DIR",
        "a run folder, a checkpoint, an export, or a .tflite, .onnx or .pb file; or a "
        "detector that transformers saved: detr-resnet-50, hf://OWNER/NAME or its folder",
        required=True,
    )
    parser.text("--out", "DIR", f"write pictures, videos and {RESULTS} here")
    parser.text(
        "--to",
        "FORMAT",
        "write the images and their detections in --out for a labelling tool, and no pictures: "
        "coco, voc, yolo, csv, cvat, labelme or label_studio",
    )
    parser.text(
        "--min_score --threshold",
        "S",
        f"the lowest score to keep (default: the model's best if it is known, else {MIN_SCORE})",
        type=lambda text: flags.parse_number(text.lower()),
    )
    parser.text(
        "--tile",
        "SIZE",
        "detect in tiles of SIDE or HEIGHTxWIDTH pixels (default: as the model was trained)",
    )
    parser.text(
        "--tile_overlap",
        "F",
        f"the fraction that tiles share (default: the model's, else {USUAL_OVERLAP})",
        type=flags.parse_number,
    )
    parser.text("--label_map", "FILE", "default: the model's")
    flags.add_overwrite(parser)
    parser.number("--gpus", "0 runs on the CPU; otherwise one GPU is used if there is one")
    flags.add_format(parser)


def run(format: str, **options: Any) -> int:
    on_json = sys.stdout.write if format == "json" else None
    findings = predict(**options, on_json=on_json, reporter=flags.reporter_for(format))
    return int(bool(errors_in(findings)))
