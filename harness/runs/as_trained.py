"""The config under which a checkpoint is scored, exported or loaded.

Its model block, tiles and class names are the checkpoint's own. The rest, such as the records to
evaluate on, comes from the config that the user names, or else from the run's.
"""

import contextlib
import copy
import hashlib
import shlex
from collections.abc import Iterable
from pathlib import Path

from google.protobuf import text_format

from harness.config import messages
from harness.config.document import Field, parse
from harness.config.label_map import LabelMap, parse_label_map, read_label_map
from harness.config.overrides import apply_override
from harness.config.paths import KEYPOINT_MAP, record_files, resolve
from harness.config.schema import Pipeline, active, chosen, enum_name
from harness.config.source import Source
from harness.config.syntax import quote, remove_field
from harness.findings.finding import Finding, HarnessError, errors_in, stop
from harness.findings.reporter import FindingLog
from harness.records.cache import open_record_file
from harness.records.index import NO_TEXT, FileIndex
from harness.records.labels import boxes_of_class
from harness.rules import engine
from harness.runs.changes import Change, changes
from harness.runs.checkpoints import run_folder_of
from harness.runs.folder import RunFolder
from harness.runs.label_maps import label_map_fields
from harness.runs.provenance import TRAINING_MAP, Provenance, read_provenance
from harness.specs.tiles import Tiling
from harness.storage.cache import cache_folder
from harness.storage.files import write_text
from harness.text import plural, short_path

_MOST_NAMED = 10


def config_for(
    checkpoint: Path,
    pipeline: Path | None,
    overrides: Iterable[str],
    log: FindingLog,
    *,
    reads_records: bool = True,
) -> Source:
    """Returns the config for this checkpoint, as `--set` then changes it.

    With no `pipeline`, that of the checkpoint's run is taken. Another tool's checkpoint says
    nothing of itself, so there the config stays as it is.
    """
    trained, (own_path, own_text) = read_provenance(checkpoint), _runs_config(checkpoint)
    if not trained:
        if not (pipeline or own_path.is_file()):
            message = "this checkpoint does not hold its config, and none lies beside it"
            remedy = "fix: name the config that it was trained with, as --pipeline"
            raise stop("path-not-found", message, remedy, file=str(checkpoint))
        return engine.load(pipeline or own_path, overrides)
    if pipeline or own_path.is_file():
        source = Source.read(pipeline or own_path)
    else:
        source = Source.of(trained.config_text, str(checkpoint))
    document, is_runs_own = parse(source), source.text == own_text
    if not any(not finding.fix for finding in errors_in(document.findings)):  # Else lint says so.
        source = _with_trained_model(source, trained, checkpoint, is_runs_own, log)
        source = _with_trained_tiles(source, trained, checkpoint, is_runs_own, log)
    named = source
    source = _with_trained_classes(source, trained, checkpoint, named.original == own_text, log)
    for override in (overrides := list(overrides)):
        source = apply_override(source, override, f"--set {override}")
    if overrides:
        _require_fit(source, trained, checkpoint)
    readers = (parse(source).root / "eval_input_reader").items()
    today = next(map(_read, reversed(_class_maps(named))), None)
    if not (reads_records and readers and trained.classes and today):
        return source
    is_map_given = any("label_map_path" in override for override in overrides)
    is_unchanged = today == trained.classes  # The records need not be opened then.
    files = [] if is_unchanged else record_files(readers[0])
    indexes = {path: open_record_file(path, log.reporter).index for path in files}
    if not is_map_given:
        _require_known_ids(source, trained.classes, today, indexes)
    if parse(source).message.harness.later_classes:  # They were another checkpoint's.
        source = apply_override(source, "harness.later_classes=[]")
    return _with_later_classes(source, trained.classes, today, [*indexes.values()], log)


def _runs_config(checkpoint: Path) -> tuple[Path, str | None]:
    """Returns where the run keeps its config, and the text that it last wrote there."""
    folder = RunFolder(run_folder_of(checkpoint))
    with contextlib.suppress(HarnessError):  # another tool's run.json
        return folder.config_path, folder.read_record().get("config_text")
    return folder.path / "pipeline.config", None


def _model_changes(trained: messages.Pipeline, config: messages.Pipeline) -> list[Change]:
    found = changes(trained, config)
    return [c for c in found if c.path.startswith("model.") or c.is_backbone]


