"""Reading a TensorFlow checkpoint's keys and bytes, without TensorFlow.

Its .index file is a LevelDB table: blocks of prefix-compressed keys, and an index block that lists
them. The model zoo's blocks are compressed with Snappy. The oldest checkpoints are one such table,
with the tensors in it and no .index file.
"""

import glob
import io
import os
import struct
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

from harness.storage.files import masked_crc

_FOOTER_BYTES = 48
_OFFSET_FIELD, _SIZE_FIELD, _CRC_FIELD = 4, 5, 6  # of a BundleEntryProto
_PLAIN, _SNAPPY = 0, 1  # the byte after a block
_MAGIC = bytes.fromhex("57fb808b247547db")


def is_single_file(path: str | Path) -> bool:
    """Tells whether this is a checkpoint in the old format, as slim's resnet_v1_50.ckpt is."""
    if str(path).endswith(".index") or not os.path.isfile(path):
        return False
    try:
        with open(path, "rb") as file:
            return _has_footer(file)
    except OSError:
        return False


def single_files_in(folder: str | Path) -> list[str]:
    """Returns the names of the folder's checkpoints that are in the old format."""
    names = glob.glob("*.ckpt*", root_dir=folder)
    return sorted(name for name in names if is_single_file(os.path.join(folder, name)))


def _has_footer(file: BinaryIO) -> bool:
    if file.seek(0, os.SEEK_END) < _FOOTER_BYTES:
        return False
    file.seek(-len(_MAGIC), os.SEEK_END)
    return file.read() == _MAGIC


def read_bytes(prefix: str | Path, key: str) -> bytes | None:
    """Reads a uint8 tensor of one of our checkpoints. Returns None if it is missing or damaged."""
    from google.protobuf import empty_pb2, message, unknown_fields

    try:
        entry = next(value.read(size) for name, value, size in _items(prefix) if name == key)
        known = unknown_fields.UnknownFieldSet(empty_pb2.Empty.FromString(entry))
        fields = {known[n].field_number: known[n].data for n in range(len(known))}
        with open(f"{prefix}.data-00000-of-00001", "rb") as file:
            file.seek(fields.get(_OFFSET_FIELD, 0))
            data = file.read(min(fields.get(_SIZE_FIELD, 0), os.fstat(file.fileno()).st_size))
    except (StopIteration, ValueError, OSError, message.DecodeError):
        return None
    return data if masked_crc(data) == fields.get(_CRC_FIELD) else None


def read_keys(prefix: str | Path) -> Iterator[str]:
    return (key for key, _, _ in _items(prefix))


def _items(prefix: str | Path) -> Iterator[tuple[str, BinaryIO, int]]:
    """Yields each key, with a stream that is at its value, and that value's size."""
    with open(prefix if is_single_file(prefix) else f"{prefix}.index", "rb") as table:
        if not _has_footer(table):
            raise ValueError("it does not end as a checkpoint's index does")
        table.seek(-_FOOTER_BYTES, os.SEEK_END)
        _varint(table), _varint(table)  # where the unused meta block is
        handles = [_handle(value) for _, value, _ in _entries(table, *_handle(table))]
        for handle in handles:
            for key, value, size in _entries(table, *handle):
                # The old format puts a zero before the name, and the slice after another.
                yield key.lstrip(b"\0").partition(b"\0")[0].decode(errors="replace"), value, size


def _handle(stream: BinaryIO) -> tuple[int, int]:
    """Reads where a block starts, and its size."""
    return _varint(stream), _varint(stream)


def _entries(table: BinaryIO, start: int, size: int) -> Iterator[tuple[bytes, BinaryIO, int]]:
    """Yields a block's keys as `_items` does. No value is read, as it may be a whole tensor."""
    if start + size >= table.seek(0, os.SEEK_END):
        raise ValueError("a block lies past its end")
    table.seek(start + size)
    block, compression = table, table.read(1)[0]
    if compression == _SNAPPY:
        content = _decompressed(table, start, size)
        block, start, size = io.BytesIO(content), 0, len(content)
    if size < 4 or compression not in (_PLAIN, _SNAPPY):
        raise ValueError("a block is damaged")
    block.seek(start + size - 4)
    [restarts] = struct.unpack("<I", block.read(4))
    place, end, key = start, start + size - 4 * (restarts + 1), b""
    while place < end:
        block.seek(place)
        shared, own, value_size = _varint(block), _varint(block), _varint(block)
        key = key[:shared] + block.read(min(own, size))
        place = block.tell() + value_size
        yield key, block, value_size


def _decompressed(table: BinaryIO, start: int, size: int) -> bytes:
    import cramjam  # Most configs do not need it, and lint should start quickly.

    table.seek(start)
    block = table.read(size + 1)  # The checksum covers the byte after it.
    # Checked first, since a damaged length would have Snappy ask for gigabytes.
    if table.read(4) != struct.pack("<I", masked_crc(block)):
        raise ValueError("a block fails its checksum")
    try:
        return bytes(cramjam.snappy.decompress_raw(block[:-1]))
    except cramjam.DecompressionError as error:
        raise ValueError(f"a block cannot be decompressed: {error}") from None


def _varint(stream: BinaryIO) -> int:
    value = 0
    for shift in range(0, 64, 7):
        if not (byte := stream.read(1)):
            break
        value |= (byte[0] & 0x7F) << shift
        if byte[0] < 0x80:
            return value
    raise ValueError("a number in it is cut short")
