"""Record files to scan and repair, and ways to read them back."""

import json
import shlex

from PIL import Image

from harness.records.example import TfExample, stored_values
from harness.records.framing import read_frames
from tests.support import encode, example, record_bytes, run

BOX = "image/object/bbox/"
CORNERS = ("xmin", "ymin", "xmax", "ymax")
TEXT, LABEL = "image/object/class/text", "image/object/class/label"
IDS = {"circle": 1, "square": 2, "triangle": 3}


def write(path, examples):
    path.write_bytes(record_bytes(examples))
    return path


def read_back(path):
    with open(path, "rb") as file:
        stored = [TfExample.FromString(f.payload).features.feature for f in read_frames(file)]
    return [{key: stored_values(features, key) for key in features} for features in stored]


def as_json(*words):
    outcome = run(*words, "--format", "json")
    return outcome.code, json.loads(outcome.out)


def boxes_of(features):
    return [list(box) for box in zip(*(features[BOX + c] for c in CORNERS), strict=True)]


def converted(mistake, count=30):
    """Records from a converter that wrote `mistake(xmin, ymin, xmax, ymax, width, height)`."""
    for features in map(example, range(count)):
        size = features["image/width"][0], features["image/height"][0]
        columns = zip(*(mistake(*box, *size) for box in boxes_of(features)), strict=True)
        yield features | {BOX + c: list(v) for c, v in zip(CORNERS, columns, strict=True)}


def numbered_from(first, count=30):
    for features in map(example, range(count)):
        yield features | {TEXT: [], LABEL: [IDS[text] - 1 + first for text in features[TEXT]]}


def picture(width=64, height=48):
    """Red on the left and blue on the right, over a gradient, so that a turn shows."""
    image = Image.linear_gradient("L").resize((width, height)).convert("RGB")
    image.paste((255, 0, 0), (0, 0, width // 4, height))
    image.paste((0, 0, 255), (width - width // 4, 0, width, height))
    return image


def with_orientation(image, orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    return encode(image, "JPEG", exif=exif)


# By the words that name it: what a converter wrote.
MISTAKES = {
    "in pixels": lambda x0, y0, x1, y1, w, h: (x0 * w, y0 * h, x1 * w, y1 * h),
    "xmin and xmax are swapped": lambda x0, y0, x1, y1, w, h: (x1, y0, x0, y1),
    "ymin and xmax columns": lambda x0, y0, x1, y1, w, h: (x0, x1, y0, y1),
    "as in COCO": lambda x0, y0, x1, y1, w, h: (x0, y0, x1 - x0, y1 - y0),
    "pixels, and xmax and ymax hold a width": lambda x0, y0, x1, y1, w, h: (
        *(x0 * w, y0 * h),
        *((x1 - x0) * w, (y1 - y0) * h),
    ),
    "as in YOLO": lambda x0, y0, x1, y1, w, h: ((x0 + x1) / 2, (y0 + y1) / 2, x1 - x0, y1 - y0),
    "divided by the height": lambda x0, y0, x1, y1, w, h: (
        *(x0 * w / h, y0 * h / w),
        *(x1 * w / h, y1 * h / w),
    ),
}


def follow(findings, ending):
    """Runs the command, among those that findings in JSON suggest, that ends with these words."""
    lines = (line for finding in findings for line in finding.get("details", []))
    advice = next(line for line in lines if line.endswith(ending))
    return run(*shlex.split(advice.partition("run: harness ")[2]))
