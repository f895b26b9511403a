"""How configs differ: a resumed run's from the one that it started with, or several runs'."""

import re
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from google.protobuf import text_format

from harness.config.schema import FieldDescriptor, Message, active, chosen, is_repeated
from harness.runs.migrations import OLD_BIFPN
from harness.specs.architectures import ARCHITECTURES

# What the stored weights and optimizer state were made for.
_BINDING = re.compile(
    r"model\.\w+$"
    r"|model\.\w+\.(num_classes|add_background_class|feature_extractor|box_predictor|box_coder"
    r"|anchor_generator|first_stage_anchor_generator|first_stage_box_predictor_\w+|first_stage_atrous_rate"
    r"|second_stage_box_predictor|initial_crop_size|maxpool_\w+|number_of_stages)\b"
    r"|model\.\w+\.(use_depthwise$|\w+\.\w+_head_params\b)"
    r"|model\.\w+\.keypoint_estimation_task"
    r"($|\[\d+\]\.(task_name|keypoint_class_name|per_keypoint_offset|\w+_head_params)\b)"
    r"|harness\.(backbone_variant|model_garden_backbone)$"
    r"|train_config\.optimizer\.(\w+_optimizer|use_moving_average)$"
)
# Within those, what steers training or its start, and leaves each weight its meaning.
_FREE = re.compile(
    r"\.(regularizer|initializer|fc_hyperparams)\b"
    r"|\.(decay|train|batch_norm_kind|batch_norm_trainable|op|regularize_depthwise|use_dropout"
    r"|dropout_keep_probability|class_prediction_bias_init|apply_conv_hyperparams_\w+"
    r"|use_native_resize_op)$"
)
_FIXED_BY_WEIGHTS = {
    f"model.{name}.{path}" for name, spec in ARCHITECTURES.items() for path in spec.fixed_by_weights
}
_NORMS = {"batch_norm", "sync_batch_norm"}


class Change(NamedTuple):
    path: str
    old: str
    new: str

    def __str__(self) -> str:
        unread = "; a resumed run does not read it" if self.has_no_effect else ""
        return f"{self.path} was {self.old}, and is now {self.new}{unread}"

    @property
    def has_no_effect(self) -> bool:
        return self.path.startswith("train_config.") and "checkpoint" in self.path

    @property
    def block(self) -> str:
        """Returns the changed field of the architecture's block, for a change in the model."""
        return re.split(r"[.[]", f"{self.path}..")[2]

    @property
    def is_resizer(self) -> bool:
        return self.block == "image_resizer"

    @property
    def is_tiling(self) -> bool:
        return self.path.startswith("harness.tiles")

    @property
    def is_backbone(self) -> bool:
        """Returns whether it is one of the harness block's fields that choose the network."""
        return self.path.startswith("harness.") and self.breaks_checkpoints

    @property
    def breaks_checkpoints(self) -> bool:
        is_binding = bool(_BINDING.match(self.path)) and not _FREE.search(self.path)
        return is_binding or self.path in _FIXED_BY_WEIGHTS


def changes(old: Message, new: Message, path: str = "") -> Iterator[Change]:
    swaps_norm = old.DESCRIPTOR.name == "Hyperparams" and {chosen(old), chosen(new)} == _NORMS
    if swaps_norm:  # Both have the same variables, so only their settings can matter.
        yield Change(f"{path}.batch_norm_kind", str(chosen(old)), str(chosen(new)))
        yield from changes(active(old), active(new), f"{path}.{chosen(new)}")
    for field in old.DESCRIPTOR.fields:
        name = f"{path}.{field.name}".lstrip(".")
        before, after = getattr(old, field.name), getattr(new, field.name)
        if (swaps_norm and field.name in _NORMS) or _was_patched(name, before, after):
            continue
        if field.name == "keypoint_estimation_task" and len(before) == len(after):
            for number, (was, now) in enumerate(zip(before, after, strict=True)):
                yield from changes(was, now, f"{name}[{number}]")
        elif not field.message_type or is_repeated(field):
            if before != after:
                yield Change(name, _shown(field, before), _shown(field, after))
        elif old.HasField(field.name) != new.HasField(field.name) and not _holds_fixed(name):
            if name == "harness":  # It is a change of tiles too, if that is what the block holds.
                yield from (change for change in changes(before, after, name) if change.is_tiling)
            yield Change(
                name, *(("set", "absent") if old.HasField(field.name) else ("absent", "set"))
            )
        elif before != after:
            yield from changes(before, after, name)


def _holds_fixed(path: str) -> bool:
    """Tells whether a block in a model's binds the weights, even by its defaults when absent."""
    return path.count(".") > 1 and any(each.startswith(f"{path}.") for each in _FIXED_BY_WEIGHTS)


class Difference(NamedTuple):
    path: str
    values: list[str | None]  # one for each config; None where the block around it is absent


def side_by_side(configs: Sequence[Message | None], path: str = "") -> list[Difference]:
    """Returns each field whose value is not the same in all. An unset field shows its default."""
    found = []
    for field in next(each for each in configs if each is not None).DESCRIPTOR.fields:
        name = f"{path}.{field.name}".lstrip(".")
        is_single_reader = field.name == "eval_input_reader"  # Only the first is read.
        if is_single_reader or (field.message_type and not is_repeated(field)):
            blocks = [_block(config, field) for config in configs]
            inner = side_by_side(blocks, name) if any(b is not None for b in blocks) else []
            if not inner and len({block is None for block in blocks}) > 1:
                inner = [Difference(name, [None if b is None else "{}" for b in blocks])]
            found += inner
        elif any(each is not None and field in dict(each.ListFields()) for each in configs):
            values = [None if c is None else _shown(field, getattr(c, field.name)) for c in configs]
            found += [Difference(name, values)] if len(set(values)) > 1 else []
    return found


def _block(config: Message | None, field: FieldDescriptor) -> Message | None:
    if config is None:
        return None
    value = getattr(config, field.name)
    if is_repeated(field):
        return next(iter(value), None)
    return value if config.HasField(field.name) else None


def _was_patched(path: str, before: Any, after: Any) -> bool:
    """Returns whether this is only a patch that a new run makes and a resumed one does not."""
    if path == "train_config.fine_tune_checkpoint":
        stem = re.sub(r"^(\.*/)+|\.(index|meta|data-\d+-of-\d+)$", "", after.replace("\\", "/"))
        return bool(stem) and f"/{stem.rstrip('/')}/" in f"/{before}/"
    if path == "harness":  # The field below may be all that the block was made for.
        return not before.ListFields() and [f.name for f, _ in after.ListFields()] == [OLD_BIFPN]
    return path in ("train_config.fine_tune_checkpoint_type", f"harness.{OLD_BIFPN}")


def _shown(field: FieldDescriptor, value: Any) -> str:
    def one(element: Any) -> str:
        if field.message_type:
            return f"{{ {text_format.MessageToString(element, as_one_line=True, as_utf8=True)} }}"
        if field.enum_type:
            return str(field.enum_type.values_by_number[element].name)
        if isinstance(element, bool):
            return str(element).lower()
        return f"{element:g}" if isinstance(element, float) else str(element)

    return f"[{', '.join(map(one, value))}]" if is_repeated(field) else one(value)
