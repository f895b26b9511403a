"""The recipe of `init --pretrained`, against itself with one thing changed at a time.

Trials are scored on a fifth of the training images, held out. Only the trial `target` trains on
all of them and sees the data set's own evaluation split. Each result is appended to
FOLDER/results.jsonl, and the same command goes on where it stopped. A trial of few epochs favours
whatever learns soonest, so confirm its result at the full length.
"""

import argparse
import json
import resource
import subprocess
import sys
import time
from pathlib import Path

import harness
from benchmarks.measuring import ROOT, SHARED
from harness.config.document import parse
from harness.config.source import Source
from harness.evaluation.metrics.names import MAP
from harness.findings.reporter import SILENT
from harness.runs.journal import read_entries
from harness.tools.init.pretrained import DETECTORS, PRETRAINED

EPOCHS = 20
# The source and the split to train on, and those to score on.
DATA = {
    "chess": (("chess", "train"), ("chess", "valid")),
    "bccd": (("bccd/voc", "trainval"), ("bccd/voc", "test")),
    "raccoon": (("raccoon/train.csv", None), ("raccoon/test.csv", None)),
}
NAMES = [model.name for model in (*PRETRAINED, *DETECTORS)]

_SSD, _OPTIMIZER = "model.ssd", "train_config.optimizer"
_SCHEDULE = f"{_OPTIMIZER}.adam_optimizer.learning_rate.cosine_decay_learning_rate"
_ANCHORS = f"{_SSD}.anchor_generator.multiscale_anchor_generator"
_AUGMENTATIONS = "train_config.data_augmentation_options"
# Trials stand in for runs of any length, so they start with a long run's frozen layers.
_AS_A_LONG_RUN = 'train_config.freeze_variables=["conv[12]_"]'


def changes(config_path: Path) -> dict[str, list[str]]:
    """Each trial's --set flags. They are relative to what init chose for this data."""
    config = parse(Source.read(config_path)).message
    train, ssd = config.train_config, config.model.ssd
    rate = train.optimizer.adam_optimizer.learning_rate.cosine_decay_learning_rate
    size = ssd.image_resizer.fixed_shape_resizer
    scale = ssd.anchor_generator.multiscale_anchor_generator.anchor_scale
    half = train.num_steps // 2

    def rate_times(factor: float) -> list[str]:
        return [f"{_SCHEDULE}.learning_rate_base={factor * rate.learning_rate_base:g}"]

    def size_times(factor: float) -> list[str]:
        height, width = (round(side * factor / 32) * 32 for side in (size.height, size.width))
        return [
            f"{_SSD}.image_resizer.fixed_shape_resizer={{ height: {height} width: {width} }}",
            f"{_ANCHORS}.anchor_scale={scale * factor:g}",
        ]

    cosine = f"learning_rate_base: 0.01 warmup_learning_rate: 0.001 total_steps: {train.num_steps}"
    cosine = f"cosine_decay_learning_rate {{ {cosine} warmup_steps: {rate.warmup_steps} }}"
    flip = "{ random_horizontal_flip {} }"
    return {
        "recipe": [],
        "other_seed": ["harness.seed=1"],  # A difference below this one's means nothing.
        "momentum": [f"{_OPTIMIZER}.momentum_optimizer={{ learning_rate {{ {cosine} }} }}"],
        "half_rate": rate_times(0.5),
        "double_rate": rate_times(2),
        "no_warmup": [f"{_SCHEDULE}.warmup_steps=0"],
        "flip_alone": [f"{_AUGMENTATIONS}=[{flip}]"],
        "ssd_crop": [f"{_AUGMENTATIONS}=[{flip}, {{ ssd_random_crop {{}} }}]"],
        "frozen_batch_norm": [f"{_SSD}.freeze_batchnorm=true"],
        "moving_average": [
            f"{_OPTIMIZER}.use_moving_average=true",
            f"{_OPTIMIZER}.moving_average_decay=0.99",
            "eval_config.use_moving_averages=true",
        ],
        "smaller_input": size_times(0.8),
        "larger_input": size_times(1.2),
        "larger_anchors": [f"{_ANCHORS}.anchor_scale={scale * 4 / 3:g}"],
        "more_anchors": [f"{_ANCHORS}.scales_per_octave=3"],
        "nothing_frozen": ["train_config.freeze_variables=[]"],
        "more_frozen": ['train_config.freeze_variables=["conv[123]_"]'],
        "double_batch": [
            f"train_config.batch_size={2 * train.batch_size}",
            f"train_config.num_steps={half}",
            f"{_SCHEDULE}.total_steps={half}",
        ],
        "stock_losses": [
            f"{_SSD}.loss={{ localization_loss {{ weighted_smooth_l1 {{}} }} "
            "classification_loss { weighted_sigmoid_focal { alpha: 0.25 gamma: 2 } } }"
        ],
    }


