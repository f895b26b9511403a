"""The images that an export is checked, scored and calibrated on."""

import functools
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
from harness.rules.context import Context
from harness.structures import Instances
from harness.text import short_path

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
    samples = _from_dataset(dataset := open_eval_data(context, checkpoint), _SCORED_IMAGES)
    return replace(samples, on_training_images=bool(dataset and dataset.on_training_images))


def for_checking(held_out: Samples) -> Samples:
    drawn = [functools.partial(_drawn, *size) for size in _DRAWN_SIZES]
    return held_out or Samples("drawn patterns, as no evaluation record can be read", drawn)


def for_calibration(context: Context, given: Sequence[Path], report: ReportFindings) -> Samples:
    if given:
        paths = [photo.path for photo in find_photos(given, report)]
        chosen = (paths[number] for number in _sample(len(paths), _CALIBRATION_IMAGES))
        readers = [functools.partial(_from_file, path, report) for path in chosen]
        # Each is tried now, because nothing can be reported while the converter runs.
        samples = Samples("--calibration_images", [read for read in readers if read()])
        cause = "no image in --calibration_images can be read"
    else:
        samples = _from_dataset(context.open_dataset(context.train_reader), _CALIBRATION_IMAGES)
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
