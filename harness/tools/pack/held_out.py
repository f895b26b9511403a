"""Which images --eval_fraction holds out.

A hash of each image's name gives its side, so no other image can change it. Copies stay together.
"""

import hashlib
import itertools
import os
import re
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from harness.annotations.samples import Place, Sample
from harness.findings.finding import Finding, stop
from harness.text import plural, short_path
from harness.tools.pack.earlier import EarlierSplit, digest_of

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

    def holds_out(self, name: str) -> bool:
        hashed = hashlib.sha256(b"%d %s" % (self.seed, os.fsencode(name))).digest()
        return int.from_bytes(hashed[:8], "big") < self.fraction * 2**64

    def __str__(self) -> str:
        return f"--eval_fraction {self.fraction:g} --seed {self.seed}"


class _Group(NamedTuple):
    """Images that must stay together."""

    numbers: list[int]
    names: set[str]  # that are hashed
    earlier: set[bool]  # whether they were held out before

    def is_drawn(self, draw: Draw) -> bool:
        # Where one image's names give different sides, training keeps it: it may have been learned.
        return all(map(draw.holds_out, self.names))


def held_out(
    samples: Sequence[Sample], draw: Draw, earlier: EarlierSplit | None, eval_out: Path
) -> tuple[set[int], list[Finding]]:
    """Returns the numbers of the samples to evaluate on. An earlier pack's keep their sides."""
    images = {number: sample.image for number, sample in enumerate(samples) if sample.image}
    groups = _groups(images, earlier)
    sides = drawn = [group.is_drawn(draw) for group in groups]
    if earlier and earlier.draw in (str(draw), ""):
        kept = [
            next(iter(group.earlier)) if len(group.earlier) == 1 else side
            for group, side in zip(groups, drawn, strict=True)
        ]
        sides = kept if len(set(kept)) == 2 else drawn
    if len(set(sides)) == 1 and len(images) == len(samples):  # Missing images are named first.
        raise _one_sided(groups, draw, eval_out, is_held_out=sides[0])

    findings, place = [], Place(str(eval_out))
    rows = list(zip(groups, sides, drawn, strict=True))
    if count := sum(len(group.numbers) for group, side, hashed in rows if side != hashed):
        message = f"the earlier pack's split is kept, which decides {plural(count, 'image')}"
        findings.append(place.assumed(message, "or: to make a new split, remove this file first"))
    if moved := [group for group, side, _ in rows if side and False in group.earlier]:
        count, first = sum(len(g.numbers) for g in moved), images[moved[0].numbers[0]]
        message = f"this now has {plural(count, 'image')} of the earlier training records"
        details = f"the first is {short_path(str(first))}", "fix: train a new model on this split"
        findings.append(place.finding("warning", "split-changed", message, *details))
    return {number for group, side, _ in rows if side for number in group.numbers}, findings


def _groups(images: Mapping[int, Path], earlier: EarlierSplit | None) -> list[_Group]:
    originals = {path.stem: path.name for path in sorted(images.values(), reverse=True)}
    names = {number: _original_name(path, originals) for number, path in images.items()}
    digests = _digests(images, every_one=bool(earlier))
    groups = []
    for numbers in _linked(images, [names, digests]):
        before = [earlier.side_of(images[n].name, digests.get(n)) for n in numbers if earlier]
        sides = {side for side in before if side is not None}
        groups.append(_Group(numbers, {names[number] for number in numbers}, sides))
    return groups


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


def _digests(images: Mapping[int, Path], *, every_one: bool) -> dict[int, int]:
    """Hashes the images that may be copies, which are those that share a file size."""
    sizes = {number: path.stat().st_size for number, path in images.items() if path.is_file()}
    counts, digests = Counter(sizes.values()), {}
    for number, size in sizes.items():
        if (every_one or counts[size] > 1) and (digest := digest_of(images[number])) is not None:
            digests[number] = digest
    return digests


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
    others = (draw._replace(seed=seed) for seed in range(_TRIED_SEEDS if groups[1:] else 0))
    fitting = (d for d in others if len({group.is_drawn(d) for group in groups}) == 2)
    remedies = [
        f"fix: pass --seed {d.seed}, now and as the set grows" for d in itertools.islice(fitting, 1)
    ]
    why = "each image's side depends on its name, and copies or images of one name stay together"
    more = f"{'or' if remedies else 'fix'}: add images, or leave --eval_fraction out"
    return stop("file-empty", message, why, *remedies, more, file=str(eval_out))
