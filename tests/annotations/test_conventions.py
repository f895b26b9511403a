"""Numbers in another convention are held to what the same file says elsewhere."""

import itertools
import shutil

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pycocotools import mask as coco_mask

from harness.annotations.conventions import goes_by_rows
from harness.annotations.formats.label_studio import read_brush
from harness.annotations.outlines import Runs, bounds_of
from tests.annotations.test_masks_and_keypoints import DRAWN, POINT, masks_of, runs
from tests.records.support import read_back
from tests.support import SHARED, needs_shared, run
from tests.tools.pack.support import (
    coco_of,
    cvat_of,
    label_studio_of,
    labelme_of,
    pack_files,
    region,
    voc_text,
    yolo_of,
)

CAT = ("cat", 10, 5, 40, 30)
CENTRED = "0 0.3125 0.4375 0.375 0.625"


def points_of(packed):
    """Each labelled keypoint's x and y, in pixels."""
    return [
        (round(x * record["image/width"][0], 2), round(y * record["image/height"][0], 2))
        for record in packed.records
        for x, y, seen in zip(
            *(record.get(POINT + key, []) for key in ("x", "y", "visibility")), strict=True
        )
        if seen
    ]


def crowds_of(packed):
    return [flag for record in packed.records for flag in record["image/object/is_crowd"]]


def shared_case(tmp_path, name, *words):
    folder = SHARED / "cases" / name
    files = {p.relative_to(folder): p.read_bytes() for p in folder.rglob("*") if p.is_file()}
    return pack_files(tmp_path, files, *words)


# The boxes, their keypoints, and words of the findings.
SHARED_CASES = {
    "misread-csv-quotes-swallow-a-row": ([], [], "line 3: a quote opens"),
    "misread-rle-row-major --masks": ([], [], "only if its runs are read by rows"),
    "misread-coco-keypoints-as-fractions --keypoints": (
        [("arrow", 8, 6, 28, 26)] * 2,
        [(16, 12), (24, 24)] * 2,
        "read as fractions",
    ),
    "misread-yolo-kpt-shape-without-visibility --keypoints": ([], [], "fit kpt_shape: [2, 3]"),
    "misread-cvat-ungrouped-box-and-skeleton --keypoints": (
        [("card", 5, 5, 45, 35)],
        [(10, 10), (40, 10), (40, 30)],
        "goes to the box of its class",
    ),
    "dropped-flat-skeleton-box --keypoints": (
        [("arrow", 10, 9, 40, 10), ("arrow", 10, 10, 40, 22)],
        [(10, 10), (40, 10), (10, 10), (40, 22)],
        "one pixel thick",
    ),
    "format-csv-box-in-one-cell": ([("object", 8, 6, 28, 26)], [], "could be two corners"),
    "refused-points-without-box --keypoints": ([], [], "put one object's points in one group"),
    "refused-label-studio-brush --masks": ([("disc", 8, 6, 28, 26)], [], ""),
}


@needs_shared
@pytest.mark.parametrize("case", SHARED_CASES)
def test_a_shared_case_gives_its_right_value(tmp_path, case):
    packed, (boxes, points, words) = shared_case(tmp_path, *case.split()), SHARED_CASES[case]
    assert (packed.boxes, points_of(packed)) == (boxes, points), packed.said
    assert words in packed.said
    if "brush" in case:
        assert [mask.sum() for mask in masks_of(packed)] == [308]


@needs_shared
@pytest.mark.tensorflow
def test_a_model_that_misses_cvats_brush_masks_is_scored_for_it(tmp_path, monkeypatch):
    shutil.copytree(SHARED / "cases/misread-cvat-brush-masks-as-crowds", tmp_path / "case")
    (tmp_path / "case").chmod(0o755)
    monkeypatch.chdir(tmp_path / "case")
    assert run("pack", "export", "--masks", "--out", "out/eval.record").code == 0
    assert read_back("out/eval.record")[1]["image/object/is_crowd"] == [0, 0]
    assert "0.2574" in run("eval", "--model", "model.onnx").out


def as_runs(pixels):
    return {"segmentation": {"size": [40, 80], "counts": runs(pixels.ravel())}}


