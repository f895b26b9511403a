"""Whether the files that the config names are there."""

import difflib
import fnmatch
import os
import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from harness.config.document import Field
from harness.config.paths import (
    KEYPOINT_MAP,
    meant_checkpoint,
    reader_paths,
    record_files,
    resolve,
    spellings,
)
from harness.config.syntax import quote
from harness.findings.finding import Edit, Finding, Fix
from harness.findings.render import plural, short_path
from harness.rules.context import Context, rule
from harness.storage.downloads import ZOO_NAMES

_PLACEHOLDER = re.compile(r"PATH_TO_BE_CONFIGURED|(?i:path[_/-]to[_/-])|<[\w -]+>|\$\{?\w")
_SHARD = re.compile(r"(.*)-(\d+)-of-(\d+)(.*)")


def _missing(context: Context) -> list[Field]:
    fields = [context.train_config / "fine_tune_checkpoint"] if context.options.training else []
    fields = [
        field for field in fields if not (context.options.resuming or meant_checkpoint(field))
    ]
    fields += [context.label_map_field(reader) for reader in context.readers]
    fields += [context.model / KEYPOINT_MAP] if context.model and context.reads_keypoints else []
    fields = [field for field in fields if field.value]
    fields += [path for reader in context.readers for path in reader_paths(reader)]
    return [field for field in fields if not resolve(field).files]


@rule("path-placeholder")
def placeholders_replaced(context: Context) -> Iterator[Finding]:
    """A path still holds a placeholder, such as PATH_TO_BE_CONFIGURED.

    Write the real path. Shell variables are not expanded; `--set` can fill a path in.
    """
    for field in _missing(context):
        if _PLACEHOLDER.search(field.value):
            message = f"{field.name} still holds a placeholder"
            yield field.finding("error", "path-placeholder", message, "fix: write the real path")


@rule("path-not-found")
def paths_exist(context: Context) -> Iterator[Finding]:
    """There is no file at a path.

    A relative path is tried from the working directory, then from the config's folder. The finding
    lists what was tried, and any near match.
    """
    for field in _missing(context):
        if not _PLACEHOLDER.search(field.value):
            yield _found_with_slashes(field) or _not_found(field)


def _found_with_slashes(field: Field) -> Finding | None:
    """For doubled backslashes, as config_util writes on Windows. The parser reports single ones."""
    meant = replace(field, value=field.value.replace("\\", "/"))
    is_checkpoint = field.name == "fine_tune_checkpoint"
    if not (resolve(meant).files or (is_checkpoint and meant_checkpoint(meant))):
        return None
    edit = Edit(*field.nodes[-1].value_span, quote(meant.value))
    return field.finding(
        "error",
        "path-backslash",
        "a backslash separates folders only on Windows, so this path leads nowhere here",
        fix=Fix("use forward slashes, which work on Windows too", (edit,)),
    )


def _not_found(field: Field) -> Finding:
    if re.match(r"[A-Za-z]:[/\\]", field.value) and os.name != "nt":
        message = "this path starts with a Windows drive, and this machine has none"
        remedy = "fix: write the path as it is here, or relative to the config"
        return field.finding("error", "path-not-found", message, remedy)
    if field.name == "fine_tune_checkpoint" and field.value.startswith("zoo:"):
        remedy = f"fix: give the archive's name alone, as in zoo://{ZOO_NAMES[0]}"
        message = "a name in the model zoo follows zoo://, and has no folder and no .tar.gz"
        return field.finding("error", "path-not-found", message, remedy)
    if obstacle := resolve(field).obstacle:
        return field.finding("error", "path-not-found", obstacle.message, *obstacle.details)
    tried = resolve(field).tried
    what = "checkpoint" if field.name == "fine_tune_checkpoint" else "file"
    return field.finding(
        "error",
        "path-not-found",
        f'there is no {what} at "{field.value}"',
        *(f"tried {path}" for path in tried),
        f"fix: {_suggestion(field, tried)}",
    )


