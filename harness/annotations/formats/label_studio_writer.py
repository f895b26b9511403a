"""Writing Label Studio's tasks, and the labelling config that their regions refer to."""

import json
from collections.abc import Iterator
from typing import Any
from urllib.parse import quote
from xml.etree.ElementTree import Element

from harness.annotations.formats.label_studio import CHANNELS, CHOICES, OUR_MODEL
from harness.annotations.outlines import Bitmap, Size
from harness.annotations.writing.items import (
    CONTROLS,
    EDGES,
    LabelledImage,
    LabelledObject,
    Writer,
    rounded,
    runs_by_rows,
    whole,
)
from harness.annotations.writing.xml_text import add_element, xml_text

# The name of each tag in the config, by the type of its results.
_TAGS = {
    "rectanglelabels": "label",
    "brushlabels": "mask",
    "keypointlabels": "keypoint",
    "choices": "flags",
}
_LENGTH_BITS = (3, 4, 8, 16)  # A run's length is written in one of these.
_POINT_WIDTH = 0.5  # on screen, in percent


class LabelStudioWriter(Writer):
    title = "Label Studio JSON"
    how_to_open = (
        "In Label Studio, serve this folder as local files, paste label_config.xml as the "
        "labelling interface, and import tasks.json."
    )
    lacks = frozenset({"area"})
    unwritable = rf"\$|{EDGES}|{CONTROLS}"  # In a config, $ starts a variable.

    def start(self) -> None:
        self._file, self._tasks = self.open("tasks.json"), 0
        self._kinds = {"rectanglelabels"}
        self._file.write("[")

    def add(self, image: LabelledImage) -> None:
        results = [
            result
            for number, item in enumerate(image.objects, 1)
            for result in self._results(item, f"object{number}", image.size)
        ]
        self._kinds.update(result["type"] for result in results)
        task: dict[str, Any] = {
            "data": {"image": f"/data/local-files/?d=images/{quote(image.name)}"}
        }
        if self.are_predictions:
            scores = [item.score or 0 for item in image.objects] or [0]
            score = rounded(sum(scores) / len(scores), 4)
            task["predictions"] = [{"model_version": OUR_MODEL, "score": score, "result": results}]
        else:
            task["annotations"] = [{"result": results}]
        self._file.write("," * bool(self._tasks) + f"\n{json.dumps(task)}")
        self._tasks += 1

    def finish(self) -> None:
        self._file.write("\n]\n")
        view, names = Element("View"), [each.name for each in self.classes.values()]
        add_element(view, "Image", name="image", value="$image", zoom="true")
        for tag, values in (
            ("RectangleLabels", names),
            ("BrushLabels", names),
            ("KeyPointLabels", self.keypoint_names()),
            ("Choices", CHOICES),
        ):
            if tag.lower() in self._kinds:
                control = add_element(view, tag, name=_TAGS[tag.lower()], toName="image")
                if tag == "Choices":
                    control.attrib |= {"perRegion": "true", "choice": "multiple"}
                for value in values:
                    add_element(control, "Choice" if tag == "Choices" else "Label", value=value)
        self.write("label_config.xml", xml_text(view))

    def _results(self, item: LabelledObject, key: str, size: Size) -> Iterator[dict[str, Any]]:
        name, point_names = self.classes[item.class_id]

        def result(own: str, kind: str, labels: list[str], value: dict[str, Any]) -> dict[str, Any]:
            return {
                "id": own,
                "type": kind,
                "from_name": _TAGS[kind],
                "to_name": "image",
                "original_width": size[1],
                "original_height": size[0],
                "image_rotation": 0,
                "value": value | {kind: labels},
            } | ({} if own == key else {"parentID": key})

        ymin, xmin, ymax, xmax = item.box
        box = _percent(x=xmin, y=ymin, width=xmax - xmin, height=ymax - ymin) | {"rotation": 0}
        score = {} if item.score is None else {"score": rounded(item.score, 4)}
        yield result(key, "rectanglelabels", [name], box) | score
        if flags := item.flags():
            yield result(key, "choices", flags, box)
        if item.mask:
            brush = {"format": "rle", "rle": brush_runs(whole(item.mask, size))}
            yield result(f"{key}mask", "brushlabels", [name], brush)
        for point in item.keypoints:
            own, place = f"{key}point{point.column}", _percent(x=point.x, y=point.y)
            place["width"] = _POINT_WIDTH
            yield result(own, "keypointlabels", [point_names[point.column]], place)
            if point.is_hidden:
                yield result(own, "choices", ["occluded"], place)


def _percent(**fractions: float) -> dict[str, float]:
    return {name: rounded(100 * value, 6) for name, value in fractions.items()}


def brush_runs(pixels: Bitmap) -> list[int]:
    """Encodes a mask as the bytes of a brush region: runs of RGBA values, packed bit by bit."""
    bits = [f"{pixels.size * CHANNELS:032b}{8 - 1:05b}", *(f"{n - 1:04b}" for n in _LENGTH_BITS)]
    longest = 2 ** _LENGTH_BITS[-1]
    for number, count in enumerate(runs_by_rows(pixels)):
        for left in range(count * CHANNELS, 0, -longest):
            stored = min(left, longest) - 1
            choice = next(n for n, width in enumerate(_LENGTH_BITS) if stored < 2**width)
            bits.append(f"1{choice:02b}{stored:0{_LENGTH_BITS[choice]}b}{number % 2 * 255:08b}")
    text = "".join(bits)
    text += "0" * (-len(text) % 8)
    return list(int(text, 2).to_bytes(len(text) // 8, "big"))
