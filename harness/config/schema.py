"""The message classes of protos/.

They are built at run time from a descriptor set, in a pool of our own. Generated modules would
be tied to one protobuf version, and the default pool could clash with an installed OD API.
"""

from pathlib import Path
from typing import Any, TypeAlias

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

# For code that takes any message. One of a known kind is annotated from `messages`.
Message: TypeAlias = Any
Descriptor: TypeAlias = Any
FieldDescriptor: TypeAlias = Any

_POOL = descriptor_pool.DescriptorPool()
_SHIPPED = Path(__file__).with_name("schema.binpb").read_bytes()
for _file in descriptor_pb2.FileDescriptorSet.FromString(_SHIPPED).file:
    _POOL.AddSerializedFile(_file.SerializeToString())


def message_class(name: str) -> Any:
    return message_factory.GetMessageClass(_POOL.FindMessageTypeByName(f"harness.{name}"))


Pipeline = message_class("TrainEvalPipelineConfig")


def is_repeated(field: FieldDescriptor) -> bool:
    # protobuf 7 has only `is_repeated`, and protobuf 5 only `label`.
    if hasattr(field, "is_repeated"):
        return bool(field.is_repeated)
    return bool(field.label == field.LABEL_REPEATED)


def field_key(field: FieldDescriptor) -> str:
    """Returns a field's name in tables, such as `TrainConfig.batch_size`."""
    return str(field.full_name).removeprefix("harness.")


def chosen(message: Message) -> str | None:
    """Returns which alternative is set, in a message that offers one choice."""
    name: str | None = message.WhichOneof(message.DESCRIPTOR.oneofs[0].name)
    return name


def active(message: Message) -> Message:
    """Returns the alternative that is set, where lint has made sure that one is."""
    return getattr(message, str(chosen(message)))


def enum_name(message: Message, field: str) -> str:
    values = message.DESCRIPTOR.fields_by_name[field].enum_type.values_by_number
    return str(values[getattr(message, field)].name)
