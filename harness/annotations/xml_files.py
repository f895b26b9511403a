"""XML with line numbers, which ElementTree does not keep, and a part at a time."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from xml.sax import ContentHandler, SAXParseException

from defusedxml import DefusedXmlException, sax

from harness.annotations.files import MAX_DEPTH, read_text, too_deep
from harness.annotations.samples import Place
from harness.findings.finding import Finding, HarnessError

_DECLARATION = re.compile(r"\s*<\?xml[^>]*\?>", re.IGNORECASE)
_CHUNK_CHARACTERS = 2**20


@dataclass(slots=True)
class Element:
    """Its tag and its attributes' names are in lower case."""

    tag: str
    place: Place
    attributes: dict[str, str] = field(default_factory=dict)
    text: str = ""
    children: list["Element"] = field(default_factory=list)

    def all(self, tag: str) -> list["Element"]:
        return [child for child in self.children if child.tag == tag]

    def value(self, tag: str) -> str:
        """Returns a child's text. Raises ValueError if it is given twice, with different values."""
        values = {child.text for child in self.all(tag)}
        if len(values) > 1:
            raise ValueError(f"<{tag}> is given more than once")
        return values.pop() if values else ""

    def fields(self) -> dict[str, Any]:
        return {child.tag: child.text or child.children for child in self.children}

    def walk(self) -> Iterator["Element"]:
        pending = [self]
        while pending:
            yield (element := pending.pop())
            pending += reversed(element.children)


class _TreeBuilder(ContentHandler):
    def __init__(self, file: str, parser: Any) -> None:
        super().__init__()
        self.top = Element("", Place(file, 1))
        self.open: list[tuple[Element, list[str]]] = [(self.top, [])]
        self._parser = parser

    def startElement(self, name: str, attrs: Any) -> None:
        place = Place(self.top.place.file, self._parser.getLineNumber())
        if len(self.open) > MAX_DEPTH:
            raise too_deep(place)
        attributes = {key.lower(): value.strip() for key, value in attrs.items()}
        element = Element(name.rpartition(":")[2].lower(), place, attributes)
        self.open[-1][0].children.append(element)
        self.open.append((element, []))

    def endElement(self, name: str) -> None:
        element, pieces = self.open.pop()
        element.text = "".join(pieces).strip()

    def characters(self, content: str) -> None:
        self.open[-1][1].append(content)


def read_tree(path: Path, notes: list[Finding]) -> Element:
    *_, builder = _growing(path, notes)
    return builder.top.children[0]


def read_parts(path: Path, notes: list[Finding]) -> Iterator[Element]:
    """Yields the root's children and keeps none, so a large file is never a whole tree."""
    for builder in _growing(path, notes):
        for root in builder.top.children:
            whole = len(root.children) - (len(builder.open) > 2)
            yield from root.children[:whole]
            del root.children[:whole]


def _growing(path: Path, notes: list[Finding]) -> Iterator[_TreeBuilder]:
    text = read_text(path, notes)
    parser: Any = sax.make_parser()
    parser.setContentHandler(builder := _TreeBuilder(str(path), parser))
    # The encoding that the declaration names is behind us.
    skipped = declaration[0] if (declaration := _DECLARATION.match(text)) else ""
    try:
        parser.feed(b"\n" * skipped.count("\n"))
        for start in range(len(skipped), len(text), _CHUNK_CHARACTERS):
            parser.feed(text[start : start + _CHUNK_CHARACTERS].encode())
            yield builder
        parser.close()
    except SAXParseException as error:
        place = Place(str(path), error.getLineNumber(), (error.getColumnNumber() or 0) + 1)
        message = f"this is not valid XML: {error.getMessage()}"
        raise HarnessError(place.invalid(message, "correct it, or export it again")) from None
    except DefusedXmlException:
        message = "this XML defines entities or refers to other files, which is refused as unsafe"
        raise HarnessError(Place(str(path)).invalid(message, "remove its DOCTYPE")) from None
    yield builder
