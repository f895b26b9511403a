import base64
import io

import numpy as np
import pytest
from PIL import Image
from pycocotools import mask as coco_mask

import harness
from harness.config.label_map import read_label_map
from tests.annotations.writers import WITH_OUTLINES, WRITERS, Picture
from tests.records.support import picture
from tests.support import encode
from tests.tools.pack.support import (
    coco_of,
    cvat_of,
    label_studio_of,
    labelme_of,
    pack_files,
    put,
    region,
    yolo_of,
)

MASK, POINT = "image/object/mask", "image/object/keypoint/"
CORNER = [(10, 5), (40, 5), (40, 10), (20, 10), (20, 30), (10, 30)]  # an L, upside down
DRAWN = np.zeros((40, 80), bool)
DRAWN[5:10, 10:40] = DRAWN[5:30, 10:20] = True
FLAT = [value for point in CORNER for value in point]


def masks_of(packed):
    assert packed.records, packed.said
    return [np.asarray(Image.open(io.BytesIO(png))) > 0 for png in packed.records[0][MASK]]


def runs(pixels):
    edges = np.flatnonzero(np.diff(pixels, prepend=False))
    return np.diff([0, *edges, len(pixels)]).tolist()


@pytest.mark.parametrize("format", WITH_OUTLINES)
def test_a_polygon_becomes_its_pixels_and_only_when_asked(tmp_path, format):
    objects = [("cat", CORNER), ("dog", [(x + 40, y) for x, y in CORNER])]
    WRITERS[format](tmp_path / "data", [Picture("a", 80, 40, objects)], outlines=True)
    [plain] = pack_files(tmp_path, {"images/a.jpg": None}).records
    packed = pack_files(tmp_path, {}, "--masks")
    assert np.array_equal(masks_of(packed), [DRAWN, np.roll(DRAWN, 40, 1)])
    assert {key: value for key, value in packed.records[0].items() if key != MASK} == plain
    assert harness.scan(tmp_path / "out/a.record", tmp_path / "out/label_map.pbtxt").findings == []


PATCH = DRAWN[5:30, 10:40]
COMPRESSED = coco_mask.encode(np.asfortranarray(DRAWN, np.uint8))["counts"].decode()
PNG = base64.b64encode(encode(Image.fromarray(PATCH.astype(np.uint8)))).decode()
SHAPES = {
    "COCO's runs": coco_of({"segmentation": {"size": [40, 80], "counts": runs(DRAWN.T.ravel())}}),
    "COCO's compressed runs": coco_of(
        {"bbox": [], "segmentation": {"size": [40, 80], "counts": COMPRESSED}}
    ),
    "COCO's two polygons": coco_of(
        {"segmentation": [[10, 5, 40, 5, 40, 10, 10, 10], [10, 5, 20, 5, 20, 30, 10, 30]]}
    ),
    "CVAT's runs": cvat_of(
        f'<mask label="cat" rle="{str(runs(PATCH.ravel()))[1:-1]}" '
        'left="10" top="5" width="30" height="25"/>'
    ),
    "CVAT's box and polygon in a group": cvat_of(
        '<box label="cat" xtl="10" ytl="5" xbr="40" ybr="30" group_id="1"/>'
        f'<polygon label="cat" points="{";".join(f"{x},{y}" for x, y in CORNER)}" group_id="1"/>'
    ),
    "LabelMe's mask": labelme_of(("cat", "mask", [[10, 5], [39, 29]], {"mask": PNG})),
}


@pytest.mark.parametrize("shape", SHAPES)
def test_other_shapes_and_a_resized_image(tmp_path, shape):
    packed = pack_files(tmp_path, SHAPES[shape], "--masks")
    assert np.array_equal(masks_of(packed), [DRAWN])
    assert packed.boxes == [("cat", 10, 5, 40, 30)]
    if "LabelMe" not in shape:  # whose file here gives no size
        packed = pack_files(tmp_path, {"a.jpg": encode(picture(160, 80), "JPEG")}, "--masks")
        assert np.array_equal(masks_of(packed), [DRAWN.repeat(2, 0).repeat(2, 1)])


