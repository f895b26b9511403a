"""The message classes by name, for annotations: `config: messages.TrainConfig`.

mypy reads their fields from the generated messages.pyi. A nested message is `Outer_Inner`, and
`Pipeline` is the whole config.
"""

from harness.config import schema


def __getattr__(name: str) -> object:
    if name == "Pipeline":
        return schema.Pipeline
    try:
        return schema.message_class(name.replace("_", "."))
    except KeyError:
        raise AttributeError(f"protos/ has no message {name}") from None
