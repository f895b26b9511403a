"""Compile the .proto files into the descriptor set that the package ships, and its type stub.

Run it after editing one: launch/run python protos/build.py
"""

import subprocess
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path

from google.protobuf.descriptor_pb2 import DescriptorProto, FieldDescriptorProto, FileDescriptorSet

PROTOS = Path(__file__).resolve().parent
SHIPPED = PROTOS.parent / "harness" / "config"

_HEAD = """\
# Written by protos/build.py, one message to a line. Edit the .proto files, not this.
from google.protobuf.internal import containers as _containers
from google.protobuf.message import Message as _Message

_Scalars = _containers.RepeatedScalarFieldContainer
_Messages = _containers.RepeatedCompositeFieldContainer
_ScalarMap = _containers.ScalarMap
_MessageMap = _containers.MessageMap

"""
# The rest are integers, and so are enums.
_SCALARS = {
    FieldDescriptorProto.TYPE_BOOL: "bool",
    FieldDescriptorProto.TYPE_BYTES: "bytes",
    FieldDescriptorProto.TYPE_DOUBLE: "float",
    FieldDescriptorProto.TYPE_FLOAT: "float",
    FieldDescriptorProto.TYPE_STRING: "str",
}


def build(folder: Path) -> None:
    out = folder / "schema.binpb"
    sources = ["pipeline.proto", "label_map.proto", "example.proto"]
    protoc = [sys.executable, "-m", "grpc_tools.protoc", "-I.", "--include_imports"]
    subprocess.run([*protoc, f"--descriptor_set_out={out}", *sources], cwd=PROTOS, check=True)
    (folder / "messages.pyi").write_text(_stub(FileDescriptorSet.FromString(out.read_bytes())))


def _stub(schema: FileDescriptorSet) -> str:
    messages = dict(_by_name(message for file in schema.file for message in file.message_type))
    lines = []
    for name, message in sorted(messages.items()):
        if not message.options.map_entry:
            members = [f"{field.name}: {_field_type(field, messages)}" for field in message.field]
            members += [f"{value.name}: int" for enum in message.enum_type for value in enum.value]
            lines.append(f"class {name}(_Message): {'; '.join(members) or '...'}\n")
    return _HEAD + "".join(lines) + "\nPipeline = TrainEvalPipelineConfig\n"


def _by_name(
    messages: Iterable[DescriptorProto], prefix: str = ""
) -> Iterator[tuple[str, DescriptorProto]]:
    for message in messages:
        yield prefix + message.name, message
        yield from _by_name(message.nested_type, f"{prefix}{message.name}_")


def _field_type(field: FieldDescriptorProto, messages: dict[str, DescriptorProto]) -> str:
    is_repeated = field.label == field.LABEL_REPEATED
    if field.type != field.TYPE_MESSAGE:
        scalar = _SCALARS.get(field.type, "int")
        return f"_Scalars[{scalar}]" if is_repeated else scalar
    name = field.type_name.removeprefix(".harness.").replace(".", "_")
    if messages[name].options.map_entry:
        key, value = messages[name].field
        container = "_MessageMap" if value.type == value.TYPE_MESSAGE else "_ScalarMap"
        return f"{container}[{_field_type(key, messages)}, {_field_type(value, messages)}]"
    return f"_Messages[{name}]" if is_repeated else name


if __name__ == "__main__":
    build(Path(sys.argv[1]).resolve() if len(sys.argv) > 1 else SHIPPED)
