"""Every relative link in the manual leads to a file, and to a heading where it names one."""

import re
from collections import Counter
from urllib.parse import unquote

import pytest

from tests.support import ROOT

pytestmark = pytest.mark.quick

README = ROOT / "README.md"
MANUAL = sorted(ROOT.glob("docs/**/*.md"))


def prose(page):
    return re.sub(r"^ *```.*?^ *```", "", page.read_text(), flags=re.DOTALL | re.MULTILINE)


def anchors(page):
    """Returns the headings' anchors as GitHub makes them, with a number on each repeat."""
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    texts = (re.sub(r"\]\(.*?\)", "", heading).strip().lower() for heading in headings)
    counts = Counter(re.sub(r"[^\w\- ]", "", text).replace(" ", "-") for text in texts)
    return {f"{name}-{n}" if n else name for name, count in counts.items() for n in range(count)}


def links(page):
    """Yields each relative link as it is written, with its file and its anchor."""
    for link in re.findall(r"\]\(([^)\s]+)", re.sub(r"`[^`\n]*`", "", prose(page))):
        if not re.match(r"\w+:", link):
            path, _, anchor = unquote(link).partition("#")
            yield link, (page.parent / path).resolve() if path else page, anchor


def broken_links(page):
    return [
        link
        for link, file, anchor in links(page)
        if not file.exists() or (anchor and file.suffix == ".md" and anchor not in anchors(file))
    ]


def test_every_link_leads_somewhere():
    pages = [README, ROOT / "CHANGELOG.md", *MANUAL]
    assert [f"{p.relative_to(ROOT)}: {link}" for p in pages for link in broken_links(p)] == []


def test_a_missing_file_or_heading_is_noticed(tmp_path):
    page = tmp_path / "page.md"
    page.write_text(
        "# `a.b` and c\n## Twice\n## Twice\n```sh\n# comment\n```\n"
        "[1](#ab-and-c) [2](page.md#twice-1) [3](https://example.com/x) `[4](code)`\n"
        "[5](#comment) ![6](gone.png) [7](page.md#twice-2)\n"
    )
    assert broken_links(page) == ["#comment", "gone.png", "page.md#twice-2"]


def test_the_readme_lists_every_page():
    listed = {file for _, file, _ in links(README)}
    assert [page for page in MANUAL if page not in listed] == []


def test_every_picture_is_shown_and_small():
    shown = {file for page in [README, *MANUAL] for _, file, _ in links(page)}
    pictures = set(ROOT.glob("docs/pictures/*.png"))
    assert pictures == {file for file in shown if file.suffix == ".png"}
    assert max(picture.stat().st_size for picture in pictures) < 64_000
