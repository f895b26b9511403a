"""How stored.tar.xz and expected.json were made. They stand for users' files: never remake them.

From outside any checkout, with commit 4face22 checked out in OLD:

    PYTHONPATH=OLD python make.py
"""

import contextlib
import hashlib
import json
import os
import random
import re
import shutil
import signal
import socket
import sys
import tarfile
import tempfile
from pathlib import Path
from unittest import mock

import harness
from harness.cli.main import prepare_process
from harness.records.framing import frame
from harness.runs.journal import StepLog, read_entries
from harness.tools.demo.data import draw_example
from tests.model_blocks import QUICKEST
from tests.support import Project, run, undecodable

HERE = Path(__file__).resolve().parent
PLACEHOLDER = "/path/to/project"
STOPPED_AT, LAST_STEP = 302, 306
FLAGS = "--gpus=0", "--log_every=1", "--eval_every=150", "--keep_checkpoints=2"
SETTINGS = (
    f"train_config.num_steps={LAST_STEP}",
    "train_config.batch_size=8",
    """train_config.data_augmentation_options=[
      { random_horizontal_flip {} }, { random_adjust_brightness { max_delta: 0.05 } }
    ]""",
    """train_config.optimizer={
      momentum_optimizer { learning_rate { manual_step_learning_rate {
        initial_learning_rate: 0.03 schedule { step: 250 learning_rate: 0.003 }
      } } }
      use_moving_average: true moving_average_decay: 0.9
    }""",
    "eval_config.use_moving_averages=true",
    "model.ssd.post_processing.batch_non_max_suppression.max_total_detections=5",
    "model.ssd.post_processing.batch_non_max_suppression.max_detections_per_class=5",
)


def output(*words):
    outcome = run(*words)
    assert outcome.code == 0, outcome.err
    return outcome.out


@contextlib.contextmanager
def terminated_at(step):
    add = StepLog.add

    def add_and_signal(log, entry):
        add(log, entry)
        if "loss" in entry and entry["step"] == step:
            signal.raise_signal(signal.SIGTERM)

    with mock.patch.object(StepLog, "add", add_and_signal):
        yield


def store(folder):
    project = Project(folder)
    project.rewrite(QUICKEST, *SETTINGS)
    project.write_train({3: undecodable(3)})
    # Pictures that it has trained on, so that so small a model scores above 0.
    project.write_eval({n: draw_example(random.Random(n + 4), f"held_{n}.jpg") for n in range(6)})
    (folder / "photo.jpg").write_bytes(draw_example(random.Random(5), "")["image/encoded"][0])
    with terminated_at(STOPPED_AT):
        outcome = project.train(*FLAGS, "--seed=7")
    assert outcome.code == 143, outcome.err
    assert max(project.losses()) == STOPPED_AT, outcome.err
    output("export", "--model_dir", folder / "run", "--out", folder / "export", "--tflite")
    return project


def go_on(project, kept):
    folder = project.folder
    as_json = "--model_dir", project.run_folder, "--format=json"
    replayed = json.loads(output("replay", *as_json, "--step=301", "--out", kept / "replayed"))
    (kept / "replayed/batch.png").unlink()
    expected = {
        "replayed": [number for _, number in replayed["records"]],
        "metrics": json.loads(output("eval", *as_json, "--gpus=0"))["metrics"],
    }
    for name, model in {"saved_model": "export", "tflite": "export/model.tflite"}.items():
        words = "--model", folder / model, "--format=json", "--min_score=0", folder / "photo.jpg"
        expected[name] = json.loads(output("predict", *words))["images"][0]["detections"]
    assert project.train(*FLAGS).code == 0
    entries = read_entries(project.run_folder / "metrics.jsonl")
    return expected | {"resumed": [entry for entry in entries if entry["step"] > STOPPED_AT]}


def anonymise(kept, folder):
    import tensorflow as tf

    real, placeholder = str(folder).encode(), PLACEHOLDER.encode()
    assert len(real) == len(placeholder)  # The lengths inside the events must stay right.
    for path in [path for path in kept.rglob("*") if path.is_file()]:
        if "tfevents" in path.name:
            events = tf.data.TFRecordDataset(str(path)).as_numpy_iterator()
            events = [e for e in events if b"\x89PNG" not in e]  # Pictures would triple the size.
            path.write_bytes(b"".join(frame(e.replace(real, placeholder)) for e in events))
            path = path.rename(path.with_name(path.name.replace(socket.gethostname(), "host")))
        elif path.suffix in {".config", ".diff", ".json", ".jsonl"}:
            path.write_bytes(path.read_bytes().replace(real, placeholder))
        local = "/tmp/", sys.prefix, str(Path(harness.__file__).parent), f"{Path.home()}/"
        assert not re.search("|".join(map(re.escape, local)).encode(), path.read_bytes()), path
    # The export's manifest has the digest of its config, whose paths have just changed.
    before, after = (
        hashlib.sha256(Path(root, "export/pipeline.config").read_bytes()).hexdigest()
        for root in (folder, kept)
    )
    manifest = kept / "export/export.json"
    assert before in manifest.read_text()
    manifest.write_text(manifest.read_text().replace(before, after))


def without_owner(member):
    member.uid = member.gid = member.mtime = 0
    member.uname = member.gname = ""
    return member


def main():
    prepare_process()
    with tempfile.TemporaryDirectory(dir="/tmp") as name, tempfile.TemporaryDirectory() as scratch:
        os.environ["HARNESS_CACHE_DIR"] = f"{scratch}/cache"
        project = store(Path(name))
        kept = shutil.copytree(name, Path(scratch, "kept"))
        expected = go_on(project, kept)
        anonymise(kept, name)
        with tarfile.open(HERE / "stored.tar.xz", "w:xz") as archive:
            for path in sorted(kept.iterdir()):
                archive.add(path, path.name, filter=without_owner)
    (HERE / "expected.json").write_text(json.dumps(expected, indent=1) + "\n")


if __name__ == "__main__":
    main()
