"""Settings under which a model trains without complaint, and then scores badly."""

import functools
import math
from collections.abc import Iterator
from dataclasses import replace

from harness.config.document import Field, parse
from harness.config.paths import checkpoint_type
from harness.config.schema import enum_name
from harness.findings.finding import Edit, Finding, Fix, Severity
from harness.rules.context import Context, rule
from harness.specs.architectures import architecture_of
from harness.specs.fields import MOST_KEPT

FEWEST_FOR_BATCH_NORM = 4
_SLOW_DECAY = 0.99
_LAGGING_FRACTION = 0.01  # of the first, arbitrary statistics, still there at the end


def _at(block: Field, path: str) -> Field:
    return functools.reduce(Field.__truediv__, path.split("."), block)


def _post_processing(context: Context) -> Field | None:
    model, spec = context.model, context.architecture
    name = spec.post_processing_field if spec else None
    block = model / name if model and name else None
    return block if block and block.is_set else None


@rule("score-converter")
def converter_matches_the_loss(context: Context) -> Iterator[Finding]:
    """`score_converter` does not turn the model's outputs into probabilities.

    It is IDENTITY unless set, so scores are raw logits, and the default `score_threshold` of 0 then
    drops every detection under 50%. SOFTMAX on a model trained with sigmoids ranks detections
    wrongly. `--fix` and `train` write the converter that matches the loss.
    """
    if not (context.architecture and (block := _post_processing(context))):
        return
    if not context.architecture.has_score_converter:
        return
    wanted = "SOFTMAX" if context.architecture.uses_softmax else "SIGMOID"
    if (found := enum_name(block.value, "score_converter")) != wanted:
        field = block / "score_converter"
        yield field.finding(
            "warning",
            "score-converter",
            f"scores go through {found}, but the loss trains them for {wanted}",
            "they will not be probabilities, and thresholds and mAP will mislead",
            fix=context.patch(f"set score_converter: {wanted}", (field, wanted)),
        )


@rule("score-threshold")
def threshold_leaves_detections(context: Context) -> Iterator[Finding]:
    """`score_threshold` drops detections that evaluation needs.

    Detections with low scores count in mAP too, and early in training there are no others. Keep the
    threshold near 0, and filter when you use the model. At 1 or more nothing is left, which is an
    error. From 0.4 it is a note.
    A `first_stage_nms_score_threshold` of 1 leaves Faster R-CNN no proposals, so `--fix` and
    `train` set it to 0.
    """
    model, spec = context.model, context.architecture
    name = spec.proposal_threshold_field if spec else None
    if model and name and (first := model / name).value == 1:
        message = "no proposal can score over 1, so nothing reaches the second stage or is detected"
        fix = context.patch("set it to 0", (first, "0"))
        yield first.finding("warning", "score-threshold", message, fix=fix)
    if not (block := _post_processing(context)):
        return
    field = block / "batch_non_max_suppression" / "score_threshold"
    is_raw = enum_name(block.value, "score_converter") == "IDENTITY"
    if not (is_raw and spec and spec.has_score_converter) and field.value >= 0.4:
        yield field.finding(
            "error" if field.value >= 1 else "note",
            "score-threshold",
            f"only detections scoring over {field.value:g}, on a scale to 1, are kept and scored",
            "fix: lower it to 0.001, and filter when you use the model",
        )


@rule("detections-capped")
def limits_leave_every_object(context: Context) -> Iterator[Finding]:
    """An image has more objects than the model may detect.

    Post-processing keeps 100 detections unless told otherwise, so even a perfect model would miss
    the rest. `--fix` and `train` raise the limits to twice the most objects that an image has,
    which leaves room for detections with low scores.
    """
    model, spec = context.supported_model, context.architecture
    datasets = [found for reader in context.readers if (found := context.examples(reader))]
    if not (model and spec and datasets):
        return
    from harness.rules.tallies import most_objects

    in_image, of_class = map(max, zip(*map(most_objects, datasets), strict=True))
    limits = [(_at(model, path), in_image) for path in spec.detection_limits]
    if (block := _post_processing(context)) and (nms := block / "batch_non_max_suppression").is_set:
        limits += [(nms / "max_detections_per_class", of_class)]
        limits += [(nms / "max_total_detections", in_image)]
    low = [(field, count) for field, count in limits if 0 < field.value < min(count, MOST_KEPT)]
    if not low:
        return
    (place, count), room = low[0], detection_limit(in_image)
    raised = [field for field, _ in limits if field.value < room]
    example = "a tile can have" if context.tiling else "an image has"
    kind = " of one class" if place.name == "max_detections_per_class" else ""
    summary = f"set {' and '.join(field.name for field in raised)} to {room}"
    yield place.finding(
        "warning",
        "detections-capped",
        f"{example} {count:,} objects{kind}, and {place.name} is {place.value}",
        "the rest can never be detected, in evaluation or in an export",
        fix=context.patch(summary, *((field, str(room)) for field in raised)),
    )


