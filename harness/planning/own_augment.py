"""The user's own function, `augment=`: what it is given, and the checks of what it returns."""

import threading
import traceback
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import numpy.typing as npt

from harness.findings.finding import Finding, HarnessError
from harness.records.dataset import Dataset
from harness.structures import Instances
from harness.text import plural, short_path

Pixels = npt.NDArray[np.uint8]
Objects = dict[str, npt.NDArray[Any]]
Augment = Callable[[Pixels, Objects, int], tuple[Any, Mapping[str, Any]]]

_ROUNDING = 1e-5  # of a side; float32 arithmetic can put an edge this far out


class _WrongResult(Exception):
    """Holds what the function returned, and what to do about it."""


def seed_at(run_seed: int, position: int) -> int:
    """Returns the seed of one place in the stream. It is below 2**31, which every library takes."""
    return int(np.random.SeedSequence([run_seed, position]).generate_state(1)[0]) >> 1


@dataclass(frozen=True)
class OwnAugment:
    function: Augment
    dataset: Dataset
    class_ids: Collection[int]
    identity: dict[str, str] = field(default_factory=dict)  # for the run to remember it by
    # Libraries keep their seed in a shared object, so two calls at once would mix their draws.
    _lock: threading.Lock = field(default_factory=threading.Lock)

    def __call__(
        self,
        record_id: int,
        image: Pixels,
        instances: Instances,
        seed: int,
        *,
        keeps_size: bool = False,
    ) -> tuple[Pixels, Instances]:
        """Calls the function on copies, and checks its result. An error names the record."""
        given = _as_objects(instances, image.shape[:2])
        with self._lock:
            try:
                result = self.function(image.copy(), {k: v.copy() for k, v in given.items()}, seed)
            except (Exception, SystemExit) as error:
                place = traceback.extract_tb(error.__traceback__)[:2][-1]
                where = f"from {short_path(place.filename)}, line {place.lineno}"
                problem, remedy = f"raised {type(error).__name__}: {error}", "correct the function"
                raise self._failure(record_id, seed, problem, remedy, where) from error
            try:  # still under the lock, as the function may use its arrays again
                new_image, objects = _as_pair(result)
                if keeps_size:
                    _require_size(new_image, image)
                return new_image, self._as_instances(objects, given, new_image.shape[:2])
            except _WrongResult as wrong:
                problem, remedy = wrong.args
                raise self._failure(record_id, seed, f"returned {problem}", remedy) from None

    def _failure(
        self, record_id: int, seed: int, problem: str, remedy: str, *details: str
    ) -> HarnessError:
        file, number = self.dataset.locate(record_id)
        return HarnessError(
            Finding(
                code="augment-failed",
                severity="error",
                message=f"with seed {seed}, the augment function {problem}",
                file=file.path,
                record=number,
                offset=int(self.dataset.records["offset"][record_id]),
                filename=file.index.filename(number) or None,
                details=(*details, f"fix: {remedy}, and make the same call again"),
            )
        )

    def _as_instances(self, objects: Any, given: Objects, size: tuple[int, ...]) -> Instances:
        columns = _columns(objects, given, size)
        count, most = len(columns["boxes"]), self.dataset.max_boxes
        if most is not None and count > max(most, len(given["boxes"])):
            remedy = "raise train_input_reader.max_number_of_boxes"
            raise _WrongResult(f"{count} objects, and only {most} would train", remedy)
        if unknown := [n for n in columns["classes"].tolist() if n not in self.class_ids]:
            remedy = f"use the label map's ids, from 1 to {max(self.class_ids)}"
            raise _WrongResult(f"the class {unknown[0]:g}, which the model lacks", remedy)
        if (columns["weights"] < 0).any():
            raise _WrongResult("a weight below 0", "keep each object's weight")
        return Instances(
            boxes=_as_fractions(columns["boxes"], given["boxes"], size),
            classes=columns["classes"].astype(np.int32),
            weights=columns["weights"].astype(np.float32),
            masks=_as_masks(columns["masks"]) if "masks" in given else None,
            keypoints=_as_points(columns["keypoints"], size) if "keypoints" in given else None,
        )


def _as_objects(instances: Instances, size: tuple[int, ...]) -> Objects:
    # In float64, so that boxes that are not moved come back as the same float32.
    objects = {
        "boxes": (instances.boxes * np.tile(size, 2).astype(float))[:, [1, 0, 3, 2]],
        "classes": instances.classes,
        "weights": instances.weights,
    }
    if instances.masks is not None:
        objects["masks"] = np.asarray(instances.masks, np.uint8).reshape(len(instances), *size)
    if instances.keypoints is not None:
        objects["keypoints"] = (instances.keypoints * np.array(size, float))[..., ::-1]
    return objects


