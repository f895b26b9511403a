"""Which metrics `eval_config` asks for, and which of those are computed."""

import difflib
from collections.abc import Iterator

from harness.config import messages
from harness.config.document import Field
from harness.config.paths import reader_paths
from harness.findings.finding import Finding
from harness.rules.context import Context, rule
from harness.text import plural

COCO = "coco_detection_metrics"
PASCAL = "pascal_voc_detection_metrics"
WEIGHTED_PASCAL = "weighted_pascal_voc_detection_metrics"
COCO_MASKS = "coco_mask_metrics"

_NAMED_CLASSES = 10
_NAMED_IMAGES = 3

# Early releases of the OD API had the shorter names, and tutorials still show them.
_COMPUTED = {name: name for name in (COCO, PASCAL, WEIGHTED_PASCAL)} | {
    "pascal_voc_metrics": PASCAL,
    "weighted_pascal_voc_metrics": WEIGHTED_PASCAL,
}


def computed_sets(eval_config: messages.EvalConfig) -> list[str]:
    """Lists the metric sets for boxes. There is always one, as it picks the best checkpoint."""
    known = (_COMPUTED[name] for name in eval_config.metrics_set if name in _COMPUTED)
    return list(dict.fromkeys(known)) or [COCO]


@rule(None)
def metrics_are_computed(context: Context) -> Iterator[Finding]:
    settings = context.root / "eval_config"
    computed = computed_sets(settings.value)
    for entry in (settings / "metrics_set").items():
        if entry.value == COCO_MASKS:
            if context.supported_model and not context.reads_masks:
                yield entry.finding(
                    "warning",
                    "field-without-effect",
                    f'metrics_set has no effect: "{COCO_MASKS}" needs a model that predicts masks',
                    f"evaluation gives {' and '.join(computed)}",
                    "fix: remove it, or train a Mask R-CNN",
                )
        elif entry.value not in _COMPUTED:
            choices = [COCO, PASCAL, WEIGHTED_PASCAL]
            choices += [COCO_MASKS] if context.reads_masks else []
            near = difflib.get_close_matches(entry.value.lower(), choices, 1, cutoff=0.85)
            yield entry.finding(
                "warning",
                "field-without-effect",
                f'metrics_set has no effect: "{entry.value}" is not a set that is computed',
                f"evaluation gives {' and '.join(computed)}",
                f"fix: remove it, or write {' or '.join(near or choices)}",
            )
    scores_masks = context.reads_masks and COCO_MASKS in settings.value.metrics_set
    for name in ("include_metrics_per_category", "all_metrics_per_category"):
        if (field := settings / name).value and not (COCO in computed or scores_masks):
            message = f"{name} has no effect: Pascal VOC metrics always give each class's AP"
            yield field.finding("note", "field-without-effect", message)


@rule("masks-not-scored")
def masks_are_scored(context: Context) -> Iterator[Finding]:
    """The model predicts masks, and evaluation scores only its boxes.

    As in the OD API, masks are scored only if `metrics_set` lists `coco_mask_metrics`, and most of
    the model zoo's configs do not.
    """
    settings = context.root / "eval_config"
    if context.reads_masks and context.eval_reader and COCO_MASKS not in settings.value.metrics_set:
        message = "the model predicts masks, and evaluation scores only its boxes"
        remedy = f'fix: add metrics_set: "{COCO_MASKS}" to eval_config'
        yield settings.finding("note", "masks-not-scored", message, remedy)


@rule("eval-boxes-ignored")
def some_boxes_are_scored(context: Context) -> Iterator[Finding]:
    """Every evaluation box, or every one of a class, has a flag that the metric ignores.

    COCO's metrics ignore boxes that are `is_crowd`, and Pascal VOC's those that are `difficult`. A
    class with no other box is left out of mAP. With none at all there is no mAP, and so nothing to
    choose the best checkpoint or to stop early by. Usually the converter set the flag on every box.
    """
    reader = context.eval_reader
    if not (reader and (dataset := context.dataset(reader)) and dataset.box_count):
        return
    from harness.rules.tallies import boxes_by_class, flagged_boxes_by_class

    boxes = boxes_by_class(dataset)
    sets = computed_sets((context.root / "eval_config").value)
    for metric in dict.fromkeys("COCO" if name == COCO else "Pascal VOC" for name in sets):
        flag, key = ("is_crowd", "is_crowd") if metric == "COCO" else ("is_difficult", "difficult")
        flagged = flagged_boxes_by_class(dataset, flag)
        lost = [n for n in sorted(flagged) if flagged[n] == boxes[n]]
        if flagged.total() == dataset.box_count:
            message = (
                f"all {plural(dataset.box_count, 'evaluation box')} are {key}, "
                f"so {metric} mAP cannot be scored"
            )
        elif lost:
            message = (
                f"every evaluation box of {_class_names(context, reader, lost)} is {key}, "
                f"so {metric} mAP leaves out {plural(len(lost), 'class')}"
            )
        else:
            continue
        remedy = f"fix: write the records again, with image/object/{key} 0 for ordinary objects"
        yield reader_paths(reader)[0].finding("warning", "eval-boxes-ignored", message, remedy)


@rule(None, training_only=True)
def images_are_held_out(context: Context) -> Iterator[Finding]:
    reader = context.eval_reader
    train, whole = context.dataset(context.train_reader), context.dataset(reader)
    if not (reader and train and whole):
        return
    from harness.records.overlap import EvalDataset, image_digests, training_twins
    from harness.rules.tallies import boxes_by_class

    if not (twins := training_twins(whole, train)):
        return
    scored = EvalDataset(whole, image_digests(train))
    if scored.on_training_images:
        effect = "no other has a box, so each score is on training images, and is labelled so"
    else:
        effect = f"scores leave these out, and use the other {int(scored.usable.sum()):,}"
    if lost := sorted(set(+boxes_by_class(whole)) - set(+boxes_by_class(scored))):
        effect += f", which have no box of {_class_names(context, reader, lost)} to score"
    named = [
        f"{whole.describe(record_id)} is {train.describe(twin)}"
        for record_id, twin in list(twins.items())[:_NAMED_IMAGES]
    ]
    if more := len(twins) - len(named):
        named.append(f"and {more:,} more, which harness scan names")
    yield reader_paths(reader)[0].finding(
        "warning",
        "image-in-train-and-eval",
        f"training also has {len(twins):,} of the "
        f"{plural(int(whole.usable.sum()), 'evaluation image')}",
        effect,
        *named,
        "fix: remove them from one side, or split again with harness pack --eval_fraction",
    )


def _class_names(context: Context, reader: Field, class_ids: list[int]) -> str:
    label_map = context.label_map(reader)
    known = label_map.names if label_map else {}
    names = ", ".join(known.get(n, f"class {n}") for n in class_ids[:_NAMED_CLASSES])
    more = len(class_ids) - _NAMED_CLASSES
    return f"{names} and {more:,} more" if more > 0 else names


@rule("early-stopping-without-evaluation", training_only=True)
def early_stopping_has_scores(context: Context) -> Iterator[Finding]:
    """`early_stopping` is set, and the config has no `eval_input_reader`.

    The run would have no score to compare, and so would never stop early.
    """
    field = context.root / "harness" / "early_stopping"
    if field.is_set and not context.eval_reader:
        message = "early_stopping needs evaluations, and there is no eval_input_reader"
        remedy = "fix: add one, or remove early_stopping"
        yield field.finding("error", "early-stopping-without-evaluation", message, remedy)
