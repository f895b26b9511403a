"""Fill a message from a syntax tree, reporting whatever the OD API would reject or drop."""

import difflib
import re
from collections import deque
from typing import Any

from google.protobuf import text_encoding, text_format

from harness.config.schema import (
    Descriptor,
    FieldDescriptor,
    Message,
    field_key,
    is_repeated,
    message_class,
)
from harness.config.source import Source
from harness.config.syntax import Node, quote, remove_field, replace_field, set_field
from harness.findings.finding import Edit, Finding, Fix

_PATH_FIELDS = frozenset({"input_path", "label_map_path", "fine_tune_checkpoint"})
# A doubled backslash, a quote, an octal byte or a code point is an escape that the writer meant.
_MEANT_ESCAPE = re.compile(r"""\\(?:[\\"']|[23][0-7]{2}|u[0-9a-fA-F]{4})""")

_INTEGER_RANGES = {1: range(-(2**31), 2**31), 3: range(2**32)}  # by cpp_type: int32, uint32


def _unknown_field(
    source: Source, node: Node, parent: Node | None, owner: Descriptor, root: Descriptor
) -> Finding:
    """Reports a field that the block `owner` lacks. `parent` is the block around that one."""
    if fix := _modernised(source, node, parent, owner):
        message = f"{node.name} is from an old release of the OD API"
        return source.finding(node.name_span, "error", "field-removed", message, fix=fix)
    if home := _home_of(node.name, root):
        remedy = f"move it into {home}"
    elif near := difflib.get_close_matches(node.name.lower(), list(owner.fields_by_name), 1):
        remedy = f"did you mean {near[0]}?"
    else:
        remedy = "remove it; it may come from a fork or from an old release of the OD API"
    message = f"there is no field {node.name} in this block"
    return source.finding(node.name_span, "error", "unknown-field", message, f"fix: {remedy}")


def _modernised(source: Source, node: Node, parent: Node | None, owner: Descriptor) -> Fix | None:
    value = node.tokens[0].text.lower() if node.tokens else ""
    if value not in ("true", "false"):
        return None
    if node.name == "first_stage_only" and "number_of_stages" in owner.fields_by_name:
        text = f"number_of_stages: {1 if value == 'true' else 2}"
        return Fix(f"write {text}", (replace_field(source, node, text),))
    if not (node.name == "batch_norm_trainable" and parent and _freezes(parent.name, owner)):
        return None
    if value == "true":
        return Fix(
            "remove it; batch norm trains unless it is frozen", (remove_field(source, node),)
        )
    edits = remove_field(source, node), set_field(source, parent, "freeze_batchnorm", "true")
    return Fix(
        f"set freeze_batchnorm: true in the {parent.name} block", edits, changes_learning=True
    )


def _freezes(architecture: str, block: Descriptor) -> bool:
    """Tells whether `block` is the feature extractor of a model that has freeze_batchnorm."""
    model = message_class("DetectionModel").DESCRIPTOR.fields_by_name.get(architecture)
    fields = model.message_type.fields_by_name if model else {}
    return "freeze_batchnorm" in fields and fields["feature_extractor"].message_type is block


def _home_of(name: str, root: Descriptor) -> str | None:
    """Finds the shallowest block that has a field of this name."""
    queue, seen = deque([(root, "")]), {root.full_name}
    while queue:
        descriptor, path = queue.popleft()
        if name in descriptor.fields_by_name:
            return path or "the top level; a closing brace may be missing above"
        for field in descriptor.fields:
            if field.message_type and field.message_type.full_name not in seen:
                seen.add(field.message_type.full_name)
                queue.append((field.message_type, f"{path}.{field.name}".lstrip(".")))
    return None


def bind(source: Source, tree: Node, message: Message) -> list[Finding]:
    binder = _Binder(source, message.DESCRIPTOR)
    binder.fill(message, tree, earlier={})
    return binder.findings


# The fields already set in a message, each with the same record of its own message.
_Earlier = dict[str, tuple[Node, "_Earlier"]]


