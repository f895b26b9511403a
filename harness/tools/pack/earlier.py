"""The record files that a pack writes, and those that an earlier one left there."""

import contextlib
import hashlib
import os
import re
import shlex
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from google.protobuf.message import DecodeError

from harness.annotations.folders import folded, is_image, split_kind, stem_of, words_of
from harness.annotations.samples import Place, Sample
from harness.findings.finding import Finding, HarnessError, stop
from harness.records.cache import RecordFile, open_record_file
from harness.records.example import TfExample, values_of
from harness.records.framing import HEADER_BYTES, is_compressed, is_header
from harness.text import plural, short_path

DRAW_KEY = "harness/held_out_by"  # in each record that --eval_fraction or --fold held out

_SHARD = re.compile(r"-\d+-of-\d+$")
_EVALUATED = ("val", "test", "dev")
_READ_SUFFIXES = (
    *(".xml", ".json", ".csv", ".tsv", ".txt", ".yaml", ".yml", ".names", ".labels", ".pbtxt"),
)


@dataclass
class RecordOutput:
    """One set of records, which may be in shards."""

    path: Path
    shards: int
    is_eval: bool = False
    records: int = 0
    boxes: Counter[int] = field(default_factory=Counter)

    @property
    def paths(self) -> list[Path]:
        names = (f"{self.path.name}-{n:05}-of-{self.shards:05}" for n in range(self.shards))
        return [self.path] if self.shards == 1 else [self.path.with_name(name) for name in names]

    @property
    def pattern(self) -> str:
        return str(self.path) if self.shards == 1 else f"{self.path}-?????-of-{self.shards:05}"


def eval_path(train: Path) -> Path:
    if "train" in train.name:
        return train.with_name("eval".join(train.name.rsplit("train", 1)))
    return train.with_name(f"{train.stem}_eval{train.suffix}")


class EarlierSplit(NamedTuple):
    """The two sides of the records that are being replaced. True is evaluation's."""

    draw: str  # the flags that drew it; empty if the records do not say
    by_name: dict[str, set[bool]]
    by_digest: dict[int, set[bool]]

    def side_of(self, name: str, digest: int | None) -> bool | None:
        """Returns an image's side, or None if it is new or was on both."""
        sides = self.by_digest.get(digest or 0) or self.by_name.get(name, set())
        return next(iter(sides)) if len(sides) == 1 else None


def earlier_split(train: RecordOutput, held_out: RecordOutput) -> EarlierSplit | None:
    files = [list(_opened(files_of(output))) for output in (train, held_out)]
    if not files[1]:
        return None
    split = EarlierSplit(_draw_of(files[1][0]), defaultdict(set), defaultdict(set))
    for side, side_files in zip((False, True), files, strict=True):
        for index in (file.index for file in side_files):
            for number, digest in enumerate(index.records["image_digest"].tolist()):
                split.by_name[index.filename(number)].add(side)
                split.by_digest[digest].add(side)
    return split


def _draw_of(file: RecordFile) -> str:
    with contextlib.suppress(DecodeError, IndexError):
        features = TfExample.FromString(file.frame(0).payload).features.feature
        return str(values_of(features, DRAW_KEY, "bytes_list")[0].decode(errors="replace"))
    return ""


def short_digest(sha256: bytes) -> int:
    """Shortens a digest to the form in a record file's index."""
    return int.from_bytes(sha256[:8], "little")


def digest_of(image: Path) -> int | None:
    with contextlib.suppress(OSError):  # Packing it will say why.
        return short_digest(hashlib.sha256(image.read_bytes()).digest())
    return None


def files_of(output: RecordOutput) -> list[Path]:
    """Lists the record files that have this output's name, in any number of shards."""
    files = _record_files(output.path.parent)
    return [path for path in files if _whole(path).name == output.path.name]


def stale_files(outputs: Sequence[RecordOutput]) -> list[Path]:
    """Lists an earlier pack's files with other --shards, which a pattern would read too."""
    new = {path for output in outputs for path in output.paths}
    return [path for output in outputs for path in files_of(output) if path not in new]


def refuse_annotation_files(paths: Iterable[Path]) -> None:
    """Refuses to replace any image or annotation file, as readers find some by themselves."""
    for path in paths:
        is_read = is_image(path) or path.suffix.lower() in _READ_SUFFIXES
        if is_read and path.is_file() and not _holds_records(path):
            message = "this is an image or an annotation file, and an input is never replaced"
            remedy = "fix: write somewhere else, as in --out data/train.record"
            raise stop("output-exists", message, remedy, file=str(path))


