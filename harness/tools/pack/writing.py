"""From samples to record files, with the checks that scan and training make."""

import contextlib
import hashlib
import os
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

from harness.findings.finding import Finding, HarnessError, errors_in
from harness.findings.render import short_path
from harness.findings.reporter import Reporter
from harness.records.example import (
    CORNER_KEYS,
    IMAGE_KEY,
    LABEL_KEY,
    TEXT_KEY,
    check_boxes,
    clip,
    has_area,
    in_fractions,
    serialize,
)
from harness.records.fault import Fault, errors_among, identify
from harness.records.framing import MAX_PAYLOAD_BYTES, frame
from harness.records.images import Format, Header, check_header, check_pixels, orientation_of
from harness.records.transcoding import SIDEWAYS, format_name, rescue, to_rgb
from harness.records.workers import map_in_order, workers_for
from harness.storage.files import replacing
from harness.tools.pack.samples import Object, Sample, read_bytes

_CHUNK_BYTES = 2**20
_CHUNK_SAMPLES = 64

_ROOM_FOR_BOXES = 2**24
_LOOK = "check it with harness show"
_ABOUT_BOXES = {
    "box-not-finite": ("is not made of numbers", "correct or remove it"),
    "box-not-normalized": ("lies far outside the image", "check its units, and the image's size"),
    "box-inverted": ("ends before it starts", "swap the two values, or check the columns' names"),
    "box-empty": ("covers none of the image, and is left out", "draw it again, or remove it"),
    "box-out-of-range": ("reaches past the edge, and is clipped", "check the image's size"),
}


@dataclass
class Output:
    """One set of records, which may be in shards."""

    path: Path
    shards: int
    records: int = 0
    boxes: Counter[int] = field(default_factory=Counter)

    @property
    def paths(self) -> list[Path]:
        names = (f"{self.path.name}-{n:05}-of-{self.shards:05}" for n in range(self.shards))
        return [self.path] if self.shards == 1 else [self.path.with_name(name) for name in names]

    @property
    def pattern(self) -> str:
        return str(self.path) if self.shards == 1 else f"{self.path}-?????-of-{self.shards:05}"


@dataclass
class Written:
    findings: list[Finding] = field(default_factory=list)
    left_out: int = 0


class _Chunk(NamedTuple):
    samples: list[Sample]
    ids: dict[str, int]


class _Packed(NamedTuple):
    findings: list[Finding]
    payload: bytes = b""  # empty if there is an error
    digest: bytes = b""
    classes: tuple[int, ...] = ()


def eval_path(train: Path) -> Path:
    if "train" in train.name:
        return train.with_name("eval".join(train.name.rsplit("train", 1)))
    return train.with_name(f"{train.stem}_eval{train.suffix}")


def held_out(samples: Sequence[Sample], fraction: float, seed: int) -> set[int]:
    """By name, so that the order of the files does not matter, and new images move few others."""

    def lot(number: int) -> bytes:
        image = samples[number].image
        return hashlib.sha256(b"%d %s" % (seed, os.fsencode(image.name if image else ""))).digest()

    numbers = [number for number, sample in enumerate(samples) if sample.image]
    count = min(max(1, round(fraction * len(numbers))), len(numbers) - 1) if fraction else 0
    return set(sorted(numbers, key=lot)[:count])


