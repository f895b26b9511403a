"""The label maps, and what the index says of a data set as a whole, its masks included."""

from collections import defaultdict
from collections.abc import Iterator
from typing import TYPE_CHECKING

from harness.config.document import Field
from harness.config.paths import reader_paths, record_files
from harness.findings.finding import Finding, Fix, HarnessError, Severity
from harness.rules.context import Context, rule
from harness.sampling.batch_sizes import examples_in_run
from harness.specs.architectures.base import unread
from harness.text import plural, short_path, table

if TYPE_CHECKING:
    from harness.rules.tallies import UnknownText

_TABLE_ROWS = 20


@rule(None)
def label_maps_valid(context: Context) -> Iterator[Finding]:
    for reader in context.readers:
        yield from context.read_label_map(reader)[1]


@rule("label-maps-differ", training_only=True)
def same_ids_in_evaluation(context: Context) -> Iterator[Finding]:
    """A class has one id in training and another in evaluation.

    Correct detections would be scored as wrong. Use the same label map in both readers.
    """
    if not context.eval_reader:
        return
    train, held_out = (context.label_map(reader) for reader in context.readers)
    if train and held_out:
        for name in sorted(train.ids.keys() & held_out.ids.keys()):
            if train.ids[name] != held_out.ids[name]:
                yield (context.eval_reader / "label_map_path").finding(
                    "error",
                    "label-maps-differ",
                    f'"{name}" is id {train.ids[name]} in training but {held_out.ids[name]} here',
                    "correct detections would be scored as wrong",
                    "fix: use the same label map in both readers",
                )
                return


@rule("num-classes-mismatch")
def num_classes_fits(context: Context) -> Iterator[Finding]:
    """`num_classes` is not the label map's highest id.

    Below it, the last classes can never be learned, and the loss even looks better; `--fix` and
    `train` raise it. Above it, the model only wastes time, which is a warning. The background does
    not count, and gaps in the ids do.
    """
    maps = [found for reader in context.readers if (found := context.label_map(reader))]
    if not (context.model and maps):
        return
    field, highest = context.model / "num_classes", max(found.highest_id for found in maps)
    message = f"num_classes is {field.value}, but the label map's highest id is {highest}"
    fix = Fix(f"set num_classes to {highest}", (field.assign(str(highest)),), changes_learning=True)
    if field.value < highest:
        cost = "the classes above it could never be learned, and the loss would not show it"
        yield field.finding("error", "num-classes-mismatch", message, cost, fix=fix)
    elif field.value > highest > 0:
        cost = f"the model spends time on {plural(field.value - highest, 'class')} with no name"
        remedy = f"fix: {fix.summary}, unless a checkpoint of the whole model needs it as it is"
        yield field.finding("warning", "num-classes-mismatch", message, cost, remedy)


@rule(None)
def files_hold_records(context: Context) -> Iterator[Finding]:
    for reader in context.readers if context.options.read_data else ():
        for path in record_files(reader):
            if isinstance(refusal := context.files.record_file(path), HarnessError):
                yield from refusal.findings


@rule("no-usable-boxes")
def some_box_is_usable(context: Context) -> Iterator[Finding]:
    """No record of a data set has a usable box.

    Training would learn only background, and evaluation would have nothing to score. The finding
    gives the first causes. Usually the label map is another data set's, or the boxes are in pixels.
    """
    for reader in context.readers:
        dataset = context.dataset(reader)
        if dataset is None or dataset.box_count:
            continue
        bad = [(number, fault) for number, fault in dataset.faults if fault.severity == "error"]
        causes = [f"{dataset.describe(number)}: {fault.message}" for number, fault in bad[:3]]
        remedy = bad[0][1].remedy if bad else "write the boxes as image/object/bbox/xmin and so on"
        yield reader_paths(reader)[0].finding(
            "error",
            "no-usable-boxes",
            f"none of the {len(dataset):,} records of {reader.name} has a usable box",
            *causes,
            f"fix: {remedy}",
        )