def _with_trained_model(
    source: Source, trained: Provenance, checkpoint: Path, is_runs_own: bool, log: FindingLog
) -> Source:
    """Puts the trained model block back, keeping edits to later steps such as suppression."""
    given, own = parse(source).message, trained.config
    found = _model_changes(own, given)
    # What the user has not edited since differs only by training's patches and --set.
    unpatched = parse(Source.of(trained.unpatched_text or trained.config_text)).message
    edited = set() if is_runs_own else {c.block for c in _model_changes(unpatched, given)}
    undone = [c for c in found if c.block not in edited or c.breaks_checkpoints or c.is_resizer]
    # Lint takes a timm backbone from the checkpoint's keys, so the user's config need not say it.
    undone = [c for c in undone if c.path != "harness.backbone_variant" or c.new == "TIMM"]
    if not undone:
        return source
    merged = Pipeline()
    merged.model.CopyFrom(own.model)
    if chosen(given.model) == chosen(own.model):
        kept = {c.block for c in found if c.path.startswith("model.")} - {c.block for c in undone}
        theirs = Pipeline()
        theirs.model.CopyFrom(given.model)
        for field in active(own.model).DESCRIPTOR.fields:
            active((merged if field.name in kept else theirs).model).ClearField(field.name)
        merged.MergeFrom(theirs)
    text = text_format.MessageToString(merged.model, indent=2, as_utf8=True)
    edits = [f"model={{\n{text}}}"]
    if any(change.is_backbone for change in undone):
        edits.append(f"harness.backbone_variant={enum_name(own.harness, 'backbone_variant')}")
        edits.append(f"harness.model_garden_backbone={quote(own.harness.model_garden_backbone)}")
    for edit in edits:
        source = apply_override(source, edit)
    remedy = "to run it at another size, or with other post-processing, pass that as --set"
    finding = Finding(
        code="run-config-differs",
        severity="note" if is_runs_own else "warning",
        message="this checkpoint runs with the model block that it was trained with, "
        f"which differs from that of {short_path(source.path)}",
        file=str(checkpoint),
        details=(*(f"{c.path} is {c.old}, not {c.new}" for c in undone), remedy),
    )
    log.report([finding])
    return source


def _with_trained_tiles(
    source: Source, trained: Provenance, checkpoint: Path, is_runs_own: bool, log: FindingLog
) -> Source:
    """Puts the trained tiles back, since they decide how large the model sees each object."""
    root = parse(source).root
    own, given = Tiling.of(trained.config), Tiling.of(root.value)
    if own == given:
        return source
    finding = Finding(
        code="run-config-differs",
        severity="note" if is_runs_own else "warning",
        message=f"this checkpoint runs on {own or 'whole images'}, as it was trained, "
        f"and {short_path(source.path)} has {given or 'no tiles'}",
        file=str(checkpoint),
        details=("to run it on other tiles, pass --set 'harness.tiles={ height: H width: W }'",),
    )
    log.report([finding])
    source = source.edited([remove_field(source, n) for n in (root / "harness" / "tiles").nodes])
    return apply_override(source, f"harness.tiles={own.block}") if own else source


def with_model_of(trained: messages.Pipeline, config: messages.Pipeline) -> messages.Pipeline:
    """Returns a copy of `config` with the model block and the tiles of `trained`."""
    result = copy.deepcopy(config)
    result.model.CopyFrom(trained.model)
    if path := getattr(active(config.model), KEYPOINT_MAP, ""):  # Training's file may be gone.
        setattr(active(result.model), KEYPOINT_MAP, path)
    if trained.harness.HasField("tiles"):
        result.harness.tiles.CopyFrom(trained.harness.tiles)
    elif result.harness.HasField("tiles"):
        result.harness.ClearField("tiles")
    return result


def _with_trained_classes(
    source: Source, trained: Provenance, checkpoint: Path, is_runs_own: bool, log: FindingLog
) -> Source:
    edits, lines = [], []
    for field in label_map_fields(source):
        text = trained.label_maps.get(field.path) or trained.label_maps.get(TRAINING_MAP)
        if not (text and (own := parse_label_map(Source.of(text))[0])):
            continue
        given = _read(field)
        is_alike = given and not own.changes_to(given) and given.highest_id == own.highest_id
        if given == own or (is_alike and not is_runs_own):
            continue
        kept = _file_with(text, run_folder_of(checkpoint))
        edits.append(field.assign(quote(str(kept))))
        state = "differs from the checkpoint's label map" if resolve(field).files else "is gone"
        lines.append(
            f"{field.value} {state}, so a copy is read in its place: {short_path(str(kept))}"
        )
    for line in dict.fromkeys(lines):
        log.reporter.info(line)
    return source.edited(edits)


