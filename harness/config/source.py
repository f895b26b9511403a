"""The text of a config or label map: reading it, telling which it is, and positions in it."""

import bisect
import difflib
import os
import re
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from harness.findings.finding import Edit, Excerpt, Finding, Fix, Severity, stop
from harness.findings.system import advice
from harness.storage.files import replacing
from harness.storage.text import decode, is_binary, line_feed_of

MAX_BYTES = 16 * 2**20
_COMMENT = re.compile(r"#[^\r\n]*")
_YAML_START = re.compile(r"---|%YAML|- ")
_YAML_NESTING = re.compile(r"^[ \t]*\w+:[ \t]*\r?\n[ \t]*(?:- |\w+:(?:\s|$))", re.MULTILINE)
_CONFIG_BLOCK = re.compile(r"\b(?:model|(?:train|eval)_(?:config|input_reader))\s*:?\s*[{<\[]")
_LABEL_MAP_PART = re.compile(r"\bitems?\s*:?\s*[{<\[]|\b(?:id|display_name)\s*[:=]", re.IGNORECASE)
_SNIFFED_CHARACTERS = 2**16
_OR_REWRITE = 'check the path, or write each class of a label map as item { id: 1 name: "cat" }'


class SavedAs(NamedTuple):
    mark: bytes = b""  # the byte-order mark
    encoding: str = "utf-8"
    line_feed: str = "\n"  # what the file has where our text has a line feed
    is_guessed: bool = False


class Overridden(NamedTuple):
    """A stretch of the text that a flag put there."""

    start: int
    end: int
    flag: str


_PLAIN_UTF8 = SavedAs()


@dataclass(frozen=True)
class Source:
    path: str
    text: str
    original: str  # as the user saved it; `text` also holds our edits
    saved_as: SavedAs = _PLAIN_UTF8
    overridden: tuple[Overridden, ...] = ()

    @classmethod
    def of(cls, text: str, path: str = "pipeline.config") -> "Source":
        return cls(path, text, text)

    @classmethod
    def read(cls, path: str | Path) -> "Source":
        text, saved_as = _text_of(_read_bytes(str(path)), str(path))
        return cls(str(path), text, text, saved_as)

    def save(self) -> None:
        """Replaces the file in one step, keeping its encoding, line ends, mode and any link."""
        target = Path(self.path).resolve()
        if not (target.is_file() and os.access(target, os.W_OK) and target.stat().st_mode & 0o222):
            message = "this file is read-only, so it is not fixed; --diff shows the edits"
            raise stop("file-unwritable", message, file=self.path)
        mark, encoding, line_feed, _ = self.saved_as
        try:
            data = mark + self.text.replace("\n", line_feed).encode(encoding)
        except UnicodeEncodeError as error:
            message = f'{encoding} has no "{error.object[error.start]}", so this file is not fixed'
            remedy = "fix: save it as UTF-8, and run this again"
            raise stop("file-unwritable", message, remedy, file=self.path) from None
        with replacing(target) as file:
            file.write(data)
            os.chmod(file.name, target.stat().st_mode)

    def encoding_findings(self) -> list[Finding]:
        letter = re.search(r"[^\0-\x7f]", self.text) if self.saved_as.is_guessed else None
        if not letter:
            return []
        message = f"this is not UTF-8, so it is read as {self.saved_as.encoding}"
        remedy = "fix: check its names and paths, and save it as UTF-8"
        return [self.finding(letter.span(), "warning", "encoding-guessed", message, remedy)]

    @property
    def newline(self) -> str:
        return "\r\n" if "\r\n" in self.text else "\n"

    def edited(self, edits: list[Edit] | tuple[Edit, ...], flag: str | None = None) -> "Source":
        """Applies edits. `flag` is what asked for them, and findings then name it."""
        pieces, overridden, position, shift = [], [], 0, 0
        for edit in sorted(edits, key=lambda edit: (edit.start, edit.end)):
            pieces += [self.text[position : edit.start], edit.text]
            overridden += self._overridden_between(position, edit.start, shift)
            if flag and edit.text:
                start = edit.start + shift
                overridden.append(Overridden(start, start + len(edit.text), flag))
            position, shift = edit.end, shift + len(edit.text) - (edit.end - edit.start)
        overridden += self._overridden_between(position, len(self.text), shift)
        text = "".join(pieces) + self.text[position:]
        return replace(self, text=text, overridden=tuple(overridden))

    def _overridden_between(self, start: int, end: int, shift: int) -> list[Overridden]:
        parts = (Overridden(max(a, start), min(b, end), flag) for a, b, flag in self.overridden)
        return [Overridden(a + shift, b + shift, flag) for a, b, flag in parts if a < b]

    def _flags_at(self, start: int, end: int) -> list[str]:
        return [part.flag for part in self.overridden if part.start < end and start < part.end]

    def diff(self, new_name: str) -> str:
        """Returns our edits, in the format that `patch` reads."""
        lines = difflib.unified_diff(_lines(self.original), _lines(self.text), self.path, new_name)
        unended = "\n\\ No newline at end of file\n"
        return "".join(line if line.endswith("\n") else line + unended for line in lines)

    def line_start(self, position: int) -> int:
        return self.text.rfind("\n", 0, position) + 1

    def line_number(self, position: int) -> int:
        """Returns the line in the user's own file, however many lines our edits have added."""
        index = bisect.bisect_right(self._line_starts, position) - 1
        for _, old_start, old_end, start, end in self._changes:
            if start <= index < end:
                return max(1, min(old_start + index - start + 1, old_end))
        return index + 1

    def finding(
        self,
        span: tuple[int, int],
        severity: Severity,
        code: str,
        message: str,
        *details: str,
        label: str = "",
        fix: Fix | None = None,
    ) -> Finding:
        start, end = span
        line_start = self.line_start(start)
        line_end = self.text.find("\n", start)
        line = self.text[line_start : line_end if line_end >= 0 else None].rstrip("\r")
        if fix:
            flags = (flag for edit in fix.edits for flag in self._flags_at(edit.start, edit.end))
            fix = replace(fix, overrides=tuple(dict.fromkeys(flags)))
        return Finding(
            code=code,
            severity=severity,
            message=message,
            file=self.path,
            line=self.line_number(start),
            column=start - line_start + 1,
            details=details,
            # By its end, since a flag may give a value to a name that the file wrote.
            set_by=next(iter(self._flags_at(end - 1, end)), None),
            excerpt=Excerpt(line, end - start, label),
            fix=fix,
        )

    @cached_property
    def _line_starts(self) -> list[int]:
        return [0, *(match.end() for match in re.finditer("\n", self.text))]

    @cached_property
    def _changes(self) -> list[tuple[str, int, int, int, int]]:
        if self.text == self.original:
            return []
        old, new = _lines(self.original), _lines(self.text)
        return list(difflib.SequenceMatcher(None, old, new, autojunk=False).get_opcodes())