@contextlib.contextmanager
def write_records(
    samples: Sequence[Sample],
    ids: dict[str, int],
    outputs: Sequence[Output],
    for_eval: set[int],
    workers: int | None,
    reporter: Reporter,
) -> Iterator[Written]:
    """The files take their places only if the block ends without an error."""
    sizes = [_size(sample) for sample in samples]
    results = map_in_order(
        _pack_chunk, _chunks(samples, sizes, ids), workers_for(sum(sizes), workers)
    )
    written, firsts = Written(), dict[bytes, tuple[Sample, int]]()
    with contextlib.ExitStack() as stack:
        files: list[list[BinaryIO]] = []
        for output in outputs:
            output.path.parent.mkdir(parents=True, exist_ok=True)
            files.append([stack.enter_context(replacing(path)) for path in output.paths])
        with contextlib.closing(results), reporter.progress("Packing", len(samples)) as advance:
            for number, packed in enumerate(packed for chunk in results for packed in chunk):
                advance(1)
                written.findings += packed.findings
                if not packed.payload:
                    written.left_out += 1
                    continue
                # A copy goes where its original went, or it would leak into evaluation.
                sample = samples[number]
                first, side = firsts.setdefault(packed.digest, (sample, int(number in for_eval)))
                if first is not sample:
                    written.findings.append(_duplicate(sample, first))
                _add(packed, outputs[side], files[side])
        for file in (file for shards in files for file in shards):
            file.flush()  # A full disk must show before the first file takes its place.
        yield written


def _size(sample: Sample) -> int:
    with contextlib.suppress(OSError):  # Reading it will say why.
        return sample.image.stat().st_size if sample.image else 0
    return 0


def _chunks(
    samples: Sequence[Sample], sizes: Sequence[int], ids: dict[str, int]
) -> Iterator[_Chunk]:
    start, total = 0, 0
    for end, size in enumerate(sizes, 1):
        total += size
        if total >= _CHUNK_BYTES or end - start >= _CHUNK_SAMPLES or end == len(samples):
            yield _Chunk(list(samples[start:end]), ids)
            start, total = end, 0


def _add(packed: _Packed, output: Output, shards: Sequence[BinaryIO]) -> None:
    shards[output.records % len(shards)].write(frame(packed.payload))
    output.records += 1
    output.boxes.update(packed.classes)


def _duplicate(sample: Sample, first: Sample) -> Finding:
    copy, original = (short_path(str(one.image)) for one in (sample, first))
    fault = Fault("image-duplicate", f"{copy} is the same image as {original}; both are packed")
    return sample.place.fault(fault, f"fix: {fault.remedy}")


def _pack_chunk(chunk: _Chunk) -> list[_Packed]:
    return [_pack(sample, chunk.ids) for sample in chunk.samples]


def _pack(sample: Sample, ids: dict[str, int]) -> _Packed:
    findings = list(sample.findings)
    if sample.image is None:
        return _Packed(findings)
    try:
        data, faults = _usable_image(sample)
    except HarnessError as error:
        return _Packed([*findings, *error.findings])
    header = check_header(data)[0]
    if not errors_among(faults):
        height, width = _frame(sample, header, faults)
    for fault in faults:
        named = fault._replace(message=f"{short_path(str(sample.image))}: {fault.message}")
        is_done = fault.code in ("image-converted", "image-exif-rotation", "image-size-mismatch")
        remedy = _LOOK if is_done else "replace or remove that image"
        details = [] if fault.severity == "note" else [f"fix: {remedy}"]
        findings.append(sample.place.fault(named, *details))
    if errors_among(faults):
        return _Packed(findings)

    objects = []
    for item in sample.objects:
        box = in_fractions(item.box, height, width) if sample.in_pixels else item.box
        frame = f"{width} x {height} pixels" if sample.in_pixels else "fractions from 0 to 1"
        findings += [_about_box(item, fault, frame) for fault in check_boxes([box])]
        if has_area(box := clip(box)):
            objects.append(item._replace(box=box))
    if errors_in(findings):
        return _Packed(findings)
    digest = hashlib.sha256(data)
    features: dict[str, list[Any]] = {
        **_features(sample, objects, ids),
        IMAGE_KEY: [data],
        "image/format": [format_name(data)],
        "image/height": [header.height],
        "image/width": [header.width],
        "image/key/sha256": [digest.hexdigest()],
    }
    return _Packed(findings, serialize(features), digest.digest(), tuple(features[LABEL_KEY]))


