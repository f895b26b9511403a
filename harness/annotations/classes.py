"""A source's classes: joining their spellings, numbering them, or holding them to a label map."""

import itertools
import re
import shlex
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Container, Iterable, Iterator, Mapping, Sequence

from harness.annotations.samples import AnnotationSet, Object, Place
from harness.config.label_map import LabelMap, spelling
from harness.config.syntax import quote
from harness.findings.finding import Finding, HarnessError, stop
from harness.text import plural, short_path

_INVISIBLE = re.compile("[\ufeff\u200b\u200e\u200f\u2060\u00ad]")
# Case is often all that parts shorter names: letters in OCR, K and k in chess, Co and CO.
_FEWEST_LETTERS = 3
LABEL_MAP_NAME = "label_map.pbtxt"

ONLY_CLASS = "object"
_PLACEHOLDER = re.compile(
    r"_*(background|bg|none|null|nan|n/a|undefined|unlabell?ed|dont ?care|ignored?)_*|#.*[!?]|#n/a",
    re.IGNORECASE,
)
_SCORE = re.compile(r"0?[.,]\d+")
_LISTED_CLASSES = 10


def _tidied(name: str) -> str:
    """Returns one key for all names that look the same."""
    return " ".join(unicodedata.normalize("NFC", _INVISIBLE.sub("", name)).split())


def same_name(name: str) -> str:
    """Returns one key for all names that can only be one class."""
    name = _tidied(name)
    return name.lower() if sum(map(str.isalpha, name)) >= _FEWEST_LETTERS else name


def similar_name(name: str) -> str:
    """Returns one key for names that may be one class: 1 and 1.0, or stop_sign and stop sign."""
    name = re.sub(r"(?<=\d)\.0+$", "", spelling(_tidied(name))).strip(".,;:") or name
    return re.sub(r"(?<=[^\W\d_])[-_ ]+(?=[^\W_])", "", name)


def join_spellings(annotations: AnnotationSet, listed: Mapping[str, int]) -> None:
    """Renames each spelling to the listed one, the source's declared one, or the commonest."""
    counts, places = class_uses(annotations)
    renamed = {}
    for names in _grouped([*listed, *annotations.classes, *counts]).values():
        known = [name for name in names if name in listed]
        declared = [n for n in names if annotations.declares_classes and n in annotations.classes]
        targets = known or declared or [max(names, key=lambda n: (counts[n], n == _tidied(n)))]
        for name in (name for name in names if name not in listed):
            # A source that declares both RBC and rbc may mean two classes.
            fits = [target for target in targets if _tidied(target) == _tidied(name)] or targets
            is_one = len({listed.get(target, _tidied(target)) for target in fits}) == 1
            if is_one and fits[0] != name:
                renamed[name] = fits[0]
    rename_classes(annotations, renamed)
    for name, target in renamed.items():
        if counts[name]:
            message = f'"{name}" ({plural(counts[name], "box")}) is packed as "{target}"'
            message += f", from which it differs only in {_difference(name, target)}"
            remedy = "or: to keep them apart, give a --label_map that lists both"
            annotations.findings.append(places[name].assumed(message, remedy))


def rename_classes(annotations: AnnotationSet, renamed: Mapping[str, str]) -> None:
    """Renames all at once. A class that others join keeps its id, and gains their keypoints."""
    if not renamed:
        return
    for sample in annotations.samples:
        sample.objects = [i._replace(name=renamed.get(i.name, i.name)) for i in sample.objects]
    classes: dict[str, int | None] = {}
    for name, number in annotations.classes.items():
        if name in renamed:
            classes.setdefault(renamed[name], number)
        else:
            classes[name] = number
    points = defaultdict[str, list[str]](list)
    for name in sorted(annotations.keypoints, key=renamed.__contains__):
        points[renamed.get(name, name)] += annotations.keypoints[name]
    annotations.classes = classes
    annotations.keypoints = {name: list(dict.fromkeys(names)) for name, names in points.items()}


def refuse_similar_names(annotations: AnnotationSet, among: Container[str]) -> None:
    """Raises HarnessError if two of these names may be one class or two."""
    counts, places = class_uses(annotations)
    firsts: dict[str, str] = {}
    errors = []
    for name in filter(among.__contains__, counts):
        if (first := firsts.setdefault(similar_name(name), name)) != name:
            both = " and ".join(f'"{n}" ({plural(counts[n], "box")})' for n in (first, name))
            remedies = (
                f"fix: if they are one class, pass {flag('rename', f'{name}={first}')}",
                "or: if they are two, give a --label_map that lists both",
            )
            message = f"{both} may be one class or two"
            errors.append(places[name].finding("error", "class-names-alike", message, *remedies))
    if errors:
        raise HarnessError(*errors)


