"""Small projects to run the product on, and the way to the shared reference files."""

import contextlib
import csv
import io
import os
import random
import shutil
from dataclasses import dataclass
from pathlib import Path

import pytest
from PIL import Image

from harness.api.lint import lint_files
from harness.cli.main import main
from harness.config.document import parse
from harness.findings.finding import errors_in
from harness.findings.reporter import SILENT
from harness.planning.job import Job
from harness.records.example import serialize
from harness.records.framing import frame
from harness.rules import engine
from harness.rules.context import LintOptions
from harness.runs.journal import read_entries
from harness.tools.demo.data import CLASSES, damaged_inside, draw_example

ROOT = Path(__file__).resolve().parent.parent
SHARED = ROOT.parent / "shared"
SMALL_CONFIG = Path(__file__).with_name("small.config")

ABSENT = "the reference files in ../shared are absent"
needs_shared = pytest.mark.skipif(not SHARED.is_dir(), reason=ABSENT)
needs_bfloat16 = pytest.mark.skipif(
    "ONEDNN_MAX_CPU_ISA" in os.environ,
    reason="TensorFlow sees the real CPU's bfloat16, which oneDNN is told not to use",
)
slow, full_run = pytest.mark.slow, pytest.mark.full_run


def read_table(name):
    with open(SHARED / name, newline="") as file:
        return list(csv.DictReader(file, delimiter="\t"))


def shared_cases(load, name=str):
    """Test parameters from the shared files, or one skipped case where they are absent."""
    if not SHARED.is_dir():
        return [pytest.param(None, marks=needs_shared)]
    return [pytest.param(case, id=name(case)) for case in load()]


def cases(quick, heavy):
    return [*quick, *(pytest.param(name, marks=slow) for name in heavy)]


def small_config(*overrides):
    document = parse(engine.load(SMALL_CONFIG, overrides))
    assert not document.findings
    return document.message


def example(number=0, **changes):
    """A sound record's features. `changes` are by the key's last word, as in `xmin=[0.1]`."""
    features = draw_example(random.Random(number), f"image_{number}.jpg")
    keys = {key.rpartition("/")[2]: key for key in features}
    keys |= {"label": "image/object/class/label", "weight": "image/object/weight"}
    keys |= {"is_crowd": "image/object/is_crowd"}
    return features | {keys[word]: values for word, values in changes.items()}


def one_box(number=0, **changes):
    box = {"ymin": [0.25], "xmin": [0.125], "ymax": [0.75], "xmax": [0.5], "text": ["square"]}
    return example(number, **(box | changes))


def with_image(data, number=0, **changes):
    return one_box(number, encoded=[data], width=[], height=[], **changes)


def encode(image, format="PNG", **options):
    data = io.BytesIO()
    (image if isinstance(image, Image.Image) else Image.fromarray(image)).save(
        data, format, **options
    )
    return data.getvalue()


def undecodable(number=0):
    """Only decoding shows its fault."""
    return example(number) | damaged_inside(example(number))


def record_bytes(examples):
    return b"".join(frame(e if isinstance(e, bytes) else serialize(e)) for e in examples)


@dataclass
class Outcome:
    code: int
    out: str
    err: str


def run(*words):
    out, err = io.StringIO(), io.StringIO()
    with contextlib.redirect_stdout(out), contextlib.redirect_stderr(err):
        try:
            code = main([str(word) for word in words])
        except SystemExit as exit:
            code = exit.code
    return Outcome(code, out.getvalue(), err.getvalue())


def lint_file(path, *overrides, **options):
    return lint_files([path], LintOptions(**options), SILENT, overrides=overrides).findings


class Project:
    """A folder with a config, a label map, 24 training records and 6 for evaluation."""

    def __init__(self, folder):
        self.folder = folder
        self.config = Path(shutil.copy(SMALL_CONFIG, folder / "small.config"))
        self.run_folder = folder / "run"
        items = [f'item {{ id: {n} name: "{name}" }}' for n, name in enumerate(CLASSES, 1)]
        (folder / "labels.pbtxt").write_text("\n".join(items))
        self.write_train()
        self.write_eval()

    def write_train(self, replaced=None, count=24):
        return self._write("train.record", 0, count, replaced or {})

    def write_eval(self, replaced=None, count=6):
        return self._write("eval.record", 1000, count, replaced or {})

    def _write(self, name, first, count, replaced):
        path = self.folder / name
        path.write_bytes(record_bytes(replaced.get(n) or example(first + n) for n in range(count)))
        return path

    def edit(self, old, new):
        text = self.config.read_text()
        assert old in text
        self.config.write_text(text.replace(old, new, 1))

    def rewrite(self, *overrides):
        self.config.write_text(engine.load(self.config, overrides).text)

    def lint(self, *overrides, **options):
        return lint_file(self.config, *overrides, **options)

    def job(self, *overrides):
        return job_for(self.config, *overrides)

    def train(self, *words):
        return run("train", "--pipeline", self.config, "--model_dir", self.run_folder, *words)

    def log(self, name):
        return read_entries(self.run_folder / f"{name}.jsonl")

    def losses(self):
        return {entry["step"]: entry["loss"] for entry in self.log("metrics") if "loss" in entry}


def job_for(config, *overrides):
    checked = engine.check(engine.load(config, overrides), LintOptions(read_data=True))
    assert not errors_in(checked.findings)
    return Job.of(checked.context)


def codes(findings):
    return [finding.code for finding in findings]


def grave(findings):
    return [finding for finding in findings if finding.severity != "note"]