def test_only_cvats_masks_lose_their_crowd_mark(tmp_path):
    mask, cvats = as_runs(DRAWN.T) | {"iscrowd": 1}, {"occluded": False}
    files = coco_of(
        mask | {"attributes": cvats},
        mask,
        mask | {"attributes": cvats | {"crowd": True}},
        {"iscrowd": 1, "attributes": cvats},
        {"ignore": 1},
    )
    packed = pack_files(tmp_path, files)
    assert crowds_of(packed) == [0, 1, 1, 1, 1]
    assert "4 of the 5 objects are marked as crowds" in packed.said


def disc(height, width, y, x, down, across):
    rows, columns = np.mgrid[:height, :width]
    return ((rows - y) / down) ** 2 + ((columns - x) / across) ** 2 <= 1


def test_runs_by_rows_are_told_from_runs_by_columns():
    random, found = np.random.default_rng(0), []
    for _ in range(300):
        size = random.integers(30, 200, 2).tolist()
        mask = disc(*size, *random.uniform(0, size), *random.uniform(1, np.divide(size, 2)))
        box = bounds_of(mask, (0, 0))
        right, wrong = Runs(runs(mask.T.ravel()), *size), Runs(runs(mask.ravel()), *size)
        assert right.bounds() == wrong._replace(corner=(0, 0)).bounds() == box
        assert not goes_by_rows(right, box)
        assert not goes_by_rows(right, None)
        found.append(goes_by_rows(wrong, box))
    assert sum(found) >= 295  # The rest fit their boxes either way.


@pytest.mark.parametrize("bbox", [[10, 5, 41, 31], [], "from the streaks"])
def test_runs_by_rows_are_refused_whatever_the_box(tmp_path, bbox):
    mask = np.zeros((40, 80), bool)
    mask[:, :70] = disc(40, 70, 20, 30, 15, 20)
    fields = as_runs(mask)
    if isinstance(bbox, str):
        bbox = coco_mask.toBbox(coco_mask.frPyObjects(fields["segmentation"], 40, 80)).tolist()
    packed = pack_files(tmp_path, coco_of(fields | {"bbox": bbox}), "--masks")
    assert not packed.records
    assert "read by rows" in packed.said


def brush(values):
    """Label Studio's stream: runs of equal values, and up to eight others at a time as they are."""
    bits = f"{len(values):032b}{7:05b}{2:04b}{3:04b}{7:04b}{15:04b}"
    groups = [list(group) for _, group in itertools.groupby(values)]
    for is_long, some in itertools.groupby(groups, lambda group: len(group) > 4):
        if is_long:
            bits += "".join(f"111{len(group) - 1:016b}{group[0]:08b}" for group in some)
            continue
        plain = [value for group in some for value in group]
        for part in (plain[n : n + 8] for n in range(0, len(plain), 8)):
            bits += f"000{len(part) - 1:03b}" + "".join(f"{value:08b}" for value in part)
    return [int(bits[n : n + 8].ljust(8, "0"), 2) for n in range(0, len(bits), 8)]


@given(st.lists(st.sampled_from([0, 0, 0, 40, 200, 255]), min_size=60, max_size=60))
def test_a_brush_is_its_alpha_channel(values):
    alpha = np.reshape(values, (3, 5, 4))[..., 3]
    assert np.array_equal(read_brush(brush(values), 3, 5).pixels(), alpha > alpha.max() / 2)


PAINTED = brush((DRAWN.ravel().repeat(4) * 255).tolist())
PERCENT = {"x": 12.5, "y": 12.5, "width": 37.5, "height": 62.5}


@pytest.mark.parametrize(
    "regions",
    [
        [region("brushlabels", "cat", format="rle", rle=PAINTED)],
        [region(k, n, {"id": "r"}, rle=PAINTED) for k, n in (("brush", ""), ("labels", "cat"))],
        [region("brushlabels", "cat", rle=PAINTED), region("rectanglelabels", "cat", **PERCENT)],
        [region("brushlabels", "cat", rle=rle) for rle in (PAINTED, brush([0] * 12800))],
    ],
)
def test_label_studios_brush_is_one_object(tmp_path, regions):
    packed = pack_files(tmp_path, label_studio_of(*regions), "--masks")
    assert packed.boxes == pack_files(tmp_path, {}).boxes == [CAT]
    assert np.array_equal(masks_of(packed), [DRAWN])


