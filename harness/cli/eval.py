"""harness eval"""

import argparse
import json

from harness.api.evaluate import evaluate
from harness.cli import flags
from harness.evaluation.result import Evaluation
from harness.reporters.terminal import TERMINAL, TerminalReporter
from harness.runs.checkpoints import step_of


def add_flags(parser: flags.Parser) -> None:
    parser.add_argument(
        "--model_dir",
        "--checkpoint_dir",
        type=flags.place,
        metavar="DIR",
        help="a run folder: its config and its newest checkpoint",
    )
    flags.add_pipeline(parser, "a config")
    parser.add_argument(
        "--checkpoint",
        type=flags.path,
        metavar="PREFIX",
        help="a checkpoint: one of ours, or one from the OD API",
    )
    parser.add_argument(
        "--model",
        type=flags.path,
        metavar="PATH",
        help="an export, or a .tflite or .onnx file, to score in place of a checkpoint",
    )
    parser.add_argument(
        "--detections",
        type=flags.path,
        metavar="FILE",
        help="write the detections here, in COCO's results format",
    )
    parser.add_switch("--overwrite", "let --detections replace a file that is already there")
    parser.add_switch("--watch", "score each new checkpoint in --model_dir, until its run ends")
    flags.add_gpus(parser, "use up to this many, or 0 for the CPU; default: all, or 1 with --watch")
    flags.add_format(parser)


def run(args: argparse.Namespace) -> int:
    def print_json(evaluation: Evaluation) -> None:
        fields = {
            "metrics": evaluation.metrics,
            "images": evaluation.images,
            "skipped": evaluation.skipped,
            "left_out": evaluation.left_out,
            "on_training_images": evaluation.on_training_images,
            "findings": [finding.to_json() for finding in evaluation.diagnosis],
        }
        TERMINAL.info(evaluation.heading)
        if args.watch:
            TERMINAL.result(json.dumps({"step": step_of(evaluation.checkpoint), **fields}))
        else:
            print(json.dumps(fields, indent=2))

    is_json = args.format == "json"
    evaluate(
        args.model_dir,
        pipeline=args.pipeline,
        checkpoint=args.checkpoint,
        model=args.model,
        detections=args.detections,
        overwrite=args.overwrite,
        set=args.overrides,
        gpus=args.gpus,
        watch=args.watch,
        on_evaluation=print_json if is_json else None,
        reporter=TerminalReporter(shows_results=not is_json),
    )
    return 0