def is_for_evaluation(name: str) -> bool:
    """Tells whether the last split in a file's or a split's name is one to evaluate on."""
    kinds = [kind for word in words_of(folded(name)) if (kind := split_kind(word))]
    return bool(kinds) and kinds[-1] in _EVALUATED


def other_side(output: RecordOutput, outputs: Sequence[RecordOutput]) -> dict[int | str, Path]:
    """Returns the images that an output must not have, with the file beside it that has each.

    An image is known by its digest. Saving it again changes that, so it is also known by its
    `name_key` where the earlier split shows that a name belongs to one side.

    Evaluation records go with the training records of their own name, as the folds of one set do,
    or else with any that have no such partner.
    """
    own = {os.path.realpath(each.path) for each in outputs}
    files = [p for p in _record_files(output.path.parent) if os.path.realpath(_whole(p)) not in own]
    sides = {(_set_name(p), is_for_evaluation(p.name)) for p in files}
    name, is_eval = _set_name(output.path), output.is_eval
    has_partner = len(outputs) > 1 or (name, not is_eval) in sides
    wholes = set(map(_whole, files))
    in_pairs = {each for p in wholes if eval_path(p) in wholes for each in (p, eval_path(p))}

    def is_paired(path: Path) -> bool:
        if path == eval_path(output.path) or eval_path(path) == output.path:  # as init pairs them
            return True
        if len(outputs) > 1 and path in in_pairs:  # as train1.record and eval1.record are
            return False
        is_single = not has_partner and (_set_name(path), is_eval) not in sides
        return is_for_evaluation(path.name) != is_eval and (_set_name(path) == name or is_single)

    paired = defaultdict(list)
    for file in _opened(path for path in files if is_paired(_whole(path))):
        paired[_whole(Path(file.path))].append(file)
    replaced = _name_keys(_opened(files_of(output))) if paired else set()
    forbidden: dict[int | str, Path] = {}
    for path, shards in paired.items():
        names = _name_keys(shards)
        if _draw_of(shards[0]) or (replaced and replaced.isdisjoint(names)):
            forbidden |= dict.fromkeys(names, path)
        for file in shards:
            forbidden |= dict.fromkeys(file.index.records["image_digest"].tolist(), path)
    return forbidden


def name_key(filename: str) -> str:
    """Returns what is left of an image's name if it is saved again in another format."""
    return stem_of(os.fsencode(filename).decode(errors="backslashreplace"))


def _name_keys(files: Iterable[RecordFile]) -> set[str]:
    indexes = (file.index for file in files)
    return {stem_of(i.filename(n)) for i in indexes for n in range(len(i.records))} - {""}


def shared_images(
    other: Path, output: RecordOutput, images: Sequence[Sample], *, by_name: bool
) -> Finding:
    """Returns the error for images that `other_side` has."""
    count, names = plural(len(images), "image"), short_path(str(other))
    message = f"this has {count} of {output.path.name} too, so scores would be too high"
    files = shlex.quote(names) + ("" if other.exists() else "-*-of-*")
    if output.is_eval:
        remedy = f"pack {names} again from the training split alone, with --split and --overwrite"
    else:
        remedy = "choose the training split with --split, or pass --eval_fraction to write both"
    details = [f"the first is {short_path(str(images[0].image))}", f"fix: {remedy}"]
    if by_name:
        details[0] += ", which has the same name there, and other bytes"
        details.append("or: if they are different images, give --out another folder")
    stale = f"or: if it is out of date, remove it: rm -- {files}"
    return Place(str(other)).finding("error", "image-in-train-and-eval", message, *details, stale)


def _whole(path: Path) -> Path:
    """Returns a shard's path without its number."""
    return path.with_name(_SHARD.sub("", path.name))


def _set_name(path: Path) -> str:
    stem = _whole(path).stem
    return "_".join(word for word in words_of(folded(stem)) if not split_kind(word))


def _record_files(folder: Path) -> list[Path]:
    paths = sorted(folder.iterdir()) if folder.is_dir() else []
    paths = [p for p in paths if not (is_image(p) or p.suffix.lower() in _READ_SUFFIXES)]
    return [path for path in paths if not path.name.startswith(".") and _holds_records(path)]


def _holds_records(path: Path) -> bool:
    if not path.is_file():
        return False
    with contextlib.suppress(OSError), open(path, "rb") as file:
        start = file.read(HEADER_BYTES)
        return is_header(start) or (is_compressed(start) and "record" in path.name)
    return False


def _opened(paths: Iterable[Path]) -> Iterator[RecordFile]:
    for path in paths:
        with contextlib.suppress(HarnessError):  # What cannot be read cannot be trained on.
            yield open_record_file(str(path))
