"""The caller's functions that follow a run. Each gets a copy, so it can only look."""

import copy
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from harness.runs.journal import Entry

if TYPE_CHECKING:
    from harness.evaluation.result import Evaluation
    from harness.training.tracking.tracker import Tracker

OnStep = Callable[[Entry], object]
OnEvaluation = Callable[["Evaluation"], object]


@dataclass(frozen=True)
class Hooks:
    on_step: Sequence[OnStep] = ()
    on_evaluation: Sequence[OnEvaluation] = ()

    def after(self, tracker: "Tracker") -> "Hooks":
        """Returns these hooks behind a tracker's, so that it misses nothing if one fails."""
        return Hooks([tracker.on_step, *self.on_step], [tracker.on_evaluation, *self.on_evaluation])

    def after_step(self, entry: Entry) -> None:
        for hook in self.on_step:
            hook(dict(entry))

    def after_evaluation(self, evaluation: "Evaluation") -> None:
        for hook in self.on_evaluation:
            hook(copy.deepcopy(evaluation))


NO_HOOKS = Hooks()
