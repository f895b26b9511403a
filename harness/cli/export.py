"""harness export"""

import shlex
from typing import Any

from harness.api.export import INPUT_TYPES, OUTPUT_SETS, TFLITE_KINDS, TFLITE_LAYOUTS, export
from harness.cli import flags
from harness.exporting.formats import detect_tflite
from harness.inference.manifest import DETECT, LABELS, ONNX, TFLITE, TFLITE_INT8
from harness.reporters.terminal import TERMINAL
from harness.storage.files import unused_name


def add_flags(parser: flags.Parser) -> None:
    parser.text(
        "--model_dir --trained_checkpoint_dir",
        "DIR",
        "a run folder: its config, and its best checkpoint or else its newest",
    )
    flags.add_pipeline(parser, "a config")
    parser.text(
        "--checkpoint --trained_checkpoint_prefix",
        "PREFIX",
        "a checkpoint: one of ours, or one from the OD API",
    )
    parser.text("--out --output_directory", "DIR", "the folder to write", required=True)
    parser.choice(
        "--tflite",
        TFLITE_KINDS,
        f"also write {TFLITE}; int8 adds {TFLITE_INT8}",
        nargs="?",
        const=True,
        type=flags.parse_bool,
    )
    parser.choice(
        "--tflite_layout",
        TFLITE_LAYOUTS,
        f"write {DETECT} and {LABELS} instead, as that version of the OD API "
        "did, for the apps that were written for it",
    )
    parser.number(
        "--max_detections",
        f"the rows of a layout's outputs (default: {detect_tflite.MAX_DETECTIONS})",
    )
    parser.text(
        "--calibration_images",
        "PATH",
        "files or folders to calibrate int8 on (default: the training records)",
        nargs="+",
        action="extend",
    )
    parser.switch("--onnx", f"also write {ONNX}; it needs the onnx extra")
    parser.text(
        "--input_type",
        "TYPE",
        f"the SavedModel's input: {', '.join(INPUT_TYPES)} (default: the first)",
    )
    parser.choice(
        "--outputs",
        OUTPUT_SETS,
        "of the SavedModel and the ONNX file: all that the OD API's have (the default), "
        "or only the main ones: boxes, classes, scores, the count, and any masks or keypoints",
    )
    parser.switch("--accept_accuracy_loss", "write a file even if it loses over a tenth of the mAP")
    parser.text("--label_map", "FILE", "default: the config's")
    parser.switch("--overwrite", "replace an earlier export")


def run(**options: Any) -> int:
    out, pictures = export(**options, reporter=TERMINAL).out, unused_name("detections")
    command = ["harness", "predict", f"--model={out}", "IMAGE", f"--out={pictures}"]
    TERMINAL.result(f"Next: {shlex.join(command)}")
    return 0
