"""The `harness` block's ways to fill a batch, and which of them go together."""

import itertools
from collections.abc import Iterator

from harness.config.document import Field
from harness.findings.finding import Finding, Fix
from harness.findings.render import plural
from harness.rules.context import Context, rule
from harness.rules.values import is_sound
from harness.specs.resizers import FixedShape, build_resizer

_ONE_DRAW = "each decides how often a record is drawn"
_EXCLUSIVE = {
    ("class_balanced", "aspect_buckets"): "a batch cannot be chosen by both class and shape",
    ("class_balanced", "batch_schedule"): "classes times examples fixes the batch size",
    ("class_balanced", "repeat_factor_threshold"): _ONE_DRAW,
    ("class_balanced", "sample_from_datasets_weights"): _ONE_DRAW,
    ("repeat_factor_threshold", "sample_from_datasets_weights"): _ONE_DRAW,
    ("aspect_buckets", "sample_from_datasets_weights"): "weighted sources have no epoch to sort",
}


def setting(context: Context, name: str) -> Field | None:
    """A sampling setting, if it is in use."""
    block = context.train_reader if name.startswith("sample_from") else context.root / "harness"
    field = block / name
    return field if field.is_set and field.value != 0 else None


def bars_buckets(context: Context) -> bool:
    rivals = [name for pair in _EXCLUSIVE if "aspect_buckets" in pair for name in pair]
    return any(setting(context, name) for name in rivals if name != "aspect_buckets")


@rule("sampling-conflict", training_only=True)
def ways_combine(context: Context) -> Iterator[Finding]:
    """Two ways to fill a batch cannot be used together.

    Class-balanced batches go with none of the others. Buckets, repeat factors and a batch schedule
    all go together, and micro-batches go with everything. Buckets need a resizer that keeps shapes.
    """
    for (first, second), reason in _EXCLUSIVE.items():
        if (field := setting(context, first)) and setting(context, second):
            message = f"{first} cannot be used with {second}: {reason}"
            yield field.finding("error", "sampling-conflict", message, "fix: remove one of them")
    buckets, model = setting(context, "aspect_buckets"), context.supported_model
    if not (
        buckets
        and model
        and is_sound(model / "image_resizer")
        and is_sound(model / "feature_extractor")
    ):
        return
    resizer, spec = build_resizer(model.value.image_resizer), context.architecture
    if isinstance(resizer, FixedShape):
        message = "fixed_shape_resizer gives every image one shape, so there is nothing to bucket"
        remedy = "fix: use keep_aspect_ratio_resizer, or remove aspect_buckets"
        yield buckets.finding("error", "sampling-conflict", message, remedy)
    elif resizer.canvas and spec and spec.anchors_need_canvas(resizer.canvas):
        message = "anchors would lie differently on the buckets and on evaluation's padded square"
        remedy = "fix: remove pad_to_max_dimension"
        yield buckets.finding("error", "sampling-conflict", message, remedy)


@rule(None, training_only=True)
def stages_rise(context: Context) -> Iterator[Finding]:
    for earlier, later in itertools.pairwise((context.root / "harness" / "batch_schedule").items()):
        if later.value.step <= earlier.value.step:
            message = f"step {later.value.step} comes after step {earlier.value.step}"
            remedy = "fix: list the entries by rising step, each step once"
            yield later.finding("error", "schedule-out-of-order", message, remedy)


@rule("class-balance", training_only=True)
def classes_fill_a_batch(context: Context) -> Iterator[Finding]:
    """Class-balanced batches do not fit the batch size, the replicas or the data.

    A batch is `classes_per_batch` times `examples_per_class`; `--fix` and `train` set `batch_size`
    to that. A class with too few images repeats them, and images with no box are never drawn.
    """
    if not ((block := setting(context, "class_balanced")) and is_sound(block)):
        return
    classes, each = block.value.classes_per_batch, block.value.examples_per_class
    size, batch, replicas = (
        classes * each,
        context.train_config / "batch_size",
        context.options.replicas,
    )
    if size % replicas or size >= 2**32:
        message = f"a batch of {classes} x {each} cannot be split evenly over {replicas} replicas"
        remedy = f"fix: make classes_per_batch a multiple of {replicas}"
        yield block.finding("error", "class-balance", message, remedy)
    elif batch.value != size:
        fix = Fix(f"set batch_size to {size}", (batch.assign(str(size)),), changes_learning=True)
        message = f"batch_size is {batch.value}, but class_balanced makes {classes} x {each}"
        yield batch.finding("error", "class-balance", message, fix=fix)
    elif classes % replicas:
        message = (
            f"with {classes} classes over {replicas} replicas, some class is split between two"
        )
        yield block.finding("note", "class-balance", message)
    if (dataset := context.dataset(context.train_reader)) and dataset.box_count:
        from harness.rules.tallies import images_by_class

        counts, unlabelled = images_by_class(dataset)
        if len(counts) < classes or len(dataset) < size:
            found = f"{plural(len(counts), 'class')} in {plural(len(dataset), 'record')}"
            message = f"{found} cannot fill a batch of {classes} classes x {each}"
            yield block.finding("error", "class-balance", message, "fix: lower the two numbers")
        elif small := sum(count < each for count in counts):
            message = f"{small} of the classes have under {each} images, which repeat in a batch"
            yield block.finding(
                "warning", "class-balance", message, "fix: lower examples_per_class"
            )
        if unlabelled:
            message = f"images with no box are never drawn, and the data has {unlabelled:,}"
            remedy = "fix: to train on them, use repeat_factor_threshold instead"
            yield block.finding("warning", "class-balance", message, remedy)
