"""Mending a record's image, and the features that describe it."""

import hashlib
from collections.abc import Iterator
from typing import Any

from harness.records.example import IMAGE_KEY, store, values_of
from harness.records.fault import Fault, errors_among
from harness.records.images import check_header, check_pixels, orientation_of
from harness.records.signatures import identify
from harness.records.transcoding import SIDEWAYS, format_name, rescue, to_rgb

_SIZE_KEYS = "image/width", "image/height"


def declared_size(features: Any) -> list[int]:
    """Width and height, or nothing."""
    size = [value for key in _SIZE_KEYS for value in values_of(features, key, "int64_list")]
    return size if len(size) == 2 else []


def real_size(features: Any) -> list[int]:
    images = values_of(features, IMAGE_KEY, "bytes_list")
    header = check_header(images[0])[0] if len(images) == 1 else None
    return [header.width, header.height] if header and header.format else []


def mend_image(features: Any) -> Iterator[Fault]:
    if len(images := values_of(features, IMAGE_KEY, "bytes_list")) != 1:
        return
    header, faults = check_header(data := images[0])
    if not header.format:
        if rescued := rescue(data):
            _replace(features, rescued)
            what = identify(data) or "an image in another format"
            yield Fault("image-undecodable", f"transcoded {what} to {_name(rescued)}")
            yield from mend_image(features)
        return
    # A damaged image is left as it is, since writing it again would hide the damage.
    if not faults or any(_is_damage(fault) for fault in check_pixels(data)):
        return
    was_drawn_turned = (
        orientation_of(data) in SIDEWAYS
        and header.height != header.width
        and declared_size(features) == [header.height, header.width]
    )
    odd_format = next((fault for fault in faults if fault.code == "image-converted"), None)
    if was_drawn_turned or odd_format:
        _replace(features, mended := to_rgb(data, upright=was_drawn_turned))
    if was_drawn_turned:
        message = "turned the image as its EXIF tag says, which gives the declared size"
        yield Fault("image-exif-rotation", message)
    if odd_format:
        stored = odd_format.message.partition(";")[0]
        yield Fault("image-converted", f"transcoded to 8-bit RGB {_name(mended)}; it was {stored}")


def mend_size(features: Any) -> Iterator[Fault]:
    declared, real = declared_size(features), real_size(features)
    if declared and real and declared != real:
        for key, side in zip(_SIZE_KEYS, real, strict=True):
            store(features[key], [side])
        message = "changed the declared size from {} x {} to the real {} x {}; check its boxes"
        yield Fault("image-size-mismatch", message.format(*declared, *real))


def _is_damage(fault: Fault) -> bool:
    return fault.code == "image-damaged" or bool(errors_among([fault]))


def _name(data: bytes) -> str:
    return format_name(data).upper()


def _replace(features: Any, data: bytes) -> None:
    store(features[IMAGE_KEY], [data])
    described = {
        "image/format": format_name(data),
        "image/key/sha256": hashlib.sha256(data).hexdigest(),
    }
    for key, value in described.items():
        if key in features:
            store(features[key], [value])
