"""The demo's shapes on square images, as COCO folders that both sides can read."""

import contextlib
import io
import itertools
import json
import random

from PIL import Image
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

import harness
from harness.records.example import IMAGE_KEY
from harness.tools.demo.data import CLASSES, draw_example

SIDE = 128


def write_shapes(folder, count):
    """Writes images and annotations.json. The folder's name is their seed."""
    folder.mkdir(parents=True)
    source, images, objects = random.Random(folder.name), [], []
    drawn = (draw_example(source, "") for _ in itertools.count())
    square = (one for one in drawn if one["image/width"] == one["image/height"] == [SIDE])
    for number, features in enumerate(itertools.islice(square, count), 1):
        name = f"{folder.name}_{number:04}.jpg"
        (folder / name).write_bytes(features[IMAGE_KEY][0])
        images.append({"id": number, "file_name": name, "height": SIDE, "width": SIDE})
        corners = (features[f"image/object/bbox/{n}"] for n in ("xmin", "ymin", "xmax", "ymax"))
        for text, *box in zip(features["image/object/class/text"], *corners, strict=True):
            left, top, right, bottom = (SIDE * value for value in box)
            objects.append(
                {
                    "id": len(objects) + 1,
                    "image_id": number,
                    "category_id": CLASSES.index(text) + 1,
                    "bbox": [left, top, right - left, bottom - top],
                    "area": (right - left) * (bottom - top),
                    "iscrowd": 0,
                }
            )
    categories = [{"id": number, "name": name} for number, name in enumerate(CLASSES, 1)]
    coco = {"info": {}, "images": images, "annotations": objects, "categories": categories}
    (folder / "annotations.json").write_text(json.dumps(coco))
    return folder


def detections_of(model, folder):
    """Returns what the model at that path finds in the folder, in the form that `score` takes."""
    # Pillow decodes them, as it does for transformers.
    predictions = harness.load(model)(map(Image.open, sorted(folder.glob("*.jpg"))), min_score=0)
    return [
        {"image_id": number, "category_id": int(label), "score": float(chance), "corners": box}
        for number, found in enumerate(predictions, 1)
        for label, chance, box in zip(
            found.classes, found.scores, found.boxes.tolist(), strict=True
        )
    ]


def score(detections, folder):
    """Returns pycocotools' mAP and mAP@.50. Corners are left, top, right and bottom, in pixels."""
    results = []
    for one in detections:
        left, top, right, bottom = (min(max(value, 0), SIDE) for value in one["corners"])
        results.append(one | {"bbox": [left, top, right - left, bottom - top]})
    with contextlib.redirect_stdout(io.StringIO()):
        truth = COCO(folder / "annotations.json")
        scorer = COCOeval(truth, truth.loadRes(results), "bbox")
        scorer.evaluate()
        scorer.accumulate()
        scorer.summarize()
    return scorer.stats[:2].tolist()
