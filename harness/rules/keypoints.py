"""A model's keypoint tasks, their label map, its readers, flips and metrics must agree."""

import re
from collections.abc import Iterator

from harness.config.document import Field
from harness.config.label_map import LabelMap
from harness.config.paths import KEYPOINT_MAP, resolve
from harness.findings.finding import Finding, Fix
from harness.rules.context import Context, rule
from harness.specs.architectures.base import (
    DEFAULT_SIGMA,
    KeypointSet,
    conflict,
    detection_width,
    keypoint_sets,
    missing,
    unread,
)

_PERMUTATIONS = {
    "random_horizontal_flip": "keypoint_flip_permutation",
    "random_vertical_flip": "keypoint_flip_permutation",
    "random_rotation90": "keypoint_rot_permutation",
}
_LEFT_RIGHT, _TOP_BOTTOM = {"left": "right", "l": "r"}, {"top": "bottom"}
# The words that a flip exchanges, the likelier first. Any mirror swaps a body's left and right.
_MIRRORED = {
    "random_horizontal_flip": [_LEFT_RIGHT],
    "random_vertical_flip": [_TOP_BOTTOM, _LEFT_RIGHT],
}
_NO_KEYPOINTS = "the model predicts no keypoints"


def _tasks(context: Context) -> list[Field]:
    model = context.supported_model
    return (model / "keypoint_estimation_task").items() if model and context.reads_keypoints else []


def _label_map(context: Context) -> tuple[LabelMap | None, list[Finding]]:
    files = resolve(context.model / KEYPOINT_MAP).files if context.model and _tasks(context) else ()
    return context.files.label_map(files[0]) if files else (None, [])


def _sets(context: Context) -> list[KeypointSet]:
    """Returns each task's keypoints, or none if another finding says why they are unknown."""
    label_map = _label_map(context)[0]
    if not (context.model and label_map) or next(_task_faults(context, label_map), None):
        return []
    names = [task.value.keypoint_class_name for task in _tasks(context)]
    return keypoint_sets(label_map, names, context.model.value.num_classes)


@rule("keypoint-label-map")
def tasks_have_keypoints(context: Context) -> Iterator[Finding]:
    """A keypoint task does not fit the label map at `keypoint_label_map_path`.

    That file lists each class's keypoints as `keypoints { id: 0 label: "nose" }`. Ids count from 0,
    and all classes share one range. Each task needs a class of its own, with ids of its own.
    """
    if not (context.model and _tasks(context)):
        return
    if not (path := context.model / KEYPOINT_MAP).value:
        yield missing(path, f"{KEYPOINT_MAP}, naming a label map that lists keypoints")
    label_map, findings = _label_map(context)
    if label_map:
        yield from _task_faults(context, label_map)
    elif all(context.read_label_map(reader)[1] != findings for reader in context.readers):
        yield from findings


def _task_faults(context: Context, label_map: LabelMap) -> Iterator[Finding]:
    assert context.model
    owners: dict[int, str] = {}
    classes: set[int] = set()
    for field in (task / "keypoint_class_name" for task in _tasks(context)):
        class_id, name = label_map.ids.get(field.value, 0), field.value
        ids = [number for number, _ in label_map.keypoints.get(class_id, [])]
        if not ids:
            message = f'the label map lists no keypoints for "{name}"'
            others = " or ".join(f'"{label_map.names.get(n)}"' for n in [*label_map.keypoints][:5])
            remedy = 'add keypoints { id: 0 label: "..." } to its item'
            remedy += f", or name {others}" if others else ""
        elif class_id > context.model.value.num_classes:
            message, remedy = f'"{name}" has id {class_id}', "raise num_classes to that"
        elif class_id in classes:
            message, remedy = f'an earlier task has the class "{name}" too', "keep one of them"
        elif min(ids) < 0 or len(set(ids)) < len(ids):
            message = f'the keypoints of "{name}" have an id that is repeated or negative'
            remedy = "give each its own, from 0"
        elif shared := sorted(owners.keys() & ids):
            message = f'"{name}" and "{owners[shared[0]]}" both have keypoint {shared[0]}'
            remedy = "number the keypoints of all classes in one range"
        else:
            classes.add(class_id)
            owners |= dict.fromkeys(ids, name)
            continue
        yield field.finding("error", "keypoint-label-map", message, f"fix: {remedy}")


