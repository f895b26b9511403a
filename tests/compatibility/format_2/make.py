"""How stored.tar.xz and expected.json were made. They stand for users' files: never remake them.

From outside any checkout, with commit f8e3c6d checked out in OLD:

    PYTHONPATH=OLD python make.py
"""

import io
import json
import os
import random
import shutil
import tarfile
import tempfile
from pathlib import Path

from PIL import Image

from harness.cli.main import prepare_process
from harness.tools.demo.data import draw_example
from tests.compatibility.format_1 import make
from tests.model_blocks import QUICKEST
from tests.support import Project, encode, undecodable

HERE = Path(__file__).resolve().parent
RESIZED_AT = 300
LARGER = "model.ssd.image_resizer.fixed_shape_resizer={ height: 128 width: 128 }"


def seen_before(number):
    """A training picture in other bytes, so that so small a model scores above 0."""
    features = draw_example(random.Random(number + 4), f"held_{number}.png")
    image = Image.open(io.BytesIO(features["image/encoded"][0]))
    return features | {"image/encoded": [encode(image)], "image/format": ["png"]}


def store(folder):
    """best/ and the export are from before a resume with a larger size and an edited label map."""
    project = Project(folder)
    project.rewrite(QUICKEST, *make.SETTINGS)
    project.write_train({3: undecodable(3)})
    project.write_eval({n: seen_before(n) for n in range(6)})
    (folder / "photo.jpg").write_bytes(draw_example(random.Random(5), "")["image/encoded"][0])
    assert project.train(*make.FLAGS, "--seed=7", f"--steps={RESIZED_AT}").code == 0
    make.output("export", "--model_dir", folder / "run", "--out", folder / "export", "--tflite")
    project.rewrite(LARGER)
    labels = folder / "labels.pbtxt"
    labels.write_text(labels.read_text().replace(" }", ' display_name: "shape" }', 1))
    with make.terminated_at(make.STOPPED_AT):  # Saving waits for the log, which sends the signal.
        assert project.train(*make.FLAGS, f"--checkpoint_every_n={make.STOPPED_AT}").code == 143
    assert max(project.losses()) == make.STOPPED_AT
    return project


def main():
    prepare_process()
    with tempfile.TemporaryDirectory(dir="/tmp") as name, tempfile.TemporaryDirectory() as scratch:
        os.environ["HARNESS_CACHE_DIR"] = f"{scratch}/cache"
        project = store(Path(name))
        kept = shutil.copytree(name, Path(scratch, "kept"))
        expected = make.go_on(project, kept)
        make.anonymise(kept, name)
        with tarfile.open(HERE / "stored.tar.xz", "w:xz") as archive:
            for path in sorted(kept.iterdir()):
                archive.add(path, path.name, filter=make.without_owner)
    (HERE / "expected.json").write_text(json.dumps(expected, indent=1) + "\n")


if __name__ == "__main__":
    main()
