"""Masks that are image files, beside boxes or on their own."""

import io

import numpy as np
import pytest
from PIL import Image

from tests.support import encode
from tests.tools.pack.support import HEIGHT, WIDTH, pack_files, voc_text

Y, X = np.mgrid[:HEIGHT, :WIDTH] + 0.5


def disc(x, y, radius):
    return np.hypot(X - x, Y - y) < radius


LEFT, RIGHT = disc(15, 20, 10), disc(60, 20, 12)
TOUCHING = disc(28, 24, 10) & ~LEFT
CUT = RIGHT & (abs(X - 60) > 2)  # A pole stands before it.
PALETTE = [0, 0, 0, 128, 0, 0, 0, 128, 0, *[0] * 3 * 252, 224, 224, 192]


def png(values, mode="L", format="PNG"):
    image = Image.fromarray(np.asarray(values, np.uint16 if mode == "I;16" else np.uint8))
    if mode in ("P", "RGB"):
        image.putpalette(PALETTE)
    return encode(image.convert("RGB") if mode == "RGB" else image, format)


def bounds(mask):
    rows, columns = np.nonzero(mask)
    return columns.min(), rows.min(), columns.max() + 1, rows.max() + 1


def boxes_of(*masks):
    xml = voc_text("a.jpg", [(f"c{n}", *bounds(mask)) for n, mask in enumerate(masks)])
    return {"images/a.jpg": None, "annotations/a.xml": xml}


def assert_masks(packed, *masks):
    found = [data for record in packed.records for data in record.get("image/object/mask", [])]
    assert len(found) == len(masks), packed.said
    for data, mask, box in zip(found, masks, packed.boxes, strict=True):
        assert (np.asarray(Image.open(io.BytesIO(data))) > 0).tolist() == mask.tolist()
        assert box[1:] == bounds(mask)


VOID = 255 * (disc(15, 20, 12) & ~LEFT & ~TOUCHING)
ALPHA = np.dstack([np.full((HEIGHT, WIDTH, 3), 255), 255 * LEFT])
BESIDE_BOXES = {
    "black and white": ({"masks/a.png": png(255 * (LEFT | CUT))}, [CUT, LEFT]),
    "0 and 1, beside the image": ({"images/a_mask.png": png(LEFT)}, [LEFT]),
    "VOC's objects": (
        {"SegmentationObject/a.png": png(2 * LEFT + TOUCHING + VOID, "P")}
        | {"SegmentationClass/a.png": png(LEFT + TOUCHING + VOID, "P")},
        [LEFT, TOUCHING],
    ),
    "VOC's classes": (
        {"SegmentationClass/a.png": png((LEFT | RIGHT) + 2 * TOUCHING + VOID, "P")},
        [LEFT, TOUCHING, RIGHT],
    ),
    "colours": ({"masks/a.png": png(LEFT + 2 * TOUCHING + VOID, "RGB")}, [LEFT, TOUCHING]),
    "16 bits": ({"masks/a.png": png(26001 * LEFT + 26002 * CUT, "I;16")}, [LEFT, CUT]),
    "a trimap": ({"annotations/trimaps/a.png": png(2 + LEFT - 2 * disc(15, 20, 7))}, [LEFT]),
    "alpha": ({"masks/a.png": png(ALPHA)}, [LEFT]),
    "JPEG": ({"masks/a.jpg": png(255 * LEFT, format="JPEG")}, [LEFT]),
    "a file for each object": (
        {"masks/a_0.png": png(255 * LEFT), "masks/a_1.png": png(255 * disc(22, 20, 9))},
        [disc(22, 20, 9), LEFT],
    ),
    "a small object beside a large one": (
        {"masks/a.png": png(255 * (disc(30, 20, 19) | disc(13, 3, 2)))},
        [disc(30, 20, 19), disc(13, 3, 2)],
    ),
}


@pytest.mark.parametrize("case", BESIDE_BOXES)
def test_each_box_gets_its_own_pixels(tmp_path, case):
    files, masks = BESIDE_BOXES[case]
    packed = pack_files(tmp_path, boxes_of(*masks) | files, "--masks")
    assert_masks(packed, *masks)
    assert not packed.said


@pytest.mark.parametrize(
    ("files", "words"),
    [
        ({"masks/a.png": png(255 * (LEFT | TOUCHING))}, "could belong to any of 2 boxes"),
        ({"masks/a.png": png(255 * ~(LEFT | TOUCHING))}, "error"),
        ({"masks/a.png": png(LEFT + 2 * TOUCHING)[:60]}, "cannot be decoded"),
        ({"masks/a.png": png((LEFT + 2 * TOUCHING)[:-4])}, "its mask is 80 x 36 pixels"),
        ({"masks/b.png": png(LEFT), "images/b.jpg": None}, "there is no mask file for"),
    ],
)
def test_a_mask_that_does_not_settle_it_is_refused(tmp_path, files, words):
    packed = pack_files(tmp_path, boxes_of(LEFT, TOUCHING) | files, "--masks")
    assert not packed.records
    assert words in packed.said


