import io
import re
import struct
import tracemalloc
import zlib

import pytest
from hypothesis import given
from hypothesis import strategies as st

import harness
from harness.cli.explain import SECTIONS
from harness.findings.fault import _KINDS
from harness.records import framing
from harness.records.framing import read_frames, spans_of
from tests.records.support import picture, write
from tests.support import ROOT, codes, encode, example, record_bytes, run, with_image


def claiming_size(format, side):
    data = bytearray(encode(picture(), format))
    if format == "JPEG":
        struct.pack_into(">HH", data, data.index(b"\xff\xc0") + 5, side, side)
    else:
        struct.pack_into(">II", data, 16, side, side)
        struct.pack_into(">I", data, 29, zlib.crc32(data[12:29]))
    return bytes(data)


def scan_with_peak(path):
    harness.scan(path)  # so that imports are not counted
    tracemalloc.start()
    try:
        return harness.scan(path), tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("format", ["JPEG", "PNG"])
def test_a_huge_image_is_refused_from_its_header(tmp_path, monkeypatch, format):
    monkeypatch.setattr("PIL.ImageFile.ImageFile.load", lambda _: pytest.fail("decoded"))
    monkeypatch.setattr("simplejpeg.decode_jpeg", lambda *_, **__: pytest.fail("decoded"))
    data = claiming_size(format, 14_200)
    report, peak = scan_with_peak(write(tmp_path / "a.record", [with_image(data)]))
    assert codes(report.findings) == ["image-too-large"]
    assert peak < 2**20
    assert run("repair", tmp_path / "a.record", "--out", tmp_path / "out").code == 1


def test_a_length_over_a_gibibyte_is_refused_without_reading_it(tmp_path):
    length = struct.pack("<Q", 2**30 + 1)
    path = tmp_path / "a.record"
    path.write_bytes(length + framing._checksum(length) + b"\1" * 2**24 + record_bytes([example()]))
    report, peak = scan_with_peak(path)
    assert (codes(report.findings), report.records) == (["record-corrupt"], 1)
    assert "1 GiB" in report.findings[0].message
    assert peak < 2**24


SOUND = record_bytes(bytes([number]) * (20 + number % 3) for number in range(12))


@given(
    st.lists(st.tuples(st.integers(0, len(SOUND)), st.integers(0, 80), st.binary(max_size=4))),
    st.integers(1, 200),
)
def test_a_damaged_file_reads_the_same_in_parts(damage, least_bytes):
    data = bytearray(SOUND)
    for start, removed, inserted in damage[:3]:
        data[start : start + removed] = inserted
    file = io.BytesIO(data)
    spans = list(spans_of(file, least_bytes))
    assert [found for span in spans for found in read_frames(file, span)] == list(read_frames(file))


def test_every_code_of_the_record_commands_is_explained():
    folders = ("records", "scanning", "repairing", "packing", "starting")
    texts = [p.read_text() for name in folders for p in (ROOT / "harness" / name).glob("*.py")]
    pattern = r'(?:stop\(|Fault\(|code=|"(?:error|warning|note)",)\s*"([a-z]+(?:-[a-z]+)+)"'
    used = {code for text in texts for code in re.findall(pattern, text)} | set(_KINDS)
    assert used <= {code for section in SECTIONS.values() for code in section}