@rule("class-without-boxes", training_only=True)
def every_class_has_boxes(context: Context) -> Iterator[Finding]:
    """A class of the label map has no boxes in training, or none in evaluation.

    Without training boxes it is never learned. Without evaluation boxes it is left out of mAP, so
    nothing shows whether it works. The finding counts each class's boxes in both.
    """
    label_map = context.label_map(context.train_reader)
    datasets = [context.dataset(reader) for reader in context.readers]
    if not (label_map and all(dataset and dataset.box_count for dataset in datasets)):
        return
    from harness.rules.tallies import boxes_by_class, skipped_classes

    counts = [boxes_by_class(dataset) for dataset in datasets if dataset]
    rows = {number: [count[number] for count in counts] for number in sorted(label_map.names)}
    # Where a class's boxes are in skipped records, those records' own findings give the cause.
    skipped = [skipped_classes(dataset) for dataset in datasets if dataset]
    lacking = [
        number
        for number, row in rows.items()
        if any(not count and number not in lost for count, lost in zip(row, skipped, strict=True))
    ]
    if not lacking:
        return
    shown = [*lacking, *(number for number in rows if all(rows[number]))][:_TABLE_ROWS]
    cells = [("class", *("train", "eval")[: len(counts)])]
    cells += [(label_map.names[number], *map(str, rows[number])) for number in shown]
    uncounted = sum(int((~dataset.usable).sum()) for dataset in datasets if dataset)
    is_unused = not uncounted and any(not any(rows[number]) for number in lacking)
    yield context.label_map_field(context.train_reader).finding(
        "warning",
        "class-without-boxes",
        f"{len(lacking)} of the {plural(len(rows), 'class')} cannot be learned or scored",
        *table(cells),
        *([f"and {len(rows) - len(shown):,} more"] if len(rows) > len(shown) else []),
        *([f"this leaves out {plural(uncounted, 'record')} with errors"] if uncounted else []),
        "fix: add boxes, or split the data so that both parts have every class",
        *(["or: drop the classes that have no boxes"] if is_unused else []),
    )


@rule("class-not-in-label-map")
def class_texts_are_known(context: Context) -> Iterator[Finding]:
    """Several records use a class text that the label map lacks.

    The OD API drops those boxes silently. Here each such record is skipped, and this finding
    adds them up, since one change to the label map usually fixes them all.
    """
    uses: dict[str, list[tuple[Field, UnknownText]]] = defaultdict(list)
    for reader in context.readers:
        dataset, label_map = context.dataset(reader), context.label_map(reader)
        if dataset and label_map:
            from harness.rules.tallies import unknown_texts

            for entry in unknown_texts(dataset, label_map):
                uses[entry.text].append((reader, entry))
    common = [text for text, found in uses.items() if sum(e.records for _, e in found) > 1]
    for text in common[:_TABLE_ROWS]:
        reader = uses[text][0][0]
        label_map = context.label_map(reader)
        near = label_map.nearest(text) if label_map else None
        records = " and ".join(f"{plural(e.records, 'record')} of {r.name}" for r, e in uses[text])
        boxes = plural(sum(entry.boxes for _, entry in uses[text]), "such box")
        yield context.label_map_field(reader).finding(
            "warning",
            "class-not-in-label-map",
            f'"{text}" is not in the label map, so {records} with {boxes} will be skipped',
            f'fix: rename "{near}" to it, if they are one class' if near else "fix: add it",
        )


@rule(None)
def ids_start_at_one(context: Context) -> Iterator[Finding]:
    datasets = [(reader, found) for reader in context.readers if (found := context.dataset(reader))]
    if not (context.model and datasets):
        return
    from harness.records.labels import COSTS, ids_start_at_zero, off_by_one

    num_classes = context.model.value.num_classes
    # Files are judged together first, since one may happen to lack the first or last class.
    for group in (datasets, *([one] for one in datasets)):
        reader, files = group[0][0], [file for _, dataset in group for file in dataset.files]
        label_map = context.label_map(reader)
        highest = ids_start_at_zero(files, label_map)
        faults = {fault.code for _, dataset in group for _, fault in dataset.faults}
        code = next((code for code in COSTS if code in faults), None)
        if code and highest is not None and (label_map or highest < num_classes):
            # Where class text decides, or steps that are done are looked at, no harm follows.
            is_wrong = code == "label-out-of-range" and (
                context.takes_steps or not context.options.training
            )
            severity: Severity = "error" if is_wrong else "warning"
            paths = [*dict.fromkeys(short_path(file.path) for file in files)]
            yield reader_paths(reader)[0].finding(severity, code, *off_by_one(highest, code, paths))
            return


