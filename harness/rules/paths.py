"""Whether the config's files are there, and its checkpoint is complete and of its type."""

import difflib
import fnmatch
import glob
import os
import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from harness.config.checkpoint_kinds import Kind, checkpoint_keys, checkpoint_kind
from harness.config.document import Field
from harness.config.paths import (
    KEYPOINT_MAP,
    checkpoint_type,
    is_safetensors,
    local_weights,
    meant_checkpoint,
    reader_paths,
    record_files,
    resolve,
    spellings,
)
from harness.config.syntax import quote
from harness.findings.finding import Edit, Finding, Fix, HarnessError
from harness.rules.context import Context, rule
from harness.specs.architectures import may_take_timm, uses_timm_backbone
from harness.storage.checkpoint_table import is_single_file
from harness.storage.downloads import ZOO_NAMES, ZOO_PATH
from harness.text import plural, short_path

_PLACEHOLDER = re.compile(r"PATH_TO_BE_CONFIGURED|(?i:path[_/-]to[_/-])|<[\w -]+>|\$\{?\w")
_SHARD = re.compile(r"(.*)-(\d+)-of-(\d+)(.*)")
_TYPES = ("classification", "detection", "full")


def _missing(context: Context) -> list[Field]:
    checkpoint, options = context.train_config / "fine_tune_checkpoint", context.options
    is_needed = options.training and not (options.resuming or meant_checkpoint(checkpoint))
    fields = [checkpoint] if is_needed else []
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
    """Reports doubled backslashes, as config_util writes them. The parser reports single ones."""
    meant = replace(field, value=field.value.replace("\\", "/"))
    is_checkpoint = field.name == "fine_tune_checkpoint"
    if not (resolve(meant).files or (is_checkpoint and meant_checkpoint(meant))):
        return None
    edit = Edit(*field.nodes[-1].value_span, quote(meant.value))
    return field.finding(
        "error",
        "path-backslash",
        "a backslash separates folders only on Windows, so this path is not found here",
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
    """Tells whether two paths or patterns name one file, where the files are absent."""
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


@rule("checkpoint-not-prefix", training_only=True)
def given_as_prefix(context: Context) -> Iterator[Finding]:
    """`fine_tune_checkpoint` names a folder or one of a checkpoint's files.

    A checkpoint is several files, and is named by what their names share: `ckpt-0` for
    `ckpt-0.index`. `--fix` and `train` write the prefix, taking the newest one in a folder.
    """
    field = context.train_config / "fine_tune_checkpoint"
    if not context.options.resuming and (prefix := meant_checkpoint(field)):
        message = "a checkpoint is named by its prefix, not by its folder or one of its files"
        fix = Fix(f"write {quote(prefix)}", (field.assign(quote(prefix)),))
        yield field.finding("error", "checkpoint-not-prefix", message, fix=fix)


@rule("checkpoint-unreadable", training_only=True)
def checkpoint_is_complete(context: Context) -> Iterator[Finding]:
    """A checkpoint is damaged, or some of its files are missing.

    It needs its `.index` file and every `.data-*` file, unless it is one file, as slim's are. The
    usual cause is an interrupted download, or Git LFS without `git lfs pull`. Copy the files again.
    An archive must be a complete `.tar.gz` with a checkpoint, and no path that leads outside it.
    """
    field = context.train_config / "fine_tune_checkpoint"
    if context.options.resuming or is_safetensors(field.value) or ZOO_PATH.fullmatch(field.value):
        return
    try:
        prefixes = [local_weights(file) for file in resolve(field).files]
    except HarnessError as error:
        [cause] = error.findings
        yield field.finding("error", "checkpoint-unreadable", cause.message, *cause.details)
        return
    for prefix in prefixes:
        shards = [re.search(r"-of-(\d+)$", p) for p in glob.glob(f"{glob.escape(prefix)}.data-*")]
        totals = [int(match[1]) for match in shards if match]
        problem = None
        if not is_single_file(prefix) and (not totals or len(totals) < min(totals)):
            problem = f"{os.path.basename(prefix)}.index is here, but not all of its .data files"
        try:
            checkpoint_kind(prefix)
        except (ValueError, OSError) as error:
            problem = f"its index cannot be read: {error}"
        if problem:
            remedy = "fix: copy or download the checkpoint again"
            yield field.finding("error", "checkpoint-unreadable", problem, remedy)


@rule("checkpoint-type", training_only=True)
def type_matches(context: Context) -> Iterator[Finding]:
    """`fine_tune_checkpoint_type` is not the kind of the checkpoint.

    `classification` loads a backbone, `detection` the whole feature extractor, and `full` the
    predictor too. Stock configs say `classification`, while model zoo checkpoints are detectors.
    `--fix` and `train` write the type that the checkpoint is.
    """
    config, field = context.train_config.value, context.train_config / "fine_tune_checkpoint_type"
    if context.options.resuming or not config.fine_tune_checkpoint:
        return
    stated, kind = checkpoint_type(config), _kind(context)
    if kind is Kind.CLASSIFIER:
        fitting: tuple[str, ...] = ("classification",)
    elif kind is Kind.PUBLISHED:
        fitting = ("full", "detection")
    elif kind is Kind.UNKNOWN or (kind is Kind.OURS and field.value):
        fitting = _TYPES
    else:
        fitting = ("detection", "full")
    if stated in fitting:
        return
    if stated not in _TYPES:
        message = f'"{stated}" is not a type of checkpoint'
        yield field.finding("error", "checkpoint-type", message, f"fix: use {' or '.join(fitting)}")
        return
    edit = field.assign(f'"{fitting[0]}"')
    yield field.finding(
        "error",
        "checkpoint-type",
        f'the checkpoint is {kind.value}, but its type here is "{stated}"',
        "it holds only a backbone" if kind is Kind.CLASSIFIER else "much of it would go unused",
        fix=Fix(f'set fine_tune_checkpoint_type: "{fitting[0]}"', (edit,), changes_learning=True),
    )


@rule(None, training_only=True)
def model_follows_the_checkpoint(context: Context) -> Iterator[Finding]:
    model, spec = context.supported_model, context.architecture
    if model and spec and checkpoint_type(context.train_config.value) != "classification":
        for prefix in resolve(context.train_config / "fine_tune_checkpoint").files:
            yield from spec.checkpoint_conflicts(model, checkpoint_keys(prefix))


@rule("timm-backbone")
def timm_fits(context: Context) -> Iterator[Finding]:
    """Weights from timm change the backbone to the one that they were trained in.

    Its strides, padding, activation, batch-norm epsilon and input range become timm's, whatever
    `conv_hyperparams` says, and the run records that. It is an error with any backbone but a
    full-width ResNet under a `_keras` name.
    """
    if not (context.model and context.extractor and uses_timm_backbone(context.root.value)):
        return
    block, extractor = context.model / "feature_extractor", context.extractor
    if (
        not extractor.backbone.takes_timm_weights
        or extractor.tf1
        or getattr(block.value, "depth_multiplier", 1) != 1
    ):
        message = "weights from timm fit only a full-width ResNet"
        remedy = "fix: use a type such as ssd_resnet50_v1_fpn_keras, with no depth_multiplier"
        yield (block / "type").finding("error", "timm-backbone", message, remedy)
    else:
        message = "the backbone takes timm's strides, padding, ReLU, epsilon and input range"
        yield (block / "type").finding("note", "timm-backbone", message)


def _kind(context: Context) -> Kind:
    field = context.train_config / "fine_tune_checkpoint"
    if is_safetensors(field.value):
        return Kind.CLASSIFIER if may_take_timm(context.root.value.model) else Kind.PUBLISHED
    if ZOO_PATH.fullmatch(field.value):  # Lint downloads nothing, and the zoo has only detectors.
        return Kind.ZOO_DETECTOR
    try:
        return next(map(checkpoint_kind, map(local_weights, resolve(field).files)), Kind.UNKNOWN)
    except (ValueError, OSError, HarnessError):
        return Kind.UNKNOWN