def _as_pair(result: Any) -> tuple[Pixels, Any]:
    if not (isinstance(result, tuple | list) and len(result) == 2):
        raise _WrongResult(_described(result), "return a pair: the image, and the objects")
    image, objects = result
    is_array = isinstance(image, np.ndarray)
    if not (is_array and image.dtype == np.uint8 and image.shape[2:] == (3,) and image.size):
        raise _WrongResult(
            f"{_described(image)} as the image",
            "return a uint8 array of [height, width, 3]; the model normalizes the pixels itself",
        )
    return np.array(image, order="C"), objects


def _require_size(image: Pixels, given: Pixels) -> None:
    if image.shape != given.shape:
        raise _WrongResult(
            f"an image of shape {image.shape} for one of {given.shape}, which cannot share a batch",
            "keep the size, or use a fixed_shape_resizer or pad_to_max_dimension",
        )


def _described(value: Any) -> str:
    if isinstance(value, np.ndarray):
        return f"an array of {value.dtype} with shape {value.shape}"
    return "None" if value is None else f"a {type(value).__name__}"


def _columns(objects: Any, given: Objects, size: tuple[int, ...]) -> Objects:
    """Returns the objects as arrays of finite numbers, each of its shape and all of one length."""
    wanted = f"return a dict with the keys that it was given: {', '.join(given)}"
    if not isinstance(objects, Mapping):
        raise _WrongResult(f"{_described(objects)} as the objects", wanted)
    if unknown := [key for key in objects if key not in given]:
        raise _WrongResult(f"objects with the key {unknown[0]!r}, which nothing reads", wanted)
    optional = ["weights"] if (given["weights"] == 1).all() else []
    if missing := [key for key in given if key not in objects and key not in optional]:
        raise _WrongResult(f"objects without {missing[0]!r}", wanted)
    rows = {key: column.shape[1:] for key, column in given.items()} | {"masks": size}
    columns = {key: _column(key, values, rows[key]) for key, values in objects.items()}
    count = len(columns["boxes"])
    for key, column in columns.items():
        if len(column) != count:
            problem = f"{plural(count, 'box')}, and {len(column)} of {key!r}"
            raise _WrongResult(problem, "drop or add an object under every key")
    return {"weights": np.ones(count)} | columns


def _column(key: str, values: Any, row: tuple[int, ...]) -> npt.NDArray[Any]:
    remedy = f"return {key!r} as numbers, of shape [{', '.join(['objects', *map(str, row)])}]"
    try:
        column = np.asarray(values)
    except (ValueError, TypeError):
        raise _WrongResult(f"{key!r} that do not form an array", remedy) from None
    if column.shape[:1] == (0,):
        return np.zeros((0, *row))
    if column.dtype.kind not in "buif" or not column.ndim or column.shape[1:] != row:
        raise _WrongResult(f"{_described(column)} as {key!r}", remedy)
    may_be_missing = key == "keypoints"
    if column.dtype.kind == "f" and np.any(
        np.isinf(column) if may_be_missing else ~np.isfinite(column)
    ):
        raise _WrongResult(f"{key!r} that are not finite", "drop those objects")
    return column


def _as_fractions(
    boxes: npt.NDArray[Any], given: npt.NDArray[Any], size: tuple[int, ...]
) -> npt.NDArray[np.float32]:
    form = "a box is xmin, ymin, xmax and ymax, in pixels"
    if 0 < len(boxes) == len(given) and boxes.max() <= 1 < min(given.max(), *size):
        raise _WrongResult("boxes that look like fractions of the image", f"scale them: {form}")
    exact = boxes[:, [1, 0, 3, 2]] / np.tile(size, 2)
    fractions: npt.NDArray[np.float32] = exact.clip(0, 1).astype(np.float32)
    is_outside = (abs(exact - fractions) > _ROUNDING).any(1)
    is_empty = (fractions[:, 2:] <= fractions[:, :2]).any(1)
    for is_wrong, problem, remedy in (
        (is_outside, f"leaves the image of width {size[1]} and height {size[0]}", "clip it"),
        (is_empty, "has no area", "drop that object"),
    ):
        if is_wrong.any():
            box = ", ".join(f"{edge:g}" for edge in boxes[is_wrong][0].tolist())
            raise _WrongResult(f"the box [{box}], which {problem} ({form})", remedy)
    return fractions


def _as_masks(masks: npt.NDArray[Any]) -> Pixels:
    if any(((mask != 0) & (mask != 1)).any() for mask in masks):
        problem = "masks with other values than 0 and 1"
        raise _WrongResult(problem, "resample masks by the nearest pixel, or round them")
    return masks.astype(np.uint8)


def _as_points(points: npt.NDArray[Any], size: tuple[int, ...]) -> npt.NDArray[np.float32]:
    """Returns keypoints as fractions. One that has left the image is missing, as after a crop."""
    fractions = points[..., ::-1] / np.array(size)
    is_inside = (abs(fractions - 0.5) <= 0.5 + _ROUNDING).all(-1, keepdims=True)
    return np.where(is_inside, fractions.clip(0, 1), np.nan).astype(np.float32)
