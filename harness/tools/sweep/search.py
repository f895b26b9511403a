"""The two questions for Optuna: which values to try next, and whether a trial is poor.

Each builds its study from the trials, so sweep.json is all that a resume needs.
"""

import contextlib
import importlib.util
import math
import warnings
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from harness.findings.finding import stop
from harness.tools.sweep.folder import Trial
from harness.tools.sweep.space import Choices, Range, Space, Values

_RANDOM_TRIALS = 5
_DRAWS = 20_000  # to find the last few settings of a grid
_LEAST_PEERS, _LEAST_SHARE = 3, 0.25


def require_optuna() -> None:
    if not importlib.util.find_spec("optuna"):
        remedy = "fix: pip install 'detection-harness[sweep]', or pip install optuna"
        raise stop("extra-missing", "a sweep needs the sweep extra", remedy)


def next_values(space: Space, trials: Sequence[Trial], seed: int) -> Values | None:
    """Returns values that no trial has had, or None if there are none left."""
    if len(trials) >= math.prod(each.count for each in space.values()):
        return None
    with _optuna() as optuna:
        seed = int(np.random.SeedSequence([seed, len(trials)]).generate_state(1)[0])
        # With the constant liar, it keeps away from the values that other GPUs are trying.
        sampler = optuna.samplers.TPESampler(
            seed=seed, n_startup_trials=_RANDOM_TRIALS, constant_liar=True
        )
        study = optuna.create_study(direction="maximize", sampler=sampler)
        distributions = {name: _distribution(optuna, each) for name, each in space.items()}
        states = optuna.trial.TrialState
        for trial in trials:
            is_running = trial.state == "unfinished"
            # A failure counts as the worst score, or the search would keep coming back to it.
            past = optuna.trial.create_trial(
                params=trial.values,
                distributions=distributions,
                state=states.RUNNING if is_running else states.COMPLETE,
                value=None if is_running else -1 if trial.score is None else trial.score,
            )
            study.add_trial(past)
        for draw in range(_DRAWS):
            drawn = study.ask(distributions).params
            values = {
                name: each.rounded(drawn[name]) if isinstance(each, Range) else drawn[name]
                for name, each in space.items()
            }
            if all(values != trial.values for trial in trials):
                return values
            if not draw:  # The same values would only give the same run.
                study = optuna.create_study(sampler=optuna.samplers.RandomSampler(seed))
    return None


def is_poor(trial: Trial, trials: Sequence[Trial]) -> bool:
    """Returns whether its best score is below the median of the complete trials at that point.

    Points are shares of a run, since the varied values may change its number of steps.
    """
    share = trial.curve[-1][0] if trial.curve else 0
    if not _LEAST_SHARE <= share < 1:
        return False
    peers = [_best_by(other, share) for other in trials if other.state == "complete"]
    with _optuna() as optuna:
        pruner = optuna.pruners.MedianPruner(n_startup_trials=_LEAST_PEERS)
        study = optuna.create_study(direction="maximize", pruner=pruner)
        for score in (score for score in peers if score is not None):
            study.add_trial(optuna.trial.create_trial(value=score, intermediate_values={0: score}))
        asked = study.ask()
        asked.report(_best_by(trial, share), 0)
        return bool(asked.should_prune())


def _best_by(trial: Trial, share: float) -> float | None:
    return max((score for done, score in trial.curve if done <= share), default=None)


def _distribution(optuna: Any, each: Choices | Range) -> Any:
    kinds = optuna.distributions
    if isinstance(each, Choices):
        return kinds.CategoricalDistribution(each.values)
    if each.step:
        return kinds.IntDistribution(each.low, each.high, log=each.is_log, step=each.step)
    return kinds.FloatDistribution(each.low, each.high, log=each.is_log)


@contextlib.contextmanager
def _optuna() -> Iterator[Any]:
    """Yields the package, and keeps its notices out of our output."""
    import optuna

    level = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", optuna.exceptions.ExperimentalWarning)
            yield optuna
    finally:
        optuna.logging.set_verbosity(level)
