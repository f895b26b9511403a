"""What we write is read with code that is not ours, as each tool reads it."""

import base64
import csv
import io
import json
from pathlib import Path
from urllib.parse import unquote
from xml.etree import ElementTree

import numpy as np
import pytest
import yaml
from PIL import Image
from pycocotools.coco import COCO

import harness
from tests.records.support import LABEL, TEXT, write
from tests.support import one_box
from tests.tools.unpack.support import NAMES, POINT, by_image, masks_of, pixel_boxes, random_records


@pytest.fixture
def unpacked(tmp_path):
    def unpack(format, **parts):
        records = random_records(tmp_path / "a.record", 5, **parts)
        harness.unpack(records, to=format, out=tmp_path / "set", reporter=harness.Reporter())
        return tmp_path / "set", by_image(records)

    return unpack


def same_boxes(found, features):
    found = np.array(found, float).reshape(-1, 4)
    np.testing.assert_allclose(found, pixel_boxes(features), atol=0.002)


@pytest.mark.filterwarnings("ignore::DeprecationWarning:pycocotools")
def test_pycocotools_reads_boxes_masks_and_keypoints(unpacked):
    out, records = unpacked("coco", masks=True, keypoints=True)
    coco = COCO(str(out / "annotations/instances_default.json"))
    for image in coco.imgs.values():
        features = records.pop((out / "images" / image["file_name"]).read_bytes())
        found = coco.imgToAnns[image["id"]]
        assert [each["category_id"] for each in found] == features[LABEL]
        same_boxes([(x, y, x + w, y + h) for x, y, w, h in (a["bbox"] for a in found)], features)
        np.testing.assert_array_equal([coco.annToMask(a) for a in found], masks_of(features))
        assert [each["area"] for each in found] == [mask.sum() for mask in masks_of(features)]
        xs = [x for each in found for x in each["keypoints"][::3] if x]
        expected = [x * image["width"] for x in features[POINT + "x"] if x]
        np.testing.assert_allclose(xs, expected, atol=0.002)
    assert not records


@pytest.mark.parametrize("format", ["coco", "voc", "yolo"])
def test_supervision_reads_the_same_boxes_and_classes(project, format):
    from supervision import DetectionDataset

    out, records = project.folder / "set", by_image(project.folder / "train.record")
    harness.unpack(project.folder / "train.record", to=format, out=out, reporter=harness.Reporter())
    read, *paths = {
        "coco": (DetectionDataset.from_coco, "images", "annotations/instances_default.json"),
        "voc": (DetectionDataset.from_pascal_voc, "JPEGImages", "Annotations"),
        "yolo": (DetectionDataset.from_yolo, "images/train", "labels/train", "data.yaml"),
    }[format]
    dataset = read(*(str(out / path) for path in paths))
    for path, found in dataset.annotations.items():
        features = records.pop(Path(path).read_bytes())
        assert [dataset.classes[n].encode() for n in found.class_id] == features[TEXT]
        # It counts VOC's pixels from 1, where the OD API counts from 0.
        shift = [1, 1, 0, 0] if format == "voc" else 0
        same_boxes(found.xyxy + shift, features)
    assert not records


def test_voc_has_its_usual_folders(unpacked):
    out, records = unpacked("voc", masks=True)
    for stem in (out / "ImageSets/Main/default.txt").read_text().splitlines():
        root = ElementTree.parse(out / f"Annotations/{stem}.xml")
        features = records.pop((out / "JPEGImages" / root.findtext("filename")).read_bytes())
        corners = "xmin", "ymin", "xmax", "ymax"
        same_boxes([[box.findtext(c) for c in corners] for box in root.iter("bndbox")], features)
        for value, mask in enumerate(masks_of(features), 1):
            values = np.asarray(Image.open(out / f"SegmentationObject/{stem}.png"))
            np.testing.assert_array_equal(values == value, mask)
    assert not records


def test_yolo_keeps_the_rules_of_ultralytics(unpacked):
    out, records = unpacked("yolo", keypoints=True)
    settings = yaml.safe_load((out / "data.yaml").read_text())
    assert list(settings["names"]) == list(range(len(settings["names"]))) and "val" in settings
    for image in (out / settings["train"]).iterdir():
        text = (out / f"labels/train/{image.stem}.txt").read_text()
        rows = np.array(text.split(), float).reshape(-1, 5 + np.prod(settings["kpt_shape"]))
        centres, sides = rows[:, 1:3], rows[:, 3:5]
        corners = np.hstack([centres - sides / 2, centres + sides / 2])
        same_boxes(corners * (Image.open(image).size * 2), records.pop(image.read_bytes()))
    assert not records


