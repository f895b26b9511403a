"""Whatever a file holds is used, or is named. A format that is not read is named too."""

import base64
import json
import math

import pytest

from harness.annotations.files import MAX_BYTES, MAX_DEPTH
from tests.support import run
from tests.tools.pack.support import (
    coco_of,
    cvat_of,
    label_studio_of,
    labelme_of,
    pack_files,
    photograph,
    put,
    region,
    voc_text,
    write_voc,
    yolo_of,
)

CAT, OBJECT, TURNED = ("cat", 10, 5, 40, 30), ("object", 10, 5, 40, 30), ("cat", 36, 5, 44, 35)
CENTRED = "0 0.3125 0.4375 0.375 0.625"
PERCENT = {"x": 12.5, "y": 12.5, "width": 37.5, "height": 62.5}
CVAT_BOX = '<box label="cat" xtl="10" ytl="5" xbr="40" ybr="30"'
RECTANGLE = ("cat", "rectangle", [[10, 5], [40, 30]])
KITTI = "cat 0 0 0 10 5 40 30 0 0 0 0 0 0 0"
VOC = voc_text("a.jpg", [CAT])


def table(header, *rows):
    return {"a.jpg": None, "a.csv": "\n".join([header, *(f"a.jpg,{row}" for row in rows)])}


def with_column(name, *values):
    header = f"filename,class,xmin,ymin,xmax,ymax,{name}"
    return table(header, *(f"cat,10,5,40,30,{value}" for value in values))


def voc_with(inside):
    return {"a.jpg": None, "a.xml": VOC.replace("</object>", f"{inside}</object>")}


def tasks(*versions):
    done = {"annotations": versions, "data": {"image": "a.jpg"}}
    return {"a.jpg": None, "a.json": [done, {"annotations": [], "data": {"image": "b.jpg"}}]}


