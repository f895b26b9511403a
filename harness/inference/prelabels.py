"""Writing detections as annotations, for people to correct in a labelling tool."""

import contextlib
import math
from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import Path

from harness.annotations.writing.folder import writing_set
from harness.annotations.writing.items import LabelledImage, LabelledObject, Point
from harness.config.label_map import LabelMap
from harness.findings.finding import Finding, stop
from harness.findings.reporter import FindingLog
from harness.images.photos import read_bytes
from harness.inference.loading import StoredModel
from harness.inference.predictor import Prediction
from harness.runtime import signals
from harness.text import plural

_THINNEST = 0.01  # in pixels. A format's rounding would leave a thinner box no area.


@contextlib.contextmanager
def writing(
    out: Path, format: str, model: StoredModel, inputs: list[Path], log: FindingLog, overwrite: bool
) -> Iterator[Callable[[Prediction], None]]:
    """Gives a function that adds an image. After Ctrl-C, the images so far are written."""
    if not (names := model.class_names):
        message = "annotations need class names, and this model has none"
        remedy = "fix: name its label map with --label_map"
        raise stop("class-names-missing", message, remedy, file=str(model.path))
    keypoints = {n: list(points.items()) for n, points in model.keypoint_names.items()}
    label_map = LabelMap({name: n for n, name in names.items()}, names, keypoints)
    left_out, interruption = Counter[tuple[str, str]](), None
    with writing_set(
        out, format, label_map, inputs=inputs, overwrite=overwrite, are_predictions=True
    ) as writer:

        def add(found: Prediction) -> None:
            assert found.file
            data, size = read_bytes(found.file), (found.height, found.width)
            objects = list(_objects(found, names, left_out))
            writer.add(LabelledImage(found.file.name, data, size, objects), found.file)

        try:
            yield add
        except signals.Interrupted as error:
            interruption = error
    log.report(_left_out(out, *what, count) for what, count in left_out.items())
    log.report(writer.findings)
    log.reporter.info(*writer.summary())
    if interruption:
        raise interruption


def _objects(
    found: Prediction, names: dict[int, str], left_out: Counter[tuple[str, str]]
) -> Iterator[LabelledObject]:
    """Converts the detections, and counts what no annotation can hold."""
    masks, sides = found.mask_windows(), [found.width, found.height] * 2
    for row, (class_id, _, score, _) in enumerate(found.rows()):
        xmin, ymin, xmax, ymax = (found.boxes[row] / sides).clip(0, 1).tolist()
        if class_id not in names:
            left_out["detection", f"class {class_id} has no name in the label map"] += 1
        elif min((xmax - xmin) * found.width, (ymax - ymin) * found.height) < _THINNEST:
            left_out["detection", "a box must have some area within its image"] += 1
        else:
            mask, points = masks[row] if masks else None, list(_points(found, row, left_out))
            yield LabelledObject(class_id, (ymin, xmin, ymax, xmax), mask, points, score)


def _points(found: Prediction, row: int, left_out: Counter[tuple[str, str]]) -> Iterator[Point]:
    if found.keypoints is None:
        return
    for column, (x, y) in enumerate((found.keypoints[row] / [found.width, found.height]).tolist()):
        if math.isnan(x):  # It is another class's.
            continue
        if column not in found.keypoint_names[row]:
            left_out["keypoint", "the model does not name its keypoints"] += 1
        elif not (0 <= x <= 1 and 0 <= y <= 1):
            left_out["keypoint", "a keypoint must lie within its image"] += 1
        else:
            yield Point(column, y, x)


def _left_out(out: Path, what: str, why: str, count: int) -> Finding:
    return Finding(
        code="format-lacks",
        severity="warning",
        message=f"left out {plural(count, what)}, because {why}",
        file=str(out),
        details=("fix: to see all that the model found, add --format json",),
    )
