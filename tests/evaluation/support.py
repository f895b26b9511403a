import numpy as np
import pytest

from harness.evaluation.metrics.names import MAP
from harness.evaluation.metrics.scored_image import ScoredImage
from harness.structures import Detections, Instances

MAP_50 = f"{MAP}@.50IOU"

NAMES = {1: "cat", 2: "dog", 3: "bird"}
# Four boxes that do not touch.
A, B, C, D = [0, 0, 0.4, 0.4], [0, 0.5, 0.4, 0.9], [0.5, 0, 0.9, 0.4], [0.5, 0.5, 0.9, 0.9]


def image(objects=(), detections=(), size=(400, 400)):
    """Objects are (box, class) and maybe "crowd" or "difficult"; detections (box, class, score)."""

    def columns(rows):
        boxes = np.float32([r[0] for r in rows]).reshape(-1, 4)
        return {"boxes": boxes, "classes": np.int32([r[1] for r in rows])}

    flags = {
        f"is_{flag}": np.array([r[2:] == (flag,) for r in objects], bool)
        for flag in ("crowd", "difficult")
    }
    truth = Instances(**columns(objects), weights=np.ones(len(objects), np.float32), **flags)
    found = sorted(detections, key=lambda row: -row[2])
    scores = np.float32([row[2] for row in found])
    return ScoredImage(size, truth, Detections(**columns(found), scores=scores))


def about(metrics):
    """As far as processors round alike. A loss can be in the thousands, and a metric None."""
    return {
        name: None if value is None else pytest.approx(value, rel=1e-4, abs=1e-4)
        for name, value in metrics.items()
    }


def grid(count):
    """Up to 256 boxes that do not touch."""
    corners = np.column_stack(np.divmod(np.arange(count), 16)) / 16
    return np.hstack([corners, corners + 0.05])


def random_images(count, classes, detections, seed=0):
    """Objects of every size, some of them crowds; detections near them, elsewhere, and tied."""
    rng = np.random.default_rng(seed)

    def box():
        sides = rng.uniform(0.03, 0.7, 2) * rng.choice([0.2, 1])
        corner = rng.uniform(0, 1 - sides)
        return np.concatenate([corner, corner + sides])

    def any_class():
        return int(classes * rng.random() ** 2) + 1

    def detection(objects):
        score = round(rng.random(), 2)
        if not objects or rng.random() < 0.6:
            return box(), any_class(), score / 2
        near, class_id, *_ = objects[rng.integers(len(objects))]
        noise = rng.normal(0, 0.08, 4) * np.tile(near[2:] - near[:2], 2)
        return near + noise, class_id if rng.random() < 0.8 else any_class(), score

    for _ in range(count):
        flags = rng.choice(["", "crowd", "difficult"], rng.integers(15), p=[0.8, 0.1, 0.1])
        objects = [(box(), any_class(), flag) for flag in flags]
        size = tuple(rng.integers(200, 640, 2).tolist())
        yield image(objects, [detection(objects) for _ in range(detections)], size)


def start_run(project):
    """The folder as train leaves it before its first step."""
    folder = project.run_folder
    folder.mkdir(exist_ok=True)
    (folder / "pipeline.config").write_text(project.job().source.text)
    (folder / "run.json").write_text('{"format_version": 1}')
    return folder