# The files, the boxes that are packed, and the words of the findings.
CASES = {
    "Label Studio's notes beside YOLO text": (
        yolo_of(CENTRED) | {"notes.json": {"categories": [{"id": 0}], "info": {"year": 2023}}},
        [CAT],
        "",
    ),
    "a failed read names the other formats": (
        yolo_of(CENTRED) | {"notes.json": {"categories": [{"id": 0}] * 1000}},
        [],
        "choose with --source_format",
    ),
    "two YOLO sets in one folder": (
        {f"x/{name}": text for name, text in yolo_of(CENTRED).items()}
        | {f"y/{name}": text for name, text in yolo_of(CENTRED, "names: [dog]").items()},
        [],
        "its classes differ from those of",
    ),
    "two lists of classes": (yolo_of(CENTRED) | {"classes.txt": "dog"}, [CAT], "lists others"),
    "two that agree": (yolo_of(CENTRED) | {"classes.txt": "cat", "b.yaml": "a: ["}, [CAT], ""),
    "an outline in a set of poses": (
        yolo_of("0 .1 .1 .5 .1 .5 .5 .1 .5", "names: [cat]\nkpt_shape: [17, 3]"),
        [],
        "not the 51 for kpt_shape",
    ),
    "an image with two entries": (
        cvat_of(f'{CVAT_BOX}/></image><image name="a.jpg" width="80" height="40">{CVAT_BOX}/>'),
        [CAT, CAT],
        "gets the boxes of both",
    ),
    "CVAT's outside, in an image": (
        cvat_of(f'{CVAT_BOX}/>{CVAT_BOX} outside="1"/>'),
        [CAT],
        "marked as outside",
    ),
    "CVAT's tracks in a track": (
        {"a.xml": '<annotations><track label="cat"><track label="1"/></track></annotations>'},
        [],
        "points are tracks of their own",
    ),
    "VOC's XML attributes": (
        {"a.jpg": None, "a.xml": VOC.replace("<object>", '<object id="1" score="0.3">')},
        [CAT],
        "has a confidence",
    ),
    "COCO's rotation beside an outline": (
        coco_of({"attributes": {"rotation": 90}, "segmentation": [[10, 5, 40, 5, 40, 30]]}),
        [CAT],
        '"rotation" is ignored',
    ),
    "a KITTI class that ends in a number": (
        {"a.jpg": None, "a.txt": KITTI.replace("cat", "type 2")},
        [("type 2", *CAT[1:])],
        "",
    ),
    "corners under a CSV's w and h": (
        table("filename,width,height,class,xmin,ymin,w,h", "80,40,cat,30,20,70,35"),
        [],
        "may be its far corner",
    ),
    "a CSV in percent": (
        table("filename,xmin (%),ymin (%),xmax (%),ymax (%)", "10,5,40,30"),
        [],
        "is not in pixels",
    ),
    "a score in the class's field": (
        labelme_of(("0.9", *RECTANGLE[1:])),
        [("0.9", *CAT[1:])],
        "looks like a confidence",
    ),
    "one number spelled twice": (
        labelme_of(("1", *RECTANGLE[1:]), ("1.0", *RECTANGLE[1:])),
        [],
        "may be one class or two",
    ),
    "a task's id": (
        {"a.json": [{"id": 77, "annotations": [{"result": []}], "data": {}}]},
        [],
        "task 77: ",
    ),
    "VOC's other tags": (
        voc_with("<pose>Left</pose><part><a/></part>"),
        [CAT],
        '"pose" (1); "part"',
    ),
    "VOC's unclear flag": (voc_with("<difficult>2</difficult>"), [CAT], "neither true nor false"),
    "VOC's angle": (voc_with("<angle>30</angle>"), [], "unknown unit and pivot"),
    "roLabelImg": (
        {
            "a.jpg": None,
            "a.xml": "<annotation><object><type>robndbox</type><name>cat</name><robndbox>"
            f"<cx>40</cx><cy>20</cy><w>30</w><h>8</h><angle>{math.pi / 2}</angle>"
            "</robndbox></object></annotation>",
        },
        [TURNED],
        "is rotated",
    ),
    "CVAT's rotation in VOC": (
        voc_with(
            "<attributes><attribute><name>rotation</name><value>90</value></attribute></attributes>"
        ),
        [("cat", 12.5, 2.5, 37.5, 32.5)],
        "is rotated",
    ),
    "CVAT's rotation in COCO": (
        coco_of({"bbox": [25, 16, 30, 8], "attributes": {"rotation": 90, "colour": "red"}}),
        [TURNED],
        '"colour"',
    ),
    "COCO's score": (coco_of({"score": 0.4, "ignore": 1}), [CAT], "has a confidence"),
    "COCO's keypoints": (coco_of({"keypoints": [20, 20, 2]}), [CAT], "without --keypoints"),
    "COCO's bbox as an object": (
        coco_of({"bbox": {"x": 10, "y": 5, "width": 30, "height": 25}}),
        [CAT],
        "",
    ),
    "COCO with no bbox": (
        coco_of({"bbox": [], "segmentation": [[10, 5, 40, 5, 20, 30]]}),
        [CAT],
        "gets the box around it",
    ),
    "COCO's corners, by area": (
        coco_of({"bbox": [10, 5, 40, 30], "area": 750}),
        [CAT],
        "read as [xmin",
    ),
    "COCO's corners, by outline": (
        coco_of({"bbox": [10, 5, 40, 30], "segmentation": [[10, 5, 40, 5, 20, 30]]}),
        [CAT],
        "read as [xmin",
    ),
    "COCO's corners, by fit": (
        coco_of({"bbox": [30, 5, 70, 30]}),
        [],
        "may hold [xmin",
    ),
    "COCO's sides that could be corners": (coco_of({"area": 750}), [CAT], ""),
    "COCO's bbox apart from its outline": (
        coco_of({"segmentation": [[0, 0, 20, 0, 20, 15]]}),
        [CAT],
        "is not the box around",
    ),
    "COCO with no class": (coco_of({"category_id": None}, categories=[]), [OBJECT], "as one"),
    "COCO with a class missing": (coco_of({}, {"category_id": None}), [], "this box has no class"),
    "COCO's large id": (
        coco_of({}, categories=[{"id": 1, "name": "cat"}, {"id": 10**6, "name": "ant"}]),
        [CAT],
        "numbered again",
    ),
    "a placeholder class": (
        coco_of({}, categories=[{"id": 1, "name": "background"}]),
        [("background", *CAT[1:])],
        "looks like a placeholder",
    ),
    "YOLO's confidence": (yolo_of(f"{CENTRED} 0.9"), [CAT], "has a confidence"),
    "YOLO's track id": (yolo_of(f"{CENTRED} 17"), [CAT], '"track id or angle"'),
    "YOLO's confidence and track id": (yolo_of(f"{CENTRED} 0.9 1"), [CAT], "not as a triangle"),
    "a YOLO triangle among outlines": (
        yolo_of("0 .125 .125 .5 .2 .3 .75\n0 .125 .5 .5 .5 .25 1"),
        [CAT, ("cat", 10, 20, 40, 40)],
        "read as an outline",
    ),
    "YOLO's keypoints, undeclared": (yolo_of(f"{CENTRED} .2 .2 2 0 0 0"), [CAT], "no kpt_shape"),
    "YOLO's keypoints or outline": (
        yolo_of("0 .5 .5 .25 .25 .45 .45 .5 .55"),
        [("cat", 20, 10, 40, 22)],
        "would fit a box and keypoints",
    ),
    "YOLO's nc": (yolo_of(CENTRED, "nc: 1\nnames: [cat, dog]"), [CAT], "nc is 1"),
    "YOLO's name twice": (yolo_of(CENTRED, "names: [cat, dog, cat]"), [CAT], "classes 0 and 2"),
    "YOLO's numbered names": (
        {"a.jpg": None, "a.txt": CENTRED, "classes.txt": "1: dog\n0: cat"},
        [CAT],
        "a class's number",
    ),
    "YOLO's names that start with numbers": (
        {"a.jpg": None, "a.txt": CENTRED, "classes.txt": "0 stars\n1 stars"},
        [("0 stars", *CAT[1:])],
        "",
    ),
    "YOLO's names on one line": (
        {"a.jpg": None, "a.txt": CENTRED, "classes.txt": "cat,dog"},
        [("cat,dog", *CAT[1:])],
        '"cat,dog" is read as one class',
    ),
    "the same, with a box of the second": (
        {"a.jpg": None, "a.txt": f"1{CENTRED[1:]}", "classes.txt": "cat; dog"},
        [],
        '"cat; dog" is read as one class',
    ),
    "the same in one pair of quotes": (
        yolo_of(CENTRED, 'names: ["cat, dog"]'),
        [("cat, dog", *CAT[1:])],
        '"cat, dog" is read as one class',
    ),
    "a comma in one of several names": (yolo_of(CENTRED, 'names: [cat, "dog, wild"]'), [CAT], ""),
    "two images for one YOLO file": (yolo_of(CENTRED) | {"a.png": None}, [], "could be"),
    "a spare column": (with_column("weather", "rain"), [CAT], '"weather" (1)'),
    "an angle column": (with_column("angle", "30"), [], "unknown unit and pivot"),
    "a note of two lines": (with_column("notes", '"one,\ntwo"', ""), [CAT] * 2, '"notes"'),
    "an open quote": (with_column("notes", "", '"check', ""), [], "line 3: a quote opens"),
    "a ditto mark": (
        table("filename,class,xmin,ymin,xmax,ymax", "cat,10,5,40,30", '",1,1,9,9', '",2,2,9,9'),
        [],
        "line 3: a quote opens",
    ),
    "a quoted ditto mark": (
        table("filename,class,xmin,ymin,xmax,ymax", "cat,10,5,40,30", '"""",1,1,9,9'),
        [],
        "line 3: its class is the ditto mark",
    ),
    "a score and no class": (
        table("image,xmin,ymin,xmax,ymax,p", "10,5,40,30,0.9"),
        [OBJECT],
        '"p" (1)',
    ),
    "a column taken for the class": (
        table("image,xmin,ymin,xmax,ymax,species,conf", "10,5,40,30,cat,1"),
        [CAT],
        '"species" is read as the class',
    ),
    "two columns that may be the class": (
        table("image,xmin,ymin,xmax,ymax,species,site", "10,5,40,30,cat,barn"),
        [],
        "unless: species, site",
    ),
    "x, y, w and h": (table("image,label,x,y,w,h", "cat,10,5,30,25"), [CAT], "top left corner"),
    "a centre": (table("image,label,cx,cy,width,height", "cat,25,17.5,30,25"), [CAT], "the box's"),
    "x0 to y1": (table("image,label,x0,y0,x1,y1", "cat,10,5,40,30"), [CAT], ""),
    "four corners": (
        table("image,label,x1,y1,x2,y2,x3,y3,x4,y4", "cat,20,5,40,9,30,30,10,20"),
        [CAT],
        "the box around it",
    ),
    "rows in quotes": (
        {"a.jpg": None, "a.csv": '"file,class,xmin,ymin,xmax,ymax"\n"a.jpg,""cat"",10,5,40,30"'},
        [CAT],
        "quotes around each whole row",
    ),
    "Open Images": (
        table("ImageID,LabelName,Confidence,XMin,XMax,YMin,YMax", "/m/01,1,.125,.5,.125,.75")
        | {"class-descriptions.csv": "/m/00,dog\n/m/01,cat"},
        [CAT],
        "read as fractions",
    ),
    "CVAT's attributes": (
        cvat_of(
            f'{CVAT_BOX} occluded="1"><attribute name="age">2</attribute></box><tag label="x"/>'
        ),
        [CAT],
        '"occluded" (1); "age" (1); "tag" (1)',
    ),
    "CVAT's line": (cvat_of(f'{CVAT_BOX}/><polyline label="x"/>'), [CAT], "<polyline> is left out"),
    "CVAT's ellipse": (
        cvat_of('<ellipse label="cat" cx="40" cy="20" rx="15" ry="4" rotation="90"/>'),
        [TURNED],
        "the box around it",
    ),
    "CVAT's video": (
        {
            "frame_000003.jpg": None,
            "a.xml": f'<annotations><track label="cat">{CVAT_BOX} frame="3" outside="0"/>'
            f'{CVAT_BOX} frame="4" outside="1"/></track></annotations>',
        },
        [CAT],
        "",
    ),
    "LabelMe's line and __ignore__": (
        labelme_of(RECTANGLE, ("x", "line", []), ("__ignore__", "polygon", [])),
        [CAT],
        '"line" shape is left out',
    ),
    "LabelMe's circle": (
        labelme_of(("cat", "circle", [[20, 20], [23, 24]], {"flags": {"old": True}})),
        [("cat", 15, 15, 25, 25)],
        '"old"',
    ),
    "LabelMe's group": (
        labelme_of(
            ("cat", "polygon", [[10, 5], [20, 5], [10, 9]], {"group_id": 0}),
            ("cat", "polygon", [[40, 30], [30, 30], [40, 20]], {"group_id": 0}),
        ),
        [CAT],
        "as one object",
    ),
    "LabelMe's own copy of the image": (
        {
            "a.json": labelme_of(RECTANGLE, imageData=base64.b64encode(photograph("a")).decode())[
                "a.json"
            ]
        },
        [CAT],
        "",
    ),
    "Label Studio turns about a corner": (
        label_studio_of(
            region("rectanglelabels", "cat", x=55, y=12.5, width=37.5, height=20, rotation=90)
        ),
        [TURNED],
        "is rotated",
    ),
    "Label Studio's class apart from its shape": (
        label_studio_of(
            region("rectangle", "", {"id": "r"}, **PERCENT),
            region("labels", "cat", {"id": "r"}, **PERCENT),
            region("choices", "old", {"id": "r"}),
            region("vectorlabels", "dog", vertices=[]),
        ),
        [CAT],
        "vector region is left out",
    ),
    "Label Studio's upload": (
        {"my cat.jpg": None}
        | label_studio_of(
            region("rectanglelabels", "cat", **PERCENT), image="/data/upload/1/0f6142fb-my_cat.jpg"
        ),
        [CAT],
        "before it was uploaded",
    ),
    "Label Studio's versions": (
        tasks(
            {"result": [region("rectanglelabels", "cat", **PERCENT)], "updated_at": "2024-02"},
            {"result": [region("rectanglelabels", "dog", **PERCENT)], "updated_at": "2024-01"},
            {"result": [], "updated_at": "2024-03", "was_cancelled": True},
        ),
        [CAT],
        "earlier annotation is left out",
    ),
    "a comment above JSON": (
        {"a.jpg": None, "a.json": "// mine\n" + json.dumps(labelme_of(RECTANGLE)["a.json"])},
        [],
        "line 1: not valid JSON",
    ),
    "an impossible size": (labelme_of(RECTANGLE, imageWidth=1e308), [], "no image is 1e+308 x"),
    "KITTI's own folders": (
        {
            "training/image_2/a.jpg": None,
            "training/image_3/a.jpg": "the other camera",
            "testing/image_2/a.jpg": "another scene",
            "training/calib/a.txt": "P0: 1 0 0 0 0 1 0 0 0 0 1 0",
            "training/label_2/a.txt": f"{KITTI} 0.5\n{KITTI.replace('cat', 'DontCare')}",
        },
        [CAT],
        "DontCare region is left out",
    ),
    "KITTI's short line": (
        {"a.jpg": None, "a.txt": f"{KITTI}\n{KITTI[:-2]}"},
        [],
        "line 2: it has 13",
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_it_is_used_or_named(tmp_path, case):
    files, boxes, words = CASES[case]
    packed = pack_files(tmp_path, files)
    assert packed.boxes == boxes, packed.said
    assert words in packed.said if words else not packed.said


def test_a_group_keeps_the_flags_of_every_shape(tmp_path):
    part = ("cat", "polygon", [[1, 1], [9, 1], [9, 9]])
    files = labelme_of((*part, {"group_id": 1}), (*part, {"group_id": 1, "iscrowd": True}))
    assert pack_files(tmp_path, files).records[0]["image/object/is_crowd"] == [1]


def test_flags_in_other_languages(tmp_path):
    [record] = pack_files(tmp_path, with_column("difficult", "WAHR", "faux", "x", "")).records
    assert record["image/object/difficult"] == [1, 0, 1, 0]


@pytest.mark.parametrize("first", ["pets", "cat", "_background_"])
def test_a_first_category_that_is_no_class_is_left_out(tmp_path, first):
    parent = "animal" if first == "_background_" else first
    categories = [{"id": 0, "name": first}, {"id": 1, "name": "cat", "supercategory": parent}]
    packed = pack_files(tmp_path, coco_of({}, categories=categories))
    assert packed.result["classes"] == {"cat": 1}
    assert packed.records[0]["image/object/class/label"] == [1]
    assert "is not a class" in packed.said


@pytest.mark.parametrize(
    ("files", "name"),
    [
        (coco_of({}), "cat"),
        (table("image,xmin,ymin,xmax,ymax", "10,5,40,30"), "lynx"),
        ({"a.jpg": None, "a.txt": CENTRED, "classes.txt": "0 cat"}, "0 cat"),
        (
            table("image,label,xmin,ymin,xmax,ymax", "/m/01,1,1,9,9") | {"classes.csv": "/m/01,a"},
            "/m/01",
        ),
    ],
)
def test_a_label_map_that_exists_is_followed(tmp_path, files, name):
    put(tmp_path / "out/label_map.pbtxt", f'item {{ id: 2 name: "{name}" }}')
    assert pack_files(tmp_path, files).records[0]["image/object/class/label"] == [2]


def test_one_splits_folder_finds_the_data_yaml_above_it(tmp_path):
    files = {"train/images/a.jpg": None, "train/labels/a.txt": f"{CENTRED} .2 .2 .3 .3"}
    files["data.yaml"] = "names: [cat]\nkpt_shape: [2, 2]"
    assert pack_files(tmp_path, files, source="train").boxes == [CAT]


def test_the_summary_has_what_was_read_and_left_out(tmp_path):
    write_voc(tmp_path)
    put(tmp_path / "JPEGImages/d.jpg", photograph("d"))
    put(tmp_path / "Annotations/c.xml", voc_text("c.jpg", [("cat", 5, 5, 5, 9)]))
    outcome = run("pack", tmp_path, "--out", tmp_path / "a.record", "--split", "train")
    assert "Reading 2 images from Pascal VOC, with 3 boxes." in outcome.err
    assert "Left out 1 empty box, 1 unannotated image, 1 out-of-split image." in outcome.out
    assert ["2", "chien", "âgé", "1"] in [line.split() for line in outcome.out.splitlines()]


FOREIGN = {
    "CreateML": (
        "a.json",
        [{"image": "a.jpg", "annotations": [{"label": "a", "coordinates": {}}]}],
    ),
    "Supervisely": ("a.jpg.json", {"size": {}, "objects": [{"classTitle": "cat"}]}),
    "VoTT": ("a-asset.json", {"asset": {"name": "a.jpg"}, "regions": []}),
    "(VIA) JSON": ("a.json", {"a.jpg9": {"regions": [{"shape_attributes": {}}]}}),
    "(VIA) CSV": ("a.csv", "filename,file_size,region_shape_attributes\na.jpg,9,{}"),
    "JSON-MIN": ("a.json", [{"label": [{"original_width": 80}], "annotation_id": 1}]),
    "Label Studio's CSV": ("a.csv", "annotation_id,id,image,label,lead_time\n1,1,a.jpg,[],2"),
    "Datumaro": ("a.json", {"info": {}, "items": [{"annotations": [{"label_id": 0}]}]}),
    "Labelbox": ("a.ndjson", {"data_row": {}}),
    "SageMaker": ("a.manifest", {"source-ref": "a.jpg"}),
    "results format": ("a.json", [{"image_id": 1, "category_id": 1, "score": 0.5}]),
    "dlib": ("a.xml", "<dataset><images><image file='a.jpg'/></images></dataset>"),
    "LabelMe web": ("a.xml", "<annotation><object><polygon><pt><x>1</x></pt></polygon></object>"),
    "AutoML": ("a.csv", "TRAIN,gs://b/a.jpg,cat,0.1,0.1,,,0.5,0.6,,"),
    "makesense": ("a.csv", "cat,10,5,30,25,a.jpg,80,40"),
    "keras-retinanet": ("a.csv", "a.jpg,10,5,40,30,cat"),
    "keras-yolo3": ("_annotations.txt", "a.jpg 10,5,40,30,0"),
    "DOTA": ("a.txt", "imagesource:GoogleEarth\ngsd:0.1\n10 5 40 5 40 30 10 30 small-vehicle 0"),
    "OIDv4": ("Label/a.txt", "Traffic light 10.5 5 40 30"),
    "tracking": ("0000.txt", f"0 1 {KITTI}"),
    "VisDrone": ("a.txt", "10,5,30,25,1,4,0,0"),
}


@pytest.mark.parametrize("title", FOREIGN)
def test_another_format_is_refused_by_name(tmp_path, title):
    name, content = FOREIGN[title]
    for source in ("", name):
        [finding] = pack_files(tmp_path, {"a.jpg": None, name: content}, source=source).result[
            "findings"
        ]
        assert (finding["code"], finding["file"]) == (
            "source-not-recognized",
            str(tmp_path / "data" / name),
        )
        assert title in finding["message"]


@pytest.mark.parametrize("title", ["AutoML", "makesense", "keras-retinanet"])
def test_the_header_that_is_advised_works(tmp_path, title):
    name, row = FOREIGN[title]
    [finding] = pack_files(tmp_path, {"a.jpg": None, name: row}).result["findings"]
    header = finding["details"][0].partition("columns: ")[2].lstrip('"').partition('"')[0]
    [box] = pack_files(tmp_path, {name: f"{header}\n{row}"}).boxes
    assert box == (("cat", 8, 4, 40, 24) if title == "AutoML" else CAT)


def test_a_folder_with_no_annotations_lists_what_it_has(tmp_path):
    said = pack_files(tmp_path, {"a.jpg": None, "b.png": None, "boxes.xlsx": "PK"}).said
    assert all(words in said for words in ("2 images (", "1 .xlsx file (", "boxes.xlsx"))


@pytest.mark.parametrize("depth", [MAX_DEPTH + 1, 100_000])
@pytest.mark.parametrize(
    ("name", "start", "opener", "closer", "end"),
    [
        ("a.json", '{"images": [], "info": ', "[", "]", "}"),
        ("a.xml", "<annotation>", "<a>", "</a>", "</annotation>"),
        ("data.yaml", "names: ", "[", "]", ""),
    ],
)
def test_deep_nesting_is_refused(tmp_path, depth, name, start, opener, closer, end):
    packed = pack_files(
        tmp_path, {name: start + opener * depth + closer * depth + end}, source=name
    )
    assert "annotation-too-large" in packed.said


def test_a_file_past_the_limit_is_refused_unread(tmp_path):
    with open(put(tmp_path / "data/a.json", json.dumps(coco_of()["a.json"])), "ab") as file:
        file.truncate(MAX_BYTES + 2**20)  # which takes no room on the disk
    assert "it has 2,049 MB, and the limit is 2,048 MB" in pack_files(tmp_path, {}).said