@rule("boxes-capped", training_only=True)
def cap_leaves_the_boxes(context: Context) -> Iterator[Finding]:
    """Images have more boxes than `max_number_of_boxes`.

    The rest would be taught as background. The limit that counts is in `train_input_reader`, and
    is 100 unless set; the one in `train_config` is never read. `--fix` and `train` raise the right
    one to the most boxes that an image has.
    """
    cap, unused = (b / "max_number_of_boxes" for b in (context.train_reader, context.train_config))
    severity: Severity = "warning"
    if dataset := context.examples(context.train_reader):
        counts = dataset.records["box_count"][dataset.usable]
        if not (over := int((counts > cap.value).sum())):
            return
        place, needed = cap, int(counts.max())
        kind = "tiles can" if context.tiling else "images"
        message = f"{over:,} {kind} have more than {cap.value} boxes, and up to {needed}"
        if over == 1 and not context.tiling:  # The record's own warning names it.
            severity, message = "note", f"an image has {needed} boxes, and the limit is {cap.value}"
    elif unused.is_set and unused.value > cap.value and context.train_reader.is_set:
        place, needed = unused, unused.value
        message = f"this limit is never read, and the one in train_input_reader is {cap.value}"
    else:
        return
    summary = f"set max_number_of_boxes: {needed} in train_input_reader"
    cost = "boxes past the limit are taught as background"
    fix = context.patch(summary, (cap, str(needed)))
    yield place.finding(severity, "boxes-capped", message, cost, fix=fix)


@rule("run-length", training_only=True)
def epochs(context: Context) -> Iterator[Finding]:
    """This note says how many epochs the run takes, or that it has no end.

    Configs count steps, so a smaller batch reduces how much data a run sees. Under one epoch,
    some records are never used. With no `num_steps`, or 0, the run goes on until a signal or early
    stopping ends it, as on TensorFlow 1.
    """
    steps, batch = context.train_config / "num_steps", context.train_config.value.batch_size
    if context.train_config.is_set and not steps.value:
        message = "num_steps is 0 or absent, so the run goes on until it is stopped"
        yield steps.finding("note", "run-length", message)
    elif (dataset := context.examples(context.train_reader)) and steps.value:
        epochs = examples_in_run(context.root.value) / len(dataset)
        size = "" if context.root.value.harness.batch_schedule else f"of {batch} "
        examples = plural(len(dataset), "tile" if context.tiling else "record")
        message = (
            f"{plural(steps.value, 'step')} {size}make {epochs:,.1f} epochs of "
            f"{examples}{', so some are never seen' if epochs < 1 else ''}"
        )
        yield steps.finding("note", "run-length", message)


@rule(None, training_only=True)
def one_weight_for_each_path(context: Context) -> Iterator[Finding]:
    weights = context.train_reader / "sample_from_datasets_weights"
    paths = reader_paths(context.train_reader)
    if weights.value and (len(weights.value) != len(paths) or not any(weights.value)):
        message = (
            f"these weights cannot divide the examples among {plural(len(paths), 'input_path')}"
        )
        remedy = "fix: give one for each input_path, at least one of them above 0"
        yield weights.finding("error", "fields-conflict", message, remedy)


@rule("masks-not-loaded")
def masks_are_loaded(context: Context) -> Iterator[Finding]:
    """The model predicts masks, and a reader does not load them.

    The OD API fails on this, in evaluation too, which computes the mask loss. `--fix` and `train`
    set `load_instance_masks: true`.
    """
    for reader in context.readers if context.supported_model else ():
        field = reader / "load_instance_masks"
        if context.reads_masks and reader.is_set and not field.value:
            fix = Fix(f"set load_instance_masks: true in {reader.name}", (field.assign("true"),))
            message = f"the model predicts masks, and {reader.name} does not load them"
            yield field.finding("error", "masks-not-loaded", message, fix=fix)


@rule(None)
def loaded_masks_are_used(context: Context) -> Iterator[Finding]:
    for reader in context.readers if context.supported_model and not context.reads_masks else ():
        reason = "the model predicts no masks, so they are not read"
        if (field := reader / "load_instance_masks").value:
            yield unread(field, reason, "remove it, or train a Mask R-CNN")
        elif (field := reader / "mask_type").is_set:
            yield field.finding(
                "note", "field-without-effect", f"mask_type has no effect: {reason}"
            )


@rule(None)
def mask_type_fits_the_records(context: Context) -> Iterator[Finding]:
    for reader in context.readers if context.reads_masks else ():
        if not (dataset := context.dataset(reader)):
            continue
        from harness.records.masks import MaskKind

        kinds = {int(kind) for file in dataset.files for kind in set(file.index.mask_kinds)}
        stored = kinds - {MaskKind.NONE}
        if len(stored) == 1 and dataset.mask_kind not in stored:
            field, name = reader / "mask_type", MaskKind(*stored).name
            default = "" if field.is_set else ", by default"
            yield field.finding(
                "error",
                "mask-type-mismatch",
                f"the records hold {name}, but mask_type is {dataset.mask_kind.name}{default}",
                fix=Fix(f"set mask_type: {name} in {reader.name}", (field.assign(name),)),
            )