@rule("keypoints-not-loaded")
def readers_load_them(context: Context) -> Iterator[Finding]:
    """A reader's `num_keypoints` does not cover the keypoints that the model predicts.

    It is how many every box has in the records, over all classes, and must be the same in both
    readers. The OD API fails on this. Where it is unset, `--fix` and `train` count the label map's.
    """
    readers = [reader for reader in context.readers if reader.is_set]
    fields = [reader / "num_keypoints" for reader in readers]
    label_map, sets = _label_map(context)[0], _sets(context)
    if not (label_map and sets):
        return
    needed = 1 + max(number for one in sets for number in one.ids)
    listed = 1 + max(number for points in label_map.keypoints.values() for number, _ in points)
    every = [context.train_reader, *([context.eval_reader] if context.eval_reader else [])]
    stated = max(reader.value.num_keypoints for reader in every)
    count = stated if stated >= needed else listed
    for reader, field in zip(readers, fields, strict=True):
        if field.value == count:
            continue
        message = (
            f"{reader.name} reads {field.value} keypoints, and the model's ids run to {needed - 1}"
            if field.value < needed
            else f"{reader.name} reads {field.value} keypoints, and the other reader {count}"
        )
        summary = f"set num_keypoints: {count} in {reader.name}"
        fix = None if field.value else Fix(summary, (field.assign(str(count)),))
        details = [] if fix else [f"fix: {summary}, if each box has that many in the records"]
        yield field.finding("error", "keypoints-not-loaded", message, *details, fix=fix)


def _permutations(context: Context) -> Iterator[tuple[str, Field]]:
    for option in (context.train_config / "data_augmentation_options").items():
        if (step := option.choice()) and step.name in _PERMUTATIONS:
            yield step.name, step / _PERMUTATIONS[step.name]


@rule("keypoint-permutation", training_only=True)
def flips_renumber_them(context: Context) -> Iterator[Finding]:
    """A flip has no list of how it swaps the keypoints, or a wrong one.

    A left eye must become a right eye, or the model learns both in one place. List, for each of the
    reader's `num_keypoints`, the id that it comes from. The OD API fails without the list. Where
    the list contradicts labels such as `left_eye` and `right_eye`, `--fix` and `train` follow the
    labels.
    """
    count, label_map = context.train_reader.value.num_keypoints, _label_map(context)[0]
    if not (count > 0 and label_map and _sets(context)):
        return
    for name, field in _permutations(context):
        if len(field.value) == count and sorted(field.value) == [*range(count)]:
            yield from _against_labels(context, label_map, name, field)
            continue
        if field.value:
            message = f"this list must hold each number from 0 to {count - 1} once"
        elif name in _MIRRORED:
            message = f"{name} has no {field.name}, which a model of keypoints needs"
        else:
            continue
        remedy = "list the id that each keypoint comes from"
        if name in _MIRRORED and count <= 1000:
            pairs = next(iter(_readings(label_map, name, count)), {})
            guess = [pairs.get(number, number) for number in range(count)]
            remedy = f"if their labels tell which are a pair, write {field.name}: {guess}"
        yield field.finding("error", "keypoint-permutation", message, f"fix: {remedy}")


def _against_labels(
    context: Context, label_map: LabelMap, flip: str, field: Field
) -> Iterator[Finding]:
    """Judges a sound list by the keypoints whose labels name their partners."""
    given = list(field.value)
    readings = _readings(label_map, flip, len(given))
    if not readings or any(pairs.items() <= dict(enumerate(given)).items() for pairs in readings):
        return
    pairs = readings[0]
    labels = {number: label for points in label_map.keypoints.values() for number, label in points}
    # A pair that the labels do not show is the user's own knowledge, and stays.
    own = {n: other for n, other in enumerate(given) if given[other] == n and other not in pairs}
    right = [pairs.get(number, own.get(number, number)) for number in range(len(given))]
    wrong = min(number for number, source in pairs.items() if given[number] != source)
    source = labels.get(given[wrong], f"keypoint {given[wrong]}")
    fate = "keeps its place" if given[wrong] == wrong else f'comes from "{source}"'
    message = f'in this list "{labels[wrong]}" {fate}, and its mirror is "{labels[pairs[wrong]]}"'
    cost = "flipped images would teach the model these keypoints in the wrong places"
    summary = f"set {field.name}: {right}"
    # Upside down, labels of the picture's own left and right do keep their places.
    is_plain = flip == "random_vertical_flip" and given == sorted(given)
    if is_plain and readings == [_pairs(label_map, _LEFT_RIGHT, len(given))]:
        remedy = f"fix: if left and right are the object's own, {summary}"
        yield field.finding("warning", "keypoint-permutation", message, cost, remedy)
        return
    fix = context.patch(summary, (field, str(right)))
    yield field.finding("warning", "keypoint-permutation", message, cost, fix=fix)