def table(header, *rows):
    return {"a.jpg": None, "a.csv": "\n".join([header, *(f"a.jpg,{row}" for row in rows)])}


def in_one_cell(*boxes, name="bbox"):
    return table(f"file,width,height,class,{name}", *(f'80,40,cat,"{box}"' for box in boxes))


def skeleton(*points, label="cat"):
    joints = "".join(f'<points label="{n}" points="{point}"/>' for n, point in enumerate(points))
    return f'<skeleton label="{label}">{joints}</skeleton>'


def cvat_box(left=10, right=40):
    return f'<box label="cat" xtl="{left}" ytl="5" xbr="{right}" ybr="30"/>'


def point(name, x, y, **more):
    return name, "point", [[x, y]], more


def pose(shape, *lines):
    return yolo_of("\n".join(lines), f"names: [cat]\nkpt_shape: {shape}")


HEAD, RECTANGLE = "file,class,xmin,ymin,xmax,ymax", ("cat", "rectangle", [[10, 5], [40, 30]])
WIDE, TWO = ("cat", 50, 5, 70, 30), [(20, 10), (30, 20)]
# What is packed with no flag: the boxes, and words of the findings.
BOXES = {
    "dittos in a last column": (
        table(f"{HEAD},a,b", *['cat,1,1,9,9,x,"'] * 2),
        [],
        "line 2: a quote opens",
    ),
    "dittos for a last class": (
        table("file,xmin,ymin,xmax,ymax,class", "1,1,9,9,cat", *['1,1,9,9,"'] * 2),
        [],
        "line 3: a quote opens",
    ),
    "dittos between tabs": (
        {
            k: v and v.replace(",", "\t")
            for k, v in table(f"{HEAD},a", *['c,1,1,9,9,"'] * 2).items()
        },
        [],
        "line 2: a quote opens",
    ),
    "two dittos in a row": (
        table("file,class,a,b,xmin,ymin,xmax,ymax,age", 'cat,",",1,1,9,9,20'),
        [],
        "join two of its cells",
    ),
    "one cell, which cannot be corners": (
        in_one_cell("[10, 5, 30, 25]", "(50 5 20 25)"),
        [CAT, WIDE],
        "cannot be two corners",
    ),
    "one cell, which fits only as corners": (
        in_one_cell("[[10, 5, 40, 30], [50, 5, 70, 30]]"),
        [("cat", 10, 5, 40, 30), WIDE],
        "read as two corners",
    ),
    "one cell, which is empty": (
        table("file,bbox_xywh", "[]", "10 5 30 25"),
        [("object", *CAT[1:])],
        "",
    ),
    "one cell, which may be either": (in_one_cell("[10, 5, 30, 25]"), [], "bbox_xyxy"),
    "one cell of fractions": (in_one_cell("[.5, .5, .2, .2]"), [], "bbox_cxcywh"),
    "one cell, named as sized": (in_one_cell("10;5;30;25", name="bbox_xywh"), [CAT], ""),
    "one cell, named as corners": (in_one_cell("10 5 40 30", name="bbox_xyxy"), [CAT], ""),
    "one cell, named as centred": (in_one_cell("25,17.5,30,25", name="bbox_cxcywh"), [CAT], ""),
    "one cell with keys": (in_one_cell("[{'x':10, 'y':5, 'width':30, 'height':25}]"), [CAT], ""),
    "one cell with other keys": (in_one_cell("{'y':5, 'x':10, 'h':25, 'w':30}"), [], "known order"),
    "one cell of five numbers": (in_one_cell("[50, 5, 20, 25, 1]"), [], "line 2: its box is"),
    "centres under x and y": (
        table("file,width,height,class,x,y,w,h", *["80,40,cat,70,20,18,10"] * 10),
        [],
        "may be its centre",
    ),
    "COCO's centre beside its outline": (
        coco_of({"bbox": [25, 17.5, 30, 25], "segmentation": [[10, 5, 40, 5, 20, 30]]}),
        [],
        "starts with its centre",
    ),
    "COCO's angle": (coco_of({"angle": 0}, {"angle": 0.4}), [], "unknown unit and pivot"),
    "COCO's empty bbox beside an outline": (
        coco_of({"bbox": [0, 0, 0, 0], "segmentation": [[10, 5, 40, 5, 20, 30]]}),
        [CAT],
        "",
    ),
    "a box and its outline, ungrouped": (
        labelme_of(RECTANGLE, ("cat", "polygon", [[11, 6], [39, 5], [20, 30]])),
        [CAT],
        "packed as one object",
    ),
    "a box and another class's outline": (
        labelme_of(RECTANGLE, ("dog", "polygon", [[10, 5], [40, 5], [20, 30]])),
        [CAT, ("dog", *CAT[1:])],
        "",
    ),
    "a box and its skeleton": (cvat_of(cvat_box() + skeleton("20,10", "30,20")), [CAT], ""),
    "points alone": (labelme_of(point("nose", 20, 10)), [], "or pass --keypoints"),
    "YOLO's pairs, undeclared": (
        yolo_of("\n".join(f"0 .75 .75 .125 .25 .7 .7 .8 .{n}" for n in (7, 75, 8))),
        [("cat", 55, 25, 65, 35)] * 3,
        "read as a box and keypoints",
    ),
    "small OBB at the centre": (
        yolo_of("0 .5 .5 .55 .5 .55 .55 .5 .55"),
        [("cat", 40, 20, 44, 22)],
        "note annotation-assumed line 1: this line is read as an outline, and",
    ),
    "Label Studio's bitmask": (
        label_studio_of(region("bitmasklabels", "cat", imageDataURL="data:")),
        [],
        "bitmask region",
    ),
    "a region with no type": (label_studio_of(region("", "", **PERCENT)), [], 'no "type"'),
    "LabelMe's cuboid": (labelme_of(RECTANGLE, ("cat", "cuboid", [])), [], "is not read"),
    "CVAT's cuboid": (cvat_of(f'{cvat_box()}<cuboid label="cat"/>'), [], "is not read"),
    "a spare column named box": (table(f"{HEAD},box", "cat,10,5,40,30,10"), [CAT], '"box" (1)'),
    "a damaged brush": (
        label_studio_of(region("brushlabels", "cat", rle=PAINTED[:-9])),
        [],
        "incomplete or damaged",
    ),
    "a brush of another size": (
        label_studio_of(region("brushlabels", "cat", rle=brush([255] * 16))),
        [],
        "has 4 pixels",
    ),
    "Open Images' names, as a spreadsheet saves them": (
        table("ImageID,LabelName,XMin,XMax,YMin,YMax", "/m/01,.125,.5,.125,.75")
        | {"class-descriptions-boxable.csv": b"/m/00;dog\r/m/01;cat"},
        [CAT],
        "",
    ),
    "Shift-JIS in a CSV": (
        {"写真.jpg": None, "a.csv": f"{HEAD}\n写真.jpg,ボルト,10,5,40,30".encode("cp932")},
        [("ボルト", *CAT[1:])],
        "read as cp932",
    ),
    "Shift-JIS in VOC": (
        {"a.jpg": None, "a.xml": voc_text("a.jpg", [("自転車と歩行者", *CAT[1:])]).encode("cp932")},
        [("自転車と歩行者", *CAT[1:])],
        "read as cp932",
    ),
}


