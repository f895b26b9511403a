"""A run's checkpoints, without TensorFlow: finding and removing them, and keeping the best."""

import filecmp
import json
import math
import os
import re
import shutil
from collections.abc import Callable, Collection
from dataclasses import asdict, dataclass, replace
from pathlib import Path

from harness.config import messages
from harness.config.checkpoint_kinds import PROGRESS_KEY
from harness.findings.finding import Finding, stop
from harness.findings.reporter import FindingLog
from harness.storage.checkpoint_table import is_single_file, single_files_in
from harness.storage.files import name_aside, rename_aside, replacing, write_text

_INDEX_NAME = re.compile(r"(?:model\.)?ckpt-(\d+)\.index", re.ASCII)
_OWN_PARTIAL = re.compile(
    r"\.(ckpt-\d+|checkpoint|pipeline|label_map|patch|run|best|hardest"
    r"|metrics|findings|history|events|tracking|tuning)\."
)
_FEWEST_STEPS, _MOST_STEPS, _EVALUATIONS = 200, 5000, 20
_STEPS_WITH_NO_END = 1000
_TRAINED_PER_SCORED = 10

Rescore = Callable[[Path], float | None]  # a checkpoint's score on today's records, if it has one


def checkpoints_in(folder: Path) -> list[Path]:
    """Returns each complete checkpoint's prefix, the oldest first. The index is written last."""
    matches = filter(None, (_INDEX_NAME.fullmatch(path.name) for path in folder.glob("*.index")))
    names = [match[0] for match in sorted(matches, key=lambda match: int(match[1]))]
    return [folder / name.removesuffix(".index") for name in names]


def step_of(prefix: Path) -> int:
    return int(prefix.name.rpartition("-")[2])


def is_ours(prefix: Path) -> bool:
    """Returns whether we wrote it. Our key is the first, so even a damaged index shows it."""
    return PROGRESS_KEY.encode() in Path(f"{prefix}.index").read_bytes()


def find_checkpoint(given: Path) -> Path:
    """Returns the prefix that a user means by a prefix, one of its files, or a folder."""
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
    """Returns the checkpoint's files, the index first."""
    return [Path(f"{prefix}.index"), *prefix.parent.glob(f"{prefix.name}.data-*")]


def remove(prefix: Path) -> None:
    for file in files_of(prefix) if is_ours(prefix) else ():
        file.unlink()


def set_aside(prefix: Path, reason: str = "damaged") -> None:
    """Renames the files, so that no command takes them for a checkpoint and nothing is lost."""
    for file in files_of(prefix):
        file.replace(file.with_name(f"{reason}-{file.name}"))
    write_state(prefix.parent)


def clear_unfinished(folder: Path) -> None:
    """Removes what a kill or a full disk left half written. Only the folder's run may call it."""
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
    """Writes the file that `tf.train.latest_checkpoint` reads."""
    names = [prefix.name for prefix in checkpoints_in(folder)]
    lines = [f'model_checkpoint_path: "{name}"' for name in names[-1:]]
    lines += [f'all_model_checkpoint_paths: "{name}"' for name in names]
    if not (folder / "checkpoint").is_dir():  # A model zoo download has a folder of that name.
        write_text(folder / "checkpoint", "\n".join(lines) + "\n")


@dataclass(frozen=True)
class Best:
    step: int
    metric: str
    value: float
    data_fingerprint: str  # of the evaluation records
    on_training_images: bool = False


def default_interval(num_steps: int, batch_size: int, eval_images: int) -> int:
    """Returns how often to evaluate: enough for a curve, and for a small part of the run's time."""
    wanted = num_steps / _EVALUATIONS if num_steps else _STEPS_WITH_NO_END
    steps = min(max(wanted, _FEWEST_STEPS), _MOST_STEPS)
    return math.ceil(max(steps, _TRAINED_PER_SCORED * eval_images / batch_size) / 100) * 100


def read_best(run_folder: Path) -> Best | None:
    try:
        best = Best(**json.loads((run_folder / "best" / "best.json").read_bytes()))
    except (OSError, ValueError, TypeError):
        return None
    return best if best.step in map(step_of, checkpoints_in(run_folder / "best")) else None


def choose_checkpoint(model_dir: Path) -> tuple[Path, str]:
    """Returns a run's best checkpoint, else its newest, and which of the two it is."""
    if kept := checkpoints_in(model_dir / "best"):
        best = read_best(model_dir)  # A kill may have left another beside it.
        named = [prefix for prefix in kept if best and step_of(prefix) == best.step]
        return (named or kept)[-1], "the run's best checkpoint"
    return find_checkpoint(model_dir), "the newest checkpoint; there is no best/"