@rule("too-few-queries")
def each_object_has_a_query(context: Context) -> Iterator[Finding]:
    """An image has more objects than the model has queries.

    A model without suppression, such as DETR, finds one object with each query. The other objects
    could never be learned or detected. It is a warning when a trained model is only scored.
    """
    model, spec = context.supported_model, context.architecture
    if not (model and spec and (path := spec.queries_field)):
        return
    from harness.rules.tallies import most_objects

    counts = [(most_objects(d)[0], r) for r in context.readers if (d := context.examples(r))]
    most, reader = max(counts, key=lambda pair: pair[0], default=(0, model))
    if 0 < (field := _at(model, path)).value < most:
        is_bound = path in spec.fixed_by_weights and context.train_config.value.fine_tune_checkpoint
        yield field.finding(
            "error" if context.takes_steps else "warning",
            "too-few-queries",
            f"{'a tile' if context.tiling else 'an image'} of {reader.name} has {most:,} objects, "
            f"and {field.name} is {field.value}",
            "each query finds one object, so the rest can never be learned or detected",
            "fix: use an SSD, as harness init --pretrained resnet18 writes it"
            if is_bound
            else f"fix: raise {field.name} to {detection_limit(most)}",
            "or: train on tiles that hold fewer objects, with harness { tiles { ... } }",
        )


def detection_limit(objects: int) -> int:
    """Returns how many detections to keep for an image with this many objects."""
    return min(2 * objects, MOST_KEPT)


@rule("loss-weight-zero", training_only=True)
def every_loss_counts(context: Context) -> Iterator[Finding]:
    """A term of the loss has a weight of 0.

    The total still falls, while the outputs that this term trains stay as they began. Give it a
    weight above 0, unless those outputs come from a checkpoint and are meant to stay.
    """
    if not (context.model and context.architecture):
        return
    for path, lesson in context.architecture.loss_weights.items():
        if (field := _at(context.model, path)).is_set and field.value == 0:
            message = f"{field.name} is 0, so the model does not learn {lesson}"
            yield field.finding("warning", "loss-weight-zero", message, "fix: set it to 1")


@rule("softmax-background")
def softmax_has_a_background(context: Context) -> Iterator[Finding]:
    """A softmax loss has no background target.

    With `encode_background_as_zeros`, or without `add_background_class`, anchors on the background
    give no loss at all. The model then sees objects everywhere. `--fix` and `train` give the
    background its target.
    """
    model, spec = context.model, context.architecture
    if not (model and spec and spec.uses_softmax):
        return
    for name, needed in spec.background_switches.items():
        if (field := model / name).value != needed:
            value = str(needed).lower()
            yield field.finding(
                "warning",
                "softmax-background",
                "under a softmax loss, this leaves the background with nothing to learn",
                fix=context.patch(f"set {name}: {value}", (field, value), binding=True),
            )


def _decays(block: Field) -> Iterator[Field]:
    for child in block.children():
        if child.name in ("batch_norm", "sync_batch_norm"):
            yield child / "decay"
        elif hasattr(child.value, "DESCRIPTOR"):
            yield from _decays(child)


@rule("batch-norm-lag", training_only=True)
def statistics_catch_up(context: Context) -> Iterator[Finding]:
    """The run is too short for its batch-norm statistics to catch up.

    They move by 1 - `decay` each step, so at 0.997, 5% of their initial values is left after
    1,000 steps. Evaluation uses them, so the loss falls while mAP stays near 0. When training from
    random weights it is a warning, and `--fix` and `train` lower the config's decays. When only
    some layers are new it is a note.
    """
    config, model, spec = context.train_config.value, context.model, context.architecture
    is_fine_tuned = bool(config.fine_tune_checkpoint)
    if not (model and spec and spec.trains_batch_norm and config.num_steps):
        return
    if is_fine_tuned and checkpoint_type(config) == "full":
        return
    good = max(0.5, math.floor(1000 * 0.001 ** (1 / config.num_steps)) / 1000)
    places = [(f, f.value, f"lower decay to {good:g} in each batch_norm") for f in _decays(model)]
    override = _at(model, spec.backbone_style_path or "feature_extractor.type")
    if context.extractor and not is_fine_tuned:
        can_override = context.extractor.takes_hyperparams
        remedy = (
            f"set {override.name}: true, and decay to {good:g}" if can_override else "fine-tune"
        )
        if not (override.value and can_override):
            places.append((override, context.extractor.backbone.batch_norm_decay, remedy))
    lagging = [
        (field, decay, remedy)
        for field, decay, remedy in places
        if _SLOW_DECAY <= decay <= 1 and decay**config.num_steps > _LAGGING_FRACTION
    ]
    if not lagging:
        return
    place, decay, remedy = max(lagging, key=lambda entry: entry[1])
    fix = None
    # A backbone's own decay changes only with its other hyperparameters, so with the network.
    if not is_fine_tuned and all(field.name == "decay" for field, *_ in lagging):
        fix = context.patch(remedy, *((field, f"{good:g}") for field, *_ in lagging))
    yield place.finding(
        "note" if is_fine_tuned else "warning",
        "batch-norm-lag",
        f"at a decay of {decay:.4g}, {decay**config.num_steps:.0%} of batch norm's initial "
        f"statistics is left after {config.num_steps} steps",
        "evaluation uses them, so mAP can stay near 0 while the loss falls",
        "or: train for longer" if fix else f"fix: {remedy}, or train for longer",
        fix=fix,
    )


