"""What to say about a field that the schema lacks."""

import difflib
from collections import deque

from harness.config.schema import Descriptor, message_class
from harness.config.source import Source
from harness.config.syntax import Node, remove_field, replace_field, set_field
from harness.findings.finding import Finding, Fix


def unknown_field(
    source: Source, node: Node, parent: Node | None, owner: Descriptor, root: Descriptor
) -> Finding:
    """`parent` is the block around the one that holds `node`; `owner` describes the latter."""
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
    """Whether `block` is the feature extractor of an architecture that has freeze_batchnorm."""
    model = message_class("DetectionModel").DESCRIPTOR.fields_by_name.get(architecture)
    fields = model.message_type.fields_by_name if model else {}
    return "freeze_batchnorm" in fields and fields["feature_extractor"].message_type is block


def _home_of(name: str, root: Descriptor) -> str | None:
    """The shallowest block that has a field of this name."""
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
