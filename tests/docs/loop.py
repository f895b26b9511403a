"""The commands of improve-a-model.md, with the work that its reader does between them."""

import json
import shutil
from collections import Counter
from pathlib import Path
from xml.etree import ElementTree

from harness.config.label_map import read_label_map
from tests.records.support import TEXT, as_json, read_back

OLD, NEW = ("RBC", "WBC"), "Platelets"


def true_shapes(xml):
    """Returns a VOC file's boxes as LabelMe saves them."""
    shapes = []
    for item in ElementTree.parse(xml).iter("object"):
        x0, y0, x1, y1 = (
            float(item.findtext(f"bndbox/{k}")) for k in ("xmin", "ymin", "xmax", "ymax")
        )
        if x0 < x1 and y0 < y1:
            points = [[x0, y0], [x1, y1]]
            shapes.append(
                {"label": item.findtext("name"), "shape_type": "rectangle", "points": points}
            )
    return shapes


def save(path, shapes):
    path.write_text(json.dumps(json.loads(path.read_text()) | {"shapes": shapes}))


def packed(*sides):
    """Counts each image's classes, by its stem."""
    records = [r for side in sides or ("train", "eval") for r in read_back(f"data/{side}.record")]
    return {
        Path(r["image/filename"][0].decode()).stem: Counter(text.decode() for text in r[TEXT])
        for r in records
    }


def counted(shapes):
    return Counter(
        shape["label"] for shape in shapes if not shape["label"].startswith("suggested:")
    )


def go_round(guide, pairs, first, *, init=(), train=(), predict=()):
    """Follows the guide on pairs of an image and its VOC file. The `first` are labelled."""
    for number, (image, xml) in enumerate(pairs):
        folder = Path("first_batch" if number < first else "photos")
        folder.mkdir(exist_ok=True)
        for path in (image, xml) if number < first else (image,):
            shutil.copyfile(path, folder / path.name)
    truth = {image.stem: true_shapes(xml) for image, xml in pairs}

    guide.run("pack")
    assert len(packed()) == first and all(set(each) <= set(OLD) for each in packed().values())
    sides = {side: packed(side).keys() for side in ("train", "eval")}
    guide.run("init", *init)
    guide.run("train", *train)

    guide.run("predict", *predict)
    files = list(Path("second_batch").rglob("*.json"))
    assert {path.stem for path in files} == {image.stem for image, _ in pairs[first:]}
    guessed = [shape for path in files for shape in json.loads(path.read_text())["shapes"]]
    assert guessed and {shape["label"] for shape in guessed} <= set(OLD)
    for path in files:
        save(path, truth[path.stem])

    assert f'Added 1 class to data/label_map.pbtxt: "{NEW}" (id 3)' in guide.run("pack")
    assert read_label_map("data/label_map.pbtxt")[0].names == dict(enumerate((*OLD, NEW), 1))
    assert packed() == {stem: counted(shapes) for stem, shapes in truth.items()}
    assert all(stems <= packed(side).keys() for side, stems in sides.items())
    sides = {side: packed(side).keys() for side in sides}

    guide.run("init")
    assert "num_classes: 3" in Path("second.config").read_text()
    guide.run("train", *train)
    compared = guide.run("report")
    assert all(word in compared for word in ("runs/first", "runs/second", *OLD, NEW))

    guide.run("report")
    files, accepted = sorted(Path("review").rglob("*.json")), 0
    for path in files:
        shapes = json.loads(path.read_text())["shapes"]
        assert counted(shapes) == counted(truth[path.stem])
        for shape in [] if accepted else shapes:
            if shape["label"].removeprefix("suggested:") in {*OLD, NEW} - {shape["label"]}:
                shape["label"], accepted = shape["label"].removeprefix("suggested:"), 1
        save(path, shapes)
        truth[path.stem] = shapes
    assert accepted
    assert f"replaced the labels of {len(files)} image" in guide.run("pack")
    assert packed() == {stem: counted(shapes) for stem, shapes in truth.items()}
    assert sides == {side: packed(side).keys() for side in sides}
    guide.finish()


def old_classes_at_the_first_step(guide):
    """Returns their mean AP in the first run, and one step into a run of the second config."""
    guide.aside("train", "--pipeline=second.config", "--steps=1", "--model_dir=runs/one-step")
    runs = as_json("report", "runs/first", "runs/one-step")[1]["runs"]
    scores = [{each["name"]: each["ap"] for each in run["classes"]} for run in runs]
    return [sum(by_name[name] for name in OLD) / len(OLD) for by_name in scores]