def class_uses(annotations: AnnotationSet) -> tuple[Counter[str], dict[str, Place]]:
    """Returns how many boxes each name has, and where its first is."""
    counts, places = Counter[str](), dict[str, Place]()
    for item in (item for sample in annotations.samples for item in sample.objects):
        counts[item.name] += 1
        places.setdefault(item.name, item.place)
    return counts, places


def _grouped(names: Iterable[str]) -> dict[str, list[str]]:
    groups = defaultdict(list)
    for name in dict.fromkeys(names):
        groups[same_name(name)].append(name)
    return groups


def _difference(name: str, other: str) -> str:
    if _tidied(name) != _tidied(other):
        return "letter case"
    is_form = unicodedata.normalize("NFC", name) == unicodedata.normalize("NFC", other)
    return "Unicode form" if is_form else "spacing"


def flag(name: str, value: str) -> str:
    """Returns a flag with its value, as a shell takes it."""
    return f"--{name}{'=' if value.startswith('-') else ' '}{shlex.quote(value)}"


def is_placeholder(name: str) -> bool:
    return bool(_PLACEHOLDER.fullmatch(name))


def complete_classes(annotations: AnnotationSet, label_map: LabelMap | None) -> None:
    """Adds the classes and keypoints that are used and not declared."""
    _name_the_nameless(annotations, label_map)
    join_spellings(annotations, label_map.ids if label_map else {})
    points = {name: dict.fromkeys(names) for name, names in annotations.keypoints.items()}
    for item in _objects(annotations):
        annotations.classes.setdefault(item.name, None)
        for point in item.keypoints:
            points.setdefault(item.name, {}).setdefault(point.name)
    annotations.keypoints = {name: list(names) for name, names in points.items()}


def _objects(annotations: AnnotationSet) -> Iterator[Object]:
    return (item for sample in annotations.samples for item in sample.objects)


def _name_the_nameless(annotations: AnnotationSet, label_map: LabelMap | None) -> None:
    if not (first := next((item for item in _objects(annotations) if not item.name), None)):
        return
    if any(item.name for item in _objects(annotations)) or len(annotations.classes) > 1:
        for sample in annotations.samples:
            for item in sample.objects:
                if not item.name:
                    message, remedy = "this box has no class", "give it one, or remove it"
                    sample.findings.append(item.place.invalid(message, remedy))
            sample.objects = [item for item in sample.objects if item.name]
        return
    known = list(label_map.names.values() if label_map else annotations.classes)
    name = known[0] if len(known) == 1 else ONLY_CLASS
    for sample in annotations.samples:
        sample.objects = [item._replace(name=name) for item in sample.objects]
    message = f'no box has a class, so all are packed as one, "{name}"'
    remedy = "or: to call it something else, give a --label_map of one class"
    annotations.findings.append(first.place.assumed(message, remedy))


def keep_classes(
    annotations: AnnotationSet, wanted: Sequence[str], label_map: LabelMap | None, source: str
) -> Counter[str]:
    """Takes out the other classes' boxes, and gives how many each had. Every image stays."""
    known = list(dict.fromkeys([*annotations.classes, *(label_map.ids if label_map else [])]))
    chosen = list(
        dict.fromkeys(_class_called(name, known, source) for name in split_names(wanted, known))
    )
    # A label map may have two names for one class.
    ids = {label_map.ids.get(name) for name in chosen} - {None} if label_map else set()
    kept = {*chosen, *(name for name in known if label_map and label_map.ids.get(name) in ids)}
    dropped = Counter(item.name for item in _objects(annotations) if item.name not in kept)
    emptied = 0
    for sample in annotations.samples:
        objects = [item for item in sample.objects if item.name in kept]
        emptied += bool(sample.objects and not objects)
        sample.objects = objects
    annotations.classes = {name: None if label_map else n for n, name in enumerate(chosen, 1)}
    annotations.keypoints = {n: points for n, points in annotations.keypoints.items() if n in kept}
    annotations.about_ids = []
    if dropped:
        listed = some_of([f'"{name}" ({count:,})' for name, count in dropped.most_common()])
        message = f"--classes leaves out {plural(dropped.total(), 'box')}: {listed}"
        details = [f"packed as background, with no box left: {plural(emptied, 'image')}"] * bool(
            emptied
        )
        finding = Place(source).finding("note", "annotation-unused", message, *details)
        annotations.findings.append(finding)
    return dropped


def split_names(wanted: Sequence[str], known: Sequence[str]) -> Iterator[str]:
    """Splits each text at its commas, but not at those in a class's own name."""
    names = set(map(same_name, known))
    longest = max((name.count(",") for name in names), default=0) + 1
    for parts in (text.split(",") for text in wanted):
        while parts:
            fitting = (n for n in range(longest, 1, -1) if same_name(",".join(parts[:n])) in names)
            count = next(fitting, 1)
            if (name := ",".join(parts[:count])).strip():
                yield name
            parts = parts[count:]