def test_a_region_with_no_box_is_named(tmp_path):
    packed = pack_files(tmp_path, boxes_of(LEFT) | {"masks/a.png": png(LEFT | RIGHT)}, "--masks")
    assert_masks(packed, LEFT)
    assert packed.result["omitted"] == {"mask region": 1}


def test_masks_keep_to_their_own_split_with_boxes_in_fractions(tmp_path):
    files = {}
    for split, mask in (("train", LEFT), ("val", RIGHT)):
        left, top, right, bottom = np.divide(bounds(mask), [WIDTH, HEIGHT] * 2)
        line = f"0 {(left + right) / 2} {(top + bottom) / 2} {right - left} {bottom - top}"
        files |= {f"images/{split}/a.jpg": None, f"labels/{split}/a.txt": line}
        files[f"{split}_masks/a.png"] = png(mask)
    assert_masks(pack_files(tmp_path, files, "--masks"), LEFT, RIGHT)


def test_vocs_lists_for_segmentation_name_the_images_with_masks(tmp_path):
    files = boxes_of(LEFT) | {"SegmentationObject/a.png": png(LEFT, "P"), "images/b.jpg": None}
    files["annotations/b.xml"] = voc_text("b.jpg", [("c0", 1, 1, 9, 9)])
    files |= {"ImageSets/Main/val.txt": "a\nb", "ImageSets/Segmentation/val.txt": "a"}
    assert pack_files(tmp_path, files, "--split", "val").stems == "ab"
    assert_masks(pack_files(tmp_path, {}, "--split", "val", "--masks"), LEFT)


ALONE = {
    "Penn-Fudan": ({"PedMasks/a_mask.png": png(LEFT + 2 * CUT)}, [LEFT, CUT], ["object"] * 2),
    "black and white": ({"masks/a.png": png(255 * (LEFT | RIGHT))}, [RIGHT, LEFT], ["object"] * 2),
    "CVAT": (
        {"SegmentationObject/a.png": png(LEFT + 2 * TOUCHING, "RGB")}
        | {"SegmentationClass/a.png": png(2 * (LEFT | TOUCHING), "RGB")}
        | {"labelmap.txt": "# label:color\nbackground:0,0,0::\ncat:0,128,0::\ndog:128,0,0::"},
        [TOUCHING, LEFT],
        ["cat", "cat"],
    ),
    "a list of classes": (
        {"masks/a.png": png(2 * LEFT + RIGHT), "classes.txt": "_background_\ncat\ndog"},
        [RIGHT, LEFT],
        ["cat", "dog"],
    ),
    "Roboflow": (
        {"images/a_mask.png": png(2 * LEFT), "_classes.csv": "Pixel Value, Class\n1, cat\n2, dog"},
        [LEFT],
        ["dog"],
    ),
    "values with gaps": ({"masks/a.png": png(3 * LEFT + 7 * RIGHT)}, [LEFT, RIGHT], ["3", "7"]),
    "a folder for each class": (
        {"masks/Cat/a.png": png(255 * LEFT), "masks/dog/a.png": png(255 * RIGHT)},
        [LEFT, RIGHT],
        ["Cat", "dog"],
    ),
    "a folder for each image": (
        {"masks/a/x.png": png(255 * LEFT), "masks/a/y.png": png(255 * CUT)},
        [LEFT, CUT],
        ["object"] * 2,
    ),
}


@pytest.mark.parametrize("case", ALONE)
def test_masks_alone_give_objects_and_the_same_again(tmp_path, case):
    files, masks, names = ALONE[case]
    for _ in range(2):  # The second pack follows the first one's label map.
        packed = pack_files(tmp_path, files | {"images/a.jpg": None}, "--masks")
        assert_masks(packed, *masks)
        assert [box[0] for box in packed.boxes] == names


@pytest.mark.parametrize(
    ("files", "words"),
    [
        ({"masks/a.png": png(255 * ~LEFT)}, "background is probably not black"),
        ({"masks/a.png": png(LEFT), "masks/b.png": png(LEFT)}, 'there is no image "b"'),
        ({"masks/a.png": png(LEFT + 5 * RIGHT), "classes.txt": "cat\ndog"}, "which no class has"),
    ],
)
def test_masks_alone_are_refused_where_they_are_unclear(tmp_path, files, words):
    packed = pack_files(tmp_path, files | {"images/a.jpg": None}, "--masks")
    assert not packed.records
    assert words in packed.said
