"""What harness predict writes: JSON, and a drawn copy of each image or video."""

import contextlib
import json
import math
import os
import re
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import simplejpeg

from harness.findings.finding import Finding, stop
from harness.images.photos import Photo, is_video
from harness.inference.predictor import Prediction
from harness.runtime import signals
from harness.storage.files import replacing, require_free

RESULTS = "detections.json"
_JPEG_SUFFIXES = (".jpg", ".jpeg")
_MAX_NAME_BYTES = 220  # of a disk's 255; a number and a partial file's ending need the rest
_CORNERS = ("xmin", "ymin", "xmax", "ymax")
_AFTER_IMAGES, _AFTER_VIDEOS = "\n ]", "\n  ]}\n ]"
_PICTURE = re.compile(rb'"picture": ("(?:[^"\\]|\\.)*")')

UNFINISHED = Finding(
    code="predict-unfinished",
    severity="error",
    message="harness predict has not done all of its inputs, and these are the results so far",
    details=("fix: if it is not still running, give it the other inputs, with another --out",),
)


def without_earlier_pictures(photos: list[Photo], given: Sequence[Path], out: Path) -> list[Photo]:
    """Leaves out what the last call drew in `out`, unless the user named it or its folder."""
    real = os.path.realpath
    is_named = any(Path(real(path)).is_relative_to(real(out)) for path in given)
    if is_named or not (out / RESULTS).is_file():
        return photos
    drawn = set[str]()
    with open(out / RESULTS, "rb") as file:
        for match in filter(None, map(_PICTURE.search, file)):
            with contextlib.suppress(ValueError):  # The file is another tool's.
                drawn.add(real(json.loads(match[1])))
    return [photo for photo in photos if real(photo.path) not in drawn]


def plan_pictures(
    photos: list[Photo], out: Path, other_inputs: Iterable[Path], *, overwrite: bool
) -> list[Path]:
    """Returns where each photo's picture goes, or stops if an output's place is taken."""
    if out.is_file():
        message = "this is a file, and --out names a folder"
        raise stop("output-exists", message, "fix: write somewhere else", file=str(out))
    pictures = _picture_paths(photos, out)
    inputs = [*other_inputs, *(photo.path for photo in photos)]
    require_free([out / RESULTS, *pictures], inputs, overwrite=overwrite)
    return pictures


def write_picture(prediction: Prediction, path: Path) -> None:
    """Spoils the prediction's pixels. Pillow's copy of the largest image would take 0.8 GB."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with replacing(path) as file:
        if path.suffix.lower() in _JPEG_SUFFIXES:
            pixels = np.ascontiguousarray(prediction.draw_in_place())
            file.write(simplejpeg.encode_jpeg(pixels, quality=92, colorsubsampling="444"))
        else:
            prediction.draw().save(file, "PNG")


def detections_json(prediction: Prediction) -> list[dict[str, Any]]:
    masks = prediction.run_lengths()
    return [
        {
            "class_id": class_id,
            "class_name": name,
            "score": score,
            "box": dict(zip(_CORNERS, box, strict=True)),
            **({"mask": masks[row]} if masks else {}),
            **_keypoints_json(prediction, row),
        }
        for row, (class_id, name, score, box) in enumerate(prediction.rows())
    ]


def _keypoints_json(prediction: Prediction, row: int) -> dict[str, Any]:
    """Lists only the keypoints of the detection's own class."""
    if prediction.keypoints is None or prediction.keypoint_scores is None:
        return {}
    names, scores = prediction.keypoint_names[row], prediction.keypoint_scores[row].tolist()
    points = [
        {
            "id": n,
            "name": names.get(n, f"keypoint {n}"),
            "x": x,
            "y": y,
            "score": round(scores[n], 6),
        }
        for n, (x, y) in enumerate(prediction.keypoints[row].round(2).tolist())
        if math.isfinite(x + y)
    ]
    return {"keypoints": points}


