"""Protobuf text format as a tree that keeps every position, and edits that keep its layout.

It knows nothing of the schema.
"""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from harness.config.source import Source, require_protobuf_text
from harness.findings.finding import Edit, Finding, Fix, HarnessError, stop

MAX_DEPTH = 100
_CLOSERS = {"{": "}", "<": ">"}
_CURLY = "\u201c\u201d\u201e\u2018\u2019"
_FORMS = 'write name: value, name: "text" or name { ... }, and start comments with #'
_TOKEN = re.compile(
    rf"""(?P<space>\s+)
    | (?P<comment>(?:\#|(?<!\S)//(?=\s))[^\r\n]*)
    | (?P<string>"(?:[^"\\\n]|\\.)*" | '(?:[^'\\\n]|\\.)*')
    | (?P<curly>[{_CURLY}][^\n"{_CURLY}]*["{_CURLY}] | "[^\n"{_CURLY}]*[{_CURLY}])
    | (?P<word>[\w.+-]+)
    | (?P<mark>[{{}}<>\[\]:,;])
    | (?P<other>.)""",
    re.VERBOSE,
)


class Token(NamedTuple):
    kind: str
    text: str
    start: int

    @property
    def end(self) -> int:
        return self.start + len(self.text)


@dataclass
class Node:
    """One field: a scalar with `tokens`, or a block with `children`. A list gives one per item."""

    name: str
    start: int  # of the name
    value_start: int
    end: int  # just past the value, or the closing brace
    tokens: list[Token] = field(default_factory=list)
    children: "list[Node] | None" = None
    list_end: int | None = None  # just past the "]", if the value stands in a list

    @property
    def name_span(self) -> tuple[int, int]:
        return self.start, self.start + len(self.name)

    @property
    def value_span(self) -> tuple[int, int]:
        return self.value_start, self.end

    def named(self, name: str) -> "list[Node]":
        return [child for child in self.children or [] if child.name == name]


def tokenize(text: str, start: int, end: int) -> Iterator[Token]:
    for match in _TOKEN.finditer(text, start, end):
        if match.lastgroup != "space":
            yield Token(match.lastgroup or "other", match.group(), match.start())


def quote(value: str) -> str:
    escaped = value.replace("\\", "\\\\").replace('"', '\\"').replace("\n", "\\n")
    # Bytes of a path that are not UTF-8 reach Python as lone surrogates.
    return '"' + re.sub("[\udc80-\udcff]", lambda m: f"\\{ord(m[0]) - 0xDC00:o}", escaped) + '"'


def parse_tree(source: Source) -> tuple[Node, list[Finding]]:
    """Returns the tree, and the mistakes that it read past. Raises on one it cannot guess."""
    require_protobuf_text(source)
    parser = _Parser(source)
    children = parser.fields(opener=None, depth=0)
    return Node("", 0, 0, len(source.text), children=children), parser.findings


