"""One small data set, in each format."""

import json
from typing import NamedTuple

from tests.annotations.writers import put
from tests.records.support import TEXT, as_json, boxes_of, picture, read_back
from tests.support import encode

WIDTH, HEIGHT = 80, 40
CLASSES = ["cat", "chien âgé"]
OBJECTS = {
    "a": [("cat", 10, 5, 40, 30), ("chien âgé", 20.5, 10, 80, 40)],
    "b": [("cat", 0, 0, 20, 20)],
    "c": [],
}
EXPECTED = {
    stem: [
        (name, x0 / WIDTH, y0 / HEIGHT, x1 / WIDTH, y1 / HEIGHT) for name, x0, y0, x1, y1 in rows
    ]
    for stem, rows in OBJECTS.items()
}


def photograph(stem):
    return encode(picture(WIDTH, HEIGHT), "JPEG", comment=stem)


def put_images(folder, stems=OBJECTS, suffix=".jpg"):
    for stem in stems:
        put(folder / f"{stem}{suffix}", photograph(stem))


def voc_text(filename, rows, size=(WIDTH, HEIGHT)):
    objects = "".join(
        f"<object><name>{name}</name><bndbox><ymax>{y1}</ymax><xmin>{x0}</xmin>"
        f"<xmax>{x1}</xmax><ymin>{y0}</ymin></bndbox></object>\n"
        for name, x0, y0, x1, y1 in rows
    )
    sides = "<size><width>{}</width><height>{}</height></size>".format(*size)
    return f"<annotation>\n<filename>{filename}</filename>\n{sides}\n{objects}</annotation>\n"


def coco_data(stems=OBJECTS):
    boxes = [(n, *row) for n, stem in enumerate(stems) for row in OBJECTS[stem]]
    return {
        "images": [{"id": n, "file_name": f"{stem}.jpg"} for n, stem in enumerate(stems)],
        "annotations": [
            {"image_id": n, "category_id": CLASSES.index(name), "bbox": [x0, y0, x1 - x0, y1 - y0]}
            for n, name, x0, y0, x1, y1 in boxes
        ],
        "categories": [{"id": n, "name": name} for n, name in enumerate(CLASSES)],
    }


def csv_text(stems=OBJECTS):
    rows = [(f"{s}.jpg", WIDTH, HEIGHT, *row) for s in stems for row in OBJECTS[s] or [[""] * 5]]
    lines = ["filename,width,height,class,xmin,ymin,xmax,ymax"]
    return "".join(f"{line}\n" for line in lines + [",".join(map(str, row)) for row in rows])


def yolo_text(stem):
    return "".join(
        f"{CLASSES.index(name)} {(x0 + x1) / 2} {(y0 + y1) / 2} {x1 - x0} {y1 - y0}\n"
        for name, x0, y0, x1, y1 in EXPECTED[stem]
    )


SPLITS = {"train": "ac", "val": "b"}


def write_voc(root):
    put_images(root / "JPEGImages")
    for stem, rows in OBJECTS.items():
        put(root / f"Annotations/{stem}.xml", voc_text(f"{stem}.jpg", rows))
    for split, stems in SPLITS.items():
        put(root / f"ImageSets/Main/{split}.txt", "\n".join(stems))


def write_coco(root):
    for split, stems in SPLITS.items():
        put_images(root / f"{split}2017", stems)
        put(root / f"annotations/instances_{split}2017.json", json.dumps(coco_data(stems)))
        put(root / f"annotations/captions_{split}2017.json", '{"images": []}')


def write_csv(root):
    for split, stems in SPLITS.items():
        put_images(root / "images" / split, stems)
        put(root / f"{split}_labels.csv", csv_text(stems))


def write_yolo(root):
    put(root / "data.yaml", f"train: ../train/images\nval: ../valid/images\nnames: {CLASSES}")
    for folder, stems in zip(("train", "valid"), SPLITS.values(), strict=True):
        put_images(root / folder / "images", stems)
        for stem in filter(OBJECTS.get, stems):
            put(root / folder / f"labels/{stem}.txt", yolo_text(stem))


