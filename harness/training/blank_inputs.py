"""The findings for examples that reach the model with a flat image, or with no box left."""

import math
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np
import numpy.typing as npt

from harness.config import messages
from harness.findings.fault import Fault
from harness.findings.finding import Finding
from harness.records.dataset import Dataset
from harness.specs.augmentations import spec_of

KINDS = ("flat_image", "no_boxes")

_HARM = ("as one flat colour", "without any of its boxes")
_HIGH_FRACTIONS = (0.1, 0.3)
_LEAST_JUMP, _JUMP_DEVIATIONS = 0.1, 4
_FEWEST_EXAMPLES, _MOST_EXAMPLES = 100, 10_000  # in a window, which is otherwise an epoch


@dataclass
class _Window:
    first_epoch: int
    examples: int = 0
    counts: Counter[tuple[int, int]] = field(default_factory=Counter)  # by kind and stage
    samples: dict[tuple[int, int], int] = field(default_factory=dict)  # a record for each

    def fraction(self, kind: int) -> float:
        return sum(n for key, n in self.counts.items() if key[0] == kind) / max(self.examples, 1)


class BlankInputs:
    """Warns of blank examples. A crop may make one by chance, so crops are judged by their rate.

    Any other stage should never make one, so its record is named at once.
    """

    def __init__(
        self, config: messages.Pipeline, dataset: Dataset, *, augments: bool = False
    ) -> None:
        specs = list(map(spec_of, config.train_config.data_augmentation_options))
        own = ["the augment function"] if augments else []
        self._stages = ["decode", *own, *(spec.name for spec in specs), "resize"]
        self._crops = {*own, *(spec.name for spec in specs if spec.crops)}
        self._dataset = dataset
        self._window, self._previous = _Window(0), _Window(0)
        self._warned: set[int] = set()

    def fractions(self) -> dict[str, float]:
        window = self._window if self._window.examples >= _FEWEST_EXAMPLES else self._previous
        window = window if window.examples else self._window
        return {name: window.fraction(kind) for kind, name in enumerate(KINDS)}

    def add(
        self, ids: npt.NDArray[np.int64], blanked_by: npt.NDArray[np.int32], step: int, epoch: int
    ) -> list[Finding]:
        findings, window = [], self._window
        window.first_epoch = window.first_epoch or epoch
        is_epoch_over = epoch > window.first_epoch and window.examples >= _FEWEST_EXAMPLES
        if is_epoch_over or window.examples >= _MOST_EXAMPLES:
            findings += self.close(step)
            window = self._window = _Window(epoch)
        window.examples += len(ids)
        for row, kind in np.argwhere(blanked_by >= 0).tolist():
            record_id, stage = int(ids[row]), int(blanked_by[row, kind])
            window.counts[kind, stage] += 1
            window.samples.setdefault((kind, stage), record_id)
            if self._stages[stage] not in self._crops:
                message = f"it reaches the model {_HARM[kind]}, after {self._stages[stage]}"
                findings.append(
                    self._dataset.finding(record_id, Fault("input-blank", message), step)
                )
        return findings

    def close(self, step: int) -> list[Finding]:
        """Judges the rates of the window so far."""
        findings = list(self._rates(step)) if self._window.examples >= _FEWEST_EXAMPLES else []
        self._previous = self._window
        return findings

    def _rates(self, step: int) -> Iterator[Finding]:
        window, previous = self._window, self._previous
        for kind, high in enumerate(_HIGH_FRACTIONS):
            now, before = window.fraction(kind), previous.fraction(kind)
            has_jumped = bool(previous.examples) and _is_jump(previous, window, kind)
            if not (has_jumped or (now > high and kind not in self._warned)):
                continue
            self._warned.add(kind)
            key = next(key for key, _ in window.counts.most_common() if key[0] == kind)
            jump = f", up from {before:.0%} in epoch {previous.first_epoch}" if has_jumped else ""
            yield Finding(
                code="input-blank",
                severity="warning",
                message=f"{now:.0%} of the examples of epoch {window.first_epoch} reach the model "
                f"{_HARM[kind]}{jump}",
                details=(
                    f"most become so after {self._stages[key[1]]}, "
                    f"such as {self._dataset.describe(window.samples[key])}",
                    "fix: make that augmentation weaker; harness replay shows any step's batch",
                ),
                step=step,
            )


def _is_jump(before: _Window, after: _Window, kind: int) -> bool:
    old, new = before.fraction(kind), after.fraction(kind)
    mean = (old + new) / 2
    deviation = math.sqrt(mean * (1 - mean) * (1 / before.examples + 1 / after.examples))
    return new - old > max(_LEAST_JUMP, _JUMP_DEVIATIONS * deviation)