def test_cvat_declares_every_label_and_its_masks_fill_their_frames(unpacked):
    out, records = unpacked("cvat", masks=True, keypoints=True)
    root = ElementTree.parse(out / "annotations.xml")
    labels = {label["name"] for label in json.loads((out / "labels.json").read_text())}
    assert labels == {name.text for name in root.findall("meta/task/labels/label/name")}
    for image in root.iter("image"):
        features = records.pop((out / "images" / image.get("name")).read_bytes())
        assert {shape.get("label") for shape in image} <= labels
        corners = "xtl", "ytl", "xbr", "ybr"
        same_boxes([[box.get(c) for c in corners] for box in image.iter("box")], features)
        for shape, mask in zip(image.iter("mask"), masks_of(features), strict=True):
            top, left, height, width = (
                int(shape.get(k)) for k in ("top", "left", "height", "width")
            )
            runs = list(map(int, shape.get("rle").split(",")))
            pixels = np.repeat(np.arange(len(runs)) % 2, runs).reshape(height, width)
            np.testing.assert_array_equal(pixels, mask[top : top + height, left : left + width])
    assert not records


def test_a_labelme_mask_reaches_from_its_first_point_to_its_second(unpacked):
    out, records = unpacked("labelme", masks=True)
    for path in out.glob("images/*.json"):
        data = json.loads(path.read_text())
        features = records.pop((path.parent / data["imagePath"]).read_bytes())
        assert data["imageData"] is None
        same_boxes([shape["points"] for shape in data["shapes"][::2]], features)
        for shape, mask in zip(data["shapes"][1::2], masks_of(features), strict=True):
            (left, top), (right, bottom) = shape["points"]
            pixels = np.asarray(Image.open(io.BytesIO(base64.b64decode(shape["mask"]))))
            np.testing.assert_array_equal(pixels, mask[top : bottom + 1, left : right + 1])
    assert not records


def test_each_result_fits_the_config_of_label_studio(unpacked):
    out, records = unpacked("label_studio", masks=True, keypoints=True)
    tags = {tag.get("name"): tag for tag in ElementTree.parse(out / "label_config.xml").getroot()}
    for task in json.loads((out / "tasks.json").read_text()):
        image = out / unquote(task["data"]["image"].removeprefix("/data/local-files/?d="))
        boxes = []
        for result in task["annotations"][0]["result"]:
            tag, value = tags[result["from_name"]], result["value"]
            assert (tag.tag.lower(), tag.get("toName")) == (result["type"], result["to_name"])
            assert set(value[result["type"]]) <= {child.get("value") for child in tag}
            if result["type"] == "rectanglelabels":
                x, y = value["x"], value["y"]
                boxes.append([x, y, x + value["width"], y + value["height"]])
        scale = np.array(Image.open(image).size * 2) / 100
        same_boxes(np.reshape(boxes, (-1, 4)) * scale, records.pop(image.read_bytes()))
    assert not records


def test_no_cell_is_a_formula_and_no_name_is_markup(tmp_path):
    rows = [
        one_box(n, text=[name], label=[], filename=[f"={n}.jpg"]) for n, name in enumerate(NAMES)
    ]
    records = write(tmp_path / "a.record", rows)
    for format in ("csv", "voc"):
        harness.unpack(records, to=format, out=tmp_path / format, reporter=harness.Reporter())
    with open(tmp_path / "csv/annotations.csv", newline="", encoding="utf-8") as file:
        rows = list(csv.DictReader(file))
    assert not any(cell.startswith(tuple("=+-@\t\r")) for row in rows for cell in row.values())
    assert {"'=1+1", "a,b;c", 'say "hi"'} < {row["class"] for row in rows}
    names = {ElementTree.parse(p).findtext("object/name") for p in tmp_path.glob("voc/*/*.xml")}
    assert {"<b>&amp;]]>", "=1+1", "bell\\u0007"} < names and len(names) == len(NAMES)
