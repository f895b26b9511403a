"""Whatever a project goes through, its export scores what it claims, or the step was refused."""

import contextlib
import io
import json
import random
import re
import shlex

import pytest
from PIL import Image
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

import harness
from harness.tools.demo.data import CLASSES
from tests.compatibility.support import unpack
from tests.support import cases, encode, example, run

pytestmark = pytest.mark.tensorflow

SIZE = "model.ssd.image_resizer.fixed_shape_resizer={{ height: {0} width: {0} }}"
SCHEDULE = "train_config.optimizer.momentum_optimizer.learning_rate"
RATE = SCHEDULE + "={{ constant_learning_rate {{ learning_rate: {} }} }}"


def held_out(number):
    """A training picture in other bytes, so that so small a model scores above 0."""
    features = example(number)
    return features | {
        "image/encoded": [encode(Image.open(io.BytesIO(features["image/encoded"][0])))]
    }


class History:
    """It starts from the weights of a stored run, and does what each refusal suggests."""

    def __init__(self, folder, seed):
        self.project, self.random = unpack(2, folder), random.Random(seed)
        self.steps, self.trained_on = 0, set()
        self.evaluation = {n: held_out(n + 4) for n in range(8)}
        self.project.write_eval(self.evaluation, 8)
        self.write_labels(CLASSES)
        start = self.project.run_folder / "best/ckpt-300"
        self.project.run_folder = folder / "new"
        self.project.rewrite(
            SIZE.format(48),
            RATE.format(0.001),
            f"train_config.fine_tune_checkpoint={start}",
            "train_config.fine_tune_checkpoint_type=full",
        )
        self.train(more_steps=2)

    def write_labels(self, names):
        items = (f'item {{ id: {n} name: "{name}" }}\n' for n, name in enumerate(names, 1))
        (self.project.folder / "labels.pbtxt").write_text("".join(items))

    def size(self):
        self.project.rewrite(SIZE.format(self.random.choice([32, 96, 128])))

    def rate(self):
        self.project.rewrite(RATE.format(self.random.choice([1e-4, 0.3])))

    def classes(self):
        names = self.random.choice([CLASSES[::-1], ("star", *CLASSES), (*CLASSES, "star")])
        self.write_labels(names)
        self.project.rewrite(f"model.ssd.num_classes={len(names)}")

    def data(self):
        """One evaluation image is trained on now, in place of any that was before."""
        number = self.random.randrange(8)
        self.project.write_train({30: self.evaluation[number]}, 31)
        self.trained_on.add(number)

    def train(self, more_steps):
        self.steps += more_steps
        outcome = self.project.train("--gpus=0", f"--steps={self.steps}")
        if outcome.code:
            assert re.search(r"error\[run-(config|data)-differs\]", outcome.err), outcome.err
            words = shlex.split(re.search(r"fix: .*harness (train .*)", outcome.err)[1])
            self.project.run_folder = self.project.folder / words[words.index("--model_dir") + 1]
            outcome = run(*words)
            self.steps = max(self.project.losses())  # The advice may count in epochs.
        assert (outcome.code, f"Trained to step {self.steps};" in outcome.out) == (0, True), (
            outcome.err
        )


def measured(model, examples):
    """COCO's own mAP, with classes matched by name."""
    ids = {name: number for number, name in enumerate([*CLASSES, "star"], 1)}
    boxes, found = [], []
    for number, features in examples.items():
        image = Image.open(io.BytesIO(features["image/encoded"][0]))
        edges = [features[f"image/object/bbox/{edge}"] for edge in ("xmin", "ymin", "xmax", "ymax")]
        for name, *box in zip(features["image/object/class/text"], *edges, strict=True):
            box = [edge * side for edge, side in zip(box, image.size * 2, strict=True)]
            boxes.append(entry(number, ids[name], box) | {"id": len(boxes) + 1, "iscrowd": 0})
        for _, name, score, box in model(image, min_score=0).rows():
            found.append(entry(number, ids[name], box) | {"score": score})
    truth = COCO()
    truth.dataset = {"info": {}, "images": [{"id": n} for n in examples], "annotations": boxes}
    truth.dataset["categories"] = [{"id": number} for number in ids.values()]
    with contextlib.redirect_stdout(None):
        truth.createIndex()
        scores = COCOeval(truth, truth.loadRes(found), "bbox")
        scores.evaluate(), scores.accumulate(), scores.summarize()
    return scores.stats[0]


def entry(image_id, class_id, box):
    width, height = box[2] - box[0], box[3] - box[1]
    bbox = [*box[:2], width, height]
    return {"image_id": image_id, "category_id": class_id, "bbox": bbox, "area": width * height}


@pytest.mark.parametrize("seed", cases([], [0, 1]))
def test_the_export_scores_what_it_claims(tmp_path, seed):
    history = History(tmp_path, seed)
    for change in history.random.sample(["size", "rate", "classes", "data"], 3):
        getattr(history, change)()
        history.train(more_steps=history.random.choice([0, 2]))

    folder, out = history.project.run_folder, tmp_path / "exported"
    claimed = harness.export(folder, out=out).scores["saved_model"]
    unseen = {n: e for n, e in history.evaluation.items() if n not in history.trained_on}
    assert measured(harness.load(out), unseen) == pytest.approx(claimed, abs=0.005)
    assert claimed == pytest.approx(
        json.loads((folder / "best/best.json").read_text())["value"], abs=0.005
    )
