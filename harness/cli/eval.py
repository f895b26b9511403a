"""harness eval"""

import json
from typing import Any

from harness.api.evaluate import evaluate
from harness.cli import flags
from harness.evaluation.result import Evaluation
from harness.reporters.terminal import TERMINAL
from harness.runs.checkpoints import step_of


def add_flags(parser: flags.Parser) -> None:
    parser.text(
        "--model_dir --checkpoint_dir", "DIR", "a run folder: its config and its newest checkpoint"
    )
    flags.add_pipeline(parser, "a config")
    parser.text("--checkpoint", "PREFIX", "a checkpoint: one of ours, or one from the OD API")
    parser.text("--model", "PATH", "an export, or a .tflite or .onnx file, to score instead")
    parser.text("--detections", "FILE", "write the detections here, in COCO's results format")
    parser.switch("--overwrite", "let --detections replace a file that is already there")
    parser.switch("--watch", "score each new checkpoint in --model_dir, until its run ends")
    parser.number(
        "--gpus", "use up to this many, or 0 for the CPU; default: all, or 1 with --watch"
    )
    flags.add_format(parser)


def run(format: str, **options: Any) -> int:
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
        if options.get("watch"):
            TERMINAL.result(json.dumps({"step": step_of(evaluation.checkpoint), **fields}))
        else:
            flags.print_json(fields)

    on_evaluation = print_json if format == "json" else None
    evaluate(**options, on_evaluation=on_evaluation, reporter=flags.reporter_for(format))
    return 0
