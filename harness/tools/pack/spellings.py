"""One class that is spelt in two ways: joined if it can only be one name, and else refused."""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterable

from harness.config.label_map import LabelMap
from harness.findings.finding import HarnessError
from harness.findings.render import plural
from harness.records.labels import spelling
from harness.tools.pack.samples import AnnotationSet, Place

_INVISIBLE = re.compile("[\ufeff\u200b\u200e\u200f\u2060\u00ad]")
# Case is often all that parts shorter names: letters in OCR, K and k in chess, Co and CO.
_FEWEST_LETTERS = 3


def tidied(name: str) -> str:
    """The same for names that look the same."""
    return " ".join(unicodedata.normalize("NFC", _INVISIBLE.sub("", name)).split())


def same_name(name: str) -> str:
    """The same for names that can only be one."""
    name = tidied(name)
    return name.lower() if sum(map(str.isalpha, name)) >= _FEWEST_LETTERS else name


def _similar_name(name: str) -> str:
    """The same for names that may be one, such as 1 and 1.0, or stop_sign and stop sign."""
    name = re.sub(r"(?<=\d)\.0+$", "", spelling(tidied(name))).strip(".,;:") or name
    return re.sub(r"(?<=[^\W\d_])[-_ ]+(?=[^\W_])", "", name)


def join_spellings(annotations: AnnotationSet, label_map: LabelMap | None) -> None:
    """Renames each spelling to the label map's, the source's declared one, or the commonest."""
    counts, places = _uses(annotations)
    listed = label_map.ids if label_map else {}
    renamed = {}
    for names in _grouped([*listed, *annotations.classes, *counts]).values():
        known = [name for name in names if name in listed]
        declared = [name for name in names if name in annotations.classes]
        targets = known or declared or [max(names, key=lambda n: (counts[n], n == tidied(n)))]
        for name in (name for name in names if name not in listed):
            # A source that declares both RBC and rbc may mean two classes.
            fits = [target for target in targets if tidied(target) == tidied(name)] or targets
            is_one = len({listed.get(target, tidied(target)) for target in fits}) == 1
            if is_one and fits[0] != name:
                renamed[name] = fits[0]
    if not renamed:
        return
    for sample in annotations.samples:
        sample.objects = [i._replace(name=renamed.get(i.name, i.name)) for i in sample.objects]
    for name, target in renamed.items():
        if name in annotations.classes:
            annotations.classes.setdefault(target, annotations.classes.pop(name))
        if name in annotations.keypoints:
            points = [*annotations.keypoints.get(target, []), *annotations.keypoints.pop(name)]
            annotations.keypoints[target] = list(dict.fromkeys(points))
        if counts[name]:
            message = f'"{name}" ({plural(counts[name], "box")}) is packed as "{target}"'
            message += f", from which it differs only in {_difference(name, target)}"
            remedy = "or: to keep them apart, give a --label_map that lists both"
            annotations.findings.append(places[name].assumed(message, remedy))


def refuse_similar_names(annotations: AnnotationSet) -> None:
    """Raises HarnessError for names that may be one class or two."""
    counts, places = _uses(annotations)
    firsts: dict[str, str] = {}
    errors = []
    for name in counts:
        if (first := firsts.setdefault(_similar_name(name), name)) != name:
            both = " and ".join(f'"{n}" ({plural(counts[n], "box")})' for n in (first, name))
            remedies = (
                "fix: if they are one class, spell it one way",
                "or: if they are two, give a --label_map that lists both",
            )
            message = f"{both} may be one class or two"
            errors.append(places[name].finding("error", "class-names-alike", message, *remedies))
    if errors:
        raise HarnessError(*errors)


def _uses(annotations: AnnotationSet) -> tuple[Counter[str], dict[str, Place]]:
    """How many boxes each name has, and where its first is."""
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
    if tidied(name) != tidied(other):
        return "letter case"
    is_form = unicodedata.normalize("NFC", name) == unicodedata.normalize("NFC", other)
    return "Unicode form" if is_form else "spacing"
