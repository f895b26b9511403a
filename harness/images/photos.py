"""Finding image files, and reading each image as a viewer shows it."""

import os
import shlex
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

from PIL import Image

from harness.findings.finding import Finding, HarnessError, ReportFindings, stop
from harness.findings.system import advice
from harness.images.decoding import as_rgb, check_pixels, decode, decode_if_sound
from harness.images.drawing import Pixels
from harness.images.finding import files_below, is_image
from harness.images.orientation import orientation_in, turn_pixels
from harness.images.quiet import without_warnings
from harness.images.transcoding import rescue
from harness.text import plural

_MAX_BYTES = 1 << 30
_VIDEO_SUFFIXES = {
    *(".mp4", ".m4v", ".mov", ".avi", ".mkv", ".webm", ".wmv", ".flv", ".3gp", ".ogv"),
    *(".mpg", ".mpeg", ".ts", ".mts", ".m2ts", ".h264", ".h265", ".mjpeg", ".mjpg"),
}


class Photo(NamedTuple):
    path: Path
    name: Path  # below the folder that it was found in


def find_photos(given: Iterable[Path], report: ReportFindings) -> list[Photo]:
    """Lists each image once, in the order given. Subfolders are searched too."""

    def on_error(error: OSError) -> None:
        report(_unreadable(error.filename, error).findings)

    photos: dict[str, Photo] = {}
    for path in given:
        if path.is_dir():
            files = list(files_below(path, on_error))
            found = [Photo(file, file.relative_to(path)) for file in files if is_image(file)]
            if videos := list(filter(is_video, files)):
                report([_passed_over(path, videos)])
            message = "there is no image file in this folder or below it"
        else:
            found = [Photo(path, Path(path.name))] if os.path.lexists(path) else []
            message = "there is no file or folder here"
        if not found:
            remedy = "fix: name an image, or a folder of files such as .jpg or .png"
            report(stop("path-not-found", message, remedy, file=str(path)).findings)
        for photo in found:
            photos.setdefault(os.path.abspath(photo.path), photo)
    return list(photos.values())


def read_photo(path: Path, report: ReportFindings) -> Pixels:
    """Reads upright 8-bit RGB of [height, width, 3]. Damage that leaves it usable is reported."""
    data, errors = rescue(read_bytes(path))
    if not errors and (pixels := decode_if_sound(data)) is not None:
        return pixels
    for fault in errors or check_pixels(data):
        if fault.code == "image-blank":
            continue
        remedy = "scale it down" if fault.code == "image-too-large" else "copy or convert it again"
        finding = Finding(
            code=fault.code,
            severity=fault.severity,
            message=fault.message,
            file=str(path),
            details=(f"fix: {remedy}",),
        )
        if fault.severity == "error":
            raise HarnessError(finding)
        report([finding])
    return decode(data)


def pixels_of(image: Image.Image, name: str) -> Pixels:
    """Converts a Pillow image as `read_photo` does a file. `name` is its place in the call."""
    with without_warnings():
        try:
            _load(image)
            # `as_rgb` would drop the caller's transparency.
            pixels = as_rgb(image.copy() if "transparency" in image.info else image)
        except Exception as error:  # Its readers raise all kinds.
            raise stop(
                "image-undecodable",
                f"Pillow cannot read the pixels of {name}: {error}",
                "fix: if its file was closed, pass its path; otherwise copy or convert it again",
                file=os.fsdecode(getattr(image, "filename", "")) or None,
            ) from None
        return turn_pixels(pixels, orientation_in(image))


def _load(image: Any) -> None:
    """Reads the pixels. Given the file's name, Pillow would map a turned TIFF and scramble it."""
    if name := getattr(image, "filename", ""):
        image.filename = ""
        try:
            image.load()
        finally:
            image.filename = name


def _passed_over(folder: Path, videos: list[Path]) -> Finding:
    """Notes the videos that are not read, as one can take longer than all of the photographs."""
    first = shlex.quote(str(videos[0]))
    return Finding(
        code="videos-passed-over",
        severity="note",
        message=f"a folder gives only its images, and this holds {plural(len(videos), 'video')}",
        file=str(folder),
        details=(f"fix: give harness predict each video by its name, as in {first}",),
    )


def read_bytes(path: Path) -> bytes:
    try:
        with open(path, "rb") as file:
            is_small = os.fstat(file.fileno()).st_size <= _MAX_BYTES
            data = file.read(_MAX_BYTES) if is_small else b""
    except OSError as error:
        raise _unreadable(path, error) from None
    if not data:
        message = (
            "this file is empty" if is_small else "this file is over 1 GiB: too large an image"
        )
        raise stop("image-undecodable", message, "fix: replace or remove it", file=str(path))
    return data


def _unreadable(path: str | Path, error: OSError) -> HarnessError:
    message = f"it cannot be read: {error.strerror}"
    return stop("file-unreadable", message, f"fix: {advice(error)}", file=str(path))


def is_video(path: Path) -> bool:
    return path.suffix.lower() in _VIDEO_SUFFIXES