def has_stopped_improving(
    config: messages.Pipeline, best: Best | None, evaluated: Collection[int]
) -> bool:
    if not (best and config.harness.HasField("early_stopping")):
        return False
    patience: int = config.harness.early_stopping.patience
    return sum(step > best.step for step in evaluated) >= patience


def run_folder_of(checkpoint: Path) -> Path:
    folder = checkpoint.parent
    return folder.parent if is_best_folder(folder) else folder


def is_best_folder(folder: Path) -> bool:
    return bool(re.fullmatch(r"best(\.earlier-\d+)?", folder.name))


class BestCheckpoint:
    """Keeps best/. It deletes a checkpoint only for one that scores higher on the same records."""

    def __init__(self, run_folder: Path, log: FindingLog) -> None:
        self.folder, self._log = run_folder / "best", log
        if self.folder.exists() and not checkpoints_in(run_folder):
            kept = rename_aside(self.folder)
            log.reporter.info(
                f"The run starts fresh, so the earlier best checkpoint is now in {kept.name}."
            )
        self.best = read_best(run_folder)
        if self.best:
            self._clear_strays(self.best.step)

    def is_comparable(self, score: Best) -> bool:
        if not self.best:
            return not checkpoints_in(self.folder)
        return self.best == replace(score, step=self.best.step, value=self.best.value)

    def offer(
        self, checkpoint: Path, score: Best, rescore: Rescore = lambda _checkpoint: None
    ) -> bool:
        """Keeps it if it is the best yet. A kill at any point leaves a whole one, old or new."""
        if not (self.is_comparable(score) or self._score_again(score, rescore)):
            self._start_again(score)
        best = self.best
        # Until something is detected, the latest is the likeliest to be of use.
        if best and score.value <= best.value and (best.value > 0 or score.step <= best.step):
            return False
        self.folder.mkdir(exist_ok=True)
        for file in reversed(files_of(checkpoint)):
            with open(file, "rb") as source, replacing(self.folder / file.name) as target:
                shutil.copyfileobj(source, target)
        write_score(self.folder, score)
        self.best = score
        for prefix in checkpoints_in(self.folder):
            if best and step_of(prefix) == best.step != score.step:
                remove(prefix)
        write_state(self.folder)
        return True

    def _score_again(self, score: Best, rescore: Rescore) -> bool:
        """Scores the kept checkpoint as `score` was scored. Returns whether that worked."""
        kept = choose_checkpoint(self.folder.parent)[0] if checkpoints_in(self.folder) else None
        if not kept or (value := rescore(kept)) is None:
            return False
        self.best = replace(score, step=step_of(kept), value=value)
        write_score(self.folder, self.best)
        self._log.reporter.info(
            f"The stored score of best/{kept.name} cannot be compared with new ones, so it was "
            f"scored again: {score.metric} {value:.4f}"
        )
        return True

    def _start_again(self, score: Best) -> None:
        old, kept = self.best, rename_aside(self.folder)
        self.best = None
        if old:
            message = "the evaluation records or the metric have changed since best/ was chosen"
            what = f"the old best, with {old.metric} {old.value:.4f} at step {old.step},"
        else:
            message = "best/best.json is missing or damaged, so the score of best/ is not known"
            what = "what it held"
        finding = Finding(
            code="run-data-differs",
            severity="warning",
            message=message,
            details=(
                f"it cannot be scored again, so best/ starts again from step {score.step}",
                f"{what} is kept in {kept.name}/",
                "fix: to compare them, give harness eval that folder as --checkpoint",
            ),
            step=score.step,
        )
        self._log.report([finding])

    def _clear_strays(self, step: int) -> None:
        """Clears other checkpoints from best/. Only copies are deleted, as the user may add one."""
        for prefix in checkpoints_in(self.folder):
            if step_of(prefix) == step:
                continue
            files = files_of(prefix)
            names = [file.name for file in files]
            if filecmp.cmpfiles(self.folder, self.folder.parent, names, shallow=False)[0] == names:
                remove(prefix)
                continue
            (kept := name_aside(self.folder)).mkdir()
            for file in files:
                file.rename(kept / file.name)
            self._log.reporter.info(
                f"best.json does not name best/{prefix.name}, so that is now in {kept.name}."
            )
        write_state(self.folder)


def write_score(folder: Path, score: Best) -> None:
    write_text(folder / "best.json", json.dumps(asdict(score), indent=2) + "\n")
