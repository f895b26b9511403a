"""Pascal VOC: an XML file for each image."""

import codecs
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from xml.sax import ContentHandler, SAXParseException

from defusedxml import DefusedXmlException, sax

from harness.findings.finding import Finding, HarnessError
from harness.tools.pack.folders import (
    ImageFinder,
    folded,
    folder_names,
    stem_of,
    usual_splits,
)
from harness.tools.pack.samples import (
    AnnotationSet,
    Numbers,
    Object,
    Place,
    Sample,
    declared_size,
    is_true,
    no_such_split,
    read_bytes,
    read_text,
)

_CORNERS = ("ymin", "xmin", "ymax", "xmax")
_DECLARATION = re.compile(r"\s*<\?xml[^>]*\?>")
_ENCODING = re.compile(rb"\s*<\?xml[^>]*encoding=[\"']([\w.-]+)")


@dataclass
class _Element:
    tag: str
    line: int
    text: str = ""
    children: list["_Element"] = field(default_factory=list)

    def all(self, tag: str) -> list["_Element"]:
        return [child for child in self.children if child.tag == tag]

    def value(self, tag: str) -> str:
        """Raises ValueError if the tag is given twice, with different values."""
        values = {child.text.strip() for child in self.all(tag)}
        if len(values) > 1:
            raise ValueError(f"<{tag}> is given more than once")
        return values.pop() if values else ""

    def walk(self) -> Iterator["_Element"]:
        pending = [self]
        while pending:
            yield (element := pending.pop())
            pending += reversed(element.children)


class _TreeBuilder(ContentHandler):
    """ElementTree would do, if it kept line numbers."""

    def __init__(self) -> None:
        super().__init__()
        self.open = [_Element("", 1)]

    def setDocumentLocator(self, locator: Any) -> None:
        self._lines = locator

    def startElement(self, name: str, attrs: Any) -> None:
        element = _Element(name.rpartition(":")[2].lower(), self._lines.getLineNumber())
        self.open[-1].children.append(element)
        self.open.append(element)

    def endElement(self, name: str) -> None:
        self.open.pop()

    def characters(self, content: str) -> None:
        self.open[-1].text += content


def read_voc(
    root: Path,
    files: Sequence[Path],
    others: Sequence[Path],
    split: str | None,
    images: ImageFinder,
) -> AnnotationSet:
    """`others` are the other files under `root`, among which are the lists of the splits."""
    annotations = AnnotationSet("Pascal VOC", [], {})
    samples = {}
    for path in files:
        if sample := _read_file(path, images):
            samples[path] = sample
            annotations.classes |= dict.fromkeys(item.name for item in sample.objects)
        else:
            message = "this XML file has no <annotation>, so it is left out"
            annotations.findings.append(Place(str(path)).assumed(message, severity="warning"))
    lists = [
        path
        for path in others
        if path.suffix.lower() == ".txt"
        and (path.parent == root or folded(path.parent.name) in ("main", "imagesets"))
    ]
    folders = (name for path in files for name in folder_names(path, root))
    annotations.splits = usual_splits([*(folded(path.stem) for path in lists), *folders])
    if split is None:
        annotations.samples = list(samples.values())
    elif chosen := [path for path in lists if folded(path.stem) == folded(split)]:
        annotations.samples = [
            s for path in chosen for s in _listed(path, samples, annotations.findings)
        ]
    else:
        annotations.samples = [
            s for p, s in samples.items() if folded(split) in folder_names(p, root)
        ]
        if not annotations.samples:
            raise no_such_split(root, split, annotations.splits)
    return annotations


def _listed(path: Path, samples: dict[Path, Sample], notes: list[Finding]) -> Iterator[Sample]:
    # Several years of VOC may lie side by side, each with its own lists.
    home = next((p.parent for p in path.parents if folded(p.name) == "imagesets"), path.parent)
    by_stem: dict[str, list[Sample]] = {}
    for file, sample in samples.items():
        if file.is_relative_to(home):
            by_stem.setdefault(folded(file.stem), []).append(sample)
    seen = set()
    for number, line in enumerate(read_text(path, notes).split("\n"), 1):
        name, _, flag = line.strip().rpartition(" ")
        if flag not in ("-1", "0", "1") or not name:  # VOC's lists by class end in a flag
            name, flag = line, "1"
        stem, place = stem_of(name.strip()).removesuffix(".xml"), Place(str(path), number)
        if not stem or flag == "-1" or stem in seen:
            continue
        seen.add(stem)
        if len(found := by_stem.get(stem, [])) == 1:
            yield found[0]
        else:
            message = f'"{name.strip()}" has {len(found) or "no"} XML files'
            yield Sample.unreadable(place.invalid(message, "give it one, or take it off the list"))


