"""Turning the bytes of a user's file into text."""

import math
import re
from typing import NamedTuple

from charset_normalizer import from_bytes
from charset_normalizer.utils import any_specified_encoding, identify_sig_or_bom


class Decoded(NamedTuple):
    text: str
    encoding: str = "utf-8"
    mark: bytes = b""  # the byte-order mark
    is_guessed: bool = False  # It is not UTF-8, and neither a mark nor a declaration says what.


def decode(data: bytes) -> Decoded:
    """Reads the first that fits of a byte-order mark, XML's declaration and UTF-8, or guesses."""
    marked, mark = identify_sig_or_bom(data)
    declared = any_specified_encoding(data[:100]) if b"<?xml" in data[:100] else None
    stated = [name for name in (marked, declared, "utf_8") if name]
    # A few names among numbers are too little to tell languages by, or to choose among all
    # encodings. Shift-JIS always has these bytes, which Western letters lack. Latin-1 takes any.
    guesses = ["cp1252", "latin_1"] + ["cp932"] * bool(re.search(rb"[\x81-\x9f]", data))
    found = from_bytes(
        data,
        cp_isolation=stated + guesses,
        threshold=math.inf,
        language_threshold=math.inf,
        preemptive_behaviour=bool(declared),
    )
    fitting = {name: match for match in found for name in match.could_be_from_charset}
    name = next((name for name in stated if name in fitting), found[0].encoding)
    encoding = name.replace("_", "-").replace("cp125", "windows-125")
    if name in ("utf_16", "utf_32"):  # Without its byte order, saving would add a second mark.
        encoding += "-le" if mark[0] == 0xFF else "-be"
    return Decoded(str(fitting[name]), encoding, mark * (name == marked), name not in stated)
