"""`--set path=value`, applied as an edit of the config's text."""

import difflib
import re

from harness.config.binding import expected_form
from harness.config.document import Field, parse
from harness.config.schema import FieldDescriptor, is_repeated, message_class
from harness.config.source import Source
from harness.config.syntax import quote, replace_fields
from harness.findings.finding import Edit, HarnessError, WrongCall, errors_in


class OverrideError(WrongCall):
    """The flag itself is wrong, which is a wrong call rather than a fault in the config."""


def apply_override(source: Source, override: str, flag: str | None = None) -> Source:
    """Applies one path=value. `flag` is what the user typed, if the override is theirs."""
    path, equals, value = override.partition("=")
    try:
        if not equals:
            raise OverrideError("write it as path=value, such as train_config.batch_size=16")
        field, is_element = parse(source).root, False
        for step in path.strip().split("."):
            field, is_element = _descend(field, step, is_element)
        text = _as_text(field.descriptor, value.strip())
        return source.edited(_edits(field, text, is_element), flag)
    except OverrideError as error:
        raise OverrideError(f"--set {override}: {error}") from None


def _descend(field: Field, step: str, is_element: bool) -> tuple[Field, bool]:
    """Takes one step along a path, and tells whether the result is one element of a list."""
    if field.descriptor and not field.descriptor.message_type:
        raise OverrideError(f"{field.path} is a value, with no fields inside")
    if field.descriptor and is_repeated(field.descriptor) and not is_element:
        field = _only_element(field)
    match = re.fullmatch(r"(\w+)(?:\[(\d+)\])?", step, re.ASCII)
    known = list(field.value.DESCRIPTOR.fields_by_name)
    if not match or match[1] not in known:
        near = difflib.get_close_matches(step, known, 1)
        hint = f"did you mean {near[0]}?" if near else f"it has {', '.join(known)}"
        raise OverrideError(f"{field.path or 'the config'} has no field '{step}'; {hint}")
    child = field / match[1]
    if match[2] is None:
        return child, False
    if not is_repeated(child.descriptor) or _is_map(child):
        raise OverrideError(f"{child.path} is not a list; leave out [{match[2]}]")
    if int(match[2]) >= len(child.value):
        raise OverrideError(f"{child.path} has {len(child.value)} elements, counted from 0")
    return child.items()[int(match[2])], True


def _is_map(field: Field) -> bool:
    entry = field.descriptor.message_type
    return bool(entry and entry.GetOptions().map_entry)


def _only_element(field: Field) -> Field:
    if _is_map(field):
        raise OverrideError(f"{field.path} can only be set as a whole")
    if len(field.value) > 1:
        raise OverrideError(
            f"{field.path} has {len(field.value)} elements; pick one, as in {field.name}[0]"
        )
    if field.value:
        return field.items()[0]
    empty = _class_of(field.descriptor.message_type)()
    return Field(field.source, empty, (), field.descriptor, field.parent)


def _class_of(message_type: FieldDescriptor) -> type:
    made: type = message_class(message_type.full_name.removeprefix("harness."))
    return made


def _as_text(descriptor: FieldDescriptor, value: str) -> str:
    """Returns `value` in the config's syntax, checked against the field's type."""
    is_list = is_repeated(descriptor) and value.startswith("[") and value.endswith("]")
    if descriptor.type == descriptor.TYPE_STRING and not value.startswith(("'", '"')):
        if not is_list:
            value = quote(value)
        elif not re.search("['\"]", value):
            value = f"[{', '.join(quote(v.strip()) for v in value[1:-1].split(',') if v.strip())}]"
    try:
        # The closing comma fails to parse, or goes missing, if the value smuggles in other text.
        probe = Source.of(f"{descriptor.name}: {value} ,")
        document = parse(probe, _class_of(descriptor.containing_type))
        problems = errors_in(document.findings)
    except HarnessError:
        raise OverrideError(f"{descriptor.name} takes {expected_form(descriptor)}") from None
    nodes = document.root.nodes[0].children or []
    ends = {node.list_end or node.end for node in nodes}
    if any(node.start for node in nodes) or ends - {len(probe.text) - 2}:
        raise OverrideError(f"{descriptor.name} takes {expected_form(descriptor)}, and no more")
    if problems:
        raise OverrideError("; ".join([problems[0].message, *problems[0].details]))
    return value


def _edits(field: Field, value: str, is_element: bool) -> list[Edit]:
    if is_element:
        if value.startswith("["):
            raise OverrideError("one element cannot take a list")
        return [field.assign(value)]
    # Setting a field replaces it everywhere that it is written, along with its rivals.
    displaced, text = _displaced(field, f"{field.name}{' ' if value[0] == '{' else ': '}{value}")
    if nodes := (displaced or field).nodes:
        return replace_fields(field.source, nodes, text)
    assert field.parent
    return [field.parent.add(text)]


def _displaced(field: Field, text: str) -> tuple[Field | None, str]:
    """Returns the alternative that `text` at `field` pushes out, and the text for its place."""
    wrapped = text
    while not field.is_set and field.parent:
        oneof = field.descriptor.containing_oneof
        if oneof and (rival := field.parent.value.WhichOneof(oneof.name)):
            return field.parent / rival, wrapped
        field = field.parent
        wrapped = f"{field.name} {{ {wrapped} }}"
    return None, text
