"""Adding classes at the end of a label map, except those that look like mistakes."""

import itertools
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Container, Iterable, Mapping, Sequence

from harness.annotations.classes import (
    ONLY_CLASS,
    class_uses,
    flag,
    is_placeholder,
    refuse_similar_names,
    same_name,
    similar_name,
)
from harness.annotations.files import is_number
from harness.annotations.samples import AnnotationSet
from harness.config.label_map import LabelMap
from harness.text import plural

Doubts = dict[str, list[str]]  # an error's message and details, by class

_SHORT = 3  # Up to this many letters, one other letter often makes another word: cat and car.
_LONG = 6  # From this many, two slips still leave a name that is clearly meant.
_RARE = 2  # boxes


def with_new_classes(
    label_map: LabelMap,
    annotations: AnnotationSet,
    batches: Iterable[Sequence[str]],
    confirmed: Container[str],
    renames: Mapping[str, str],
    *,
    with_keypoints: bool,
) -> tuple[LabelMap, Doubts]:
    """Adds the classes that have boxes, one batch after another, and returns those it doubts.

    `confirmed` has the `same_name` of each class that the user vouches for.
    """
    counts, doubts = class_uses(annotations)[0], Doubts()
    ids, names, keypoints = dict(label_map.ids), dict(label_map.names), dict(label_map.keypoints)
    numbers = itertools.count(label_map.highest_id + 1)
    used = (column for points in keypoints.values() for column, _ in points)
    columns = itertools.count(max(used, default=-1) + 1)
    for batch in batches:
        if not (new := [n for n in batch if counts[n] and not ids.get(n) and n not in doubts]):
            continue
        listed = _Listed([name for name in ids if ids[name] and name not in renames], counts)
        unsure = [name for name in new if name in ids or same_name(name) not in confirmed]
        doubts |= {name: doubt for name in unsure if (doubt := listed.doubt(name, renames))}
        refuse_similar_names(annotations, set(unsure) - doubts.keys())
        for name in (name for name in new if name not in doubts):
            ids[name] = number = next(numbers)
            names[number] = name
            if with_keypoints and (points := annotations.keypoints.get(name)):
                keypoints[number] = [(next(columns), point) for point in points]
    return LabelMap(ids, names, keypoints), doubts


class _Listed:
    """The classes so far, indexed so that a name's near misses are found at once."""

    def __init__(self, names: Sequence[str], counts: Counter[str]) -> None:
        self._counts = counts
        self._has_words = bool(names) and not any(map(is_number, names))
        self._by_slip = defaultdict(list)
        for name in names:
            for slip in _slips(_plain(name)):
                self._by_slip[slip].append(name)

    def doubt(self, name: str, renames: Mapping[str, str]) -> list[str]:
        """Returns why a name may be no new class, and what to do; or nothing."""
        near = (other for slip in _slips(_plain(name)) for other in self._by_slip.get(slip, []))
        meant = next((other for other in near if self._is_slip(name, other)), None)
        if meant:
            why = f'the nearest is "{meant}", so it may be a typing mistake'
            remedy = f"correct the name, or pass {flag('rename', f'{name}={meant}')}"
        elif self._has_words and (is_placeholder(name) or is_number(name) or name == ONLY_CLASS):
            why = "it does not look like the name of a class"
            remedy = "give it a listed name with --rename, or leave it out with --classes"
        else:
            return []
        if name in renames.values():
            remedy = "correct the new name in --rename"
        boxes = plural(self._counts[name], "box")
        message = f'class "{name}" ({boxes} in all) is not added to the label map: {why}'
        return [message, f"fix: {remedy}", f"or: if it is new, pass {flag('new_classes', name)}"]

    def _is_slip(self, name: str, listed: str) -> bool:
        one, other = _plain(name), _plain(listed)
        if one == other:
            return True
        shorter = min(len(one), len(other))
        if _marks(name) != _marks(listed) or max(len(one), len(other)) < _SHORT:
            return False
        if len(one) != len(other) or sorted(one) == sorted(other) or shorter >= _LONG:
            return True
        if sum(a != b for a, b in zip(one, other, strict=True)) > 1:
            return False
        # RBC and WBC, or boat and goat, are two classes, unless one is hardly ever used.
        count = self._counts[name]
        is_rare = count <= _RARE and 10 * count <= self._counts[listed]
        return is_rare or (shorter > _SHORT and one[0] == other[0])


def _plain(name: str) -> str:
    letters = unicodedata.normalize("NFD", similar_name(name))
    return unicodedata.normalize("NFC", re.sub("[\u0300-\u036f]", "", letters))  # with no accents


def _slips(name: str) -> list[str]:
    """Lists a name, its singular, and what is left of it if any one letter is missed."""
    singular = re.sub(r"(?<=..)es$", "", re.sub(r"(?<=..)ies$", "y", name))
    return [name, singular, *(name[:n] + name[n + 1 :] for n in range(len(name)))]


def _marks(name: str) -> list[str]:
    """Lists the numbers, lone letters and signs that tell a family's classes apart: type_a, A+."""
    return re.findall(r"\d+|(?<![^\W_])[^\W_](?![^\W_])|[-+]$", name.casefold())
