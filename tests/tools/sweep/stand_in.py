"""Stands in for a trial's `harness train`, with the standard library alone, so it starts at once.

Its score is its rate. It waits after its first evaluation while a file named `hold-RATE` exists.
"""

import json
import os
import select
import sys
from pathlib import Path

flags = dict(word[2:].split("=", 1) for word in sys.argv[1:])
folder, rate = Path(flags["model_dir"]), float(flags["lr"])
(folder / "best").mkdir(parents=True, exist_ok=True)


def add(path, **entry):
    with open(path, "a") as file:
        file.write(json.dumps(entry) + "\n")


def note(event):
    gpu = os.environ["CUDA_VISIBLE_DEVICES"]
    add(folder.parent.parent / "events", event=event, trial=folder.name, gpu=gpu, flags=flags)


def evaluate(step):
    (folder / "best" / f"ckpt-{step}.index").touch()
    best = {"step": step, "metric": "mAP", "value": rate, "data_fingerprint": ""}
    (folder / "best" / "best.json").write_text(json.dumps(best))
    add(folder / "metrics.jsonl", step=step, metrics={"DetectionBoxes_Precision/mAP": rate})


note("start")
if rate > 1:
    sys.exit("error[loss-not-finite]: training has diverged\n   = fix: lower the rate")
record = {"format_version": 3, "config_text": "train_config { num_steps: 10 }"}
(folder / "run.json").write_text(json.dumps(record))
evaluate(5)
while (folder.parent.parent / f"hold-{rate}").exists():
    if select.select([0], [], [], 0.01)[0]:
        note("stop")
        sys.exit(143)
evaluate(10)
note("end")
