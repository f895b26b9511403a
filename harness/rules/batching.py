"""Whether a batch can be filled as the config says, split over the replicas, and stacked."""

import math
from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from harness.config.document import Field
from harness.config.schema import active, chosen
from harness.config.syntax import replace_fields
from harness.findings.finding import Edit, Finding, Fix
from harness.rules.context import Context, ResizerFix, rule
from harness.rules.values import is_sound
from harness.sampling.canvases import choose_canvases
from harness.specs.augmentations import AUGMENTATIONS
from harness.specs.resizers import (
    Conditional,
    FixedShape,
    KeepAspectRatio,
    Resizer,
    Size,
    build_resizer,
    round_up,
)
from harness.text import plural

_ONE_DRAW = "each decides how often a record is sampled"
_EXCLUSIVE = {
    ("class_balanced", "aspect_buckets"): "a batch cannot be chosen by both class and shape",
    ("class_balanced", "batch_schedule"): "classes times examples fixes the batch size",
    ("class_balanced", "repeat_factor_threshold"): _ONE_DRAW,
    ("class_balanced", "sample_from_datasets_weights"): _ONE_DRAW,
    ("repeat_factor_threshold", "sample_from_datasets_weights"): _ONE_DRAW,
    ("aspect_buckets", "sample_from_datasets_weights"): "weighted sources have no epoch to sort",
}
_BUCKETS = 4
_WORTHWHILE = 0.75  # of the pixels that padding takes


def _setting(context: Context, name: str) -> Field | None:
    """Returns a sampling setting, if it is in use."""
    block = context.train_reader if name.startswith("sample_from") else context.root / "harness"
    field = block / name
    return field if field.is_set and field.value != 0 else None


@rule("sampling-conflict", training_only=True)
def ways_combine(context: Context) -> Iterator[Finding]:
    """Two ways to fill a batch cannot be used together.

    Class-balanced batches cannot be combined with the others. Buckets, repeat factors and a batch
    schedule can be used together, and micro-batches work with all of them. Buckets need a resizer
    that keeps aspect ratios.
    """
    for (first, second), reason in _EXCLUSIVE.items():
        if (field := _setting(context, first)) and _setting(context, second):
            message = f"{first} cannot be used with {second}: {reason}"
            yield field.finding("error", "sampling-conflict", message, "fix: remove one of them")
    buckets, model = _setting(context, "aspect_buckets"), context.supported_model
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


@rule("class-balance", training_only=True)
def classes_fill_a_batch(context: Context) -> Iterator[Finding]:
    """Class-balanced batches do not fit the batch size, the replicas or the data.

    A batch is `classes_per_batch` times `examples_per_class`; `--fix` and `train` set `batch_size`
    to that. A class with too few images repeats them, and images with no box are never sampled.
    """
    if not ((block := _setting(context, "class_balanced")) and is_sound(block)):
        return
    classes, each = block.value.classes_per_batch, block.value.examples_per_class
    size, replicas = classes * each, context.options.replicas
    batch = context.train_config / "batch_size"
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
    if (dataset := context.examples(context.train_reader)) and dataset.box_count:
        from harness.rules.tallies import images_by_class

        counts, unlabelled = images_by_class(dataset)
        if len(counts) < classes or len(dataset) < size:
            found = f"{plural(len(counts), 'class')} in {plural(len(dataset), 'record')}"
            message = f"{found} cannot fill a batch of {classes} classes x {each}"
            yield block.finding(
                "error",
                "class-balance",
                message,
                "fix: lower classes_per_batch or examples_per_class",
            )
        elif small := sum(count < each for count in counts):
            message = f"{small} of the classes have under {each} images, which repeat in a batch"
            yield block.finding(
                "warning", "class-balance", message, "fix: lower examples_per_class"
            )
        if unlabelled:
            message = f"images with no box are never sampled, and the data has {unlabelled:,}"
            remedy = "fix: to train on them, use repeat_factor_threshold instead"
            yield block.finding("warning", "class-balance", message, remedy)


@rule("batch-not-divisible", training_only=True)
def batch_divides(context: Context) -> Iterator[Finding]:
    """The batch cannot be split evenly over the replicas.

    `batch_size` is the global batch size, not the size for each GPU. `--fix` and `train` round it
    up to the next multiple of the replicas.
    """
    replicas = context.options.replicas
    if _setting(context, "class_balanced"):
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
    if _setting(context, "aspect_buckets"):
        return
    batch, replicas = max(size.value for size in _batch_sizes(context)), context.options.replicas
    per_replica = math.ceil(batch / replicas)
    resizer, place = build_resizer(block.value), block.choice()
    if resizer.canvas or per_replica <= 1 or not (reason := _why_sizes_differ(context, resizer)):
        return
    assert place
    remedies = _remedies_for(context, place, resizer)
    preferred = remedies.pop(_chosen_remedy(context, remedies))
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
    if not (dataset := context.examples(context.train_reader)):
        return "this is safe only if all images come out the same size, which --data can check"
    sizes = sorted({resizer.padded(size) for size in dataset.sizes})
    if len(sizes) <= 1:
        return None
    examples = " and ".join(f"{height} x {width}" for height, width in (sizes[0], sizes[-1]))
    return f"the training images come out in {len(sizes)} sizes, such as {examples}"


class Remedy(NamedTuple):
    """A way to give a batch's images one size."""

    summary: str
    edits: tuple[Edit, ...] = ()  # none if only the records could show what size to choose
    canvas: Size | None = None
    pixels: float = math.inf  # for an average image


