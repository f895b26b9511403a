"""Record files made for a benchmark, and jobs that read them."""

import io
import itertools
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

from benchmarks.measuring import BCCD
from harness.planning.job import Job
from harness.records.example import IMAGE_KEY, LABEL_KEY, TfExample, read_record, serialize, store
from harness.records.framing import frame, read_frames
from harness.records.masks import MASK_KEY
from harness.rules import engine
from harness.rules.context import LintOptions


def jpeg(picture: Image.Image, quality: int = 75) -> bytes:
    data = io.BytesIO()
    picture.save(data, "JPEG", quality=quality)
    return data.getvalue()


def smooth_jpegs(sizes: Iterable[tuple[int, int]]) -> Iterator[bytes]:
    random = np.random.RandomState(0)
    for size in sizes:
        yield jpeg(
            Image.fromarray(random.randint(0, 255, (16, 16, 3), np.uint8)).resize(size[::-1])
        )


def large_photographs(count: int) -> list[bytes]:
    """4000 x 3000 and about 2 MB each: mosaics of BCCD's photographs, with a sensor's noise."""
    with open(BCCD.with_name("train.record"), "rb") as file:
        features = (TfExample.FromString(found.payload).features for found in read_frames(file))
        tiles = itertools.cycle([each.feature[IMAGE_KEY].bytes_list.value[0] for each in features])
    noise, photographs = np.random.RandomState(0).randint(-4, 5, (3000, 4000, 1)), []
    for _ in range(count):
        mosaic = Image.new("RGB", (4000, 3000))
        for corner in itertools.product(range(0, 4000, 640), range(0, 3000, 480)):
            mosaic.paste(Image.open(io.BytesIO(next(tiles))), corner)
        photographs.append(jpeg(Image.fromarray(np.uint8((mosaic + noise).clip(0, 255))), 90))
    return photographs


def distinct(images: Iterable[bytes], count: int) -> Iterator[bytes]:
    """The JPEGs over and over, each with a comment of its own so that it is no duplicate."""
    for number, image in zip(range(count), itertools.cycle(images)):
        yield b"\xff\xd8\xff\xfe\x00\x0a" + b"%08d" % number + image[2:]


def write_records(path: Path, images: Iterable[bytes], labels: Iterable[int] = (1,)) -> Path:
    corners = zip(("ymin", "xmin", "ymax", "xmax"), (0.2, 0.2, 0.8, 0.8), strict=True)
    box = {f"image/object/bbox/{name}": [value] for name, value in corners}
    with open(path, "wb") as file:
        for image, label in zip(images, itertools.cycle(labels)):
            file.write(frame(serialize({IMAGE_KEY: [image], LABEL_KEY: [label], **box})))
    return path


def with_ellipses(source: Path, path: Path) -> Path:
    """The same records, with the ellipse inside each box as its mask."""
    with open(source, "rb") as file, open(path, "wb") as out:
        for found in read_frames(file):
            record, masks = read_record(found.payload), []
            if len(record.annotations) < record.boxes_read:
                continue
            height, width = record.header.height, record.header.width
            for top, left, bottom, right in (each.box for each in record.annotations):
                corners = left * width, top * height, right * width, bottom * height
                ImageDraw.Draw(mask := Image.new("L", (width, height))).ellipse(corners, 1)
                mask.save(data := io.BytesIO(), "PNG", compress_level=1)
                masks.append(data.getvalue())
            example = TfExample.FromString(found.payload)
            store(example.features.feature[MASK_KEY], masks)
            out.write(frame(example.SerializeToString()))
    return path


def reading(records: Path) -> str:
    return f"train_input_reader={{ tf_record_input_reader {{ input_path: '{records}' }} }}"


def job_for(config: Path, *overrides: str) -> Job:
    return Job.of(engine.check(engine.load(config, overrides), LintOptions(read_data=True)).context)
