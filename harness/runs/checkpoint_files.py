"""Finding and removing checkpoints, without TensorFlow."""

import os
import re
from pathlib import Path

from harness.config.checkpoint_index import PROGRESS_KEY, is_single_file, single_files_in
from harness.findings.finding import stop
from harness.storage.files import write_text

_INDEX_NAME = re.compile(r"(?:model\.)?ckpt-(\d+)\.index", re.ASCII)
_OWN_PARTIAL = re.compile(
    r"\.(ckpt-\d+|checkpoint|pipeline|label_map|patch|run|best|hardest|metrics|findings|history|events)\."
)


def checkpoints_in(folder: Path) -> list[Path]:
    """Each checkpoint's prefix, the oldest first. The index is written last, so these are whole."""
    matches = filter(None, (_INDEX_NAME.fullmatch(path.name) for path in folder.glob("*.index")))
    names = [match[0] for match in sorted(matches, key=lambda match: int(match[1]))]
    return [folder / name.removesuffix(".index") for name in names]


def step_of(prefix: Path) -> int:
    return int(prefix.name.rpartition("-")[2])


def is_ours(prefix: Path) -> bool:
    """As the first key, ours is stored whole, so this holds even for a damaged index."""
    return PROGRESS_KEY.encode() in Path(f"{prefix}.index").read_bytes()


def find_checkpoint(given: Path) -> Path:
    """The prefix that a user means by a prefix, one of its files, or a folder."""
    prefix = given.parent / re.sub(r"\.(index|data-\d+-of-\d+)$", "", given.name)
    if Path(f"{prefix}.index").is_file():
        return prefix
    if found := checkpoints_in(given) or checkpoints_in(given / "checkpoint"):
        return found[-1]
    if is_single_file(given):
        return given
    if len(singles := single_files_in(given)) == 1:
        return given / singles[0]
    others = ", ".join(singles or [other.name for other in checkpoints_in(given.parent)[-5:]])
    remedy = f"choose one of {others}" if others else "name a run folder, or a prefix like ckpt-100"
    raise stop("path-not-found", "there is no checkpoint here", f"fix: {remedy}", file=str(given))


def files_of(prefix: Path) -> list[Path]:
    """The index first."""
    return [Path(f"{prefix}.index"), *prefix.parent.glob(f"{prefix.name}.data-*")]


def remove(prefix: Path) -> None:
    for file in files_of(prefix) if is_ours(prefix) else ():
        file.unlink()


def set_aside(prefix: Path, reason: str = "damaged") -> None:
    """Renamed, so that no command takes it for a checkpoint and nothing is lost."""
    for file in files_of(prefix):
        file.replace(file.with_name(f"{reason}-{file.name}"))
    write_state(prefix.parent)


def clear_unfinished(folder: Path) -> None:
    """What a kill or a full disk left half written. Only the run that holds the folder may."""
    whole = {prefix.name for prefix in checkpoints_in(folder)}
    for file in folder.glob("ckpt-*"):
        name, _, kind = file.name.partition(".")
        is_unfinished = ".tempstate" in kind or (
            kind == "data-00000-of-00001" and name not in whole
        )
        if is_unfinished and file.is_file():
            file.unlink()
    # Only the run's own: other commands write here too, and one of them may be at work.
    for file in [*folder.glob(".*.partial"), *folder.glob("best/.*.partial")]:
        if file.is_file() and _OWN_PARTIAL.match(file.name):
            file.unlink()


def keep_newest(folder: Path, count: int) -> None:
    prefixes = checkpoints_in(folder)
    for file in files_of(prefixes[-1]):  # on the disk itself, before any older one goes
        with open(file, "ab") as stream:
            os.fsync(stream.fileno())
    for prefix in prefixes[:-count]:
        remove(prefix)
    write_state(folder)


def write_state(folder: Path) -> None:
    """The file that `tf.train.latest_checkpoint` reads."""
    names = [prefix.name for prefix in checkpoints_in(folder)]
    lines = [f'model_checkpoint_path: "{name}"' for name in names[-1:]]
    lines += [f'all_model_checkpoint_paths: "{name}"' for name in names]
    if not (folder / "checkpoint").is_dir():  # A model zoo download has a folder of that name.
        write_text(folder / "checkpoint", "\n".join(lines) + "\n")