def _lines(text: str) -> list[str]:
    return re.findall(r"[^\n]*\n|[^\n]+", text)


def _read_bytes(path: str) -> bytes:
    if Path(path).is_dir():
        raise stop("file-unreadable", "this is a folder; name the file in it", file=path)
    try:
        with open(path, "rb") as file:
            data = file.read(MAX_BYTES + 1)
    except FileNotFoundError:
        hint = f"fix: check the path; the working directory is {Path.cwd()}"
        raise stop("path-not-found", "there is no such file", hint, file=path) from None
    except OSError as error:
        message, remedy = f"cannot read it: {error.strerror}", f"fix: {advice(error)}"
        raise stop("file-unreadable", message, remedy, file=path) from None
    if len(data) > MAX_BYTES:
        message = "over 16 MB, too large for a config or label map; check the path"
        raise stop("file-unreadable", message, file=path)
    return data


def _text_of(data: bytes, path: str) -> tuple[str, SavedAs]:
    text, encoding, mark, is_guessed = decode(data)
    if is_binary(text):
        message = "this is a binary file, not the text of a config or label map; check the path"
        raise stop("file-unreadable", message, file=path)
    # A comment runs to the next line feed, so with bare carriage returns it would eat the file.
    line_feed = line_feed_of(text)
    return text.replace(line_feed, "\n"), SavedAs(mark, encoding, line_feed, is_guessed)


def _content(source: Source) -> str:
    return _COMMENT.sub("", source.text[:_SNIFFED_CHARACTERS]).strip()


def is_label_map(source: Source) -> bool:
    """Recognises a label map, also a misspelt or empty one, which is then no faulty config."""
    content = _content(source)
    if re.match(r"item\s*:?\s*[{<\[]", content):
        return True
    if not content:
        return source.path.endswith(".pbtxt")
    return bool(_LABEL_MAP_PART.search(content)) and not _CONFIG_BLOCK.search(source.text)


def require_protobuf_text(source: Source) -> None:
    content = _content(source)
    if content.startswith("<"):
        kind = "a web page or XML; from GitHub, download the raw file"
    elif content.startswith(("{", "[")):
        kind = f"JSON; {_OR_REWRITE}"
    elif _YAML_START.match(content) or _YAML_NESTING.search(content.partition("{")[0]):
        kind = "YAML; Model Garden's experiment files cannot be read"
    elif "\n" in content and not re.search("[{<]", content):
        kind = f"text with no {{ ... }} block in it; {_OR_REWRITE}"
    else:
        return
    message = f"this is not a pipeline.config or label map, but {kind}"
    raise stop("file-unreadable", message, file=source.path)
