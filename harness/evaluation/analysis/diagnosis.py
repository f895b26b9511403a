"""Why a checkpoint scores next to nothing, from what its detections and its losses show."""

from collections import Counter
from collections.abc import Callable, Sequence
from pathlib import Path

from harness.config import messages
from harness.config.schema import active
from harness.evaluation.analysis.confusion import NOTHING, Confusion, count_confusion
from harness.evaluation.metrics.names import TOTAL_LOSS, Metrics, headline
from harness.evaluation.metrics.scored_image import ScoredImage
from harness.findings.finding import Finding
from harness.specs.architectures import architecture_of
from harness.text import plural

_NEAR_ZERO = 0.01
# Unsure detections of the right class, on the same boxes, lift a mislabelled model this far.
_MISLABELLED_BELOW = 0.2
_LAGGING_LOSS_FRACTION = 0.8

Cause = tuple[str, ...]  # what is likely, then the evidence, then what to do
# The loss of a few images under batch norm's stored statistics, and then under their own.
Probe = Callable[[], tuple[float, float] | None]


def diagnose(
    checkpoint: Path,
    step: int,
    metrics: Metrics,
    images: Sequence[ScoredImage],
    model: messages.DetectionModel,
    names: dict[int, str],
    probe: Probe,
) -> list[Finding]:
    value = headline(metrics)[1]
    if value is None or value >= _MISLABELLED_BELOW:
        return []
    counts = count_confusion(map(_best_guesses, images), float("-inf"))
    cause = _mislabelled(counts, names)
    if value < _NEAR_ZERO:
        cause = (
            _not_finite(metrics)
            or cause
            or _lagging(probe())
            or _no_detections(images, model)
            or _untrained(counts, images)
        )
    if not cause:
        return []
    finding = Finding(
        code="map-near-zero",
        severity="warning",
        message=f"mAP is {value:.4f}: {cause[0]}",
        file=str(checkpoint),
        step=step or None,
        details=cause[1:],
    )
    return [finding]


def _best_guesses(image: ScoredImage) -> ScoredImage:
    """Keeps as many detections as there are objects, so that no threshold has to be right."""
    return image._replace(detections=image.detections[: int(image.is_required.sum())])


def _located(counts: Confusion) -> tuple[Confusion, int]:
    """Returns the objects with a box of any class on them, and the count of all objects."""
    objects = sum(count for (true, _), count in counts.items() if true != NOTHING)
    return Counter({pair: count for pair, count in counts.items() if NOTHING not in pair}), objects


def _not_finite(metrics: Metrics) -> Cause:
    if metrics.get(TOTAL_LOSS, 0) is not None:
        return ()
    return (
        "the model's outputs are not finite",
        "its loss on the evaluation records is NaN or infinite",
        "fix: go back to an earlier checkpoint, and train with a lower learning rate",
    )


def _mislabelled(counts: Confusion, names: dict[int, str]) -> Cause:
    located, objects = _located(counts)
    wrong = Counter({pair: count for pair, count in located.items() if pair[0] != pair[1]})
    if not wrong or located.total() < 0.3 * objects or wrong.total() < 0.9 * located.total():
        return ()
    examples = (
        f'"{names[true]}" is detected as "{names[detected]}" {plural(count, "time")}'
        for (true, detected), count in wrong.most_common(3)
    )
    return (
        "the boxes are right and their classes wrong, "
        "so the label map probably differs from the one used in training",
        f"the best detections lie on {located.total():,} of {plural(objects, 'object')}, "
        f"and give {wrong.total():,} of them another class",
        *examples,
        "fix: use the label map that the checkpoint was trained with, and records that follow it",
    )


def _lagging(losses: tuple[float, float] | None) -> Cause:
    if not (losses and losses[1] < _LAGGING_LOSS_FRACTION * losses[0]):
        return ()
    return (
        "batch norm's stored statistics probably lag behind the weights",
        f"on the first images the loss is {losses[0]:.4g} with them, "
        f"and {losses[1]:.4g} with the images' own statistics, as in training",
        "fix: train for longer, or lower any batch_norm decay that is over 0.9",
        "or: give each replica at least 4 images",
        "or: check that the evaluation images are like those in training",
    )


def _no_detections(images: Sequence[ScoredImage], model: messages.DetectionModel) -> Cause:
    empty = sum(not len(image.detections) for image in images)
    if empty < 0.9 * len(images):
        return ()
    name = architecture_of(model).post_processing_field
    if not (name and active(model).HasField(name)):
        return (
            "the model detects nothing",
            f"there is no detection in {empty:,} of {plural(len(images), 'image')}",
            "fix: train for longer, or start from a fine_tune_checkpoint",
        )
    threshold = getattr(active(model), name).batch_non_max_suppression.score_threshold
    remedy = "lower score_threshold to 1e-8" if threshold > 1e-6 else "check score_converter"
    return (
        f"detections do not reach the score_threshold of {threshold:g}",
        f"there is none in {empty:,} of {plural(len(images), 'image')}",
        f"fix: {remedy} in {name}, or train for longer",
    )


def _untrained(counts: Confusion, images: Sequence[ScoredImage]) -> Cause:
    located, objects = _located(counts)
    best = max(float(image.detections.scores[0]) for image in images if len(image.detections))
    return (
        "the model has probably not learned to find the objects yet",
        f"the best detections lie on {located.total():,} of {plural(objects, 'object')}, "
        f"and the highest score is {best:.2g}",
        "fix: train for longer, or start from a fine_tune_checkpoint",
        "or: if the training loss is low, look at the evaluation boxes with harness show",
    )
