"""best/: a copy of the checkpoint that has scored highest, and when to give up on a better one."""

import json
import math
import shutil
from collections.abc import Collection
from dataclasses import asdict, dataclass
from pathlib import Path

from harness.config.schema import Message
from harness.files import rename_aside, replacing, write_text
from harness.findings.terminal import say
from harness.runs.checkpoint_files import checkpoints_in, files_of, remove, step_of, write_state

_FEWEST_STEPS, _MOST_STEPS, _EVALUATIONS = 200, 5000, 20
_STEPS_WITH_NO_END = 1000
_TRAINED_PER_SCORED = 10


@dataclass(frozen=True)
class Best:
    step: int
    metric: str
    value: float
    data_fingerprint: str  # of the evaluation records


def default_interval(num_steps: int, batch_size: int, eval_images: int) -> int:
    """Often enough for a curve, and seldom enough that scoring is a small part of the run."""
    wanted = num_steps / _EVALUATIONS if num_steps else _STEPS_WITH_NO_END
    steps = min(max(wanted, _FEWEST_STEPS), _MOST_STEPS)
    return math.ceil(max(steps, _TRAINED_PER_SCORED * eval_images / batch_size) / 100) * 100


def read_best(run_folder: Path) -> Best | None:
    try:
        best = Best(**json.loads((run_folder / "best" / "best.json").read_bytes()))
    except (OSError, ValueError, TypeError):
        return None
    return best if best.step in map(step_of, checkpoints_in(run_folder / "best")) else None


def has_stopped_improving(config: Message, best: Best | None, evaluated: Collection[int]) -> bool:
    if not (best and config.harness.HasField("early_stopping")):
        return False
    patience: int = config.harness.early_stopping.patience
    return sum(step > best.step for step in evaluated) >= patience


class BestCheckpoint:
    def __init__(self, run_folder: Path) -> None:
        self.folder = run_folder / "best"
        if self.folder.exists() and not checkpoints_in(run_folder):
            kept = rename_aside(self.folder)
            say(f"The run starts afresh, so the best of the one before is now in {kept.name}.")
        self.best = read_best(run_folder)
        if self.best:
            self._remove_others(self.best.step)

    def is_comparable(self, score: Best) -> bool:
        best = self.best or score
        return (best.metric, best.data_fingerprint) == (score.metric, score.data_fingerprint)

    def offer(self, checkpoint: Path, score: Best) -> bool:
        """Keeps it if it is the best yet. A kill at any point leaves a whole one, old or new."""
        best = self.best if self.is_comparable(score) else None
        # Until something is detected, the latest is the likeliest to be of use.
        if best and score.value <= best.value and (best.value > 0 or score.step <= best.step):
            return False
        self.folder.mkdir(exist_ok=True)
        for file in reversed(files_of(checkpoint)):
            with open(file, "rb") as source, replacing(self.folder / file.name) as target:
                shutil.copyfileobj(source, target)
        write_text(self.folder / "best.json", json.dumps(asdict(score), indent=2) + "\n")
        self.best = score
        self._remove_others(score.step)
        return True

    def _remove_others(self, step: int) -> None:
        for prefix in checkpoints_in(self.folder):
            if step_of(prefix) != step:
                remove(prefix)
        write_state(self.folder)
