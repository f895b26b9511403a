"""Which images --eval_fraction or --fold holds out.

A hash of each image's name gives its side, so no other image can change it. Copies stay together.
"""

import hashlib
import itertools
import os
import re
from collections import defaultdict
from collections.abc import Hashable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from harness.annotations.classes import flag
from harness.annotations.samples import Place, Sample
from harness.annotations.writing.origins import original_paths
from harness.findings.finding import Finding, stop
from harness.text import plural, short_path
from harness.tools.pack.corrections import digests_of
from harness.tools.pack.earlier import EarlierSplit

_ROBOFLOW = re.compile(r"(.+?)(?:_(jpe?g|png|bmp|tiff?|webp))?\.rf\.[0-9a-z]{16,}.*", re.IGNORECASE)
_AUGMENTOR = re.compile(r".*?_original_(.+)\.(\w+)_[0-9a-f-]{36}")
_CHANGE = (
    r"(?:aug(?:mented|mentation)?|copy|[hv]?flip(?:ped)?(?:_?(?:[hv]|lr|ud))?|mirror(?:ed)?"
    r"|rot(?:ated?|ation)?|blur(?:red)?|nois[ey]|bright(?:ness)?|contrast|crop(?:ped)?|shear"
    r"|zoom(?:ed)?|orig(?:inal)?)(?:[-_ ]*\d+)?"
)
_CHANGED = re.compile(rf"(?:{_CHANGE}[-_ ]+)*(.+?)(?:[-_ ]+{_CHANGE})*", re.IGNORECASE)
# Where each image has a folder of its own, the files are all called alike.
_NAMELESS = re.compile(r"image|img|photo|frame|rgb|colou?r|left|right", re.IGNORECASE)
_TRIED_SEEDS = 1000


class Draw(NamedTuple):
    fraction: float
    seed: int
    fold: tuple[int, int] | None = None  # which one, from 1, and of how many
    group_by: re.Pattern[str] | None = None

    @property
    def parts(self) -> int:
        return self.fold[1] if self.fold else 2

    def part_of(self, names: Iterable[str]) -> int:
        """Returns the fold of a group with these names. With no folds, part 1 is held out."""
        # Where the names give different sides, training keeps the group: it may have been learned.
        hashes = (hashlib.sha256(b"%d %s" % (self.seed, os.fsencode(n))).digest() for n in names)
        point = int.from_bytes(max(hashes)[:8], "big")
        return 1 + (point * self.parts >> 64 if self.fold else point >= self.fraction * 2**64)

    def holds_out(self, *names: str) -> bool:
        return self.part_of(names) == (self.fold[0] if self.fold else 1)

    def __str__(self) -> str:
        share = (
            "--fold {}/{}".format(*self.fold) if self.fold else f"--eval_fraction {self.fraction:g}"
        )
        groups = f" {flag('group_by', self.group_by.pattern)}" if self.group_by else ""
        return f"{share} --seed {self.seed}{groups}"


class _Group(NamedTuple):
    """Images that must stay together."""

    numbers: list[int]
    names: set[str]  # that are hashed
    earlier: set[bool]  # whether they were held out before


def held_out(
    samples: Sequence[Sample], draw: Draw, earlier: EarlierSplit | None, eval_out: Path
) -> tuple[set[int], list[Finding]]:
    """Returns the numbers of the samples to evaluate on. An earlier pack's keep their sides."""
    images = {number: sample for number, sample in enumerate(samples) if sample.image}
    findings, place = list[Finding](), Place(str(eval_out))
    groups = _groups(images, draw.group_by, earlier, findings)
    sides = drawn = [draw.holds_out(*group.names) for group in groups]
    if earlier and earlier.draw in (str(draw), ""):
        kept = [
            next(iter(group.earlier)) if len(group.earlier) == 1 else side
            for group, side in zip(groups, drawn, strict=True)
        ]
        sides = kept if len(set(kept)) == 2 else drawn
    if len(set(sides)) == 1 and len(images) == len(samples):  # Missing images are named first.
        raise _one_sided(groups, draw, eval_out, is_held_out=sides[0])

    rows = list(zip(groups, sides, drawn, strict=True))
    if count := sum(len(group.numbers) for group, side, hashed in rows if side != hashed):
        message = f"the earlier pack's split is kept, which decides {plural(count, 'image')}"
        findings.append(place.assumed(message, "or: to make a new split, remove this file first"))
    if moved := [group for group, side, _ in rows if side and False in group.earlier]:
        count, first = sum(len(g.numbers) for g in moved), images[moved[0].numbers[0]].image
        message = f"this now has {plural(count, 'image')} of the earlier training records"
        details = f"the first is {short_path(str(first))}", "fix: train a new model on this split"
        findings.append(place.finding("warning", "split-changed", message, *details))
    return {number for group, side, _ in rows if side for number in group.numbers}, findings


