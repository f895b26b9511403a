"""The page of a scan, and harness show."""

import base64
import io
from html.parser import HTMLParser

import numpy as np
import pytest
from PIL import Image

from tests.records.support import as_json, write
from tests.support import encode, one_box, run, undecodable, with_image

HOSTILE = '"><script>alert(1)</script>{{7*7}}\x1b[31m\u202e'
DARK = Image.linear_gradient("L").resize((400, 200)).point(lambda value: value // 8).convert("RGB")


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.links, self.text = set(), [], ""
        self.feed(path.read_text("utf-8"))

    def handle_starttag(self, tag, attrs):
        self.tags.add(tag)
        self.links += [value for name, value in attrs if name in ("src", "href")]

    def handle_data(self, data):
        self.text += data


def drawn_columns(path, row):
    return np.flatnonzero(np.asarray(Image.open(path))[row].max(-1) > 128).tolist()


def test_the_page_stands_alone_and_keeps_text_as_text(project):
    project.write_train({3: one_box(3, filename=[HOSTILE], text=[HOSTILE]), 4: undecodable(4)})
    path = project.folder / "new" / "scan.html"
    outcome = run("scan", "--pipeline", project.config, "--html", path)
    page = Page(path)
    assert "script" not in page.tags
    assert r'"><script>alert(1)</script>{{7*7}}\x1b[31m\u202e' in page.text
    assert not set("\x1b\u202e") & set(page.text + outcome.out)
    assert all(link.startswith(("#", "data:image/jpeg;base64,")) for link in page.links)
    first = next(link for link in page.links if link.startswith("data:"))
    assert max(Image.open(io.BytesIO(base64.b64decode(first.partition(",")[2]))).size) == 320
    for words in ("Class balance", "Box sizes", "match no anchor", "no picture can be drawn"):
        assert words in page.text


def test_a_page_is_written_when_nothing_can_be_read(tmp_path):
    assert run("scan", tmp_path / "none.record", "--html", tmp_path / "a.html").code == 1
    assert "there is no such file" in Page(tmp_path / "a.html").text


@pytest.mark.parametrize(
    ("words", "name"), [(["scan", "--html"], "a.html"), (["show", "--record=0", "--out"], "a.png")]
)
def test_nothing_is_replaced_unasked(project, words, name):
    command = words[0], project.folder / "eval.record", *words[1:], project.folder / name
    assert [run(*command).code, run(*command).code] == [0, 1]
    (project.folder / name).write_text("mine")
    assert (run(*command).code, (project.folder / name).read_text()) == (1, "mine")
    assert run(*command, "--overwrite").code == 0


def test_a_page_never_replaces_the_records(project):
    path = project.folder / "eval.record"
    before = path.read_bytes()
    assert run("scan", path, "--html", path, "--overwrite").code == 1
    assert path.read_bytes() == before


def test_show_prints_every_feature_and_draws_the_box(tmp_path):
    record = with_image(encode(DARK)) | {"camera/gain": [1.5]}
    path, out = write(tmp_path / "a.record", [one_box(1), record]), tmp_path / "a.png"
    outcome = run("show", path, "--record", 1, "--out", out)
    rows = [line.split() for line in outcome.out.splitlines()]
    assert ["camera/gain", "1.5000"] in rows
    assert ["0", "square", "0.1250", "0.2500", "0.5000", "0.7500"] in rows
    assert drawn_columns(out, 100) == [50, 51, 199, 200]


def test_show_draws_on_the_resizers_canvas(project):
    project.write_train({0: with_image(encode(DARK))})
    padded = "min_dimension: 320 max_dimension: 320 pad_to_max_dimension: true"
    resizer = f"{{ keep_aspect_ratio_resizer {{ {padded} }} }}"
    words = "--pipeline", project.config, "--set", f"model.ssd.image_resizer={resizer}"
    out = project.folder / "a.png"
    run("show", project.folder / "train.record", "--record", 0, "--out", out, *words)
    assert Image.open(out).size == (320, 320)
    assert (drawn_columns(out, 80), drawn_columns(out, 130)) == ([40, 41, 159, 160], [])


@pytest.mark.parametrize(
    ("record", "code", "has_picture"),
    [
        (undecodable(), "image-undecodable", False),
        (b"\xff\xff", "record-not-example", False),
        (one_box(xmax=[float("nan")]), "box-not-finite", True),
        (one_box(xmax=[90.0]), "box-not-normalized", True),
        (one_box(xmax=[0.5, 0.6]), "box-lists-ragged", True),
        (one_box(text=[3]), "feature-wrong-type", False),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_show_gives_what_it_can_of_a_bad_record(tmp_path, record, code, has_picture):
    words = "show", write(tmp_path / "a.record", [record]), "--record", 0
    status, result = as_json(*words, "--out", tmp_path / "a.png")
    assert (status, [finding["code"] for finding in result["findings"]]) == (1, [code])
    assert (tmp_path / "a.png").exists() == has_picture
    assert "a run skips it" in run(*words).out


def test_show_says_which_records_there_are(project):
    outcome = run("show", project.folder / "eval.record", "--record", 6)
    assert (outcome.code, "from 0 to 5" in outcome.err) == (2, True)