def prepare(folder: Path, data: str, trial: str, epochs: int) -> Path:
    """Packs the records and writes the config, unless an earlier call has."""
    (source, train_split), (eval_source, eval_split) = DATA[data]
    folder = folder / data / ("whole" if trial == "target" else "tuning")
    records, quietly = folder / "train.record", {"overwrite": True, "reporter": SILENT}
    if not (folder / "eval.record").exists():
        fraction = 0 if trial == "target" else 0.2
        harness.pack(
            SHARED / source, out=records, split=train_split, eval_fraction=fraction, **quietly
        )
        if trial == "target":
            held_out = {"out": folder / "eval.record", "split": eval_split, "eval_fraction": 0}
            harness.pack(SHARED / eval_source, **held_out, **quietly)
    model = trial if trial in (*NAMES, "target") else NAMES[0]
    if not (config := folder / f"{model}_{epochs}.config").exists():
        harness.init(
            records, out=config, pretrained=model == "target" or model, epochs=epochs, **quietly
        )
    return config


def measure(config: Path, overrides: list[str], run: Path) -> dict:
    def cpu_seconds() -> float:
        return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])

    is_resumed, started, cpu_before = run.exists(), time.monotonic(), cpu_seconds()
    words = ["train", f"--pipeline={config}", f"--model_dir={run}", "--keep_checkpoints=1"]
    with open(f"{run}.log", "a") as log:
        command = [sys.executable, "-m", "harness", *words, *(f"--set={o}" for o in overrides)]
        subprocess.run(command, cwd=ROOT, stdout=log, stderr=log, check=True)
    last = [entry for entry in read_entries(run / "metrics.jsonl") if "metrics" in entry][-1]
    times = {"seconds": time.monotonic() - started, "cpu_seconds": cpu_seconds() - cpu_before}
    # The last step's score, since picking the best would use the evaluation images twice.
    scores = {"map": last["metrics"][MAP], "map_50": last["metrics"][f"{MAP}@.50IOU"]}
    return scores | {name: None if is_resumed else round(value) for name, value in times.items()}


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.recipe", description=__doc__)
    parser.add_argument("folder", type=Path, help="for the records, the runs and the results")
    parser.add_argument("trials", nargs="*", metavar="TRIAL", help="default: all")
    parser.add_argument("--data", nargs="+", choices=DATA, default=list(DATA))
    parser.add_argument("--epochs", type=int, default=EPOCHS, help="default: %(default)s")
    args = parser.parse_intermixed_args()
    if not SHARED.is_dir():
        sys.exit(f"skipped: {SHARED} is absent")
    folder, results = args.folder.absolute(), args.folder / "results.jsonl"
    known = ["target", *changes(prepare(folder, args.data[0], "recipe", args.epochs)), *NAMES[1:]]
    if unknown := set(args.trials) - set(known):
        parser.error(f"there is no trial {unknown.pop()}; there are {', '.join(known)}")
    for trial in args.trials or known:
        for data in args.data:
            case = {"data": data, "trial": trial, "epochs": args.epochs}
            if any(case.items() <= entry.items() for entry in read_entries(results)):
                continue
            config = prepare(folder, data, trial, args.epochs)
            run = config.with_name(f"{trial}_{args.epochs}")
            is_as_written = trial == "target" or any(trial == each.name for each in DETECTORS)
            overrides = [] if is_as_written else [_AS_A_LONG_RUN, *changes(config).get(trial, [])]
            result = measure(config, overrides, run)
            with open(results, "a") as file:
                print(json.dumps(case | result), file=file)
    for r in read_entries(results):
        scores = f"mAP {r['map']:.3f}, {r['map_50']:.3f} at .50"
        times = f"{r['seconds']} s, {r['cpu_seconds']} CPU s" if r["seconds"] else "resumed"
        print(f"{r['data']:<8}{r['trial']:<19}{r['epochs']:>3} epochs: {scores}; {times}")


if __name__ == "__main__":
    main()
