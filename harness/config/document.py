"""A parsed file: its message, and the way from any field back to its place in the text."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

from harness.config import messages
from harness.config.binding import bind
from harness.config.schema import FieldDescriptor, Pipeline, is_repeated
from harness.config.source import Source
from harness.config.syntax import Node, add_field, parse_tree, set_field
from harness.findings.finding import Edit, Finding, Fix, Severity


@dataclass(frozen=True)
class Field:
    """A field's value together with where it is written. It may be unset, and so nowhere."""

    source: Source
    value: Any
    nodes: tuple[Node, ...]  # several if it is repeated, or a block that is given twice
    descriptor: FieldDescriptor = None
    parent: "Field | None" = None

    @property
    def name(self) -> str:
        return str(self.descriptor.name) if self.descriptor else ""

    @property
    def is_set(self) -> bool:
        return bool(self.nodes)

    @property
    def path(self) -> str:
        return f"{self.parent.path}.{self.name}".lstrip(".") if self.parent else ""

    def __truediv__(self, name: str) -> "Field":
        descriptor = self.value.DESCRIPTOR.fields_by_name[name]
        is_set = is_repeated(descriptor) or self.value.HasField(name)
        nodes = [node for block in self.nodes for node in block.named(name)] if is_set else []
        return Field(self.source, getattr(self.value, name), tuple(nodes), descriptor, self)

    def items(self) -> list["Field"]:
        """Returns each element of a repeated field."""
        # An element that failed to parse has a node and no value; it has its own finding.
        aligned = len(self.nodes) == len(self.value)
        return [
            Field(
                self.source, value, (self.nodes[i if aligned else 0],), self.descriptor, self.parent
            )
            for i, value in enumerate(self.value)
        ]

    def children(self) -> Iterator["Field"]:
        """Yields every field that is set in this block, a repeated one element by element."""
        for descriptor, _ in self.value.ListFields():
            child = self / descriptor.name
            is_map = descriptor.message_type and descriptor.message_type.GetOptions().map_entry
            yield from child.items() if is_repeated(descriptor) and not is_map else [child]

    def choice(self) -> "Field | None":
        """Returns the alternative that is set, in a block that offers one choice."""
        name = self.value.WhichOneof(self.value.DESCRIPTOR.oneofs[0].name)
        return self / name if name else None

    def assign(self, text: str) -> Edit:
        """Returns the edit that gives this singular field the value `text`."""
        assert self.parent, "the whole file has no value"
        if self.nodes:
            return Edit(*self.nodes[-1].value_span, text)
        if self.parent.nodes:
            return set_field(self.source, self.parent.nodes[-1], self.name, text)
        return self.parent.add(f"{self.name}: {text}")

    def add(self, text: str) -> Edit:
        """Returns the edit that appends `text` to this block, making the block if need be."""
        if self.nodes:
            return add_field(self.source, self.nodes[-1], text)
        assert self.parent, "the whole file is always there"
        return self.parent.add(f"{self.name} {{ {text} }}")

    def finding(
        self,
        severity: Severity,
        code: str,
        message: str,
        *details: str,
        label: str = "",
        fix: Fix | None = None,
    ) -> Finding:
        """Makes a finding at this field or, if it is unset, at the nearest block around it."""
        written = self
        while not written.nodes and written.parent:
            written = written.parent
        node = written.nodes[-1]
        span = node.name_span if node.children is not None else (node.start, node.end)
        if node.list_end:
            span = node.value_span
        found = self.source.finding(span, severity, code, message, *details, label=label, fix=fix)
        return replace(found, subject=self.name)


@dataclass(frozen=True)
class Document:
    root: Field
    findings: tuple[Finding, ...]  # the mistakes that parsing went on past

    @property
    def source(self) -> Source:
        return self.root.source

    @property
    def message(self) -> messages.Pipeline:
        """Returns a config's message. For another kind of file, use `root.value`."""
        config: messages.Pipeline = self.root.value
        return config


def parse(source: Source, message_type: Any = Pipeline) -> Document:
    """Parses a file. Raises HarnessError for a syntax mistake whose meaning cannot be guessed."""
    tree, findings = parse_tree(source)
    message = message_type()
    findings += [*source.encoding_findings(), *bind(source, tree, message)]
    return Document(Field(source, message, (tree,)), tuple(dict.fromkeys(findings)))