class _Binder:
    def __init__(self, source: Source, root: Message) -> None:
        self._source = source
        self._root = root
        self._open_blocks: list[Node] = []
        self.findings: list[Finding] = []

    def fill(self, message: Message, block: Node, earlier: _Earlier) -> None:
        self._open_blocks.append(block)
        for node in block.children or []:
            field = message.DESCRIPTOR.fields_by_name.get(node.name)
            if field is None:
                parent = self._open_blocks[-2] if self._open_blocks[1:] else None
                finding = _unknown_field(self._source, node, parent, message.DESCRIPTOR, self._root)
                self.findings.append(finding)
            elif node.list_end and not is_repeated(field):
                self._report_value(node, field)
            elif field.message_type and node.children is not None:
                self._check_alternatives(message, block, node, field, earlier)
                self._fill_block(message, node, field, earlier)
            else:
                self._check_alternatives(message, block, node, field, earlier)
                self._set_scalar(message, node, field, earlier)
        self._open_blocks.pop()

    def _fill_block(
        self, message: Message, node: Node, field: FieldDescriptor, earlier: _Earlier
    ) -> None:
        target = getattr(message, field.name)
        if field.message_type.GetOptions().map_entry:
            entry = target.GetEntryClass()()
            self.fill(entry, node, {})
            if hasattr(entry.value, "CopyFrom"):
                target[entry.key].CopyFrom(entry.value)
            else:
                target[entry.key] = entry.value
        elif is_repeated(field):
            self.fill(target.add(), node, {})
        else:  # A block given twice is merged, as in the OD API.
            target.SetInParent()
            self.fill(target, node, earlier.setdefault(node.name, (node, {}))[1])

    def _set_scalar(
        self, message: Message, node: Node, field: FieldDescriptor, earlier: _Earlier
    ) -> None:
        try:
            if field.message_type:
                raise ValueError
            value = self._windows_path(node) or _scalar_value(node, field)
        except ValueError:
            self._report_value(node, field)
            return
        if is_repeated(field):
            getattr(message, field.name).append(value)
            return
        if node.name in earlier:
            self._report_twice(node, earlier[node.name][0], field)
        earlier[node.name] = node, {}
        setattr(message, field.name, value)

    def _windows_path(self, node: Node) -> str | None:
        """Returns the path that was meant, if single backslashes would be read as escapes."""
        if node.name not in _PATH_FIELDS or not node.tokens or node.tokens[0].kind == "word":
            return None
        written = "".join(token.text[1:-1] for token in node.tokens)
        if "\\" not in _MEANT_ESCAPE.sub("", written):
            return None
        meant = re.sub(r"(?<!^)\\\\|\\", "/", written)
        finding = self._source.finding(
            node.value_span,
            "error",
            "path-backslash",
            "a backslash in quotes starts an escape, so this is not the path that it seems",
            "\\t is read as a tab, and \\r and \\n as line breaks",
            fix=Fix(
                "use forward slashes, which work on Windows too",
                (Edit(*node.value_span, quote(meant)),),
            ),
        )
        self.findings.append(finding)
        return meant

    def _check_alternatives(
        self, message: Message, block: Node, node: Node, field: FieldDescriptor, earlier: _Earlier
    ) -> None:
        rival = message.WhichOneof(field.containing_oneof.name) if field.containing_oneof else None
        if rival in (None, node.name):
            return
        earlier.pop(rival, None)
        advice, fix = ["fix: remove the one that you do not want"], None
        if block.name == "data_augmentation_options":
            split = Edit(node.start, node.start, f"}} {block.name} {{ ")
            if block.list_end is None and self._source.text[block.value_start] == "{":
                advice, fix = [], Fix("give each its own block", (split,), changes_learning=True)
            else:
                advice = ["fix: give each its own block"]
        finding = self._source.finding(
            node.name_span,
            "error",
            "oneof-set-twice",
            f"{block.name} holds both {rival} and {node.name}, and can hold only one",
            f"the OD API would drop {rival} silently",
            *advice,
            fix=fix,
        )
        self.findings.append(finding)

    def _report_twice(self, node: Node, first: Node, field: FieldDescriptor) -> None:
        line = self._source.line_number(first.start)
        if field_key(field).startswith("StringIntLabelMapItem."):
            summary = "give each class its own item { ... } block"
            fix = self._item_split(summary)
            finding = self._source.finding(
                node.name_span,
                "error",
                "field-set-twice",
                f"this item already has its {node.name}, on line {line}",
                "only the last would count, so a class would vanish",
                *([] if fix else [f"fix: {summary}"]),
                fix=fix,
            )
        else:
            finding = self._source.finding(
                node.name_span,
                "warning",
                "field-set-twice",
                f"{node.name} is also set on line {line}; only this last value counts",
                fix=Fix("remove the earlier one", (remove_field(self._source, first),)),
            )
        self.findings.append(finding)

    def _item_split(self, summary: str) -> Fix | None:
        """Splits an item, if its classes repeat the same fields in the same order."""
        item = self._open_blocks[-1]
        names = [child.name for child in item.children or []]
        one_class = list(dict.fromkeys(names))
        is_regular = names == one_class * (len(names) // len(one_class)) and "id" in one_class
        if not is_regular or item.list_end or self._source.text[item.value_start] != "{":
            return None
        starts = [child.start for child in item.named(one_class[0])[1:]]
        return Fix(summary, tuple(Edit(start, start, "} item { ") for start in starts))

    def _report_value(self, node: Node, field: FieldDescriptor) -> None:
        form = expected_form(field)
        if node.list_end and not is_repeated(field):
            form = f"a single value, not a list: {form}"
        texts = f"{node.name} cannot take this value", f"fix: write {form}"
        self.findings.append(self._source.finding(node.value_span, "error", "syntax-error", *texts))


def _scalar_value(node: Node, field: FieldDescriptor) -> Any:
    """Parses a node's value. Raises ValueError if it is not of the field's type."""
    if node.children is not None:
        raise ValueError
    first = node.tokens[0]
    if (first.kind == "word") == (field.type == field.TYPE_STRING):
        raise ValueError
    if field.type == field.TYPE_STRING:
        return b"".join(_unescape(token.text[1:-1]) for token in node.tokens).decode()
    if field.type == field.TYPE_FLOAT:
        return text_format.ParseFloat(first.text)
    if field.type == field.TYPE_BOOL:
        return text_format.ParseBool(first.text)
    if field.type == field.TYPE_ENUM:
        number = text_format.ParseEnum(field, first.text)
        allowed: Any = field.enum_type.values_by_number
    else:
        number = text_format.ParseInteger(first.text, is_signed=True, is_long=True)
        allowed = _INTEGER_RANGES[field.cpp_type]
    if number not in allowed:
        raise ValueError
    return number


def _unescape(body: str) -> bytes:
    return text_encoding.CUnescape(body) if "\\" in body else body.encode()


def expected_form(field: FieldDescriptor) -> str:
    if field.message_type:
        return "a block in braces"
    if field.enum_type:
        return "one of " + ", ".join(value.name for value in field.enum_type.values)
    forms = {
        field.TYPE_STRING: "text in quotes",
        field.TYPE_FLOAT: "a number",
        field.TYPE_BOOL: "true or false",
        field.TYPE_UINT32: "a whole number from 0 to 4294967295",
    }
    return forms.get(field.type, "a whole number below 2147483648")
