"""harness export"""

import argparse
import os
import shlex
import tempfile
from pathlib import Path

from harness.api import arguments
from harness.cli import flags
from harness.deploy import layout, samples
from harness.deploy.class_names import label_map_of, names_missing, read_names
from harness.deploy.plan import Plan, check_model, check_tflite, choose_checkpoint
from harness.findings.finding import WrongCall, errors_in
from harness.findings.render import short_path
from harness.planning.job import Job
from harness.reporters.terminal import TERMINAL
from harness.rules import engine
from harness.rules.context import Context
from harness.runs.checkpoint_files import find_checkpoint
from harness.runs.folder import RunFolder
from harness.runs.journal import FindingLog
from harness.runs.provenance import unlike_training, with_trained_names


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
        choices=("float", "int8"),
        help=f"also write an SSD as {layout.TFLITE}; int8 adds {layout.TFLITE_INT8}",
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
    flags.add_label_map(parser, "default: the config's")
    parser.add_switch("--overwrite", "replace an earlier export")
    parser.add_argument("--input_type", choices=["image_tensor"], help=argparse.SUPPRESS)


def run(args: argparse.Namespace) -> int:
    if not (args.model_dir or (args.pipeline and args.checkpoint)):
        raise WrongCall("give --model_dir, or both --pipeline and --checkpoint")
    args.model_dir = args.model_dir and arguments.run_folder("model_dir", args.model_dir)
    if args.calibration_images and args.tflite != "int8":
        raise WrongCall("--calibration_images is for --tflite int8")
    if args.checkpoint:
        checkpoint, which = find_checkpoint(args.checkpoint), "the checkpoint named"
    else:
        checkpoint, which = choose_checkpoint(args.model_dir)
    pipeline = args.pipeline or RunFolder(args.model_dir).config_path
    source = with_trained_names(engine.load(pipeline, args.overrides), checkpoint, TERMINAL)
    context, findings = check_model(source)
    if args.tflite and not findings:
        findings = check_tflite(context)
    log = FindingLog(TERMINAL)
    log.report(findings)
    if errors_in(findings):
        return 1
    plan = _plan(args, context, checkpoint, log)
    layout.require_replaceable(args.out, overwrite=args.overwrite)

    # TensorFlow cannot read from every path that a user may choose, so it writes elsewhere.
    with layout.staging(args.out) as hidden, tempfile.TemporaryDirectory() as scratch:
        calibration = None
        if args.tflite == "int8":
            calibration = samples.for_calibration(context, args.calibration_images, log.report)
        averaged = ", with its moving averages" * plan.averaged
        TERMINAL.info(f"Exporting {short_path(str(checkpoint))} ({which}){averaged}")

        from harness.deploy.exporter import Exporter
        from harness.runtime.tf_devices import use_devices

        use_devices(gpus=0)  # It leaves the GPUs to a run that may still be going.
        (built := Path(scratch, "export")).mkdir()
        report = Exporter(plan, samples.for_checking(context), log).write(built, calibration)
        written = ", ".join(sorted(os.listdir(built)))
        layout.publish(built, hidden, args.out, overwrite=args.overwrite)
    command = ["harness", "predict", f"--model={args.out}", "IMAGE", "--out=detections"]
    TERMINAL.result(*report, f"Wrote {args.out}: {written}", f"Next: {shlex.join(command)}")
    return 0


def _plan(args: argparse.Namespace, context: Context, checkpoint: Path, log: FindingLog) -> Plan:
    job = Job.of(context, checkpoint)
    log.report(unlike_training(checkpoint, job.config, "harness export"))
    if label_map := args.label_map or label_map_of(context.root):
        read_names(label_map)
    else:
        log.report([names_missing(Path(job.source.path))])
    return Plan(job=job, checkpoint=checkpoint, label_map=label_map, tflite=bool(args.tflite))
