"""The images that an export is checked, scored and calibrated on."""

import functools
import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from harness.findings.fault import errors_among
from harness.findings.finding import HarnessError, ReportFindings, stop
from harness.images.drawing import Pixels
from harness.images.photos import find_photos, read_photo
from harness.planning.job import open_eval_data
from harness.records.dataset import Dataset
from harness.records.tiles import View
from harness.rules.context import Context
from harness.specs.resizers import Size
from harness.specs.tiles import Tiling
from harness.structures import Instances
from harness.text import short_path
from harness.tiling.grid import Grid

_CALIBRATION_IMAGES = 100
_SCORED_IMAGES = 200
_DRAWN_SIZES = ((240, 320), (333, 251), (300, 300), (200, 480))

CheckImage = tuple[Pixels, Instances | None]


@dataclass(frozen=True)
class Samples:
    """Images that are read on demand, since they are large. One that fails is left out."""

    origin: str
    readers: Sequence[Callable[[], CheckImage | None]]
    on_training_images: bool = False

    def __iter__(self) -> Iterator[CheckImage]:
        return filter(None, (read() for read in self.readers))

    def __bool__(self) -> bool:
        return any(True for _ in self)

    @property
    def has_objects(self) -> bool:
        return any(truth is not None and len(truth) for _, truth in self)


def for_scoring(context: Context, checkpoint: Path | None = None) -> Samples:
    """Takes evaluation images that are not training images, unless there are no others."""
    dataset, most = open_eval_data(context, checkpoint), _SCORED_IMAGES
    if dataset and context.tiling:
        most = context.tiling.sample_size(dataset.sizes, most)
    samples = _from_dataset(dataset, most)
    return replace(samples, on_training_images=bool(dataset and dataset.on_training_images))


def for_checking(held_out: Samples, tiling: Tiling | None = None) -> Samples:
    """Takes evaluation images, or drawn ones. With tiles, it takes four tiles' worth of each."""
    four = (tiling.height + tiling.steps[0], tiling.width + tiling.steps[1]) if tiling else None
    drawn = [functools.partial(_drawn, *size) for size in (*filter(None, [four]), *_DRAWN_SIZES)]
    samples = held_out or Samples("drawn patterns, as no evaluation record can be read", drawn)
    if not four:
        return samples
    return replace(samples, readers=[functools.partial(_part, r, four) for r in samples.readers])


def _part(read: Callable[[], CheckImage | None], size: Size) -> CheckImage | None:
    """Reads the part of an image that lies around its first object."""
    if not (image := read()):
        return None
    (pixels, truth), whole = image, (image[0].shape[0], image[0].shape[1])
    middle = truth.boxes[0].reshape(2, 2).mean(0) if truth is not None and len(truth) else 0.5
    extent = np.minimum(size, whole)
    start = np.clip(np.multiply(middle, whole) - extent / 2, 0, whole - extent).astype(int)
    view = View(*(tuple(pair.tolist()) for pair in (start, extent, extent)))
    return view.of(pixels).copy(), None if truth is None else view.objects(truth, whole)


def _tile_of(read: Callable[[], CheckImage | None], tiling: Tiling, seed: int) -> CheckImage | None:
    if not (image := read()):
        return None
    views = Grid.of(tiling, (image[0].shape[0], image[0].shape[1])).views(image[0])
    return views[np.random.RandomState(seed).randint(len(views))].copy(), None


def for_calibration(context: Context, given: Sequence[Path], report: ReportFindings) -> Samples:
    if given:
        paths = [photo.path for photo in find_photos(given, report)]
        chosen = (paths[number] for number in _sample(len(paths), _CALIBRATION_IMAGES))
        readers = [functools.partial(_from_file, path, report) for path in chosen]
        # Each is tried now, because nothing can be reported while the converter runs.
        samples = Samples("--calibration_images", [read for read in readers if read()])
        if tiling := context.tiling:
            turns = zip(range(_CALIBRATION_IMAGES), itertools.cycle(samples.readers))
            tiles = [functools.partial(_tile_of, read, tiling, n) for n, read in turns]
            samples = replace(samples, readers=tiles)
        cause = "no image in --calibration_images can be read"
    else:
        reader = context.train_reader
        dataset = context.tiles(reader) or context.open_dataset(reader)
        samples = _from_dataset(dataset, _CALIBRATION_IMAGES)
        cause = "the training records or their label map cannot be read"
    if samples:
        return samples
    raise stop(
        "calibration-missing",
        f"int8 needs typical images to measure number ranges on, and {cause}",
        "fix: name a folder of such images with --calibration_images",
        "or: use --tflite float, without --calibration_images",
        file=context.document.source.path,
    )


def _from_dataset(dataset: Dataset | None, most: int) -> Samples:
    if not dataset:
        return Samples("", ())
    usable = np.flatnonzero(dataset.usable)
    ids = sorted(usable[_sample(len(usable), most)].tolist())  # Order decides between equal scores.
    origin = short_path(dataset.files[0].path) + (" and others" if len(dataset.files) > 1 else "")
    if len(ids) < len(usable):
        origin += f" (a sample of its {len(usable):,})"
    return Samples(origin, [functools.partial(_from_record, dataset, i) for i in ids])


def _sample(count: int, most: int) -> list[int]:
    """Picks numbers at random, since records are often sorted by class or by scene."""
    return [int(number) for number in np.random.RandomState(0).permutation(count)[:most]]


def _from_record(dataset: Dataset, record_id: int) -> CheckImage | None:
    if errors_among(dataset.diagnose(record_id)):
        return None
    return dataset.pixels(record_id), dataset.instances(record_id)


def _from_file(path: Path, report: ReportFindings) -> CheckImage | None:
    try:
        return read_photo(path, report), None
    except HarnessError as error:
        report(error.findings)
        return None


def _drawn(height: int, width: int) -> CheckImage:
    random = np.random.RandomState(height)
    pixels = random.randint(0, 256, (height, width, 3)).astype(np.uint8)
    for _ in range(12):
        top, left, side = random.randint(height), random.randint(width), random.randint(20, 120)
        pixels[top : top + side, left : left + side] //= 8
        pixels[top : top + side, left : left + side] += random.randint(0, 224, 3).astype(np.uint8)
    return pixels, None
