"""harness.init"""

import glob
import os
import re
import shlex
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, overload

from harness.annotations.classes import LABEL_MAP_NAME
from harness.api import arguments
from harness.api.arguments import ImageSize, PathLike
from harness.api.scope import call_scope
from harness.config.checkpoint_kinds import checkpoint_kind
from harness.config.document import parse
from harness.config.label_map import LabelMap
from harness.config.overrides import apply_override
from harness.config.paths import is_safetensors, local_weights, meant_checkpoint
from harness.config.source import Source
from harness.config.syntax import quote
from harness.findings.finding import (
    Finding,
    HarnessError,
    WrongArgument,
    WrongCall,
    errors_in,
    stop,
)
from harness.findings.reporter import Reporter
from harness.planning.shortcuts import with_shortcuts
from harness.planning.summary import repays_tuning
from harness.records.cache import open_record_file
from harness.records.dataset import Dataset
from harness.records.tiles import TiledDataset
from harness.rules import engine
from harness.rules.context import LintOptions
from harness.runs.provenance import read_provenance
from harness.specs.architectures import architecture_of
from harness.specs.published import published_source
from harness.specs.tiles import Tiling
from harness.storage.files import require_free, write_text
from harness.text import plural, short_path
from harness.tools.init import detectors, fine_tuning, first_config
from harness.tools.init.anchor_search import LARGEST_SIDE, misses_classes
from harness.tools.init.choice import choose_weights
from harness.tools.init.first_config import DEFAULT_MODEL, MODELS, Draft, Task, input_paths
from harness.tools.init.pretrained import (
    DETECTORS,
    PRETRAINED,
    Pretrained,
    imagenet_draft,
    listing,
    source_of,
    timm_extractor,
)
from harness.tools.init.tiles import with_tiles
from harness.tools.pack.earlier import eval_path
from harness.tools.scan.reading import find_files, require_label_map

DEFAULT_OUT = "pipeline.config"
_ANCHORS = "anchors-miss-boxes"


@dataclass(frozen=True, kw_only=True)
class InitResult:
    pipeline: Path
    model: str
    num_classes: int
    width: int
    height: int
    batch_size: int
    steps: int
    epochs: int
    findings: list[Finding] = field(repr=False)  # lint's warnings about the new config


@overload
def init(*, list_models: Literal[True], reporter: Reporter | None = None) -> list[Pretrained]: ...


@overload
def init(
    files: PathLike | Iterable[PathLike],
    *,
    out: PathLike = ...,
    eval: PathLike | Iterable[PathLike] | None = ...,
    label_map: PathLike | None = ...,
    model: str = ...,
    checkpoint: PathLike | None = ...,
    pretrained: bool | PathLike | None = ...,
    epochs: int | None = ...,
    lr: float | None = ...,
    batch_size: int | None = ...,
    image_size: ImageSize = ...,
    no_tiles: bool = ...,
    gpus: int | None = ...,
    overwrite: bool = ...,
    reporter: Reporter | None = ...,
) -> InitResult: ...