def _groups(
    samples: Mapping[int, Sample],
    pattern: re.Pattern[str] | None,
    earlier: EarlierSplit | None,
    findings: list[Finding],
) -> list[_Group]:
    images = {number: sample.known_as for number, sample in samples.items()}
    # What is hashed depends on no later source, so adding one moves no image.
    originals, hashed = dict[str, str](), dict[int, str]()
    in_order = sorted(samples, key=lambda number: samples[number].source)
    for _, source in itertools.groupby(in_order, lambda number: samples[number].source):
        numbers = list(source)
        for path in sorted(images[number] for number in numbers):
            originals.setdefault(path.stem, path.name)
        hashed |= {number: _original_name(images[number], originals) for number in numbers}
    names: dict[int, Hashable] = {n: _original_name(path, originals) for n, path in images.items()}
    matches = _matches(images, hashed, pattern, findings) if pattern else {}
    known_as = {number: path.name for number, path in images.items()}
    if pattern and "/" in pattern.pattern:  # Each video's folder may have a 0001.jpg.
        known_as = dict.fromkeys(images, "")
        names = {number: (name, matches.get(number)) for number, name in names.items()}
    files = {number: sample.image for number, sample in samples.items() if sample.image}
    digests = digests_of(files, every_one=bool(earlier))
    groups = []
    for numbers in _linked(images, [names, digests, matches]):
        before = [earlier.side_of(known_as[n], digests.get(n)) for n in numbers if earlier]
        sides = {side for side in before if side is not None}
        first = min(samples[number].source for number in numbers)
        oldest = [number for number in numbers if samples[number].source == first]
        keys = {matches[n] for n in oldest if n in matches} or {hashed[n] for n in oldest}
        groups.append(_Group(numbers, keys, sides))
    return groups


def _matches(
    images: Mapping[int, Path],
    originals: Mapping[int, str],
    pattern: re.Pattern[str],
    findings: list[Finding],
) -> dict[int, str]:
    """Returns what --group_by finds in each name: the parts in brackets, or else its match."""
    matches = {}
    paths = images.values()
    names = original_paths(paths) if "/" in pattern.pattern else (path.name for path in paths)
    for number, name in zip(images, names, strict=True):
        match = pattern.search(name) or pattern.search(originals[number])
        if match and (key := "/".join(filter(None, match.groups())) or match[0]):
            matches[number] = key
    if missed := [path for number, path in images.items() if number not in matches]:
        message = f"{flag('group_by', pattern.pattern)} finds nothing in this image's name"
        remedy = "fix: check the pattern; one with a / in it is tried on the whole path"
        if not matches:
            raise stop(
                "group-not-matched", f"{message}, or in any other", remedy, file=str(missed[0])
            )
        message += ", so it is in no group" + (
            f"; likewise {len(missed) - 1:,} more" * bool(missed[1:])
        )
        findings.append(
            Place(str(missed[0])).finding("warning", "group-not-matched", message, remedy)
        )
    return matches


def _original_name(image: Path, originals: Mapping[str, str]) -> str:
    """Returns the name of the photograph that this file is a copy of, or else its own."""
    stem, suffix = image.stem, image.suffix
    if exported := _ROBOFLOW.fullmatch(stem) or _AUGMENTOR.fullmatch(stem):
        stem, suffix = exported[1], f".{exported[2]}" if exported[2] else suffix
    # black_rot_12.jpg is no turned copy of black.jpg, unless there is such a file.
    if (changed := _CHANGED.fullmatch(stem)) and changed[1] != stem:
        if changed[1] in originals:
            return originals[changed[1]]
        stem = changed[1] if re.search(r"\d", changed[1]) else stem
    is_nameless = not exported and _NAMELESS.fullmatch(stem)
    return f"{image.absolute().parent.name}/{image.name}" if is_nameless else stem + suffix


def _linked(numbers: Iterable[int], keys: Sequence[Mapping[int, Hashable]]) -> list[list[int]]:
    """Groups the numbers that share a key of any kind, directly or through others."""
    heads = {number: number for number in numbers}

    def head(number: int) -> int:
        while heads[number] != number:
            heads[number] = heads[heads[number]]
            number = heads[number]
        return number

    for by_number in keys:
        firsts: dict[Hashable, int] = {}
        for number, key in by_number.items():
            heads[head(number)] = head(firsts.setdefault(key, number))
    groups = defaultdict(list)
    for number in heads:
        groups[head(number)].append(number)
    return list(groups.values())


def _one_sided(groups: list[_Group], draw: Draw, eval_out: Path, *, is_held_out: bool) -> Exception:
    """Returns the error for an empty side. An image moved to fill it would later move back."""
    count = sum(len(group.numbers) for group in groups)
    use = "train on" if is_held_out else "evaluate on"
    message = f"of {plural(count, 'image')}, {draw} leaves none to {use}"
    tried = _TRIED_SEEDS if len(groups) >= draw.parts else 0
    others = (draw._replace(seed=seed) for seed in range(tried))
    fitting = (d for d in others if len({d.part_of(group.names) for group in groups}) == d.parts)
    remedies = [
        f"fix: pass --seed {d.seed}, now and as the set grows" for d in itertools.islice(fitting, 1)
    ]
    why = "each image's side depends on its name, and copies or images of one name stay together"
    if draw.group_by:
        why = f"each group's side depends on its name, and there are only {len(groups):,}"
    less = "use fewer folds" if draw.fold else "leave --eval_fraction out"
    more = f"{'or' if remedies else 'fix'}: add images, or {less}"
    return stop("file-empty", message, why, *remedies, more, file=str(eval_out))