def _read(field: Field) -> LabelMap | None:
    return next((read_label_map(file)[0] for file in resolve(field).files), None)


def _file_with(text: str, run_folder: Path) -> Path:
    """Returns a label map with this text: the run's copy, or else one in the cache."""
    for kept in sorted(run_folder.glob("label_map*.pbtxt")):
        with contextlib.suppress(HarnessError):
            if Source.read(kept).text == text:
                return kept.resolve()
    digest = hashlib.sha256(text.encode(errors="surrogateescape")).hexdigest()[:32]
    write_text(path := cache_folder() / f"label_map-{digest}.pbtxt", text)
    return path


def _require_fit(source: Source, trained: Provenance, checkpoint: Path) -> None:
    """Stops if `--set` changes anchors or class ids, which would fit and give wrong detections."""
    found = _model_changes(trained.config, parse(source).message)
    if any(change.is_resizer for change in found):  # These then keep the anchors' size in pixels.
        found = [change for change in found if ".base_anchor_" not in change.path]
    details = [str(c) for c in found if c.breaks_checkpoints and not c.is_backbone]
    for given in filter(None, map(_read, _class_maps(source))):
        details += trained.classes.changes_to(given) if trained.classes else []
    if details:
        raise stop(
            "run-config-differs",
            "--set changes what this checkpoint's weights mean",
            *dict.fromkeys(details),
            "fix: leave out that --set; the checkpoint holds its own model block and class names",
            file=str(checkpoint),
        )


def _class_maps(source: Source) -> list[Field]:
    return [field for field in label_map_fields(source) if field.name == "label_map_path"]


def _require_known_ids(
    source: Source, trained: LabelMap, today: LabelMap, indexes: dict[str, FileIndex]
) -> None:
    """Stops if ids have moved, and some records have no class text to say which class they mean."""
    if all(old == new for old, new in trained.ids_in(today).items()):
        return
    for path, index in indexes.items():
        if (index.boxes["text"] == NO_TEXT).any():
            flag = shlex.quote(f"eval_input_reader.label_map_path={_class_maps(source)[-1].value}")
            raise stop(
                "run-data-differs",
                "these records have no class names, and the ids have changed since training",
                *trained.changes_to(today),
                f"fix: if the records still have the ids of training, add --set {flag}",
                "or: write them again with image/object/class/text, as harness pack does",
                file=path,
            )


def _with_later_classes(
    source: Source, trained: LabelMap, today: LabelMap, indexes: list[FileIndex], log: FindingLog
) -> Source:
    """Tells the readers what to do with the boxes of classes that were added or renamed since."""
    read, old_ids = _read(_class_maps(source)[-1]) or trained, today.ids_in(trained)
    by_text = {text: old_ids.get(number, 0) for text, number in today.ids.items()} | trained.ids
    ids: dict[str | int, int] = {text: n for text, n in by_text.items() if text not in read.ids}
    ids |= {number: 0 for number in today.names if number not in read.names}
    counts = {name: sum(int(boxes_of_class(i, name).sum()) for i in indexes) for name in ids}
    left_out = {name: counts[name] for name, number in ids.items() if counts[name] and not number}
    is_all = sum(left_out.values()) == sum(len(index.boxes) for index in indexes)
    if left_out:
        names = [today.names[name] if isinstance(name, int) else name for name in left_out]
        listed = ", ".join(map(quote, dict.fromkeys(names[:_MOST_NAMED])))
        listed += ", ..." if names[_MOST_NAMED:] else ""
        boxes = plural(sum(left_out.values()), "box")
        finding = Finding(
            code="run-data-differs",
            severity="warning",
            message=f"the evaluation records have {boxes} of classes that this checkpoint "
            f"was not trained on: {listed}",
            details=(
                "no other box is left to score"
                if is_all
                else "scores leave those boxes out, and use the rest of each image",
                "fix: for a new class, fine-tune from this checkpoint",
                "or: for a renamed class, give its item in your label map the old name as name, "
                "and the new one as display_name",
            ),
        )
        log.report([finding])
    if is_all or not ids:
        return source
    entries = (
        f"{{ {f'id: {name}' if isinstance(name, int) else f'name: {quote(name)}'} scored_as: {n} }}"
        for name, n in ids.items()
    )
    return apply_override(source, f"harness.later_classes=[{', '.join(entries)}]")
