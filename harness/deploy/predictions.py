"""One image's detections as text, as JSON and as a picture."""

import os
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from PIL import Image, PngImagePlugin

from harness.deploy.photos import Photo
from harness.drawing.pictures import Pixels, draw_boxes
from harness.findings.render import plural
from harness.storage.files import replacing
from harness.structures import Detections

MARK = "written by harness predict"  # It lets a later run replace the file.
RESULTS = "detections.json"
_JPEG_SUFFIXES = (".jpg", ".jpeg")
_MAX_NAME_BYTES = 220  # of a disk's 255; a number and a partial file's ending need the rest


@dataclass(frozen=True, kw_only=True)
class Prediction:
    file: Path
    height: int
    width: int
    found: Detections  # those that reach the threshold
    best_score: float | None  # whether or not it does
    names: dict[int, str]
    picture: Path | None

    def to_json(self) -> dict[str, Any]:
        entry = {"file": str(self.file), "width": self.width, "height": self.height}
        picture = {"picture": str(self.picture)} if self.picture else {}
        return entry | picture | {"detections": self._detections()}

    def lines(self) -> list[str]:
        rows = self._detections()
        heading = f"{self.file}: {plural(len(rows), 'detection')}"
        if not rows and self.best_score is not None:
            heading += f"; the best score is {self.best_score:.3f}, below --min_score"
        widest = max((len(row["class_name"]) for row in rows), default=0)
        place = "x {xmin:.0f} to {xmax:.0f}, y {ymin:.0f} to {ymax:.0f}"
        return [heading] + [
            f"  {row['class_name']:<{widest}}  {row['score']:.2f}  {place.format(**row['box'])}"
            for row in rows
        ]

    def draw(self, pixels: Pixels, path: Path) -> None:
        names = {number: self._name(number) for number in self.found.classes.tolist()}
        picture = Image.fromarray(draw_boxes(pixels, self.found, names))
        path.parent.mkdir(parents=True, exist_ok=True)
        with replacing(path) as file:
            if path.suffix.lower() in _JPEG_SUFFIXES:
                picture.save(file, "JPEG", quality=92, subsampling=0, comment=MARK)
            else:
                notes = PngImagePlugin.PngInfo()
                notes.add_text("Comment", MARK)
                picture.save(file, "PNG", pnginfo=notes)

    def _name(self, class_id: int) -> str:
        return self.names.get(class_id, f"class {class_id}")

    def _detections(self) -> list[dict[str, Any]]:
        found = self.found
        rows = zip(found.boxes.tolist(), found.classes.tolist(), found.scores.tolist(), strict=True)
        return [
            {
                "class_id": class_id,
                "class_name": self._name(class_id),
                "score": round(score, 6),
                "box": {
                    "xmin": round(left * self.width, 2),
                    "ymin": round(top * self.height, 2),
                    "xmax": round(right * self.width, 2),
                    "ymax": round(bottom * self.height, 2),
                },
            }
            for (top, left, bottom, right), class_id, score in rows
        ]


def picture_paths(photos: Iterable[Photo], out: Path) -> list[Path]:
    """No two are alike, even on a disk that ignores case. A name that is taken gets a number."""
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
    if name.suffix.lower() not in (*_JPEG_SUFFIXES, ".png"):
        name = Path(f"{name}.png")
    while len(os.fsencode(name.name)) > _MAX_NAME_BYTES:
        name = name.with_stem(name.stem[:-1])
    return name


def _key(name: Path) -> str:
    return str(name).casefold()