def test_workers_draw_the_same_masks(tmp_path):
    packed = pack_files(tmp_path, coco_of({"segmentation": [FLAT]}), "--masks", "--workers", 2)
    assert np.array_equal(masks_of(packed), [DRAWN])


def test_a_rotated_box_turns_clockwise(tmp_path):
    files = cvat_of('<box label="cat" xtl="25" ytl="18" xbr="55" ybr="22" rotation="45"/>')
    [mask] = masks_of(pack_files(tmp_path, files, "--masks"))
    assert (mask[28, 48], mask[12, 48]) == (True, False)


def test_a_polygon_thinner_than_a_pixel_keeps_one(tmp_path):
    files = labelme_of(("cat", "polygon", [[10.1, 5.1], [10.3, 5.1], [10.3, 5.3]]))
    assert np.argwhere(masks_of(pack_files(tmp_path, files, "--masks"))[0]).tolist() == [[5, 10]]


@pytest.mark.parametrize(
    ("segmentation", "words"),
    [
        ([], "has only a box"),
        ([FLAT[:-1]], "odd count"),
        ([[value + 40 * (n % 2 == 0) for n, value in enumerate(FLAT)]], "outside its box"),
        ([[0, 0, 1e9, 0, 1e9, 1e9]], "far outside"),
        ({"size": [80, 40], "counts": COMPRESSED}, "is 40 x 80 pixels, and the image is 80 x 40"),
        ({"size": [40, 80], "counts": COMPRESSED[:-3]}, "do not fill"),
        ({"size": [40, 80], "counts": "not runs"}, "not compressed"),
        ({"size": [40, 80], "counts": [3200]}, "covers none"),
        ({"size": [10**6, 10**6], "counts": [10**12]}, "cannot be"),
    ],
)
def test_a_bad_outline_is_named_and_matters_only_to_masks(tmp_path, segmentation, words):
    files = coco_of({"segmentation": [FLAT]}, {"segmentation": segmentation})
    packed = pack_files(tmp_path, files, "--masks")
    assert not packed.records
    assert words in packed.said
    assert len(pack_files(tmp_path, files).boxes) == 2


@pytest.mark.parametrize("flag", ["--masks", "--keypoints"])
def test_a_flag_with_nothing_to_pack_is_refused(tmp_path, flag):
    assert f"{flag} was given, but no object has" in pack_files(tmp_path, coco_of({}), flag).said


NAMES = ["nose", "tail", "paw"]
JOINTS = "".join(f"<label><name>{name}</name><parent>cat</parent></label>" for name in NAMES)
BOX, YOLO = ("cat", "rectangle", [[10, 5], [40, 30]]), "0 0.3125 0.4375 0.375 0.625"
# The nose is at x 20, y 10, and the tail, hidden where the format can say so, at x 30, y 20.
POSES = {
    "COCO": coco_of(
        {"keypoints": [20, 10, 2, 30, 20, 1, 0, 0, 0]},
        categories=[{"id": 1, "name": "cat", "keypoints": NAMES}],
    ),
    "YOLO": yolo_of(
        f"{YOLO} .25 .25 2 .375 .5 1 0 0 0",
        f"names: [cat]\nkpt_shape: [3, 3]\nkpt_names:\n  0: {NAMES}",
    ),
    "CVAT": cvat_of(
        '<box label="cat" xtl="10" ytl="5" xbr="40" ybr="30" group_id="2"/>'
        '<skeleton label="cat" group_id="2"><points label="tail" points="30,20" occluded="1"/>'
        '<points label="nose" points="20,10"/>'
        '<points label="paw" points="9,9" outside="1"/></skeleton>',
        JOINTS,
    ),
    "LabelMe by group": labelme_of(
        (*BOX, {"group_id": 1}),
        ("nose", "point", [[20, 10]], {"group_id": 1}),
        ("tail", "point", [[30, 20]], {"group_id": 1}),
    ),
    "LabelMe by position": labelme_of(
        BOX, ("nose", "point", [[20, 10]]), ("tail", "point", [[30, 20]])
    ),
    "Label Studio": label_studio_of(
        region("keypointlabels", "nose", {"parentID": "r"}, x=25, y=25, width=0.5),
        region("keypointlabels", "tail", {"parentID": "r"}, x=37.5, y=50, width=0.5),
        region("rectanglelabels", "cat", {"id": "r"}, x=12.5, y=12.5, width=37.5, height=62.5),
    ),
}


