"""harness export"""

import argparse
import shlex

from harness.api.export import (
    INPUT_TYPES,
    MOST_DETECTIONS,
    OUTPUT_SETS,
    TFLITE_KINDS,
    TFLITE_LAYOUTS,
    export,
)
from harness.cli import flags
from harness.exporting.formats import detect_tflite
from harness.inference.manifest import DETECT, LABELS, ONNX, TFLITE, TFLITE_INT8
from harness.reporters.terminal import TERMINAL
from harness.storage.files import unused_name


def add_flags(parser: flags.Parser) -> None:
    parser.add_argument(
        "--model_dir",
        "--trained_checkpoint_dir",
        type=flags.place,
        metavar="DIR",
        help="a run folder: its config, and its best checkpoint or else its newest",
    )
    flags.add_pipeline(parser, "a config")
    parser.add_argument(
        "--checkpoint",
        "--trained_checkpoint_prefix",
        type=flags.path,
        metavar="PREFIX",
        help="a checkpoint: one of ours, or one from the OD API",
    )
    parser.add_argument(
        "--out",
        "--output_directory",
        type=flags.path,
        required=True,
        metavar="DIR",
        help="to write",
    )
    parser.add_argument(
        "--tflite",
        nargs="?",
        const="float",
        choices=TFLITE_KINDS,
        help=f"also write an SSD as {TFLITE}; int8 adds {TFLITE_INT8}",
    )
    parser.add_argument(
        "--tflite_layout",
        choices=TFLITE_LAYOUTS,
        help=f"write {DETECT} and {LABELS} in their place, as that "
        "generation of the OD API laid them out, for the apps that were written for it",
    )
    parser.add_argument(
        "--max_detections",
        type=flags.whole_number(1, MOST_DETECTIONS),
        metavar="N",
        help=f"the rows of a layout's outputs (default: {detect_tflite.MAX_DETECTIONS})",
    )
    parser.add_argument(
        "--calibration_images",
        nargs="+",
        action="extend",
        default=[],
        type=flags.path,
        metavar="PATH",
        help="files or folders to calibrate int8 on (default: the training records)",
    )
    parser.add_switch("--onnx", f"also write {ONNX}; it needs the onnx extra")
    parser.add_argument(
        "--input_type",
        choices=INPUT_TYPES,
        metavar="TYPE",
        help=f"the SavedModel's input: {', '.join(INPUT_TYPES)} (default: the first)",
    )
    parser.add_argument(
        "--outputs",
        choices=OUTPUT_SETS,
        default="all",
        help="of the SavedModel and the ONNX file: all that the OD API's have (the default), "
        "or the main ones alone: boxes, classes, scores, the count, and any masks or keypoints",
    )
    parser.add_switch(
        "--accept_accuracy_loss", "write a file even if it loses over a tenth of the mAP"
    )
    flags.add_label_map(parser, "default: the config's")
    parser.add_switch("--overwrite", "replace an earlier export")


def run(args: argparse.Namespace) -> int:
    export(
        args.model_dir,
        out=args.out,
        pipeline=args.pipeline,
        checkpoint=args.checkpoint,
        set=args.overrides,
        tflite=args.tflite,
        tflite_layout=args.tflite_layout,
        max_detections=args.max_detections,
        onnx=args.onnx,
        calibration_images=args.calibration_images,
        label_map=args.label_map,
        overwrite=args.overwrite,
        input_type=args.input_type,
        outputs=args.outputs,
        accept_accuracy_loss=args.accept_accuracy_loss,
        reporter=TERMINAL,
    )
    pictures = unused_name("detections")
    command = ["harness", "predict", f"--model={args.out}", "IMAGE", f"--out={pictures}"]
    TERMINAL.result(f"Next: {shlex.join(command)}")
    return 0
