"""Turning the bytes of a user's file into text."""

import logging
from typing import NamedTuple

from bs4.dammit import EncodingDetector, UnicodeDammit

# It logs what it could not decode, which our callers report as a finding.
logging.getLogger("bs4.dammit").addHandler(logging.NullHandler())


class Decoded(NamedTuple):
    text: str
    encoding: str = "utf-8"
    mark: bytes = b""  # the byte-order mark
    is_guessed: bool = False  # It is not UTF-8, and neither a mark nor a declaration says what.


def decode(data: bytes) -> Decoded:
    declared = EncodingDetector.find_declared_encoding(data)
    found = UnicodeDammit(
        data,
        user_encodings=[declared or "utf-8", "utf-8", "windows-1252"],
        exclude_encodings=["utf-16", "utf-32"],  # A declaration that reads as ASCII is not in them.
    )
    encoding = found.original_encoding or "utf-8"
    stated = ("utf-8", found.detector.sniffed_encoding, declared and found.find_codec(declared))
    mark = data[: len(data) - len(found.markup)]
    return Decoded(found.unicode_markup or "", encoding, mark, encoding not in stated)


def is_binary(text: str) -> bool:
    """Tells whether decoded bytes were not text, or were UTF-16 with no byte-order mark."""
    return "\0" in text


def with_line_feeds(text: str) -> str:
    """Ends every line with a line feed alone, whichever system saved the text."""
    return text.replace("\r\r\n", "\n").replace("\r\n", "\n").replace("\r", "\n")


def line_feed_of(text: str) -> str:
    """Returns the character that ends each line: a carriage return if there is no line feed."""
    return "\r" if "\r" in text and "\n" not in text else "\n"
