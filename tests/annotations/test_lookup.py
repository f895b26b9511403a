"""An annotation gets the one photograph that its path can mean, or an error."""

import json
import random
from pathlib import PurePosixPath

import pytest
from PIL import Image, PngImagePlugin

from tests.records.support import picture
from tests.support import encode
from tests.tools.pack.support import HEIGHT, WIDTH, pack_files, photograph, voc_text

LINE = "0 .5 .5 .5 .5"
MASK, PREVIEW = "a mask", "a preview"


def content(name, kind=None):
    """Every file has other bytes."""
    image = picture(WIDTH, HEIGHT)
    if kind == MASK:
        image = Image.new("L", image.size)
        image.paste(255, (8, 8, 40, 32))
    if not name.endswith(".png"):
        return encode(image, "JPEG", comment=name)
    (info := PngImagePlugin.PngInfo()).add_text("name", name)
    return encode(image, "PNG", pnginfo=info)


def voc(name, label="cat"):
    return voc_text(name, [(label, 10, 5, 40, 30)])


def table(*names, labels=None):
    rows = [f"{n},{label},1,1,9,9" for n, label in zip(names, labels or "c" * 9, strict=False)]
    return "\n".join(["filename,class,xmin,ymin,xmax,ymax", *rows])


def coco(*names, labels=None):
    labels = labels or ["c"] * len(names)
    ids = {label: n for n, label in enumerate(dict.fromkeys(labels), 1)}
    boxes = [
        {"image_id": n, "category_id": ids[label], "bbox": [1, 1, 8, 8]}
        for n, label in enumerate(labels)
    ]
    data = {"images": [{"id": n, "file_name": name} for n, name in enumerate(names)]}
    categories = [{"id": n, "name": label} for label, n in ids.items()]
    return json.dumps(data | {"annotations": boxes, "categories": categories})


def packed_from(folder, files, *words):
    """The pack, and the file that each record's image came from."""
    pictures = {n: content(n, kind) for n, kind in files.items() if kind in (None, MASK, PREVIEW)}
    packed = pack_files(folder, files | pictures, *words)
    names = {data: name for name, data in pictures.items()}
    return packed, [names[record["image/encoded"][0]] for record in packed.records]


