"""Any set, in every format and however it is saved, gives its boxes and classes back."""

import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from harness.annotations.formats import FORMATS
from tests.annotations.writers import WITH_OUTLINES, WRITERS, Picture, put
from tests.records.support import picture
from tests.support import encode
from tests.tools.pack.support import pack_files

NAMES = ["cat", "chien âgé", "no", "R&D", "traffic light", "猫", "x-2"]
FIXED = [
    Picture("a", 80, 40, [("chien âgé", [(10, 5), (40.5, 5), (20, 30)])]),
    Picture("b", 40, 80, [("cat", [(0, 0), (20, 0), (20, 20.25)])]),
]


@st.composite
def sets(draw):
    pictures = []
    for number in range(draw(st.integers(1, 4))):
        width, height = draw(st.integers(16, 64)), draw(st.integers(16, 64))
        objects = []
        for _ in range(draw(st.integers(number == 0, 3))):
            (x0, x1), (y0, y1) = (
                (
                    start := draw(st.integers(0, 4 * side - 8)),
                    draw(st.integers(start + 8, 4 * side)),
                )
                for side in (width, height)
            )
            points = [(x / 4, y / 4) for x, y in ((x0, y0), (x1, y0), (x1, y1), (x0, y1))]
            objects.append((draw(st.sampled_from(NAMES)), points))
        pictures.append(
            Picture(f"{draw(st.sampled_from(['', 'day/']))}{number}", width, height, objects)
        )
    # A folder of YOLO or KITTI text in which nothing has a box is not told from any other.
    return [
        p._replace(stem=p.stem if p.objects or n == 0 else str(n)) for n, p in enumerate(pictures)
    ]


def written(folder, format, pictures, outlines=False):
    for p in pictures:
        data = encode(picture(p.width, p.height), "JPEG", comment=p.stem)
        put(folder / f"data/images/{p.stem}.jpg", data)
    WRITERS[format](folder / "data", pictures, outlines)
    return folder


def expected(pictures):
    return sorted((name, *box) for p in pictures for name, _, box in p.boxes())


def test_every_format_has_a_writer_here():
    assert [*WRITERS, "png_masks"] == list(FORMATS)  # which has no boxes to write


@pytest.mark.parametrize("format", WRITERS)
@settings(max_examples=15)
@given(sets(), st.booleans())
def test_a_random_set_comes_back(tmp_path_factory, format, pictures, outlines):
    folder = tmp_path_factory.mktemp("set")
    packed = pack_files(written(folder, format, pictures, outlines and format in WITH_OUTLINES), {})
    assert sorted(packed.boxes) == expected(pictures), packed.said
    assert len(packed.records) == len(pictures)
    assert not re.search("^(warning|error)(?!.*fit a box and keypoints)", packed.said, re.M)


@pytest.mark.parametrize("stems", [("day/0", "1"), ("day/0", "night/1"), ("0", "night/1")])
def test_a_kitti_folder_of_only_background_images_is_read(tmp_path, stems):
    pictures = [FIXED[1]._replace(stem=stems[0]), Picture(stems[1], 16, 16, [])]
    assert len(pack_files(written(tmp_path, "kitti", pictures), {}).records) == 2


def in_capitals(text):
    """Tags, attributes and keys."""
    pattern = r'(?<=<)/?\w+|\b(?<!\?)\w+(?==")|"\w+"(?=:)|\.jpg'
    return re.sub(pattern, lambda word: word[0].upper(), text)


SAVED = {
    "UTF-8 with a mark, and CRLF": lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
    "UTF-16, and CR": lambda text: text.replace("\n", "\r").encode("utf-16"),
    "Windows-1252": lambda text: text.encode("cp1252"),
    "empty lines": lambda text: "\n\n" + text.replace("\n", " \n\n") + "\n\x1a",
    "capitals": in_capitals,
}


@pytest.mark.parametrize("format", ["cvat", "labelme", "label_studio", "kitti"])
@pytest.mark.parametrize("form", SAVED)
def test_the_way_of_saving_does_not_matter(tmp_path, format, form):
    for path in list(written(tmp_path, format, FIXED).rglob("*.*")):
        if path.suffix != ".jpg":
            content = SAVED[form](path.read_text("utf-8"))
            put(path.rename(path.with_suffix(path.suffix.upper())), content)
    packed = pack_files(tmp_path, {})
    assert sorted(packed.boxes) == expected(FIXED), packed.said
    assert ("read as windows-1252" in packed.said) == (form == "Windows-1252")


@pytest.mark.parametrize(("gap", "mark"), [("\t", "."), (",", "."), ("; ", ","), ("  ", ",")])
def test_kitti_takes_any_separator(tmp_path, gap, mark):
    line = "Car 0.50 0 0 10.5 5 40 30 0 0 0 0 0 0 0".replace(".", mark).replace(" ", gap)
    packed = pack_files(tmp_path, {"a.jpg": None, "a.txt": line})
    assert packed.boxes == [("Car", 10.5, 5, 40, 30)]
    assert packed.records[0]["image/object/truncated"] == [1]


@pytest.mark.parametrize("format", ["coco", "cvat", "labelme", "label_studio", "kitti"])
@settings(max_examples=25)
@given(st.data())
def test_damage_gives_records_or_an_error(tmp_path_factory, format, data):
    has_masks = format != "kitti" and data.draw(st.booleans())
    folder = written(tmp_path_factory.mktemp("set"), format, FIXED, has_masks)
    path = min(path for path in folder.rglob("*.*") if path.suffix != ".jpg")
    tokens = re.findall(r'"[^"]*"|[\d.]+|.', path.read_text("utf-8"), re.DOTALL)
    values = [n for n, token in enumerate(tokens) if token[0] in '"0123456789']
    others = ["null", "[]", "{}", '""', '"x"', "-1", "1e308", "[[1]]", "true", ""]
    tokens[data.draw(st.sampled_from(values))] = data.draw(st.sampled_from(others))
    put(path, "".join(tokens))
    packed = pack_files(folder, {}, *["--masks"] * has_masks)
    assert bool(packed.records) != bool(re.search("^error", packed.said, re.MULTILINE))