def write_darknet(root):
    put_images(root / "obj")
    put(root / "obj.names", "\n".join(CLASSES))
    for split, stems in SPLITS.items():
        put(root / f"{split}.txt", "".join(f"C:\\data\\obj\\{stem}.jpg\r\n" for stem in stems))
        for stem in stems:
            put(root / f"obj/{stem}.txt", yolo_text(stem))


def contents(path):
    return {
        features["image/filename"][0].decode().rpartition(".")[0].lower(): [
            (text.decode(), *(round(value, 6) for value in box))
            for text, box in zip(features[TEXT], boxes_of(features), strict=True)
        ]
        for features in read_back(path)
    }


def pack(source, out, *words):
    """The records' contents, or None if none were written, and the findings."""
    code, result = as_json("pack", source, "--out", out, *words)
    assert code == (not result["files"])
    return None if code else contents(out), result["findings"]


class Packed(NamedTuple):
    records: list  # empty if none were written
    result: dict

    @property
    def boxes(self):
        """Each one's class, left, top, right and bottom, in pixels."""
        return [
            (
                text.decode(),
                *(round(value * side, 2) for value, side in zip(box, sides * 2, strict=True)),
            )
            for features in self.records
            if (sides := features["image/width"] + features["image/height"])
            for text, box in zip(features[TEXT], boxes_of(features), strict=True)
        ]

    @property
    def stems(self):
        return "".join(features["image/filename"][0].decode()[:-4] for features in self.records)

    @property
    def said(self):
        return "\n".join(
            f"{f['severity']} {f['code']} line {f.get('line')}: {f['message']} "
            f"{f.get('details', '')}"
            for f in self.result["findings"]
        )


def pack_files(folder, files, *words, source=""):
    """Writes and packs a data set. A file is text, JSON or bytes, or None for a photograph."""
    for name, content in files.items():
        content = photograph(name) if content is None else content
        put(
            folder / "data" / name,
            content if isinstance(content, str | bytes) else json.dumps(content),
        )
    out = folder / "out/a.record"
    code, result = as_json("pack", folder / "data" / source, "--out", out, "--overwrite", *words)
    return Packed([] if code else read_back(out), result)


def coco_of(*annotations, categories=({"id": 1, "name": "cat"},)):
    """The files of one image with these annotations."""
    box = {"image_id": 1, "category_id": 1, "bbox": [10, 5, 30, 25]}
    image = {"id": 1, "file_name": "a.jpg", "width": WIDTH, "height": HEIGHT}
    data = {"images": [image], "annotations": [box | fields for fields in annotations]}
    return {"a.jpg": None, "a.json": data | {"categories": categories}}


def cvat_of(shapes, meta=""):
    image = f'<image id="0" name="a.jpg" width="{WIDTH}" height="{HEIGHT}">{shapes}</image>'
    return {"a.jpg": None, "a.xml": f"<annotations><meta>{meta}</meta>{image}</annotations>"}


def labelme_of(*shapes, **about):
    listed = [
        {"label": name, "shape_type": kind, "points": points} | (more[0] if more else {})
        for name, kind, points, *more in shapes
    ]
    return {"a.jpg": None, "a.json": {"shapes": listed, "imagePath": "a.jpg"} | about}


def region(kind, name, more=(), **value):
    size = {"original_width": WIDTH, "original_height": HEIGHT}
    return {"type": kind, "value": value | ({kind: [name]} if name else {})} | size | dict(more)


def label_studio_of(*regions, image="a.jpg"):
    task = {"annotations": [{"result": regions}], "data": {"image": image}}
    return {"a.jpg": None, "a.json": [task]}


def yolo_of(text, settings="names: [cat]"):
    return {"a.jpg": None, "a.txt": text, "data.yaml": settings}
