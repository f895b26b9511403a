"""The Python calls that `calls` times, and the plain loops that it holds commands to.

Run as a script, it uses whichever checkout is first on the path: loops.py FUNCTION ARGUMENT...
A function that returns seconds is timed by those, and any other by its whole process.
"""

import sys
import time
from pathlib import Path
from typing import Any

_CLASSES, _DETECTIONS, _OBJECTS = 80, 100, 7


def onnx_loop(export: str, folder: str) -> None:
    import numpy as np
    import onnxruntime
    from PIL import Image

    session = onnxruntime.InferenceSession(f"{export}/model.onnx")
    for path in sorted(Path(folder).glob("*.jpg")):
        pixels = np.asarray(Image.open(path).convert("RGB"))
        session.run(None, {session.get_inputs()[0].name: pixels[None]})


def call_model(export: str, folder: str) -> None:
    import harness

    model = harness.load(export)
    for path in sorted(Path(folder).glob("*.jpg")):
        model(path)


def stream(export: str, folder: str) -> None:
    import harness

    for _ in harness.load(export).stream(folder):
        pass


def write_images(records: str, out: str) -> None:
    from harness.records.example import IMAGE_KEY, TfExample
    from harness.records.framing import read_frames

    Path(out).mkdir()
    with open(records, "rb") as file:
        for number, found in enumerate(read_frames(file)):
            image = TfExample.FromString(found.payload).features.feature[IMAGE_KEY]
            Path(out, f"{number}.jpg").write_bytes(image.bytes_list.value[0])


def train_with_hooks(config: str, steps: str, out: str) -> None:
    import harness

    harness.train(
        config,
        model_dir=out,
        steps=int(steps),
        on_step=print,
        on_evaluation=print,
        augment=lambda image, objects, _seed: (image, objects),
    )


def balanced_epoch(count: str) -> None:
    import harness

    labels = [number % 751 for number in range(100 * int(count))]
    list(harness.ClassBalancedSampler(labels, 12, 4).epoch(0))


def sentinel(count: str) -> None:
    import numpy as np

    import harness

    watcher, image = harness.Sentinel(), np.random.default_rng(0).random((256, 256, 3), np.float32)
    for number in range(int(count)):
        watcher.check(number % 20, {"image": image})


def _scored_images(count: int) -> list[Any]:
    """Draws objects of every size. Two detections in five lie near one, and the rest anywhere."""
    import numpy as np

    from harness.evaluation.metrics.scored_image import ScoredImage
    from harness.structures import Detections, Instances

    random, images, no = np.random.default_rng(0), [], np.zeros(_OBJECTS, bool)
    for _ in range(count):
        sides = random.uniform(0.02, 0.5, (_OBJECTS + _DETECTIONS, 2))
        corners = random.uniform(0, 1 - sides)
        rows = np.append(np.arange(_OBJECTS), np.arange(_DETECTIONS) + _OBJECTS)
        is_near = (rows >= _OBJECTS) & (random.random(len(rows)) < 0.4)
        rows[is_near] %= _OBJECTS
        boxes = np.hstack([corners, corners + sides])[rows]
        boxes = np.float32(boxes + random.normal(0, 0.08, boxes.shape) * np.tile(sides[rows], 2))
        classes = random.integers(1, _CLASSES + 1, len(rows), np.int32)[rows]
        true, found = slice(_OBJECTS), slice(_OBJECTS, None)
        flags = {"weights": ~no, "is_crowd": no, "is_difficult": no}
        truth = Instances(boxes=boxes[true], classes=classes[true], **flags)
        scores = np.sort(random.random(_DETECTIONS, np.float32))[::-1]
        detections = Detections(boxes=boxes[found], classes=classes[found], scores=scores)
        images.append(ScoredImage((480, 640), truth, detections))
    return images


def coco_metrics(count: str) -> float:
    from harness.evaluation.metrics.coco import CocoScorer

    images = _scored_images(5 * int(count))
    started = time.perf_counter()
    print(list(CocoScorer(_CLASSES, images).metrics().values()))
    return time.perf_counter() - started


def faster_coco_eval(count: str) -> float:
    """Times its matching and sums alone, without building its tables."""
    from faster_coco_eval import COCO, COCOeval_faster

    from harness.boxes import to_xywh

    images, objects, results = _scored_images(5 * int(count)), [], []
    for number, (size, truth, found) in enumerate(images):
        for box, label in zip(to_xywh(truth.boxes, size).tolist(), truth.classes, strict=True):
            row = {"id": len(objects) + 1, "area": box[2] * box[3], "iscrowd": 0}
            objects.append(row | {"image_id": number, "category_id": int(label), "bbox": box})
        columns = (
            each.tolist() for each in (to_xywh(found.boxes, size), found.classes, found.scores)
        )
        results += [
            {"image_id": number, "category_id": label, "bbox": box, "score": score}
            for box, label, score in zip(*columns, strict=True)
        ]
    labels = COCO(
        {
            "images": [{"id": number} for number in range(len(images))],
            "categories": [{"id": number + 1} for number in range(_CLASSES)],
            "annotations": objects,
        }
    )
    evaluation = COCOeval_faster(labels, labels.loadRes(results), "bbox")
    started = time.perf_counter()
    evaluation.evaluate()
    evaluation.accumulate()
    evaluation.summarize()
    print(evaluation.stats.tolist())
    return time.perf_counter() - started


if __name__ == "__main__":
    if seconds := globals()[sys.argv[1]](*sys.argv[2:]):
        print(f"timed part: {seconds}")