# The photographs that are packed, the other files, and any flags.
LAYOUTS = {
    "Oxford Pets": (
        ["images/a.jpg"],
        {"annotations/xmls/a.xml": voc("a.jpg"), "annotations/trimaps/a.png": MASK},
    ),
    "Oxford Pets, in PNG": (
        ["images/a.png"],
        {"annotations/xmls/a.xml": voc("a.png"), "annotations/trimaps/a.png": MASK},
    ),
    "COCO with panoptic masks": (
        ["val2017/1.jpg"],
        {"annotations/instances_val2017.json": coco("1.jpg"), "train2017/1.jpg": None}
        | {"annotations/panoptic_val2017/1.png": None, "annotations/panoptic/1.png": MASK},
    ),
    "masks beside the XML files": (
        ["photos/a.png"],
        {"annotations/a.xml": voc("a.png"), "annotations/a.png": MASK},
    ),
    "masks in a folder of any name": (
        ["shots/a.jpg"],
        {"x/a.xml": voc("a"), "x/y/a.png": MASK},
    ),
    "JPEG masks": (["images/a.jpg"], {"a.csv": table("a.jpg"), "PedMasks/a.jpg": MASK}),
    "VOC": (
        ["JPEGImages/a.jpg"],
        {"Annotations/a.xml": voc("a.jpg"), "SegmentationClass/a.png": MASK}
        | {"SegmentationClassVisualization/a.jpg": PREVIEW, "Annotations/drawings/a.jpg": PREVIEW},
    ),
    "VOC's <folder>": (
        ["cam2/a.jpg"],
        {"xml/a.xml": voc("a.jpg").replace("<f", "<folder>cam2</folder><f"), "cam1/a.jpg": None},
    ),
    "Roboflow": (
        ["valid/a.jpg"],
        {f"{split}/_annotations.coco.json": coco("a.jpg") for split in ("train", "valid")}
        | {"train/a.jpg": None, "valid/a_mask.png": MASK},
        *("--split", "valid"),
    ),
    "YOLO, with masks that are not background": (
        ["images/a.jpg", "images/b.jpg"],
        {"labels/a.txt": LINE, "masks/a.png": MASK, "images/a.png": MASK}
        | {"images/a_mask.png": MASK, "images/a_preview.jpg": PREVIEW},
    ),
    "faces with masks": (
        ["mask/c.jpg", "masks/a.jpg", "with_mask/b.jpg"],
        {"masks/a.xml": voc("a.jpg"), "xml/b.xml": voc("b.jpg"), "xml/c.xml": voc("c.jpg")},
    ),
    "a name that exists wins": (["far/away/a.jpg"], {"a.csv": table("a.jpg"), "a.png": None}),
    "a path from another machine": (
        ["set/cam2/a.jpg"],
        {"a.csv": table("D:\\old\\set\\cam2\\a.jpg"), "set/cam1/a.jpg": None},
    ),
    "a URL": (["downloads/a.jpg"], {"a.csv": table("s3://bucket/a.jpg")}),
    "a stale path beside the image": (
        ["day/a.jpg", "day/b.jpg"],
        {"day/a.xml": voc("D:\\raw\\a.jpg"), "day/b.xml": voc("b.jpg")},
    ),
    "a folder called ground": (
        ["images/aerial/a.jpg", "images/ground/a.jpg"],
        {"a.csv": table("images/aerial/a.jpg", "images/ground/a.jpg")},
    ),
    "photographs in a folder named like masks'": (["facemask/a.jpg"], {"a.csv": table("a.jpg")}),
    "such a folder, for YOLO": (["segmentation/a.jpg"], {"labels/a.txt": LINE}),
    "such a folder, with namesakes elsewhere": (
        ["facemask/train/a.jpg"],
        {"facemask/train/_annotations.coco.json": coco("a.jpg"), "helmet/train/a.jpg": None},
    ),
    "an exact path to thumbnails": (
        ["thumbnails/a.jpg"],
        {"a.csv": table("thumbnails/a.jpg"), "images/a.jpg": None},
    ),
    "unrelated test images": (
        ["images/a.jpg"],
        {"test_labels.csv": table("a.jpg"), "test_images/demo.jpg": None},
    ),
    "unrelated test images, for VOC": (
        ["raw/a.jpg"],
        {"test_labels/a.xml": voc("a.jpg"), "test_images/demo.jpg": None},
    ),
    "Ultralytics' runs": (
        ["images/a.jpg"],
        {"annotations/instances_val2017.json": coco("a.jpg"), "runs/detect/val/a.jpg": PREVIEW},
    ),
    "a folder with the file's name": (
        ["images/a.jpg"],
        {"cats.csv": table("a.jpg"), "cats/x.jpg": None},
    ),
    "versions": (["images_v1/a.jpg"], {"labels_v2/a.xml": voc("a.jpg")}),
    "versions of both": (["images_v2/a.jpg"], {"labels_v2/a.txt": LINE, "images_v1/a.jpg": None}),
    "a camera's colour images": (["cam1/rgb/a.jpg"], {"a.csv": table("/x/cam1/a.jpg")}),
    "a split beside the pool that it was resized from": (
        ["train/a.jpg"],
        {"train/a.xml": voc("a.jpg"), "images/a.jpg": None},
    ),
    "two parts, each with its annotations": (
        ["extra/a.jpg", "images/a.jpg"],
        {"extra/a.xml": voc("a.jpg"), "labels/a.xml": voc("a.jpg")},
    ),
    "folders with a word in common": (
        ["cam2_images/a.jpg"],
        {"cam2_labels/a.xml": voc("a.jpg"), "cam1_images/a.jpg": None},
    ),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_usual_layout_needs_no_flag(tmp_path, layout):
    photographs, files, *words = LAYOUTS[layout]
    packed, found = packed_from(tmp_path, dict.fromkeys(photographs) | files, *words)
    assert sorted(found) == photographs, packed.said


# The files, and the candidate that the error names.
REFUSED = {
    "only a mask": ({"a.xml": voc("a.jpg"), "masks/a.png": MASK}, "a.png is not used: it is taken"),
    "only a preview": ({"a.csv": table("a.jpg"), "previews/a.jpg": PREVIEW}, "previews/a.jpg"),
    "a mask by its path": ({"a.csv": table("masks/a.png"), "masks/a.png": MASK}, "for a mask"),
    "another camera": ({"a.csv": table("cam2/a.jpg"), "cam1/a.jpg": None}, "cam1/a.jpg"),
    "another machine's": ({"a.csv": table("/x/night/a.jpg"), "day/a.jpg": None}, "day/a.jpg"),
    "another split": ({"a.json": coco("val/1.jpg"), "train/1.jpg": None}, "train/1.jpg"),
    "the file's split": (
        {"val.json": coco("1.jpg"), "train/1.jpg": None, "val/2.jpg": None},
        "train/1.jpg",
    ),
    "the file's folder": ({"cam2/a.xml": voc("a.jpg"), "cam1/a.jpg": None}, "cam1/a.jpg"),
    "a folder that was passed over": (
        {f"labels/{s}.xml": voc(f"{s}.jpg") for s in "ab"}
        | dict.fromkeys(["images/a.jpg", "old/a.jpg", "old/b.jpg"]),
        "old/b.jpg",
    ),
    "two folders": ({"a.csv": table("a.jpg"), "images/a.jpg": None, "x/a.jpg": None}, "x/a.jpg"),
    "two names": ({"a.xml": voc("b.jpg"), "a.jpg": None, "b.jpg": None}, "or of a.jpg"),
    "a mask of another suffix": ({"a.csv": table("a.jpg"), "x/a.png": MASK}, "x/a.png"),
    "the folder's split": ({"val/a.xml": voc("a.jpg"), "train/a.jpg": None}, "train/a.jpg"),
    "out of the images' folder": (
        {f"labels/{s}.xml": voc(f"{s}.jpg") for s in "ab"}
        | dict.fromkeys(["images/a.jpg", "plots/b.jpg"]),
        "plots/b.jpg",
    ),
    "a colour camera": ({"a.csv": table("thermal/a.jpg"), "rgb/a.jpg": None}, "rgb/a.jpg"),
    "a thermal camera": ({"a.csv": table("rgb/a.jpg"), "thermal/a.jpg": None}, "thermal/a.jpg"),
    "KITTI's left": ({"a.csv": table("image_3/a.jpg"), "image_2/a.jpg": None}, "image_2/a.jpg"),
    "KITTI's right": ({"a.csv": table("image_2/a.jpg"), "image_3/a.jpg": None}, "image_3/a.jpg"),
    "a namesake among annotations, of a split's image": (
        {"annotations/r.json": coco("a.jpg"), "annotations/a.jpg": PREVIEW}
        | {"images/train/a.jpg": None},
        "annotations/a.jpg or ",
    ),
    "another video": ({"v2/a.xml": voc("a.jpg"), "v1/a.jpg": None}, "v1/a.jpg"),
    **{
        f"a namesake beside {folder}/{name}": (
            {f"{folder}/{name}": text, f"{folder}/a.jpg": PREVIEW, "images/a.jpg": None},
            f"{folder}/a.jpg or ",
        )
        for folder in ("output", "annotations")
        for name, text in (("r.json", coco("a.jpg")), ("a.xml", voc("a.jpg")), ("a.txt", LINE))
    },
    **{
        f"only {name}": ({"labels/a.xml": voc("a.jpg"), name: PREVIEW}, "taken for a preview")
        for name in ("runs/detect/exp/a.jpg", "with_boxes/a.jpg")
    },
    "one of the split's images is gone": (
        {"test.csv": table("a.jpg", "b.jpg"), "test/a.jpg": None, "images/b.jpg": None},
        "images/b.jpg",
    ),
    "the file's name": (
        {"day.csv": table("a.jpg"), "day/x.jpg": None, "night/a.jpg": None},
        "night/a.jpg",
    ),
    "two suffixes": ({"a.txt": LINE, "a.jpg": None, "a.png": None}, "a.jpg or "),
}


@pytest.mark.parametrize("case", REFUSED)
def test_any_other_file_is_refused_and_named(tmp_path, case):
    files, words = REFUSED[case]
    packed, found = packed_from(tmp_path, files)
    assert not found
    assert words in packed.said


def test_a_copy_beside_its_annotation_is_no_rival(tmp_path):
    files = dict.fromkeys(["output/a.jpg", "images/a.jpg"], photograph("a"))
    packed = pack_files(tmp_path, files | {"output/a.xml": voc("a.jpg")})
    assert [record["image/encoded"] for record in packed.records] == [[photograph("a")]]


def test_the_images_flag_settles_it(tmp_path):
    files = {"a.csv": table("/x/night/a.jpg"), "previews/a.jpg": None}
    packed = pack_files(tmp_path, files, "--images", tmp_path / "data/previews")
    assert packed.records[0]["image/encoded"] == [photograph("previews/a.jpg")]


def scattered(draw):
    """A set's files, and the photograph of each class. Each annotation has a class of its own."""
    format = draw.choice(["voc", "yolo", "csv", "coco"])
    parts = draw.choice(
        [[""], ["cam1", "cam2"], ["day", "night"], ["train", "val"], ["a/x", "b/x"]]
    )
    photos, notes = draw.choice(
        [
            ("{}", "{}"),
            ("images/{}", "labels/{}"),
            ("{}/JPEGImages", "{}/Annotations"),
            ("images/{}", "annotations/xmls/{}"),
            ("{}/imgs", "{}"),
        ]
    )
    suffix, prefix = draw.choice([".jpg", ".png"]), draw.choice(["", "/home/me/set/", "D:/"])
    stated, folder = draw.choice([suffix, suffix, ".jpg"]), draw.choice([photos, "{}"])
    files, meant, written = {}, [], []

    def path(pattern, part, name):
        return str(PurePosixPath("/", pattern.format(part), name)).lstrip("/")

    decoys = draw.sample(
        [
            *((f"{where}/{{}}", "{}.png", MASK) for where in ("masks", "annotations/trimaps")),
            *((f"{notes}/panoptic", "{}.png", MASK), (f"{photos}/gt", "{}.png", MASK)),
            *(("{}/PedMasks", "{}.jpg", MASK), (photos, "{}_mask.png", MASK)),
            *((f"{notes}/previews", "{}.jpg", PREVIEW), ("thumbnails/{}", "{}.jpg", PREVIEW)),
            *([(notes, "{}.png", MASK), ("extra/{}", "{}.png", MASK)] * (suffix == ".jpg")),
            ("old/{}", "{}" + suffix, None),
        ],
        draw.randint(0, 3),
    )
    for part in parts:
        for stem in "123":
            meant.append(own := path(photos, part, stem + suffix))
            if stem == "1" or draw.random() < 0.75:
                files[own] = None
            for pattern, name, kind in decoys:
                files.setdefault(path(pattern, part, name.format(stem)), kind)
            if stem != "1" and draw.random() < 0.2:
                written.append(None)  # It is not annotated, and so nobody's.
                continue
            written.append(prefix + path(folder, part, stem + stated))
            if format == "voc":
                files[path(notes, part, f"{stem}.xml")] = voc(stem + stated, len(meant) - 1)
            elif format == "yolo":
                files[path(notes, part, f"{stem}.txt")] = f"{len(meant) - 1}{LINE[1:]}"
    names = {str(n): name for n, name in enumerate(written) if name}
    if format in ("csv", "coco"):
        write = table if format == "csv" else coco
        files[f"set.{format.replace('coco', 'json')}"] = write(*names.values(), labels=[*names])
    return files, {label: meant[int(label)] for label in names}


def test_random_layouts_give_the_right_bytes_or_a_refusal(tmp_path):
    present = found_in_all = 0
    for seed in range(240, 360):
        files, meant = scattered(random.Random(seed))
        packed, found = packed_from(tmp_path / str(seed), files, "--on_bad_record", "skip")
        labelled = 0
        for record, name in zip(packed.records, found, strict=True):
            assert files[name] is None, (seed, name)
            for label in record.get("image/object/class/text", []):
                assert name == meant[label.decode()], (seed, files)
                labelled += 1
        assert labelled == len(meant) or "error" in packed.said, (seed, files)
        present += sum(files.get(name, MASK) is None for name in meant.values())
        found_in_all += labelled
    assert found_in_all > 0.9 * present  # Refusing everything would be safe, and of no use.
