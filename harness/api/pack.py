"""harness.pack"""

import os
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from harness.annotations.classes import LABEL_MAP_NAME
from harness.annotations.formats import FORMATS, FormatName
from harness.api import arguments
from harness.api.arguments import PathLike
from harness.api.scope import call_scope
from harness.findings.finding import WrongArgument, WrongCall
from harness.findings.reporter import Reporter
from harness.tools.pack.earlier import RecordOutput, eval_path, is_for_evaluation
from harness.tools.pack.held_out import Draw
from harness.tools.pack.merging import Selection, Source
from harness.tools.pack.packing import PackOptions, PackResult, pack_annotations

MAX_SHARDS = 256  # All are open at once.


def pack(
    source: PathLike | Iterable[PathLike],
    *more_sources: PathLike,
    out: PathLike,
    images: PathLike | Iterable[PathLike] | None = None,
    label_map: PathLike | None = None,
    split: str | None = None,
    classes: str | Iterable[str] | None = None,
    rename: Mapping[str, str] | str | Iterable[str] | None = None,
    new_classes: str | Iterable[str] | None = None,
    eval_fraction: float | None = None,
    fold: str | tuple[int, int] | None = None,
    group_by: str | re.Pattern[str] | None = None,
    eval_out: PathLike | None = None,
    seed: int | None = None,
    shards: int = 1,
    source_format: FormatName | Iterable[FormatName] | None = None,
    masks: bool = False,
    keypoints: bool = False,
    on_bad_record: str = "fail",
    overwrite: bool = False,
    workers: int | None = None,
    reporter: Reporter | None = None,
) -> PackResult:
    """Makes records and a label map from the exports of labelling tools.

    Keywords are the flags of `harness pack`. If nothing is written, the HarnessError has every
    finding.
    """
    with call_scope("pack", reporter) as reporter:
        train = RecordOutput(
            arguments.path("out", out), arguments.whole_number("shards", shards, 1, MAX_SHARDS)
        )
        if not train.path.name or train.path.is_dir():
            raise WrongCall(f"--out names a file, as in {train.path / 'train.record'}")
        if not isinstance(split, str | None):
            raise WrongCall(f"split must be a name, not {split!r}")
        if split is not None and not split.strip():
            raise WrongCall("--split is empty; is a shell variable unset?")
        draw = _draw(eval_fraction, fold, group_by, seed)
        fraction = draw.fraction
        if not fraction and (eval_out, seed, group_by) != (None, None, None):
            raise WrongCall("--eval_out, --seed and --group_by need --eval_fraction or --fold")
        # --split test --out train.record trains on it, as the file's name says.
        train.is_eval = not fraction and is_for_evaluation(f"{split or ''} {train.path.name}")
        map_path = arguments.optional_path("label_map", label_map)
        selection = Selection(
            sources=_sources([*arguments.several(source), *more_sources], images, source_format),
            split=split,
            classes=_names("classes", classes),
            renames=_renames(rename),
            new_classes=_names("new_classes", new_classes),
            masks=arguments.switch("masks", masks),
            keypoints=arguments.switch("keypoints", keypoints),
        )
        options = PackOptions(
            selection=selection,
            outputs=_outputs(train, fraction, arguments.optional_path("eval_out", eval_out)),
            label_map=map_path or train.path.with_name(LABEL_MAP_NAME),
            draw=draw,
            on_bad_record=arguments.choice("on_bad_record", on_bad_record, arguments.ON_BAD_RECORD),
            overwrite=arguments.switch("overwrite", overwrite),
            workers=arguments.workers(workers),
        )
        paths = [*options.files, options.label_map]
        if len({path.resolve() for path in paths}) < len(paths):
            raise WrongCall("--out, --eval_out and --label_map must be different files")
        return pack_annotations(options, reporter)