@rule("batch-norm-small-batch", training_only=True)
def batch_norm_has_a_batch(context: Context) -> Iterator[Finding]:
    """Batch norm trains on one image per replica, or on micro-batches of under four.

    Its statistics then come from very few images in training, and from all of them in evaluation,
    so the two disagree. Use a larger batch, or `sync_batch_norm` in every `conv_hyperparams`, or
    freeze it when fine-tuning. With one image on each of several replicas, `--fix` and `train`
    synchronise it if the model allows, which gives the statistics that one device would have.
    """
    batch = context.train_config / "batch_size"
    spec = context.architecture
    if not (spec and context.extractor and (norms := spec.live_batch_norms())):
        return
    apart = [part for part, is_synchronised in norms.items() if not is_synchronised]
    is_mixed = 0 < len(apart) < len(norms)
    details = [f"sync_batch_norm does not reach the {' or the '.join(apart)}"] if is_mixed else []
    can_freeze = spec.trains_batch_norm and spec.batch_norm_switch
    freezing = ", or freeze batch norm when fine-tuning" if can_freeze else ""
    micro, replicas = context.root / "harness" / "micro_batch_size", context.options.replicas
    seen = micro.value * (1 if apart else replicas)
    if 0 < micro.value * replicas < batch.value and seen < FEWEST_FOR_BATCH_NORM:
        message = f"batch norm sees only {seen} at a time, so evaluation will differ from training"
        remedy = f"fix: raise micro_batch_size{freezing}"
        yield micro.finding("warning", "batch-norm-small-batch", message, *details, remedy)
    elif batch.value == replicas and (apart or replicas == 1):
        message = "batch norm sees one image per replica, so evaluation will differ from training"
        fix = _synchronising(context) if replicas > 1 else None
        remedy = f"{'or' if fix else 'fix'}: raise batch_size{freezing}"
        severity: Severity = "warning" if replicas > 1 else "note"
        yield batch.finding(severity, "batch-norm-small-batch", message, *details, remedy, fix=fix)


def _synchronising(context: Context) -> Fix | None:
    """Returns the patch that lets every batch norm see all replicas' images, if there is one."""
    model, summary = context.supported_model, "use sync_batch_norm, which sees the whole batch"
    if not model:
        return None
    if "sync_batch_norm" in model.value.DESCRIPTOR.fields_by_name:
        return context.patch(summary, (model / "sync_batch_norm", "true"), binding=True)
    blocks = list(_normalised_convolutions(model))
    nodes = (node for block in blocks for node in (block / "batch_norm").nodes)
    edits = tuple(Edit(*node.name_span, "sync_batch_norm") for node in nodes)
    patched = architecture_of(parse(model.source.edited(edits)).message.model)
    if not all(patched.live_batch_norms().values()):
        return None
    # A resumed run keeps these blocks as it had them. The edits only rename, and keep comments.
    fix = context.patch(summary, *((block, "{}") for block in blocks), binding=True)
    return replace(fix, edits=edits)


def _normalised_convolutions(block: Field) -> Iterator[Field]:
    for child in block.children():
        if child.name.endswith("conv_hyperparams") and (child / "batch_norm").is_set:
            yield child
        elif hasattr(child.value, "DESCRIPTOR"):
            yield from _normalised_convolutions(child)


@rule("batch-norm-frozen", training_only=True)
def frozen_statistics_are_learned_ones(context: Context) -> Iterator[Finding]:
    """Batch norm is frozen, and there is no checkpoint to give it statistics.

    It then normalises nothing, and a deep network from random weights learns slowly or diverges.
    Faster R-CNN freezes it unless `batch_norm_trainable` is set. Fine-tune, or unfreeze it.
    """
    model, spec = context.supported_model, context.architecture
    if not (model and spec and spec.batch_norm_switch):
        return
    if not (spec.trains_batch_norm or context.train_config.value.fine_tune_checkpoint):
        path, trains = spec.batch_norm_switch
        field = _at(model, path)
        yield field.finding(
            "warning",
            "batch-norm-frozen",
            "batch norm is frozen at its initial values, so the model will learn slowly or diverge",
            f"fix: set a fine_tune_checkpoint, or {field.name}: {str(trains).lower()}",
        )