class Results:
    """The JSON, written as it comes: images first, and then videos.

    The file is made with the first result. Each result is written together with an ending, which
    the next one replaces, so the file is valid JSON even after a kill.
    """

    def __init__(
        self, path: Path | None, echo: Callable[[str], object] | None, settings: dict[str, Any]
    ) -> None:
        self._start = json.dumps(settings | {"images": []}).removesuffix("]}")
        self.images = self.videos = 0
        self._path, self._echo = path, echo
        self._file: BinaryIO | None = None
        self._length = 0  # without the ending

    def add_image(self, prediction: Prediction, picture: Path | None) -> None:
        entry = _heading(prediction) | ({"picture": str(picture)} if picture else {})
        text = json.dumps(entry | {"detections": detections_json(prediction)})
        with signals.held_back(unless_repeated=True):
            self._add(f"{',' if self.images else self._start}\n  {text}", _AFTER_IMAGES)
            self.images += 1

    def add_frame(self, prediction: Prediction, drawn: Path | None) -> None:
        entry = {"frame": prediction.frame, "seconds": round(prediction.seconds or 0.0, 6)}
        text, before = json.dumps(entry | {"detections": detections_json(prediction)}), ","
        if not prediction.frame:
            heading = json.dumps(_heading(prediction) | ({"video": str(drawn)} if drawn else {}))
            before = "\n  ]}," if self.videos else f'{self._closing()},\n "videos": ['
            before += f'\n  {heading[:-1]}, "frames": ['
        with signals.held_back(unless_repeated=True):
            self._add(f"{before}\n    {text}", _AFTER_VIDEOS)
            self.videos += not prediction.frame

    def close(self, findings: list[Finding]) -> None:
        ending = self._closing() + _findings_text(findings)
        with signals.held_back(unless_repeated=True):
            if self._file:
                with self._file:
                    self._write(self._file, ending)
                    self._file.truncate()
            if self._echo:
                self._echo(ending)

    def _closing(self) -> str:
        if self.videos:
            return _AFTER_VIDEOS
        return _AFTER_IMAGES if self.images else self._start + _AFTER_IMAGES

    def _add(self, text: str, closing: str) -> None:
        if self._path:
            if not self._file:
                self._path.parent.mkdir(parents=True, exist_ok=True)
                self._path.unlink(missing_ok=True)  # A link's other name keeps its content.
                self._file = open(self._path, "xb", buffering=0)  # noqa: SIM115
            self._write(self._file, text + closing + _findings_text([UNFINISHED]))
            self._length += len(text)
        if self._echo:
            self._echo(text)

    def _write(self, file: BinaryIO, text: str) -> None:
        file.seek(self._length)
        data = text.encode("ascii")
        while data:  # A disk that is nearly full takes only a part.
            data = data[file.write(data) :]


def _heading(prediction: Prediction) -> dict[str, Any]:
    return {"file": str(prediction.file), "width": prediction.width, "height": prediction.height}


def _findings_text(findings: list[Finding]) -> str:
    listed = ",".join(f"\n  {json.dumps(finding.to_json())}" for finding in findings)
    return f',\n "findings": [{listed}]}}\n'


def _picture_paths(photos: Iterable[Photo], out: Path) -> list[Path]:
    """Returns paths that differ even on a disk that ignores case, by adding numbers."""
    wanted = [_picture_name(name) for _, name in photos]
    reserved = {_key(name) for name in wanted}  # A number must not take a later input's own name.
    taken = {_key(folder) for name in wanted for folder in name.parents}
    numbers: dict[str, int] = {}
    paths = []
    for name in wanted:
        unique = name
        while _key(unique) in taken or (unique != name and _key(unique) in reserved):
            number = numbers[_key(name)] = numbers.get(_key(name), 1) + 1
            unique = name.with_stem(f"{name.stem}-{number}")
        taken.add(_key(unique))
        paths.append(out / unique)
    return paths


def _picture_name(name: Path) -> Path:
    if is_video(name):
        name = name if name.suffix.lower() == ".mp4" else Path(f"{name}.mp4")
    elif name.suffix.lower() not in (*_JPEG_SUFFIXES, ".png"):
        name = Path(f"{name}.png")
    while len(os.fsencode(name.name)) > _MAX_NAME_BYTES:
        name = name.with_stem(name.stem[:-1])
    return name


def _key(name: Path) -> str:
    return str(name).casefold()
