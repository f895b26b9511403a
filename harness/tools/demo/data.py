"""The demo's data set of shapes, with a few records damaged in the ways that real ones are."""

import io
import random
from collections.abc import Callable
from importlib import resources
from pathlib import Path
from typing import Any

from PIL import Image, ImageDraw

from harness.records.example import IMAGE_KEY, serialize
from harness.records.framing import frame
from harness.storage.files import replacing, write_text

_TRAIN_RECORDS = 1000
_EVAL_RECORDS = 60

CONFIG = "shapes.config"
CLASSES = ("circle", "square", "triangle")

Features = dict[str, list[Any]]

_SIZES = [(128, 128), (128, 96), (96, 128)]
_SMALLEST, _LARGEST = 22, 52
_BOX = "image/object/bbox/"


def write_data(folder: Path) -> Path:
    """Writes the records, label map and config that are not there yet. Returns the config."""
    folder.mkdir(parents=True, exist_ok=True)
    items = (f'item {{ id: {number} name: "{name}" }}\n' for number, name in enumerate(CLASSES, 1))
    texts = {
        "shapes.pbtxt": "".join(items),
        CONFIG: resources.files(__package__).joinpath(CONFIG).read_text("utf-8"),
    }
    for name, text in texts.items():
        if not (folder / name).exists():
            write_text(folder / name, text)
    for name, count in (("shapes_train", _TRAIN_RECORDS), ("shapes_eval", _EVAL_RECORDS)):
        if not (path := folder / f"{name}.record").exists():
            write_records(path, count, plant_faults=name == "shapes_train")
    return folder / CONFIG


def draw_example(random_source: random.Random, name: str) -> Features:
    width, height = random_source.choice(_SIZES)

    def colour(low: int, high: int) -> tuple[int, ...]:
        return tuple(random_source.randint(low, high) for _ in range(3))

    image = Image.new("RGB", (width, height), colour(0, 80))
    pen = ImageDraw.Draw(image)
    boxes: list[tuple[int, int, int, int]] = []
    texts = []
    for _ in range(4):
        side = random_source.randint(_SMALLEST, _LARGEST)
        left, top = (random_source.randint(0, limit - side) for limit in (width, height))
        box = left, top, right, bottom = left, top, left + side, top + side
        if any(left < x1 and x0 < right and top < y1 and y0 < bottom for x0, y0, x1, y1 in boxes):
            continue
        text, fill = random_source.choice(CLASSES), colour(130, 255)
        if text == "triangle":
            pen.polygon([(left, bottom), (right, bottom), (left + side / 2, top)], fill)
        else:
            (pen.ellipse if text == "circle" else pen.rectangle)(box, fill)
        boxes.append(box)
        texts.append(text)

    scales = {"xmin": width, "ymin": height, "xmax": width, "ymax": height}
    return {
        IMAGE_KEY: [_encoded(image, "JPEG")],
        "image/filename": [name],
        "image/width": [width],
        "image/height": [height],
        "image/object/class/text": texts,
        **{
            _BOX + corner: [box[column] / scale for box in boxes]
            for column, (corner, scale) in enumerate(scales.items())
        },
    }


def _encoded(image: Image.Image, format: str) -> bytes:
    data = io.BytesIO()
    image.save(data, format)
    return data.getvalue()


def _as_png(features: Features, mode: str) -> bytes:
    return _encoded(Image.open(io.BytesIO(features[IMAGE_KEY][0])).convert(mode), "PNG")


def damaged_inside(features: Features) -> Features:
    """Damages the middle of an image, so the fault shows only when training reaches it."""
    data = _as_png(features, "RGB")
    return {IMAGE_KEY: [data[:200] + bytes(100) + data[300:]]}


# By record number: the features that take the place of the correct ones.
PLANTED: dict[int, Callable[[Features], Features]] = {
    17: lambda _: {IMAGE_KEY: [b"<!DOCTYPE html><title>404 Not Found</title>"]},
    101: damaged_inside,
    230: lambda f: {_BOX + "xmax": [x * f["image/width"][0] for x in f[_BOX + "xmax"]]},
    342: lambda f: {"image/object/class/text": [t.title() for t in f["image/object/class/text"]]},
    400: lambda f: {IMAGE_KEY: [_as_png(f, "RGBA")]},
}


def write_records(path: Path, count: int, *, plant_faults: bool) -> None:
    """Writes drawn records. The file's name is their seed, so they are the same each time."""
    random_source = random.Random(path.stem)
    with replacing(path) as file:
        for number in range(count):
            features = draw_example(random_source, f"{path.stem}_{number:04}.jpg")
            if plant_faults and number in PLANTED:
                features |= PLANTED[number](features)
            file.write(frame(serialize(features)))