class _Parser:
    def __init__(self, source: Source) -> None:
        self._source = source
        self.findings: list[Finding] = []
        tokens = tokenize(source.text, 0, len(source.text))
        self._tokens = filter(self._is_not_comment, tokens)
        self._end = Token("end", "", len(source.text.rstrip()))
        self._next = next(self._tokens, self._end)

    def fields(self, opener: Token | None, depth: int) -> list[Node]:
        nodes: list[Node] = []
        while self._next.text != (_CLOSERS[opener.text] if opener else ""):
            if opener and self._next is self._end:
                raise self._error(opener, "this block is never closed", "add the missing }")
            nodes += self._field(depth)
            if self._next.text in (",", ";"):
                self._take()
        return nodes

    def _field(self, depth: int) -> list[Node]:
        name = self._take()
        if name.text == "}":
            raise self._error(name, "this } closes nothing", "remove it, or add the missing {")
        if name.kind != "word" or not name.text.isidentifier():
            raise self._unexpected(name, "a field name")
        if not self._skip(":") and self._next.text not in ("{", "<", "["):
            self._read_past_missing_colon(name)
        if not self._skip("["):
            return [self._value(name, depth)]
        items: list[Node] = []
        while self._next.text != "]":
            if items and not self._skip(","):
                raise self._unexpected(self._next, "a comma or ]")
            items.append(self._value(name, depth, in_list=True))
        list_end = self._take().end
        for item in items:
            item.list_end = list_end
        return items

    def _value(self, name: Token, depth: int, *, in_list: bool = False) -> Node:
        first = self._take()
        if first.text in _CLOSERS:
            if depth >= MAX_DEPTH:
                message = f"blocks are nested over {MAX_DEPTH} levels deep; check the path"
                raise stop("file-unreadable", message, file=self._source.path)
            children = self.fields(first, depth + 1)
            return Node(name.text, name.start, first.start, self._take().end, children=children)
        if first.kind not in ("word", "string", "curly") or self._next.text in (":", "{"):
            if not in_list and self._ends_field(name, first):
                raise self._error(name, f"{name.text} has no value", "give it one, or remove it")
            raise self._unexpected(first, f"a value for {name.text}")
        tokens = [first]
        while first.kind == "string" and self._next.kind == "string":
            tokens.append(self._take())
        if first.kind == "curly":
            self._report_curly(first)
        return Node(name.text, name.start, first.start, tokens[-1].end, tokens)

    def _read_past_missing_colon(self, name: Token) -> None:
        between = self._source.text[name.end : self._next.start]
        is_number = re.match(r"[-.\d]|(true|false)$", self._next.text)
        if "\n" not in between and self._next.text == "=":
            sign = self._take()
            self._report_guess(sign, "a field takes a colon, not =", Edit(name.end, sign.end, ":"))
        elif "\n" not in between and (self._next.kind == "string" or is_number):
            message = f"the colon after {name.text} is missing"
            self._report_guess(name, message, Edit(name.end, name.end, ":"))
        elif self._ends_field(name, self._next) or self._next.kind == "word":
            message = f"expected a colon or {{ after {name.text}"
            remedy = f"delete {name.text} if it is a typo; otherwise {_FORMS}"
            raise self._error(name, message, remedy)
        else:
            raise self._unexpected(self._next, f"a colon or {{ after {name.text}")

    def _ends_field(self, name: Token, token: Token) -> bool:
        """Tells whether `token` belongs to what follows, so that the mistake is at `name`."""
        is_below = "\n" in self._source.text[name.end : token.start] and token.kind != "other"
        return is_below or token.text in ("}", ">", "")

    def _is_not_comment(self, token: Token) -> bool:
        if token.text.startswith("//"):
            edit = Edit(token.start, token.start + 2, "#")
            self._report_guess(token, "a comment starts with #, not //", edit)
        return token.kind != "comment"

    def _report_guess(self, token: Token, message: str, edit: Edit) -> None:
        span, fix = (token.start, token.end), Fix(f"write {edit.text}", (edit,))
        self.findings.append(self._source.finding(span, "error", "syntax-error", message, fix=fix))

    def _report_curly(self, token: Token) -> None:
        edit = Edit(token.start, token.end, f'"{token.text[1:-1]}"')
        finding = self._source.finding(
            (token.start, token.end),
            "error",
            "curly-quote",
            "this text is in curly quotes, as web pages and word processors write them",
            fix=Fix("use straight quotes", (edit,)),
        )
        self.findings.append(finding)

    def _take(self) -> Token:
        token, self._next = self._next, next(self._tokens, self._end)
        return token

    def _skip(self, mark: str) -> bool:
        return self._next.text == mark and bool(self._take())

    def _unexpected(self, token: Token, wanted: str) -> HarnessError:
        if token.text in ("'", '"'):
            remedy = "close it on this line; a backslash just before a quote hides that quote"
            return self._error(token, "this quote is never closed", remedy)
        if token.kind == "other" and not token.text.isprintable():
            message = f"the invisible character U+{ord(token.text):04X} stands here"
            return self._error(token, message, "delete it; it came with text that was pasted in")
        found = "the end of the file" if token is self._end else f"'{token.text[:40]}'"
        return self._error(token, f"expected {wanted}, found {found}", _FORMS)

    def _error(self, token: Token, message: str, remedy: str) -> HarnessError:
        span = token.start, token.end
        error = self._source.finding(span, "error", "syntax-error", message, f"fix: {remedy}")
        return HarnessError(*self.findings, error)


def add_field(source: Source, block: Node, text: str) -> Edit:
    """Appends `text`, such as `batch_size: 8`, to a block or to the whole file."""
    newline = source.newline
    if not block.name:
        gap = newline if source.text and not source.text.endswith("\n") else ""
        return Edit(block.end, block.end, gap + text + newline)
    closer = block.end - 1
    line_start = source.line_start(closer)
    before_closer = source.text[line_start:closer]
    if before_closer.strip():
        return Edit(closer, closer, ("" if before_closer[-1].isspace() else " ") + text + " ")
    indent = before_closer + "  "
    if block.children and source.line_start(block.children[-1].start) > block.start:
        indent = _indent(source, block.children[-1].start)
    return Edit(line_start, line_start, indent + text + newline)


def set_field(source: Source, block: Node, name: str, value: str) -> Edit:
    """Gives a singular field of `block` this value, whether or not the field is there yet."""
    if found := block.named(name):
        return Edit(*found[-1].value_span, value)
    return add_field(source, block, f"{name}: {value}")


def replace_field(source: Source, node: Node, text: str) -> Edit:
    """Puts `text` in the place of a whole field. Comments inside the field move above it."""
    end = node.list_end or node.end
    line_break = source.newline + _indent(source, node.start)
    tokens = tokenize(source.text, node.start, end)
    comments = "".join(token.text + line_break for token in tokens if token.kind == "comment")
    return Edit(node.start, end, comments + text)


def replace_fields(source: Source, nodes: Iterable[Node], text: str) -> list[Edit]:
    """Puts `text` in the place of the last of these fields, and removes the others."""
    *earlier, last = {node.start: node for node in nodes}.values()  # A list's items are one field.
    return [*(remove_field(source, node) for node in earlier), replace_field(source, last, text)]


def remove_field(source: Source, node: Node) -> Edit:
    """Removes a field with its separator, and its line if nothing else stands there."""
    edit = replace_field(source, node, "")
    after = re.compile(r"(?:\s*[,;])?[ \t]*(\r?\n)?").match(source.text, edit.end)
    assert after  # every part of the pattern is optional
    line_start = source.line_start(edit.start)
    if after[1] and not edit.text and not source.text[line_start : edit.start].strip():
        return Edit(line_start, after.end(), "")
    return Edit(edit.start, after.end(), edit.text + (after[1] or ""))


def _indent(source: Source, position: int) -> str:
    line = source.text[source.line_start(position) : position]
    return line[: len(line) - len(line.lstrip())]