def _suggestion(field: Field, tried: tuple[str, ...]) -> str:
    if "\\" in field.value and os.name != "nt":
        return "write / for each backslash, and correct the path: nothing is there with / either"
    is_checkpoint = field.name == "fine_tune_checkpoint"
    for path in tried:
        is_folder = os.path.isdir(path)
        folder = path if is_folder else os.path.dirname(path)
        try:
            names = sorted(os.listdir(folder))
        except OSError:
            continue
        if is_checkpoint:
            names = [n.removesuffix(".index") for n in names if n.endswith((".index", ".tar.gz"))]
        elif is_folder:
            return "this is a folder; name a file in it, or a pattern such as *.record"
        wanted = re.sub(r"\.(index|data-.*)$", "", Path(path).name)
        near = difflib.get_close_matches(wanted, names, 1, cutoff=0 if is_folder else 0.7)
        if near:
            return f"did you mean {short_path(os.path.join(folder, near[0]))}?"
    return "correct the path; it is tried from the working directory, then the config's folder"


@rule("shards-missing", may_be_meant=True)
def shards_complete(context: Context) -> Iterator[Finding]:
    """Only some of a file's shards are read.

    Names such as `train-00003-of-00010` say how many there are. Where a pattern asks for a shard
    that is absent, training is refused: copy the rest. Naming only some shards is a warning.
    """
    for reader in context.readers:
        found: dict[tuple[str, str, str], set[int]] = defaultdict(set)
        for match in filter(None, map(_SHARD.fullmatch, record_files(reader))):
            found[match[1], match[3], match[4]].add(int(match[2]))
        for (stem, written, ending), numbers in found.items():
            if len(numbers) >= (total := int(written)):
                continue
            absent = next(number for number in range(total + 1) if number not in numbers)
            name = f"{stem}-{absent:0{len(written)}}-of-{written}{ending}"
            is_lost = any(
                fnmatch.fnmatch(Path(name).name, Path(path.value).name)
                for path in reader_paths(reader)
            )
            yield reader_paths(reader)[0].finding(
                "error" if is_lost and context.takes_steps else "warning",
                "shards-missing",
                f"only {len(numbers)} of the {total} shards of {Path(stem).name} are read",
                f"fix: copy the rest, such as {Path(name).name}; or list the files that are meant"
                if is_lost
                else "fix: unless that is meant, copy the rest, or widen the pattern",
            )


@rule("eval-on-train-data", training_only=True)
def eval_is_separate(context: Context) -> Iterator[Finding]:
    """Evaluation reads a file that training reads too.

    Scores leave those images out or, if none is left, are labelled as on training images.
    Evaluate on held-out records.
    Where the files are absent, the paths and patterns themselves are compared.
    """
    trained_on = {os.path.realpath(file) for file in record_files(context.train_reader)}
    for path in reader_paths(context.eval_reader) if context.eval_reader else ():
        if shared := trained_on & {os.path.realpath(file) for file in resolve(path).files}:
            message = f"evaluation reads {plural(len(shared), 'file')} that training reads too"
        elif same := [p for p in reader_paths(context.train_reader) if _would_overlap(p, path)]:
            message = f'evaluation would read what training reads as "{same[0].value}"'
        else:
            continue
        yield path.finding(
            "warning",
            "eval-on-train-data",
            message,
            "scores leave those images out or, if none is left, are labelled as on training images",
            "fix: evaluate on records that are held out",
        )


def _would_overlap(first: Field, second: Field) -> bool:
    """Whether two paths or patterns name one file, where the files are not there to show it."""
    if resolve(first).files and resolve(second).files:
        return False
    # A placeholder for the folder leaves the file's name to go by. One for the name leaves nothing.
    names = [re.split(r"[/\\]", field.value)[-1] for field in (first, second)]
    if not all(names) or any(map(_PLACEHOLDER.search, names)):
        return False
    return any(
        _covers(one, other) or _covers(other, one)
        for one, other in zip(spellings(first), spellings(second), strict=False)
    )


def _covers(pattern: str, path: str) -> bool:
    wanted, parts = pattern.split("/"), path.split("/")  # A * stays within one folder.
    return len(wanted) == len(parts) and all(
        a == b or fnmatch.fnmatchcase(b, a) for a, b in zip(wanted, parts, strict=True)
    )


@rule("no-evaluation", training_only=True)
def eval_is_planned(context: Context) -> Iterator[Finding]:
    """The config has no `eval_input_reader`.

    The run trains and saves, but nothing shows how well the model does on new images.
    """
    if context.train_reader.is_set and not context.eval_reader:
        message = "there is no eval_input_reader, so the run will give no mAP"
        yield context.train_reader.finding("note", "no-evaluation", message)