def _readings(label_map: LabelMap, flip: str, count: int) -> list[dict[int, int]]:
    """Lists each way in which the labels pair keypoints under this flip, the likelier first."""
    return [
        pairs for words in _MIRRORED.get(flip, []) if (pairs := _pairs(label_map, words, count))
    ]


def _pairs(label_map: LabelMap, words: dict[str, str], count: int) -> dict[int, int]:
    """Maps each keypoint to the one of its class whose label has the opposite words."""
    opposite = words | {other: one for one, other in words.items()}
    # A single letter counts only where it stands alone, as in l_eye or LShoulder.
    pattern = "|".join(word if word[1:] else rf"(?<![a-z]){word}(?![a-z])" for word in opposite)
    pairs = {}
    for points in label_map.keypoints.values():
        ids = {
            re.sub("(?=[A-Z][a-z])|(?<=[a-z])(?=[A-Z])", " ", label).lower(): number
            for number, label in points
            if 0 <= number < count
        }
        for label, number in ids.items():
            partner = ids.get(re.sub(pattern, lambda word: opposite[word[0]], label), number)
            if partner != number:
                pairs[number] = partner
    return pairs


@rule(None)
def labels_are_known(context: Context) -> Iterator[Finding]:
    if not (sets := _sets(context)):
        return
    for task, own in zip(_tasks(context), sets, strict=True):
        yield from _by_label(task / "keypoint_label_to_std", own)
    settings = context.root / "eval_config"
    for metric in (one / "coco_keypoint_metrics" for one in _metrics(context)):
        label, sigmas = metric / "class_label", metric / "keypoint_label_to_sigmas"
        scored = next((one for one in sets if label.value in one.names), None)
        if not scored:
            choices = " or ".join(f'"{one.names[0]}"' for one in sets)
            yield unread(label, f'no keypoint task is for "{label.value}"', f"write {choices}")
            continue
        yield from _by_label(sigmas, scored)
        if sigmas.value and (lacking := [one for one in scored.labels if one not in sigmas.value]):
            yield sigmas.finding(
                "warning",
                "field-changed",
                f'there is no sigma for "{lacking[0]}", so it is {DEFAULT_SIGMA}',
                "the OD API takes 0, and then never counts that keypoint as found",
                "fix: give one for each of the class's keypoints",
            )
    width = detection_width(sets)
    for edge in (settings / "keypoint_edge").items():
        if not all(0 <= end < width for end in (edge.value.start, edge.value.end)):
            yield unread(edge, f"the keypoints run from 0 to {width - 1}", "remove or correct it")


def _metrics(context: Context) -> list[Field]:
    return (context.root / "eval_config" / "parameterized_metric").items()


def _by_label(field: Field, points: KeypointSet) -> Iterator[Finding]:
    if unknown := sorted(set(field.value) - set(points.labels)):
        message = f'"{points.names[0]}" has no keypoint "{unknown[0]}", so its value is not used'
        remedy = f'fix: use the label map\'s labels, such as "{points.labels[0]}"'
        yield field.finding("warning", "field-without-effect", message, remedy)
    if wrong := sorted(label for label, value in field.value.items() if not 0 < value < 1e6):
        yield conflict(
            field, f'"{wrong[0]}" has no usable standard deviation', "give it a number above 0"
        )


@rule(None)
def keypoint_fields_are_used(context: Context) -> Iterator[Finding]:
    if not context.supported_model or context.reads_keypoints:
        return
    for field in (reader / "num_keypoints" for reader in context.readers):
        if field.value:
            yield unread(field, _NO_KEYPOINTS, "remove it, or add a keypoint_estimation_task")
    for metric in _metrics(context)[:1]:
        yield unread(metric, _NO_KEYPOINTS, "remove it, or add a keypoint_estimation_task")
    without_effect = [field for _, field in _permutations(context) if context.options.training]
    for field in [*without_effect, context.root / "eval_config" / "keypoint_edge"]:
        if field.value:
            message = f"{field.name} has no effect: {_NO_KEYPOINTS}"
            yield field.finding("note", "field-without-effect", message)