@pytest.mark.parametrize("case", BOXES)
def test_boxes_are_right_or_refused(tmp_path, case):
    files, boxes, words = BOXES[case]
    packed = pack_files(tmp_path, files)
    assert packed.boxes == boxes, packed.said
    assert words in packed.said


# What is packed with --keypoints: the boxes, the points, and words of the findings.
POSES = {
    "fractions": (coco_of({"keypoints": [0.25, 0.25, 2, 0.375, 0.5, 2]}), [CAT], TWO, "fractions"),
    "fractions in one object": (
        coco_of(*({"keypoints": [x, y, 2]} for x, y in [*TWO, (0.25, 0.25)])),
        [],
        [],
        "are fractions, but its box is in pixels",
    ),
    "one object's point far from its box": (
        coco_of(*({"keypoints": [x, y, 1]} for x, y in [*TWO, (70, 10)])),
        [CAT] * 3,
        [*TWO, (70, 10)],
        "all lie away from its box",
    ),
    "fractions of the box": (
        coco_of({"bbox": [60, 5, 10, 10], "keypoints": [0.2, 0.9, 2]}),
        [],
        [],
        "another unit or order",
    ),
    "pixels in YOLO": (pose([1, 2], f"{CENTRED} 20 10"), [], [], "another unit or order"),
    "a point at the origin": (
        coco_of({"keypoints": [20, 10, 2, 0, 0, 2]}),
        [CAT],
        TWO[:1],
        "packed as unlabelled",
    ),
    "no bbox": (
        coco_of({"bbox": None, "keypoints": [20, 10, 2, 30, 20, 2, 0, 0, 0]}),
        [("cat", 20, 10, 30, 20)],
        TWO,
        "",
    ),
    "a column at the edge": (
        coco_of({"bbox": [0, 10, 0, 10], "keypoints": [0, 10, 2, 0, 20, 2]}),
        [("cat", 0, 10, 1, 20)],
        [(0, 10), (0, 20)],
        "one pixel thick",
    ),
    "a row in CVAT": (
        cvat_of(skeleton("20,10", "30,10")),
        [("cat", 20, 9, 30, 10)],
        [(20, 10), (30, 10)],
        "one pixel thick",
    ),
    "a row in YOLO": (
        pose([2, 2], "0 .5 .5 .5 0 .25 .5 .75 .5"),
        [("cat", 20, 19.92, 60, 20)],
        [(20, 20), (60, 20)],
        "one pixel thick",
    ),
    "triples as more pairs": (pose([3, 2], f"{CENTRED} .25 .25 2 .3 .5 1"), [], [], "[2, 3]"),
    "a pair too many": (pose([1, 2], f"{CENTRED} .25 .25 .3 .5"), [], [], "check kpt_shape"),
    "pairs, a confidence and a track": (
        pose([2, 2], f"{CENTRED} .25 .25 .375 .5 .9 2"),
        [CAT],
        TWO,
        "",
    ),
    "pairs, undeclared": (yolo_of(f"{CENTRED} .25 .25 .375 .5"), [CAT], TWO, "no kpt_shape"),
    "skeletons in boxes that overlap": (
        cvat_of(cvat_box() + cvat_box(15, 70) + skeleton("20,10", "30,20") + skeleton("60,9")),
        [CAT, ("cat", 15, 5, 70, 30)],
        [*TWO, (60, 9)],
        "",
    ),
    "a skeleton in two boxes": (
        cvat_of(cvat_box() + cvat_box(15) + skeleton("20,10", "30,20")),
        [],
        [],
        "exactly one object",
    ),
    "a skeleton away from the box": (
        cvat_of(cvat_box() + skeleton("50,5", "70,30")),
        [CAT, WIDE],
        [(50, 5), (70, 30)],
        "",
    ),
    "another class's skeleton": (
        cvat_of(cvat_box() + skeleton("20,10", "30,20", label="paw")),
        [CAT, ("paw", 20, 10, 30, 20)],
        TWO,
        "",
    ),
    "one shape of points": (
        cvat_of('<points label="dot" points="10,10;30,12;20,30"/>'),
        [("dot", 10, 10, 30, 30)],
        [(10, 10), (30, 12), (20, 30)],
        "the box around them",
    ),
    "groups of points": (
        labelme_of(*(point("dot", x + 40 * n, y, group_id=n) for n in (0, 1) for x, y in TWO)),
        [("dot", 20, 10, 30, 20), ("dot", 60, 10, 70, 20)],
        [*TWO, (60, 10), (70, 20)],
        "",
    ),
    "points of different names": (
        labelme_of(point("nose", 20, 10), point("tail", 30, 20)),
        [("object", 20, 10, 30, 20)],
        TWO,
        "",
    ),
    "a point just outside": (labelme_of(RECTANGLE, point("ear", 41, 10)), [CAT], [(41, 10)], ""),
    "a point far outside": (labelme_of(RECTANGLE, point("ear", 70, 10)), [], [], "lies in no box"),
}


@pytest.mark.parametrize("case", POSES)
def test_keypoints_are_right_or_refused(tmp_path, case):
    files, boxes, points, words = POSES[case]
    packed = pack_files(tmp_path, files, "--keypoints")
    assert (packed.boxes, points_of(packed)) == (boxes, points), packed.said
    assert words in packed.said
