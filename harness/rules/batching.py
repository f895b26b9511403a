"""Whether the batch can be split over the replicas, and its images stacked."""

import math
from collections.abc import Iterator

from harness.config.document import Field
from harness.config.schema import active, chosen
from harness.findings.finding import Finding, Fix
from harness.findings.render import plural
from harness.rules.context import Context
from harness.rules.resizer_remedies import chosen_remedy, remedies_for
from harness.rules.rule import rule
from harness.rules.sampling import setting
from harness.rules.values import is_sound
from harness.specs.augmentations import AUGMENTATIONS
from harness.specs.resizers import (
    KeepAspectRatio,
    Resizer,
    build_resizer,
    round_up,
)


@rule("batch-not-divisible", training_only=True)
def batch_divides(context: Context) -> Iterator[Finding]:
    """The batch cannot be split evenly over the replicas.

    `batch_size` is the global batch, not each GPU's. `--fix` and `train` round it up to the next
    multiple of the replicas.
    """
    replicas = context.options.replicas
    if setting(context, "class_balanced"):
        return  # That fixes the batch size, and has its own rule.
    for batch in _batch_sizes(context):
        if batch.value % replicas == 0:
            continue
        larger = round_up(batch.value, replicas)
        yield batch.finding(
            "error",
            "batch-not-divisible",
            f"a batch of {batch.value} cannot be split evenly over {replicas} replicas",
            "batch_size is the global batch: every replica takes an equal share of it",
            label=f"not a multiple of {replicas}",
            fix=Fix(
                f"set batch_size to {larger} = {replicas} replicas x {larger // replicas}",
                (batch.assign(str(larger)),),
                changes_learning=True,
            ),
        )


def _batch_sizes(context: Context) -> list[Field]:
    stages = (context.root / "harness" / "batch_schedule").items()
    return [block / "batch_size" for block in (context.train_config, *stages)]


@rule("resizer-batch-mismatch", training_only=True)
def resizer_batches(context: Context) -> Iterator[Finding]:
    """Images of different sizes would have to share a batch.

    Only `fixed_shape_resizer`, and `keep_aspect_ratio_resizer` with `pad_to_max_dimension`, give
    every image one size. With any other, the OD API stops at the first mixed batch. It is no error
    with one image per replica, or if `--data` proves that all sizes come out equal and no
    augmentation changes them. Aspect buckets satisfy it too. `--fix` pads. `train` uses buckets
    where they save a quarter of the pixels and the anchors do not scale with the canvas, and pads
    otherwise. `--resizer_fix` chooses for both.
    """
    if not (context.model and is_sound(block := context.model / "image_resizer")):
        return
    if setting(context, "aspect_buckets"):
        return
    batch, replicas = max(size.value for size in _batch_sizes(context)), context.options.replicas
    per_replica = math.ceil(batch / replicas)
    resizer, place = build_resizer(block.value), block.choice()
    if resizer.canvas or per_replica <= 1 or not (reason := _why_sizes_differ(context, resizer)):
        return
    assert place
    remedies = remedies_for(context, place, resizer)
    preferred = remedies.pop(chosen_remedy(context, remedies))
    advice = [f"or: {remedy.summary} (--resizer_fix {name})" for name, remedy in remedies.items()]
    fix = (
        Fix(preferred.summary, preferred.edits, changes_learning=True) if preferred.edits else None
    )
    yield place.finding(
        "error",
        "resizer-batch-mismatch",
        "images of different sizes cannot share a batch",
        f"batch_size {batch} over {plural(replicas, 'replica')} puts {per_replica} images in each "
        "batch; training would stop at the first mixed one",
        reason,
        *([] if fix else [f"fix: {preferred.summary}"]),
        *advice,
        label="output size depends on the image",
        fix=fix,
    )


def _why_sizes_differ(context: Context, resizer: Resizer) -> str | None:
    for augmentation in reversed(context.train_config.value.data_augmentation_options):
        if not (spec := AUGMENTATIONS.get(str(chosen(augmentation)))):
            continue  # Another rule refuses it.
        if spec.gives_one_size:
            return None
        if isinstance(resizer, KeepAspectRatio) and spec.gives_squares(active(augmentation)):
            return None
        if not spec.keeps_size:
            return f"{spec.name} changes each image's size"
    if not (dataset := context.dataset(context.train_reader)):
        return "this is safe only if all images come out the same size, which --data can check"
    sizes = sorted({resizer.padded(size) for size in dataset.sizes})
    if len(sizes) <= 1:
        return None
    examples = " and ".join(f"{height} x {width}" for height, width in (sizes[0], sizes[-1]))
    return f"the training images come out in {len(sizes)} sizes, such as {examples}"