def _class_called(name: str, known: Sequence[str], source: str) -> str:
    if name in known or name.strip() in known:
        return name if name in known else name.strip()
    if len(alike := [other for other in known if same_name(other) == same_name(name)]) == 1:
        return alike[0]
    message = f'--classes names "{name.strip()}", which is not a class of these annotations'
    names = some_of([f'"{other}"' for other in alike or known]) or "none"
    raise stop("label-unknown-text", message, f"fix: choose from {names}", file=source)


def new_label_map(annotations: AnnotationSet, *, with_keypoints: bool) -> LabelMap:
    """Makes a label map with the source's own ids if it has them, or else in alphabetical order."""
    ids = {name: number for name, number in annotations.classes.items() if number is not None}
    if len(set(ids.values())) < len(annotations.classes):
        in_order = sorted(annotations.classes, key=lambda name: (spelling(name), name))
        ids = {name: number for number, name in enumerate(in_order, 1)}
    names = dict(sorted((number, name) for name, number in ids.items()))
    columns = itertools.count()  # The classes share one range.
    keypoints = {
        number: [(next(columns), point) for point in annotations.keypoints[name]]
        for number, name in names.items()
        if with_keypoints and annotations.keypoints.get(name)
    }
    return LabelMap(ids, names, keypoints)


def keypoint_columns(label_map: LabelMap) -> dict[int, dict[str, int]]:
    """Returns each keypoint's column, by class id and name."""
    return {
        number: {name: column for column, name in points if column >= 0}
        for number, points in label_map.keypoints.items()
    }


def label_map_text(label_map: LabelMap, *, after: int = 0) -> str:
    """Returns the items of the classes whose ids are above `after`."""
    lines = []
    for number, name in (item for item in label_map.names.items() if item[0] > after):
        lines += ["item {", f"  id: {number}", f"  name: {_quoted(name)}"]
        for column, point in label_map.keypoints.get(number, []):
            lines.append(f"  keypoints {{ id: {column} label: {_quoted(point)} }}")
        lines.append("}")
    return "".join(f"{line}\n" for line in lines)


def _quoted(name: str) -> str:
    return re.sub(r"[\0-\x1f]", lambda control: f"\\{ord(control[0]):03o}", quote(name))


def check_classes(
    annotations: AnnotationSet, label_map: LabelMap, path: str, doubts: Mapping[str, Sequence[str]]
) -> None:
    """Gives an error to each sample that the label map does not cover.

    `doubts` has a message and its details for each class that was not added to it.
    """
    remedy = f"correct the name, add it to {short_path(path)}, or give another --label_map"
    columns = keypoint_columns(label_map)
    for sample in annotations.samples:
        for item in sample.objects:
            if item.name in doubts:
                finding = item.place.finding("error", "label-unknown-text", *doubts[item.name])
                sample.findings.append(finding)
                continue
            known = columns.get(label_map.ids[item.name], {})
            if point := next((p.name for p in item.keypoints if p.name not in known), None):
                message = f'the label map gives "{item.name}" no keypoint "{point}"'
                sample.findings.append(item.place.invalid(message, remedy))


def doubtful_classes(annotations: AnnotationSet, label_map: LabelMap) -> Iterator[Finding]:
    places: dict[str, Place] = {}
    for item in _objects(annotations):
        if label_map.ids.get(item.name):
            places.setdefault(item.name, item.place)
    if score := next(filter(_SCORE.fullmatch, places), None):
        message = f'"{score}" looks like a confidence, but is packed as a class to be learned'
        advice = "fix: check which column or field holds the class"
        yield places[score].assumed(message, advice, severity="warning")
    for name, place in places.items():
        if is_placeholder(name):
            message = f'"{name}" looks like a placeholder, but is packed as a class to be learned'
            advice = (
                "fix: if it is not a class, remove its boxes; an image with no box is background"
            )
            yield place.assumed(message, advice, severity="warning")


def about_ids(annotations: AnnotationSet, given: LabelMap | None, source: str) -> list[Finding]:
    """Reports how the ids in the records differ from the source's."""
    declared, place = annotations.classes, Place(source)
    if given:
        moved = [
            f'"{name}" is {given.ids[name]}, not {number}'
            for name, number in declared.items()
            if number and given.ids.get(name, number) != number
        ]
        message = f"the label map's ids are followed, so {some_of(moved)}"
        return [place.assumed(message)] if moved else []
    used = {item.name for item in _objects(annotations)}
    unused = [f'"{name}"' for name in declared if is_placeholder(name) and name not in used]
    message = (
        f"{some_of(unused)} has no box and looks like a placeholder, but keeps its id as a class"
    )
    return annotations.about_ids + ([place.assumed(message)] if unused else [])


def some_of(texts: list[str]) -> str:
    more = f", and {len(texts) - _LISTED_CLASSES:,} more" if len(texts) > _LISTED_CLASSES else ""
    return ", ".join(texts[:_LISTED_CLASSES]) + more