def _usable_image(sample: Sample) -> tuple[bytes, list[Fault]]:
    assert sample.image
    too_large = Fault("image-too-large", "it is too large for a record, whose limit is 1 GiB")
    if os.path.isfile(sample.image) and sample.image.stat().st_size > MAX_PAYLOAD_BYTES:
        return b"", [too_large]
    if not (data := read_bytes(sample.image)):
        return data, [Fault("image-missing", "this file is empty")]
    header, faults = check_header(data)
    if not header.format and (rescued := rescue(data)):
        what = identify(data) or "in another format"
        data, (header, _) = rescued, check_header(rescued)
        faults = [Fault("image-converted", f"it is {what}, and is packed as {header.format.name}")]
    if errors := errors_among(faults) or errors_among(pixel_faults := check_pixels(data)):
        return data, errors

    turn, why = _turning(sample, header, orientation_of(data))
    faults = [fault for fault in faults if fault.code != "image-exif-rotation"] + why
    # Any JPEG or PNG trains as it is, so only the other formats are written again.
    if turn or header.format not in (Format.JPEG, Format.PNG):
        data = to_rgb(data, upright=turn)
    if len(data) > MAX_PAYLOAD_BYTES - _ROOM_FOR_BOXES:
        return b"", [too_large]
    return data, faults + pixel_faults


def _turning(sample: Sample, header: Header, orientation: int) -> tuple[bool, list[Fault]]:
    """Whether the boxes were drawn on the picture as its EXIF tag turns it."""
    if orientation == 1:
        return False, []
    tag = f"its EXIF tag (orientation {orientation})"
    if orientation in SIDEWAYS and sample.size and (shape := _shape(*sample.size)):
        if shape == -_shape(header.height, header.width):
            message = f"turned as {tag} says, which agrees with the annotation's size"
            return True, [Fault("image-converted", message)]
        if shape == _shape(header.height, header.width):
            message = f"not turned as {tag} says, since the annotation has the stored size"
            return False, [Fault("image-exif-rotation", message)]
    message = f"turned as {tag} says, as most annotation tools show it; no size confirms that"
    return True, [Fault("image-exif-rotation", message)]


def _shape(height: int, width: int) -> int:
    return (width > height) - (width < height)


def _frame(sample: Sample, header: Header, faults: list[Fault]) -> tuple[int, int]:
    """The size that the boxes' pixels count in."""
    real = header.height, header.width
    if sample.size in (None, real) or not sample.size:
        return real
    # An image that was resized keeps its boxes' fractions. Swapped sides are a converter's slip.
    chosen = real if sample.size == real[::-1] else sample.size
    message = "it is {1} x {0} pixels, but annotated as {3} x {2}".format(*real, *sample.size)
    if sample.in_pixels:
        message += f"; its boxes are read as drawn on {chosen[1]} x {chosen[0]}"
    faults.append(Fault("image-size-mismatch", message))
    return chosen


def _about_box(item: Object, fault: Fault, frame: str) -> Finding:
    complaint, remedy = _ABOUT_BOXES[fault.code]
    ymin, xmin, ymax, xmax = item.box
    where = f"x {xmin:g} to {xmax:g}, y {ymin:g} to {ymax:g}, in {frame}"
    message = f'this "{item.name}" box ({where}) {complaint}'
    return item.place.fault(fault._replace(message=message), f"fix: {remedy}")


def _features(sample: Sample, objects: list[Object], ids: dict[str, int]) -> dict[str, list[Any]]:
    assert sample.image
    name = os.fsencode(sample.image.name)
    return {
        "image/filename": [name],
        "image/source_id": [name],
        **{key: [float(item.box[n]) for item in objects] for n, key in enumerate(CORNER_KEYS)},
        TEXT_KEY: [item.name for item in objects],
        LABEL_KEY: [ids[item.name] for item in objects],
        "image/object/is_crowd": [int(item.is_crowd) for item in objects],
        "image/object/difficult": [int(item.is_difficult) for item in objects],
        "image/object/truncated": [int(item.is_truncated) for item in objects],
    }
