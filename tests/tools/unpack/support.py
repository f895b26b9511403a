"""Random records, and what they hold, read with none of the product's label code."""

import io

import numpy as np
from PIL import Image

from tests.records.support import BOX, LABEL, TEXT, boxes_of, read_back, write
from tests.support import encode

FORMATS = ["coco", "voc", "yolo", "csv", "cvat", "labelme", "label_studio"]
MASK, POINT = "image/object/mask", "image/object/keypoint/"
FLAGS = [f"image/object/{name}" for name in ("is_crowd", "difficult", "truncated")]
NAMES = [
    *("cat", "Cat", "stop sign", "stop_sign", "chien âgé", "猫", "no", "7", "1.0", "a,b;c"),
    *('say "hi"', "=1+1", "'=x", "@sum", "-", "+", "^", "<b>&amp;]]>", "$image", "#1: [x]"),
    *("tab\there", "two\nlines", "bell\a", " padded ", "__ignore__", "back\\slash", "idem"),
]
FILE_NAMES = [
    *("", "a.jpg", "a.jpg", "A.JPG", "a.png", "a_thumb.jpg", "/etc/passwd", "../../up.jpg", ".."),
    *("C:\\photos\\b.jpg", "b", ".hidden.jpg", "=cmd.jpg", "é 1.jpg", "x" * 300, "classes.jpg"),
    *(
        "new\nline.jpg",
        "50%.jpg",
        "a?d=1#x.jpg",
        "nul.jpg",
        "v1.2.jpg",
        "train.jpg",
        "_classes.jpg",
    ),
]


def random_records(path, seed, *, masks=False, keypoints=False, count=8):
    """Writes records whose class ids have gaps. Each class has its own two keypoints."""
    random = np.random.default_rng(seed)
    names = random.choice(NAMES, 5, replace=False).tolist()
    ids = (1 + random.choice(9, 5, replace=False)).tolist()
    records = []
    for number in range(count):
        height, width = random.integers(24, 70, 2).tolist()
        pixels = random.integers(0, 256, (height, width, 3), np.uint8)
        classes = random.integers(0, 5, 3 if number == 0 else random.integers(0, 4)).tolist()
        # Each object is in its own third of the image, as VOC's masks cannot overlap.
        starts = [(random.integers(8), n * (width // 3)) for n in range(len(classes))]
        edges = [(y, x, y + random.integers(6, 16), x + width // 3) for y, x in starts]
        boxes = np.reshape(edges, (-1, 4)) / [height, width, height, width]
        boxes += 0 if masks else random.uniform(0, 0.02, boxes.shape) * [1, 1, -1, -1]
        features = {
            "image/encoded": [encode(pixels, random.choice(["PNG", "JPEG"]))],
            "image/filename": [str(random.choice(FILE_NAMES))],
            TEXT: [names[n] for n in classes],
            LABEL: [ids[n] for n in classes],
            **{key: (random.random(len(classes)) < 0.2).astype(int).tolist() for key in FLAGS},
        }
        for corner, values in zip(("ymin", "xmin", "ymax", "xmax"), boxes.T, strict=True):
            features[BOX + corner] = values.tolist()
        if masks:
            features[MASK] = [_mask(random, edge, (height, width)) for edge in edges]
        if keypoints:
            features |= _keypoints(random, classes, boxes)
        records.append(features)
    return write(path, records)


def _mask(random, edges, size):
    """Noise, which has holes and separate parts, and reaches each edge of its box."""
    top, left, bottom, right = edges
    mask = np.zeros(size, bool)
    mask[top:bottom, left:right] = random.random((bottom - top, right - left)) < 0.6
    mask[top, left] = mask[bottom - 1, right - 1] = True
    return encode(mask)


def _keypoints(random, classes, boxes):
    seen = np.zeros((len(classes), 10), int)
    for row, number in enumerate(classes):
        seen[row, 2 * number : 2 * number + 2] = random.integers(1, 3), random.integers(0, 3)
    inside = random.uniform(0.1, 0.9, (len(classes), 10, 2))
    points = (boxes[:, None, :2] + inside * (boxes[:, 2:] - boxes[:, :2])[:, None]).T * (seen.T > 0)
    ys, xs = (values.T.ravel().tolist() for values in points)
    return {POINT + "y": ys, POINT + "x": xs, POINT + "visibility": seen.ravel().tolist()}


def by_image(path):
    """Each record's features, by the bytes of its image."""
    return {features["image/encoded"][0]: features for features in read_back(path)}


def masks_of(features):
    return [np.asarray(Image.open(io.BytesIO(png))) > 0 for png in features.get(MASK, [])]


def pixel_boxes(features):
    size = Image.open(io.BytesIO(features["image/encoded"][0])).size
    return np.reshape(boxes_of(features), (-1, 4)) * (size * 2)


def files_in(folder):
    return {str(p.relative_to(folder)): p.read_bytes() for p in folder.rglob("*") if p.is_file()}