def keypoints_of(packed):
    assert packed.records, packed.said
    return [packed.records[0][POINT + key] for key in ("x", "y", "visibility")]


@pytest.mark.parametrize("source", POSES)
def test_keypoints_reach_the_records_and_the_label_map(tmp_path, source):
    packed = pack_files(tmp_path, POSES[source], "--keypoints")
    count, tail = (2, 2) if source.startswith("Label") else (3, 1)
    expected = [[0.25, 0.375, 0], [0.25, 0.5, 0], [2, tail, 0]]
    assert keypoints_of(packed) == [values[:count] for values in expected]
    assert (packed.boxes, packed.result["num_keypoints"]) == ([("cat", 10, 5, 40, 30)], count)
    label_map = read_label_map(tmp_path / "out/label_map.pbtxt")[0]
    assert label_map.keypoints == {1: list(enumerate(NAMES[:count]))}
    plain = pack_files(tmp_path, {})
    assert not any(key.startswith(POINT) for key in plain.records[0])
    assert "without --keypoints" in plain.said


def test_classes_share_one_range_and_cocos_area_is_kept(tmp_path):
    categories = [
        {"id": 1, "name": "cat", "keypoints": ["nose"]},
        {"id": 2, "name": "box"},
        {"id": 3, "name": "dog", "keypoints": ["nose", "tail"]},
    ]
    dog = {"category_id": 3, "keypoints": [20, 10, 2, 90, 20, 2], "area": 300}
    packed = pack_files(
        tmp_path, coco_of(dog, {"category_id": 2}, categories=categories), "--keypoints"
    )
    assert keypoints_of(packed)[2] == [0, 2, 0, 0, 0, 0]
    assert packed.records[0]["image/object/area"] == [300, 0]
    assert '"tail" (x 90, y 20) lies off the image' in packed.said


def test_a_label_maps_keypoints_are_followed(tmp_path):
    points = 'keypoints { id: 3 label: "nose" } keypoints { id: 1 label: "tail" }'
    path = put(tmp_path / "out/label_map.pbtxt", f'item {{ id: 1 name: "cat" {points} }}')
    assert keypoints_of(pack_files(tmp_path, POSES["COCO"], "--keypoints"))[0] == [
        0,
        0.375,
        0,
        0.25,
    ]
    unnamed = yolo_of(f"{YOLO} .25 .25 0 0", "names: [cat]\nkpt_shape: [2, 2]")
    packed = pack_files(tmp_path, unnamed, "--keypoints", source="data.yaml")
    assert keypoints_of(packed)[2] == [0, 2, 0, 0]
    put(path, 'item { id: 1 name: "cat" }')
    assert 'gives "cat" no keypoint "nose"' in pack_files(tmp_path, {}, "--keypoints").said


@pytest.mark.parametrize(
    ("files", "words"),
    [
        (coco_of({"keypoints": [20, 9, 2]}, {"keypoints": [1, 1]}), "holds 2 numbers"),
        (coco_of({"keypoints": [20, 9, 2]}, {"keypoints": [1, 1, 0.7]}), "not 0, 1 or 2"),
        (
            yolo_of(f"{YOLO} .2 .2 .3 .3\n{YOLO} .2 .2", "names: [cat]\nkpt_shape: [2, 2]"),
            "not the 4",
        ),
        (labelme_of(BOX, *[("eye", "point", [[20, 10]])] * 2), '2 keypoints named "eye"'),
        (labelme_of(BOX, BOX, ("eye", "point", [[20, 10]])), "exactly one object"),
    ],
)
def test_a_bad_keypoint_is_named(tmp_path, files, words):
    packed = pack_files(tmp_path, files, "--keypoints")
    assert not packed.records
    assert words in packed.said
