"""Adds a backbone and an architecture to a copy of the package, with the recipes' own code."""

import json
import os
import re
import shutil
import subprocess
import sys

import pytest

from tests.support import ROOT, Project

pytestmark = pytest.mark.tensorflow

FEATURES = "model.ssd.feature_extractor."
COMMANDS = """
import os
from harness.cli.main import main

train = "train --pipeline=small.config --model_dir=run --gpus=0 --log_every=1"
export = "export --model_dir=run --out=export"
for folder, commands in {
    "backbone": ["lint small.config", f"{train} --steps=2", f"{train} --steps=3", export],
    "architecture": [
        "lint small.config --data",
        f"{train} --steps=2",
        f"{train} --steps=3",
        "eval --checkpoint=run/best --gpus=0 --detections=trained.json",
        export,
        "eval --model=export --gpus=0 --detections=exported.json",
    ],
}.items():
    os.chdir(os.path.join(os.environ["PYTHONPATH"], folder))
    for command in commands:
        assert main(command.split()) == 0, command
"""


def code_blocks(heading):
    page = (ROOT / "docs/contributing/adding.md").read_text()
    recipe = page.partition(f"\n## {heading}\n")[2].partition("\n## ")[0]
    return re.findall(r"```\w+\n(.*?)```", recipe, re.DOTALL)


def append(path, text):
    path.parent.mkdir(exist_ok=True)
    with open(path, "a") as file:
        file.write(text)


def add_backbone(root):
    module, rows = code_blocks("A backbone")
    append(root / "harness/models/backbones/toy.py", module)
    append(root / "harness/specs/backbones.py", rows)
    (root / "backbone").mkdir()
    Project(root / "backbone").rewrite(
        FEATURES + "type=ssd_toy_bifpn_keras",
        FEATURES + "depth_multiplier=1",
        FEATURES + "bifpn={ min_level: 4 max_level: 5 num_iterations: 1 num_filters: 16 }",
        "eval_input_reader=[]",
    )


def add_architecture(root):
    message, field, spec, entry, row, build, weights, block = code_blocks("An architecture")
    proto = root / "protos/pipeline.proto"
    proto.write_text(proto.read_text().replace("oneof model {", "oneof model {" + field) + message)
    subprocess.run([sys.executable, root / "protos/build.py"], check=True)
    for path, text in {
        "specs/architectures/toy_net.py": spec,
        "specs/architectures/__init__.py": entry,
        "specs/backbones.py": row,
        "models/architectures/toy_net/__init__.py": "",
        "models/architectures/toy_net/build.py": build,
        "models/architectures/toy_net/weights.py": weights,
    }.items():
        append(root / "harness" / path, text)
    (root / "architecture").mkdir()
    config = Project(root / "architecture").config
    rest = config.read_text().partition("train_config {")[1:]
    config.write_text(f"model {{\n{block}}}\n" + "".join(rest))


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    """Returns the copy, once every command has run there in one process."""
    root = tmp_path_factory.mktemp("recipes")
    for name in ("harness", "protos"):
        shutil.copytree(ROOT / name, root / name)
    add_backbone(root)
    add_architecture(root)
    done = subprocess.run(
        [sys.executable, "-c", COMMANDS],
        cwd=root,
        env=os.environ | {"PYTHONPATH": str(root)},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return root


def test_each_recipe_lints_trains_resumes_and_exports(root):
    for folder, layer in (("backbone", b"toy_5/kernel"), ("architecture", b"toy_head/kernel")):
        entries = map(json.loads, (root / folder / "run/metrics.jsonl").read_text().splitlines())
        assert [entry["step"] for entry in entries if "loss" in entry] == [1, 2, 3]
        assert any(layer in path.read_bytes() for path in (root / folder).glob("export/**/*.pb"))

    trained, exported = (
        json.loads((root / "architecture" / f"{name}.json").read_text())
        for name in ("trained", "exported")
    )
    assert len(trained) == 6 * 3  # the images, and the recipe's max_detections
    scores = [sorted(found["score"] for found in each) for each in (trained, exported)]
    assert scores[1] == pytest.approx(scores[0], abs=1e-5)
