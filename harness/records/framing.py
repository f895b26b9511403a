"""The TFRecord container: length, its checksum, payload, its checksum. It may be compressed."""

import contextlib
import struct
import zlib
from collections.abc import Callable, Iterator
from typing import BinaryIO, NamedTuple

import numpy as np

from harness.findings.fault import Fault
from harness.storage.files import masked_crc

HEADER_BYTES = 12
CHECKSUM_BYTES = 4
FRAME_BYTES = HEADER_BYTES + CHECKSUM_BYTES
MAX_PAYLOAD_BYTES = 2**30
_SEARCH_BYTES = 2**20

_GZIP_OR_ZLIB = zlib.MAX_WBITS | 32
_GZIP_START = b"\x1f\x8b\x08"
_CHUNK_BYTES = 2**14


class Frame(NamedTuple):
    offset: int
    size: int  # in the file, with header and checksums
    payload: bytes
    fault: Fault | None = None
    checksum: int = 0  # of a sound record's payload, as stored after it


def _checksum(data: bytes) -> bytes:
    return struct.pack("<I", masked_crc(data))


def frame(payload: bytes) -> bytes:
    length = struct.pack("<Q", len(payload))
    return length + _checksum(length) + payload + _checksum(payload)


def is_header(data: bytes) -> bool:
    return len(data) >= HEADER_BYTES and _checksum(data[:8]) == data[8:HEADER_BYTES]


def read_frames(file: BinaryIO, span: range | None = None) -> Iterator[Frame]:
    """Yields every record, reading on past damage. A damaged stretch counts as one record."""
    offset, end = (span.start, span.stop) if span else (0, file.seek(0, 2))
    while offset < end:
        found = read_frame(file, offset, end)
        yield found
        offset += found.size


def spans_of(file: BinaryIO, least_bytes: int) -> Iterator[range]:
    """Splits a file into parts that end between records. It reads only a valid one's header."""

    def size_at(offset: int) -> int | None:
        file.seek(offset)
        header = file.read(HEADER_BYTES)
        length = int.from_bytes(header[:8], "little")
        return length + FRAME_BYTES if is_header(header) and length <= MAX_PAYLOAD_BYTES else None

    start, offset, end = 0, 0, file.seek(0, 2)
    size = size_at(0)
    while offset < end:
        # A length can be trusted if another record starts where it says.
        following = size_at(offset + size) if size else None
        if size and following:
            offset, size = offset + size, following
        else:
            offset += read_frame(file, offset, end).size
            size = size_at(offset)
        if offset - start >= least_bytes or offset >= end:
            yield range(start, offset)
            start = offset


def read_frame(file: BinaryIO, offset: int, end: int) -> Frame:
    file.seek(offset)
    header = file.read(HEADER_BYTES)
    if len(header) < HEADER_BYTES:
        fault = Fault("record-truncated", "the file ends inside this record's header")
        return Frame(offset, end - offset, b"", fault)
    if not is_header(header):
        size = next_header(file, offset + 1, end) - offset
        message = f"its length fails the checksum, so the next {size:,} bytes cannot be read"
        return Frame(offset, size, b"", Fault("record-corrupt", message))

    length = int.from_bytes(header[:8], "little")
    size = length + FRAME_BYTES
    if length > MAX_PAYLOAD_BYTES:
        fault = Fault("record-corrupt", f"it claims {length:,} bytes, and the limit is 1 GiB")
        return Frame(offset, next_header(file, offset + 1, end) - offset, b"", fault)
    payload = file.read(min(length, end - offset))
    if (stored := file.read(CHECKSUM_BYTES)) == _checksum(payload):
        return Frame(offset, size, payload, checksum=int.from_bytes(stored, "little"))

    # Bytes may be missing, as when a file that was cut short has another appended to it.
    following = next_header(file, offset + HEADER_BYTES, end)
    if following < offset + size:
        message = f"it is cut off after {following - offset:,} of its {size:,} bytes"
        return Frame(offset, following - offset, b"", Fault("record-truncated", message))
    return Frame(offset, size, payload, Fault("record-corrupt", "its bytes fail their checksum"))


def next_header(file: BinaryIO, start: int, end: int) -> int:
    """Returns the first offset from `start` on that holds a valid header, or else `end`."""
    for window in range(start, end, _SEARCH_BYTES):
        file.seek(window)
        data = file.read(_SEARCH_BYTES + HEADER_BYTES - 1)
        count = len(data) - HEADER_BYTES + 1
        if count <= 0:
            break
        # Only where the length's upper half is zero and its lower half is not is a sum worth it.
        zero = np.frombuffer(data, np.uint8) == 0
        low, high = (
            np.logical_and.reduce([zero[i : i + count] for i in half])
            for half in (range(4), range(4, 8))
        )
        for candidate in np.flatnonzero(high & ~low).tolist():
            if is_header(data[candidate : candidate + HEADER_BYTES]):
                return int(window + candidate)
    return end


def is_compressed(start: bytes) -> bool:
    is_gzip = start.startswith(_GZIP_START)
    is_zlib = len(start) > 1 and start[0] == 0x78 and int.from_bytes(start[:2], "big") % 31 == 0
    # A plain record's length can spell either signature, but only it has a valid checksum.
    return (is_gzip or is_zlib) and not is_header(start)


@contextlib.contextmanager
def compressed_like(start: bytes, target: BinaryIO) -> Iterator[Callable[[bytes], object]]:
    """Gives a function that writes to `target`, compressed as a file that begins with `start`."""
    if not is_compressed(start):
        yield target.write
        return
    stream = zlib.compressobj(wbits=zlib.MAX_WBITS | (16 if start.startswith(_GZIP_START) else 0))
    yield lambda data: target.write(stream.compress(data))
    target.write(stream.flush())


def decompress(source: BinaryIO, target: BinaryIO) -> str | None:
    """Unpacks all that it can, and returns why it stopped early, if it did."""
    source.seek(0)
    stream = zlib.decompressobj(_GZIP_OR_ZLIB)
    try:
        while chunk := (stream.eof and stream.unused_data) or source.read(_CHUNK_BYTES):
            if stream.eof:  # Joined gzip files are one valid file.
                stream = zlib.decompressobj(_GZIP_OR_ZLIB)
            target.write(stream.decompress(chunk))
    except zlib.error as error:
        return f"the compressed data is damaged ({error})"
    return None if stream.eof else "the compressed data is cut short"