def init(
    files: PathLike | Iterable[PathLike] = (),
    *,
    out: PathLike = DEFAULT_OUT,
    eval: PathLike | Iterable[PathLike] | None = None,
    label_map: PathLike | None = None,
    model: str = DEFAULT_MODEL,
    checkpoint: PathLike | None = None,
    pretrained: bool | PathLike | None = False,
    epochs: int | None = None,
    lr: float | None = None,
    batch_size: int | None = None,
    image_size: ImageSize = None,
    no_tiles: bool = False,
    list_models: bool = False,
    gpus: int | None = None,
    overwrite: bool = False,
    reporter: Reporter | None = None,
) -> InitResult | list[Pretrained]:
    """Writes a config whose size, anchors, batch and schedule suit some records.

    Keywords are the flags of `harness init`. By default, the label map and the records to evaluate
    on are those that `pack` left beside `files`. `pretrained` is True, a name or a file. With
    `list_models`, it only lists the names.
    """
    with call_scope("init", reporter) as reporter:
        out = arguments.path("out", out)
        model = arguments.choice("model", model, MODELS)
        epochs, lr = arguments.epochs("epochs", epochs), arguments.rate("lr", lr)
        batch_size = arguments.optional_number("batch_size", batch_size, 1)
        size = arguments.image_size("image_size", image_size)
        map_path = arguments.optional_path("label_map", label_map)
        eval = None if eval is None else arguments.paths("eval", eval)
        replicas = arguments.gpus(gpus) or 1
        overwrite = arguments.switch("overwrite", overwrite)
        no_tiles = arguments.switch("no_tiles", no_tiles)
        if batch_size and batch_size % replicas:
            raise WrongArgument("batch_size", f"must be a multiple of --gpus, not {batch_size}")
        if arguments.switch("list_models", list_models):
            reporter.result(*listing())
            return [*PRETRAINED, *DETECTORS]
        if not (files := arguments.paths("files", files)):
            where = ", before --pretrained" if isinstance(pretrained, str) else ""
            raise WrongArgument("files", f"must name at least one record file to train on{where}")

        weights = _first_weights(checkpoint, pretrained)
        train = _files("files", files)
        held_out = _held_out_beside(train, reporter) if eval is None else _files("eval", eval)
        if set(map(os.path.realpath, train)) & set(map(os.path.realpath, held_out)):
            raise WrongCall("a file is named for both training and --eval")
        map_path = map_path or _label_map_beside(train[0])
        require_free([out], [*train, *held_out, map_path], overwrite=overwrite)
        data, classes = _open(train, map_path, reporter)
        num_classes = classes.highest_id

        facts = {
            "records": plural(int(data.usable.sum()), "image"),
            "boxes": plural(data.box_count, "box"),
            "num_classes": num_classes,
            "label_map": os.path.abspath(map_path),
            "train_paths": input_paths(train),
            "eval_paths": input_paths(held_out),
            "checkpoint": weights,
        }
        task = Task(data, replicas, epochs, facts, batch_size, size, classes)
        if not no_tiles:
            task = with_tiles(task, None if pretrained else _trained_tiles(weights, reporter))
        if pretrained is True:
            weights, explanation = choose_weights(task)
            task = task._replace(facts=task.facts | {"checkpoint": weights})
            reporter.info(*explanation)
        draft = _draft(task, model, weights, reporter)
        checked = _checked(draft, task, lr, out, reporter)
        if draft.keeps_classes and _ANCHORS in (f.code for f in errors_in(checked.findings)):
            reporter.info(
                "The checkpoint's anchors could not learn a class at all. With others, the "
                "old classes keep their features, but their scores start again from 0."
            )
            draft = _draft(task._replace(classes=None), model, weights, reporter)
            checked = _checked(draft, task, lr, out, reporter)
        # With a size that is settled, or anchors that must stay, no better ones could be sought.
        is_free = not (task.size or draft.keeps_classes)
        findings = _with_anchors_required(checked) if is_free else checked.findings
        warnings = _write(checked.context.document.source, findings, out, reporter)

        reporter.findings(warnings, "harness lint --data")
        if draft.keeps_classes and _ANCHORS in (finding.code for finding in warnings):
            reporter.info(
                "The anchors stay, so that the checkpoint's classes keep their scores. For anchors "
                "that fit every class, start from --pretrained in place of --checkpoint."
            )
        if faulty := {record_id for record_id, fault in data.faults if fault.severity != "note"}:
            count = plural(len(faulty), "training record")
            reporter.info(f"{count} with faults; harness scan names them.")
        if unused := _unused_annotations(data, draft):
            reporter.info(*unused)
        if isinstance(task.data, TiledDataset):
            reporter.info(
                f"For its small objects, the config has {task.data.tiling}. "
                "See docs/guides/small-objects.md; --no_tiles keeps the images whole."
            )
        choices = draft.choices
        origin = weights if pretrained else "a checkpoint" if weights else "random weights"
        reporter.result(
            f"Wrote {out}: {plural(num_classes, 'class')}, "
            f"{choices.width} x {choices.height} pixels, batch {choices.batch_size}, "
            f"{plural(choices.steps, 'step')} (about {choices.epochs:,} epochs), from {origin}."
        )
        if not weights:
            reporter.info("--pretrained starts from trained weights, which learn more from less.")
        return InitResult(
            pipeline=out,
            model=draft.model,
            num_classes=num_classes,
            width=choices.width,
            height=choices.height,
            batch_size=choices.batch_size,
            steps=choices.steps,
            epochs=choices.epochs,
            findings=warnings,
        )


def _first_weights(checkpoint: PathLike | None, pretrained: bool | PathLike | None) -> str | None:
    """Returns the first weights, as `fine_tune_checkpoint` will name them, if they are given."""
    if pretrained not in (None, False):
        if checkpoint is not None:
            raise WrongCall("--pretrained and --checkpoint each name the first weights; give one")
        if pretrained is True:
            return None
        if not (isinstance(pretrained, str | os.PathLike) and pretrained):
            raise WrongArgument(
                "pretrained", f"must be True, a model's name or a path, not {pretrained!r}"
            )
        checkpoint = source_of(os.fspath(pretrained))
    if checkpoint is None:
        return None
    place = arguments.place("checkpoint", checkpoint)
    if isinstance(place, Path) and place.is_dir():
        place = Path(published_source(str(place)) or place)
    return os.path.abspath(place) if isinstance(place, Path) else place


def _draft(task: Task, model: str, weights: str | None, reporter: Reporter) -> Draft:
    if weights and is_safetensors(weights):
        path = local_weights(weights, reporter)
        if os.path.isfile(path) and (extractor := timm_extractor(path, weights)):
            return imagenet_draft(task, extractor)
        return detectors.published_draft(task, weights, reporter)
    if not (weights and (prefix := _readable_prefix(weights, reporter))):
        return first_config.draft(task, model, fine_tuning=bool(weights))

    from harness.models.weights.recognition import recognise  # It loads TensorFlow.

    return fine_tuning.draft(task, prefix, recognise(str(prefix)), reporter)


