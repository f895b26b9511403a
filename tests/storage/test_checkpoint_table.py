"""Indexes with Snappy blocks, which TensorFlow reads but cannot write."""

import shutil
import struct

import cramjam
import google_crc32c
import pytest

from harness.config.checkpoint_kinds import Kind, checkpoint_kind
from harness.rules import engine
from harness.rules.context import LintOptions
from tests.support import SHARED, codes, grave, read_table, shared_cases


def snappy_index(keys):
    """Every length and place here is below 128, and so takes one byte."""

    def block(entries):
        rows = (bytes([0, len(key), len(value)]) + key + value for key, value in entries)
        packed = bytes(cramjam.snappy.compress_raw(b"".join(rows) + struct.pack("<II", 0, 1)))
        crc = google_crc32c.value(packed + b"\1")
        return packed + struct.pack("<BI", 1, ((crc >> 15 | crc << 17) + 0xA282EAD8) % 2**32)

    first = block((key, b"") for key in keys)
    second = block([(b"z", bytes([0, len(first) - 5]))])
    footer = bytes([0, 0, len(first), len(second) - 5]).ljust(40, b"\0")
    return first + second + footer + bytes.fromhex("57fb808b247547db")


INDEX = snappy_index([b"model/_box_predictor/bias", b"model/_feature_extractor/kernel"])


def test_compressed_blocks_are_read(tmp_path):
    (tmp_path / "ckpt-0.index").write_bytes(INDEX)
    assert checkpoint_kind(tmp_path / "ckpt-0") is Kind.TF2_DETECTOR


def test_any_damage_to_a_compressed_block_is_noticed(tmp_path):
    for place in range(len(INDEX) - 48):
        damaged = INDEX[:place] + bytes([INDEX[place] ^ 0xF0]) + INDEX[place + 1 :]
        (tmp_path / "ckpt-0.index").write_bytes(damaged)
        with pytest.raises(ValueError, match="a block"):
            checkpoint_kind(tmp_path / "ckpt-0")


@pytest.mark.parametrize(
    "row", shared_cases(lambda: read_table("zoo/models.tsv"), lambda row: row["model"])
)
def test_the_type_of_each_zoo_download(project, row):
    shutil.copy(SHARED / "zoo" / row["model"] / "real.index", project.folder / "ckpt-0.index")
    (project.folder / "ckpt-0.data-00000-of-00001").touch()
    kind = Kind.TF1_DETECTOR if "TensorFlow 1" in row["name column"] else Kind.TF2_DETECTOR
    assert checkpoint_kind(project.folder / "ckpt-0") is kind

    def settings(stated):
        fields = "fine_tune_checkpoint=ckpt-0", f"fine_tune_checkpoint_type={stated}"
        return [f"train_config.{field}" for field in fields]

    assert codes(project.lint(*settings("classification"))) == ["checkpoint-type"]
    assert project.lint(*settings("detection")) == project.lint(*settings("full")) == []
    source = engine.load(project.config, settings("classification"))
    checked = engine.check(source, LintOptions(), patch=True)
    assert grave(checked.findings) == []
    assert checked.context.train_config.value.fine_tune_checkpoint_type == "detection"