def _read_file(path: Path, images: ImageFinder) -> Sample | None:
    findings: list[Finding] = []
    try:
        tree = _parse(path, findings)
    except HarnessError as error:
        return Sample.unreadable(*error.findings)
    if not (found := [element for element in tree.walk() if element.tag == "annotation"]):
        return None
    annotation = found[0]
    line = next((element.line for element in annotation.all("filename")), annotation.line)
    sample = Sample(Place(str(path), line), "", findings=findings)
    numbers = Numbers(element.text for element in annotation.walk() if element.tag in _CORNERS)
    try:
        if len(found) > 1:
            raise ValueError(f"it holds {len(found)} <annotation> blocks, not one")
        _name_image(sample, annotation.value("filename"), path, images)
        for size in annotation.all("size")[:1]:
            sides = (numbers.read(size.value(tag) or "0", tag) for tag in ("height", "width"))
            sample.size = declared_size(*sides)
    except ValueError as error:
        findings.append(sample.place.invalid(str(error), "correct the file"))
    for element in annotation.walk():
        if element.tag == "object":
            place = Place(str(path), element.line)
            try:
                sample.objects.append(_read_object(element, place, numbers))
            except ValueError as error:
                findings.append(place.invalid(str(error), "correct or remove this <object>"))
    return sample


def _parse(path: Path, notes: list[Finding]) -> _Element:
    text, builder = _decoded(path, notes), _TreeBuilder()
    if declaration := _DECLARATION.match(text):  # The encoding that it names is behind us.
        text = "\n" * declaration[0].count("\n") + text[declaration.end() :]
    try:
        sax.parseString(text.encode(), builder)
    except SAXParseException as error:
        place = Place(str(path), error.getLineNumber(), (error.getColumnNumber() or 0) + 1)
        message = f"this is not valid XML: {error.getMessage()}"
        raise HarnessError(place.invalid(message, "correct it, or export it again")) from None
    except DefusedXmlException:
        message = "this XML defines entities or refers to other files, which is refused as unsafe"
        raise HarnessError(Place(str(path)).invalid(message, "remove its DOCTYPE")) from None
    return builder.open[0]


def _decoded(path: Path, notes: list[Finding]) -> str:
    data = read_bytes(path)
    if named := _ENCODING.match(data):
        try:
            if not codecs.lookup(encoding := named[1].decode()).name.startswith("utf"):
                return data.decode(encoding)
        except (LookupError, ValueError):
            pass  # The declaration is wrong, so the bytes must speak for themselves.
    return read_text(path, notes)


def _name_image(sample: Sample, written: str, path: Path, images: ImageFinder) -> None:
    sample.name = written or path.stem
    if stem_of(sample.name) != folded(path.stem) and (own := images.find(path.stem, path)):
        # Files get renamed, and the tag inside stays. Annotation tools go by the file's name.
        sample.name = path.stem
        message = (
            f'<filename> says "{written}", but {own[0].name} has this file\'s name, and is used'
        )
        sample.findings.append(sample.place.assumed(message, severity="warning"))


def _read_object(element: _Element, place: Place, numbers: Numbers) -> Object:
    if not (name := element.value("name")):
        raise ValueError("this object has no <name>")
    if len(boxes := element.all("bndbox")) != 1:  # Its parts have boxes of their own, further in.
        raise ValueError(f"this object has {len(boxes) or 'no'} <bndbox>, and needs one")
    ymin, xmin, ymax, xmax = (numbers.read(boxes[0].value(tag), f"<{tag}>") for tag in _CORNERS)
    difficult, truncated = (is_true(element.value(tag)) for tag in ("difficult", "truncated"))
    box = ymin, xmin, ymax, xmax
    return Object(place, name, box, is_difficult=difficult, is_truncated=truncated)