def _trained_tiles(weights: str | None, reporter: Reporter) -> Tiling | None:
    prefix = _readable_prefix(weights, reporter) if weights else None
    trained = read_provenance(prefix) if prefix else None
    return Tiling.of(trained.config) if trained else None


def _readable_prefix(weights: str, reporter: Reporter) -> Path | None:
    """Returns the checkpoint's prefix, or None if it cannot be read. Lint then says why."""
    text = f"train_config {{ fine_tune_checkpoint: {quote(local_weights(weights, reporter))} }}"
    named = parse(Source.of(text)).root / "train_config" / "fine_tune_checkpoint"
    prefix = meant_checkpoint(named) or named.value
    try:
        checkpoint_kind(prefix)
    except (ValueError, OSError):
        return None
    return Path(prefix)


def _files(name: str, given: PathLike | Iterable[PathLike]) -> list[str]:
    paths, missing = find_files(arguments.paths(name, given))
    if missing:
        raise HarnessError(*missing)
    if not paths:
        raise WrongCall(f"{name} must name at least one record file")
    return paths


def _held_out_beside(train: list[str], reporter: Reporter) -> list[str]:
    expected = str(eval_path(Path(re.sub(r"-\d+-of-\d+$", "", train[0]))))
    found = find_files([expected])[0] or find_files([f"{glob.escape(expected)}-*-of-*"])[0]
    if found := [path for path in found if path not in train]:
        reporter.info(f"Evaluating on {short_path(expected)}; --eval names other records.")
    else:
        reporter.info("There are no records to evaluate on; --eval names them.")
    return found


def _label_map_beside(record_file: str) -> Path:
    if (path := Path(record_file).with_name(LABEL_MAP_NAME)).exists():
        return path
    message = "there is no label map beside the records"
    raise stop("path-not-found", message, "fix: name it with --label_map", file=str(path))


def _open(paths: list[str], map_path: Path, reporter: Reporter) -> tuple[Dataset, LabelMap]:
    """Returns the records, and their classes."""
    label_map = require_label_map(map_path)[0]
    assert label_map
    files = [open_record_file(path, reporter) for path in paths]
    data = Dataset(files, label_map, label_map.highest_id)
    if not data.box_count:
        command = shlex.join(["harness", "scan", paths[0], "--label_map", str(map_path)])
        message = f"none of the {plural(len(data), 'record')} has a usable box"
        raise stop("no-usable-boxes", message, f"fix: see why with {command}", file=paths[0])
    return data, label_map


def _unused_annotations(data: Dataset, draft: Draft) -> list[str]:
    spec, lines = architecture_of(parse(Source.of(draft.text)).message.model), []
    if any(file.index.mask_kinds.any() for file in data.files) and not spec.predicts_masks:
        lines.append("This model does not learn the records' masks; see docs/reference/masks.md.")
    if any(file.index.keypoint_counts.any() for file in data.files):
        lines.append(
            "This model does not learn the records' keypoints; see docs/reference/centernet.md."
        )
    return lines


def _with_anchors_required(checked: engine.Checked) -> list[Finding]:
    """Returns the findings, with an error if even the best anchors that were found miss classes."""
    context = checked.context
    missing = next((f for f in checked.findings if f.code == _ANCHORS), None)
    data = context.examples(context.train_reader)
    if not (missing and data and misses_classes(context.architecture, data)):
        return checked.findings
    details = (
        *(line for line in missing.details if not line.startswith(("fix:", "or:"))),
        f"these are the best anchors found, for inputs of up to about {LARGEST_SIDE} pixels a side",
        "fix: leave those classes out, or give a larger --image_size",
    )
    refusal = stop(missing.code, missing.message, *details, file=data.files[0].path).findings[0]
    return [refusal if f is missing else f for f in checked.findings]


def _checked(
    draft: Draft, task: Task, lr: float | None, out: Path, reporter: Reporter
) -> engine.Checked:
    """Lints the draft. Patching sets what only the checkpoint can tell: prefix and kind."""
    source = with_shortcuts(Source.of(draft.text), lr=lr, image_size=task.size)
    if isinstance(task.data, TiledDataset):
        source = apply_override(source, f"harness.tiles={task.data.tiling.block}")
    if repays_tuning(parse(source).message):
        source = apply_override(source, "harness.tune=true")
    options = LintOptions(task.replicas, read_data=True)
    return engine.check(Source.of(source.text, str(out)), options, patch=True, reporter=reporter)


def _write(source: Source, findings: list[Finding], out: Path, reporter: Reporter) -> list[Finding]:
    """Writes the config unless it has errors, and returns its warnings."""
    if errors := errors_in(findings):
        reporter.info(f"{out} was not written.")
        raise HarnessError(*errors)
    out.parent.mkdir(parents=True, exist_ok=True)
    write_text(out, source.text)
    return [finding for finding in findings if finding.severity == "warning"]
