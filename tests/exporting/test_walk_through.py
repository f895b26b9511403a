"""The README's commands, as they stand there."""

import json
import re
import shlex
from pathlib import Path

import pytest
from PIL import Image

from tests.models.weights.test_weights import timm_resnet_18
from tests.support import ROOT, example, run

pytestmark = pytest.mark.tensorflow

CORNERS = ("xmin", "ymin", "xmax", "ymax")


def readme_commands():
    blocks = re.findall(r"```sh\n(.*?)```", (ROOT / "README.md").read_text(), re.DOTALL)
    [block] = [block for block in blocks if "harness pack" in block and "harness predict" in block]
    return [shlex.split(line, comments=True) for line in block.splitlines()]


def write_voc(folder, count):
    for part in ("Annotations", "JPEGImages"):
        (folder / part).mkdir(parents=True)
    for number in range(count):
        features = example(number)
        [width], [height] = features["image/width"], features["image/height"]
        objects = ""
        for row, name in enumerate(features["image/object/class/text"]):
            box = "".join(
                f"<{key}>{features[f'image/object/bbox/{key}'][row] * side:.0f}</{key}>"
                for key, side in zip(CORNERS, [width, height] * 2, strict=True)
            )
            objects += f"<object><name>{name}</name><bndbox>{box}</bndbox></object>"
        size = f"<size><width>{width}</width><height>{height}</height></size>"
        text = f"<annotation><filename>{number}.jpg</filename>{size}{objects}</annotation>"
        (folder / f"Annotations/{number}.xml").write_text(text)
        (folder / f"JPEGImages/{number}.jpg").write_bytes(features["image/encoded"][0])


def test_from_annotations_to_drawn_detections(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_voc(Path("my_data"), 15)
    timm_resnet_18(weights := tmp_path / "model.safetensors")
    monkeypatch.setattr("huggingface_hub.hf_hub_download", lambda *_, **__: weights)
    commands = readme_commands()
    assert [words[:2] for words in commands] == [
        ["harness", name] for name in ("pack", "init", "lint", "train", "export", "predict")
    ]
    # Two steps teach it nothing, so no score would reach the usual threshold.
    additions = {"train": ["--steps=2"], "predict": ["--min_score=0"]}
    for _, name, *words in commands:
        outcome = run(name, *words, *additions.get(name, ()))
        assert outcome.code == 0, outcome.err
    logged = json.loads(Path("runs/pipeline/metrics.jsonl").read_text().splitlines()[-1])
    assert json.loads(Path("exported/export.json").read_text())["threshold"] == logged["threshold"]
    images = json.loads(Path("detections/detections.json").read_text())["images"]
    assert len(images) == 15
    for image in images:
        assert image["detections"][0]["class_name"] in ("circle", "square", "triangle")
        assert Image.open(Path("detections", Path(image["file"]).name)).format == "JPEG"
