import re
import subprocess
import sys

import numpy as np
from google.protobuf import descriptor_pb2

from harness.config import messages
from harness.config.schema import is_repeated, message_class
from tests.support import ROOT, needs_shared, read_table

# The table gives these five numbers to two fields each, which no .proto file can do.
RENUMBERED = ("CenterNet.DeepMACMaskEstimation", "color_consistency_")
STUB = ROOT / "harness/config/messages.pyi"


def test_the_shipped_descriptors_and_stub_are_those_of_the_proto_files(tmp_path):
    subprocess.run([sys.executable, ROOT / "protos/build.py", tmp_path], check=True)
    built, shipped = (
        descriptor_pb2.FileDescriptorSet.FromString(path.read_bytes())
        for path in (tmp_path / "schema.binpb", ROOT / "harness/config/schema.binpb")
    )
    assert built == shipped
    assert (tmp_path / "messages.pyi").read_text() == STUB.read_text()


def test_every_class_of_the_stub_is_there_at_run_time():
    for name in re.findall(r"^class (\w+)", STUB.read_text(), re.MULTILINE):
        assert getattr(messages, name).DESCRIPTOR.name == name.rpartition("_")[2]
    assert messages.Pipeline is messages.TrainEvalPipelineConfig
    assert not hasattr(messages, "TrainConfg")


def test_mypy_finds_a_misspelt_field(tmp_path):
    (tmp_path / "messages.pyi").write_text(STUB.read_text())
    (tmp_path / "use.py").write_text(
        "import messages\n"
        "def sizes(config: messages.Pipeline) -> tuple[int, int]:\n"
        "    return config.train_config.batch_size, config.train_config.batch_sise\n"
    )
    command = [sys.executable, "-m", "mypy", "--no-error-summary", "use.py"]
    checked = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    [error] = checked.stdout.splitlines()
    assert '"TrainConfig" has no attribute "batch_sise"' in error


@needs_shared
def test_every_field_of_the_reference_schema():
    for row in read_table("reference/schema.tsv"):
        field = message_class(row["message"]).DESCRIPTOR.fields_by_name[row["field"]]
        kind = descriptor_pb2.FieldDescriptorProto.Type.Name(field.type)
        assert kind == f"TYPE_{row['type'].upper()}", row
        assert is_repeated(field) == (row["label"] == "repeated"), row
        assert (field.containing_oneof.name if field.containing_oneof else "") == row["oneof"], row
        if not (row["message"] == RENUMBERED[0] and row["field"].startswith(RENUMBERED[1])):
            assert field.number == int(row["number"]), row
        if inner := field.message_type or field.enum_type:
            assert inner.full_name == f"harness.{row['type_name']}", row
        if not (is_repeated(field) or field.message_type):
            assert default_of(field) == expected_default(row), row


def default_of(field):
    if field.enum_type:
        return field.enum_type.values_by_number[field.default_value].name
    is_float = field.type == field.TYPE_FLOAT
    return np.float32(field.default_value) if is_float else str(field.default_value).lower()


def expected_default(row):
    if row["type"] == "enum":
        return row["default"]
    return np.float32(row["default"]) if row["type"] == "float" else row["default"].lower()


@needs_shared
def test_every_enum_value_of_the_reference_schema():
    pool = message_class("Ssd").DESCRIPTOR.file.pool
    for row in read_table("reference/enums.tsv"):
        values = pool.FindEnumTypeByName(f"harness.{row['enum']}").values_by_name
        assert values[row["name"]].number == int(row["number"]), row
