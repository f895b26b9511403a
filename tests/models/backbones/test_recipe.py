"""Adds a backbone to a copy of the package, with the code of the contributors' recipe."""

import os
import re
import shutil
import subprocess
import sys

from tests.support import ROOT, Project

FEATURES = "model.ssd.feature_extractor."
COMMANDS = """
import sys
from harness.cli.main import main

train = ["train", "--pipeline=small.config", "--model_dir=run", "--gpus=0", "--log_every=1"]
for words in (
    ["lint", "small.config"],
    [*train, "--steps=2"],
    [*train, "--steps=3"],
    ["export", "--model_dir=run", "--out=export"],
):
    if code := main(words):
        sys.exit(code)
"""


def test_a_backbone_in_two_files_lints_trains_resumes_and_exports(tmp_path):
    recipe = (
        (ROOT / "docs/contributing/architecture.md")
        .read_text()
        .partition("## Adding a backbone")[2]
    )
    module, rows = re.findall(r"```python\n(.*?)```", recipe, re.DOTALL)[:2]
    package = shutil.copytree(ROOT / "harness", tmp_path / "harness")
    (package / "models" / "backbones" / "toy.py").write_text(module)
    with open(package / "specs" / "backbones.py", "a") as file:
        file.write(rows)

    project = Project(tmp_path)
    project.rewrite(
        FEATURES + "type=ssd_toy_bifpn_keras",
        FEATURES + "depth_multiplier=1",
        FEATURES + "bifpn={ min_level: 4 max_level: 5 num_iterations: 1 num_filters: 16 }",
        "eval_input_reader=[]",
    )
    done = subprocess.run(
        [sys.executable, "-c", COMMANDS],
        cwd=tmp_path,
        env=os.environ | {"PYTHONPATH": str(tmp_path)},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    steps = [entry["step"] for entry in project.log("metrics") if "loss" in entry]
    assert steps == [1, 2, 3]
    exported = b"".join(path.read_bytes() for path in (tmp_path / "export").rglob("*.pb"))
    assert b"toy_5/kernel" in exported
