"""harness.pack"""

from collections.abc import Iterable
from pathlib import Path

from harness.annotations.classes import LABEL_MAP_NAME
from harness.annotations.formats import FORMATS, FormatName
from harness.api import arguments
from harness.api.arguments import PathLike
from harness.api.scope import call_scope
from harness.findings.finding import WrongCall
from harness.findings.reporter import Reporter
from harness.tools.pack.earlier import RecordOutput, eval_path, is_for_evaluation
from harness.tools.pack.held_out import Draw
from harness.tools.pack.packing import PackOptions, PackResult, pack_annotations

MAX_SHARDS = 256  # All are open at once.


def pack(
    source: PathLike,
    *,
    out: PathLike,
    images: PathLike | None = None,
    label_map: PathLike | None = None,
    split: str | None = None,
    classes: str | Iterable[str] | None = None,
    eval_fraction: float | None = None,
    eval_out: PathLike | None = None,
    seed: int | None = None,
    shards: int = 1,
    source_format: FormatName | None = None,
    masks: bool = False,
    keypoints: bool = False,
    on_bad_record: str = "fail",
    overwrite: bool = False,
    workers: int | None = None,
    reporter: Reporter | None = None,
) -> PackResult:
    """Makes records and a label map from a labelling tool's export.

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
        fraction = arguments.fraction(
            "eval_fraction", 0 if eval_fraction is None else eval_fraction
        )
        if not fraction and (eval_out is not None or seed is not None):
            raise WrongCall("--eval_out and --seed need --eval_fraction")
        # --split test --out train.record trains on it, as the file's name says.
        train.is_eval = not fraction and is_for_evaluation(f"{split or ''} {train.path.name}")
        map_path = arguments.optional_path("label_map", label_map)
        options = PackOptions(
            source=arguments.path("source", source),
            outputs=_outputs(train, fraction, arguments.optional_path("eval_out", eval_out)),
            label_map=map_path or train.path.with_name(LABEL_MAP_NAME),
            images=arguments.optional_path("images", images),
            split=split,
            classes=[] if classes is None else _names(classes),
            format=arguments.choice("source_format", source_format, (None, *FORMATS)),
            masks=arguments.switch("masks", masks),
            keypoints=arguments.switch("keypoints", keypoints),
            draw=Draw(fraction, arguments.optional_number("seed", seed, 0) or 0),
            on_bad_record=arguments.choice("on_bad_record", on_bad_record, arguments.ON_BAD_RECORD),
            overwrite=arguments.switch("overwrite", overwrite),
            workers=arguments.workers(workers),
        )
        paths = [*options.files, options.label_map]
        if len({path.resolve() for path in paths}) < len(paths):
            raise WrongCall("--out, --eval_out and --label_map must be different files")
        return pack_annotations(options, reporter)


def _names(classes: str | Iterable[str]) -> list[str]:
    names = arguments.several(classes)
    if not all(isinstance(name, str) for name in names):
        raise WrongCall(f"classes must be names, not {classes!r}")
    if not any(str(name).replace(",", "").strip() for name in names):
        raise WrongCall("--classes is empty; is a shell variable unset?")
    return [str(name) for name in names]


def _outputs(
    train: RecordOutput, eval_fraction: float, eval_out: Path | None
) -> list[RecordOutput]:
    if eval_fraction == 1:
        raise WrongCall("--eval_fraction 1 leaves nothing to train on")
    if not eval_fraction:
        return [train]
    shards = max(1, round(train.shards * eval_fraction))
    return [train, RecordOutput(eval_out or eval_path(train.path), shards, is_eval=True)]
