"""No field is ignored silently: each one that is set is honoured, reported or refused."""

import difflib
from collections.abc import Iterator

from harness.config.document import Field
from harness.config.schema import field_key, is_repeated
from harness.findings.finding import Finding
from harness.rules.context import Context, rule
from harness.rules.status import STATUS
from harness.specs.architectures.base import UnsupportedVariant, unread
from harness.specs.backbones import EXTRACTORS, LACKING_EXTRACTORS
from harness.specs.fields import HONOURED, REFUSED, Status, Table


@rule("model-not-supported")
def model_supported(context: Context) -> Iterator[Finding]:
    """This version cannot train the model.

    The finding names the nearest one that it can. Every other rule still runs, so lint is still
    useful for a config that is meant for the OD API.
    """
    model = (context.root / "model").choice()
    if model is None or context.supported_model:
        return
    place = model / "feature_extractor" / "type" if context.model else model
    title, nearest = context.unsupported or _other_extractor(model, context.extractor_type)
    yield place.finding(
        "error",
        "model-not-supported",
        f"{title} cannot be trained by this version",
        f"fix: the nearest that can is {nearest}",
    )


def _other_extractor(model: Field, extractor: str) -> UnsupportedVariant:
    title = f'{model.name} with the extractor "{extractor}"' if extractor else model.name
    if extractor in LACKING_EXTRACTORS:
        network, nearest = LACKING_EXTRACTORS[extractor]
        title = f'{network} ("{extractor}")'
    else:
        own = [known for known, row in EXTRACTORS.items() if row.architecture == model.name]
        [nearest] = difflib.get_close_matches(
            extractor or "ssd_mobilenet_v2_fpn_keras", own or EXTRACTORS, 1, cutoff=0
        )
    return UnsupportedVariant(title, f"{EXTRACTORS[nearest].architecture} with {nearest}")


@rule("field-not-supported")
def no_refused_field(context: Context) -> Iterator[Finding]:
    """The field asks for something that this version does not do.

    Without it, the run would differ from what the config describes, so the config is refused.
    Remove the field, or choose one of the alternatives that the finding lists.
    """
    yield from _with_code(context, "field-not-supported")


@rule("field-without-effect")
def every_field_has_effect(context: Context) -> Iterator[Finding]:
    """The field is set, and does nothing.

    Most of these do nothing in the OD API on TensorFlow 2 either, or tune queues that do not exist
    here. It is a note, or a warning where people rely on the effect.
    """
    yield from _with_code(context, "field-without-effect")
    if (model := context.supported_model) and context.architecture:
        yield from context.architecture.unread_fields(model)
        resizer = model / "image_resizer" / "keep_aspect_ratio_resizer"
        field = resizer / "per_channel_pad_value"
        if field.value and not resizer.value.pad_to_max_dimension:
            reason = "it is read only with pad_to_max_dimension"
            yield unread(field, reason, "remove it, or set pad_to_max_dimension: true")
    for reader in (context.root / "eval_input_reader").items()[1:]:
        message = "only the first eval_input_reader is evaluated, as in the OD API"
        remedy = "fix: list all of the files in the first"
        yield reader.finding("warning", "field-without-effect", message, remedy)


@rule("field-changed")
def no_changed_field(context: Context) -> Iterator[Finding]:
    """The field differs on purpose from the OD API on TensorFlow 2.

    The finding says how. For a note, nothing needs to be done. A warning says what to change.
    """
    yield from _with_code(context, "field-changed")


def _with_code(context: Context, code: str) -> Iterator[Finding]:
    # Two architectures may read one message differently.
    table = STATUS | context.architecture.status if context.architecture else STATUS
    for block in context.blocks():
        if block.name != "model" or context.supported_model:
            yield from (finding for finding in _check(block, table) if finding.code == code)


def _check(field: Field, table: Table) -> Iterator[Finding]:
    descriptor = field.descriptor
    status = table.get(field.path) or table.get(field_key(descriptor), Status(REFUSED))
    if status.code == HONOURED:
        for child in field.children() if hasattr(field.value, "DESCRIPTOR") else ():
            yield from _check(child, table)
    elif status.code == REFUSED:
        is_plain = not (
            descriptor.message_type or is_repeated(descriptor) or descriptor.containing_oneof
        )
        if not (is_plain and field.value == descriptor.default_value):
            yield _refusal(field, table)
    elif field.value not in status.agreeing:
        verb = "has no effect" if status.code == "field-without-effect" else "differs"
        yield field.finding(status.severity, status.code, f"{field.name} {verb}: {status.reason}")


def _refusal(field: Field, table: Table) -> Finding:
    oneof = field.descriptor.containing_oneof
    rivals = (
        [r.name for r in oneof.fields if table.get(field_key(r)) == Status(HONOURED)]
        if oneof
        else []
    )
    nearest = difflib.get_close_matches(field.name, rivals, 3, cutoff=0)
    remedy = f"use {' or '.join(nearest)}" if nearest else "remove it"
    return field.finding(
        "error",
        "field-not-supported",
        f"{field.name} is not supported by this version",
        "without it, the run would differ from what the config describes",
        f"fix: {remedy}",
    )