def _chosen_remedy(context: Context, remedies: dict[ResizerFix, Remedy]) -> ResizerFix:
    if context.options.resizer_fix != "best":
        return context.options.resizer_fix
    # Such anchors would change from bucket to bucket.
    scales_anchors = context.architecture and context.architecture.anchors_scale_with_canvas
    pays = remedies["buckets"].pixels <= _WORTHWHILE * remedies["pad"].pixels < math.inf
    return "buckets" if pays and not scales_anchors else "pad"


def _remedies_for(context: Context, place: Field, resizer: Resizer) -> dict[ResizerFix, Remedy]:
    dataset = context.examples(context.train_reader)
    sizes: Counter[Size] = Counter()
    for size, count in dataset.sizes.items() if dataset else ():
        sizes[resizer.resized(size)] += count
    model = context.supported_model
    spec = context.architecture if model and is_sound(model / "feature_extractor") else None
    stride = spec.pyramid_stride if spec else 1
    is_guess = not sizes
    buckets = _buckets(context, Counter(sizes), spec.canvas_stride if spec else 1)
    if is_guess and (limit := _size_limit(resizer)):
        sizes[resizer.resized((limit * 3, limit * 4))] = 1  # the usual photograph
    remedies = _pad(place, resizer, sizes, stride), _stretch(place, resizer, sizes, stride)
    padding, stretching = (_with_cost(remedy, sizes, is_guess) for remedy in remedies)
    return {
        "pad": padding,
        "buckets": buckets,
        "fixed": stretching,
        "one_per_replica": _one_each(context),
    }


def _one_each(context: Context) -> Remedy:
    replicas = context.options.replicas
    summary = f"set batch_size to {replicas}, one image per replica, with no extra pixels"
    if others := [n for n in ("batch_schedule", "class_balanced") if _setting(context, n)]:
        return Remedy(f"remove {others[0]}, and {summary}")
    return Remedy(summary, ((context.train_config / "batch_size").assign(str(replicas)),))


def _buckets(context: Context, sizes: Counter[Size], stride: int) -> Remedy:
    summary = f"set harness {{ aspect_buckets: {_BUCKETS} }}, which batches similar shapes together"
    rivals = {name for pair in _EXCLUSIVE if "aspect_buckets" in pair for name in pair}
    if any(_setting(context, name) for name in rivals - {"aspect_buckets"}):
        return Remedy(f"remove the other sampling setting, and {summary}")
    edits = ((context.root / "harness" / "aspect_buckets").assign(str(_BUCKETS)),)
    if not sizes:
        return Remedy(summary, edits)
    canvases = choose_canvases(sizes, _BUCKETS, stride)
    pixels = sum(math.prod(canvases[size]) * n for size, n in sizes.items()) / sizes.total()
    cost = f"that is {pixels / _mean_pixels(sizes):.2g} times the pixels of your images"
    return Remedy(f"{summary}; {cost}", edits, pixels=pixels)


def _mean_pixels(sizes: Counter[Size]) -> float:
    return sum(math.prod(size) * count for size, count in sizes.items()) / sizes.total()


def _with_cost(remedy: Remedy, sizes: Counter[Size], is_guess: bool) -> Remedy:
    if not remedy.canvas:
        return remedy
    mean = _mean_pixels(sizes)
    height, width = remedy.canvas
    of_what = "a 4:3 photograph" if is_guess else "your images"
    cost = f"{height} x {width} is {height * width / mean:.2g} times the pixels of {of_what}"
    return remedy._replace(summary=f"{remedy.summary}; {cost}", pixels=height * width)


def _size_limit(resizer: Resizer) -> int | None:
    if isinstance(resizer, KeepAspectRatio):
        return resizer.max_dimension
    return resizer.threshold if isinstance(resizer, Conditional) and resizer.shrinks else None


def _pad(place: Field, resizer: Resizer, sizes: Counter[Size], stride: int) -> Remedy:
    if isinstance(resizer, KeepAspectRatio):
        edit = (place / "pad_to_max_dimension").assign("true")
        side = round_up(resizer.max_dimension, stride)
        summary = "set pad_to_max_dimension: true, which keeps shapes undistorted"
        return Remedy(summary, (edit,), (side, side))
    summary = "use a keep_aspect_ratio_resizer with pad_to_max_dimension"
    if not (longest := _size_limit(resizer) or max(map(max, sizes), default=0)):
        return Remedy(summary)
    side = round_up(longest, stride)
    fields = f"min_dimension: {side} max_dimension: {side} pad_to_max_dimension: true"
    summary += f", which scales every long side to {side} and keeps shapes undistorted"
    return Remedy(summary, _swap(place, resizer, "keep_aspect_ratio_resizer", fields), (side, side))


def _stretch(place: Field, resizer: Resizer, sizes: Counter[Size], stride: int) -> Remedy:
    summary = "use a fixed_shape_resizer, which stretches objects"
    if not sizes:
        return Remedy(summary)
    height, width = (round_up(side, stride) for side in sizes.most_common(1)[0][0])
    edits = _swap(place, resizer, "fixed_shape_resizer", f"height: {height} width: {width}")
    return Remedy(summary, edits, (height, width))


def _swap(place: Field, resizer: Resizer, kind: str, fields: str) -> tuple[Edit, ...]:
    if resizer.method != "BILINEAR":
        fields += f" resize_method: {resizer.method}"
    if resizer.grayscale:
        fields += " convert_to_grayscale: true"
    return tuple(replace_fields(place.source, place.nodes, f"{kind} {{ {fields} }}"))