def _sources(given: list[Any], images: Any, source_format: Any) -> list[Source]:
    if not (paths := arguments.paths("source", given)):
        raise WrongArgument("source", "must be a folder or a file, and none was given")
    seen: dict[str, int] = {}
    for number, path in enumerate(paths):
        if seen.setdefault(os.path.realpath(path), number) != number:
            raise WrongCall(f"{path} is given twice; name each source once")
    folders = [arguments.optional_path("images", each) for each in arguments.several(images)]
    choices = None, *FORMATS
    formats = [
        arguments.choice("source_format", f, choices) for f in arguments.several(source_format)
    ]
    for name, values in (("images", folders), ("source_format", formats)):
        if len(values) not in (1, len(paths)):
            problem = f"is given {len(values)} times; give it once, or once for each source"
            raise WrongArgument(name, problem)
    return [
        Source(
            path,
            folders[number % len(folders)],
            formats[number % len(formats)],
            shares_images=len(folders) < len(paths),
            shares_format=len(formats) < len(paths),
        )
        for number, path in enumerate(paths)
    ]


def _names(keyword: str, given: str | Iterable[str] | None) -> list[str]:
    if given is None:
        return []
    names = arguments.several(given)
    if not all(isinstance(name, str) for name in names):
        raise WrongCall(f"{keyword} must be names, not {given!r}")
    if not any(str(name).replace(",", "").strip() for name in names):
        raise WrongCall(f"--{keyword} is empty; is a shell variable unset?")
    return [str(name) for name in names]


def _renames(given: Any) -> dict[str, str]:
    pairs: list[Any] = list(given.items()) if isinstance(given, Mapping) else []
    for text in [] if given is None or isinstance(given, Mapping) else arguments.several(given):
        if not isinstance(text, str):
            raise WrongArgument("rename", f"must be OLD=NEW, or a dict, not {given!r}")
        pairs += [part.split("=") for part in (text.split(",") if text.count("=") > 1 else [text])]
    renames: dict[str, str] = {}
    for pair in pairs:
        if len(pair) != 2 or not all(isinstance(name, str) and name.strip() for name in pair):
            raise WrongArgument("rename", f"must be OLD=NEW, not {'='.join(map(str, pair))!r}")
        old, new = (name.strip() for name in pair)
        if renames.setdefault(old, new) != new:
            raise WrongArgument("rename", f'gives "{old}" two names, "{renames[old]}" and "{new}"')
    return renames


def _draw(eval_fraction: Any, fold: Any, group_by: Any, seed: Any) -> Draw:
    seed, pattern = arguments.optional_number("seed", seed, 0) or 0, _pattern(group_by)
    if fold is None:
        fraction = 0 if eval_fraction is None else eval_fraction
        return Draw(arguments.fraction("eval_fraction", fraction), seed, None, pattern)
    if eval_fraction is not None:
        raise WrongCall("--fold and --eval_fraction both say what to hold out; give one of them")
    text = "/".join(map(str, arguments.several(fold)))
    match = re.fullmatch(r"\s*(\d{1,9})\s*/\s*(\d{1,9})\s*", text)
    number, count = map(int, match.groups()) if match else (0, 0)
    if not (1 <= number <= count and count > 1):
        wanted = "I/K, as in 1/5, with I from 1 to K and K at least 2"
        raise WrongArgument("fold", f"must be {wanted}, not {fold!r}")
    return Draw(1 / count, seed, (number, count), pattern)


def _pattern(given: Any) -> re.Pattern[str] | None:
    if given is None:
        return None
    text = given.pattern if isinstance(given, re.Pattern) else given
    if not (isinstance(text, str) and text):
        raise WrongArgument("group_by", f"must be a regular expression, not {given!r}")
    try:
        return re.compile(given)
    except (re.error, OverflowError) as error:
        raise WrongArgument("group_by", f"is not a regular expression: {error}") from None


def _outputs(
    train: RecordOutput, eval_fraction: float, eval_out: Path | None
) -> list[RecordOutput]:
    if eval_fraction == 1:
        raise WrongCall("--eval_fraction 1 leaves nothing to train on")
    if not eval_fraction:
        return [train]
    shards = max(1, round(train.shards * eval_fraction))
    return [train, RecordOutput(eval_out or eval_path(train.path), shards, is_eval=True)]
