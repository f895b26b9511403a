"""D-FINE's loss, as its authors compute it, for all of the decoder's predictions at once.

The predictions are stacked as sets: the proposals, the first guesses, and then each layer's.
"""

from typing import NamedTuple

import tensorflow as tf

from harness.config import messages
from harness.models.architectures.d_fine.decoder import Decoded
from harness.models.architectures.d_fine.denoising import NoisyQueries
from harness.models.architectures.d_fine.refinement import edges
from harness.models.detector import label_doubt
from harness.models.ops.deformable import numbers
from harness.models.ops.losses import summed
from harness.models.ops.matching import UNMATCHED, match, objects_of
from harness.models.ops.set_prediction import iou_and_giou
from harness.models.transformer import sides
from harness.structures import Instances

DENOISING = "denoising_"  # starts the names of those queries' terms

_TEMPERATURE = 5  # of the distillation
_FIRST_LAYER = 2  # among the sets


class Tally(NamedTuple):
    """Each image's sums over one kind of query, and over the sets. All are [batch]."""

    classification: tf.Tensor
    l1: tf.Tensor
    giou: tf.Tensor
    distribution: tf.Tensor
    matched_distillation: tf.Tensor
    other_distillation: tf.Tensor
    # Counts of queries. Those whose object has no weight are in none.
    objects: tf.Tensor  # those that one set matches
    matched: tf.Tensor  # those that any does
    others: tf.Tensor

    def pooled(self) -> "Tally":
        """Returns the sums over the batch, as scalars."""
        return Tally(*tf.unstack(summed(tf.stack(self), 1)))


def terms(tallies: dict[str, Tally], weights: messages.DFine_Loss) -> dict[str, tf.Tensor]:
    """Returns the weighted terms, in the tallies' shape. Each tally's key starts its names."""
    named: dict[str, tf.Tensor] = {}
    # The ordinary queries' counts decide this balance for the denoising ones too.
    inside, outside = (tf.sqrt(count) for count in (tallies[""].matched, tallies[""].others))
    for prefix, tally in tallies.items():
        objects, matched, others = (tf.maximum(count, 1.0) for count in tally[-3:])
        distillation = (
            tally.matched_distillation / matched * inside
            + tally.other_distillation / others * outside
        ) / (inside + outside)
        own = {
            "classification": weights.classification_weight * tally.classification / objects,
            "localization": weights.l1_weight * tally.l1 / matched,
            "giou": weights.giou_weight * tally.giou / matched,
            "distribution": weights.distribution_weight * tally.distribution / matched,
            "distillation": weights.distillation_weight * distillation,
        }
        named |= {f"{prefix}{name}_loss": term for name, term in own.items()}
    return named


def assess(
    decoded: Decoded, truth: Instances, noisy: NoisyQueries | None, config: messages.DFine
) -> tuple[dict[str, Tally], tf.Tensor]:
    """Returns the tallies by prefix, and each image's label doubt. The true boxes are centred."""
    count, sets = config.num_queries, [decoded.guesses, *decoded.layers]
    slots = tf.size(noisy.groups) if noisy else 0
    # The denoising queries have no proposals. Zeros stand in, and `counts` leaves them out.
    first = [tf.pad(values, [[0, 0], [slots, 0], [0, 0]]) for values in decoded.proposals[:2]]
    logits, boxes = (tf.stack([first[n], *(one[n] for one in sets)]) for n in (0, 1))
    costs = _costs(logits[:, :, -count:], boxes[:, :, -count:], truth, config.matcher)
    own = objects_of(match(costs, truth.classes > 0), count)
    doubt = label_doubt(tf.sigmoid, decoded.layers[-1].logits[:, -count:], own[-1], truth.classes)
    shared, is_used = commonest(own), tf.ones([count])
    if noisy:
        own = tf.concat([tf.stack([noisy.matches] * (len(sets) + 1)), own], 2)
        shared = tf.concat([noisy.matches, shared], 1)
        is_used = tf.concat([_ones(noisy.is_used), is_used], 0)
    counts = tf.stack([tf.pad(tf.ones([count]), [[slots, 0]]), *[is_used] * len(sets)])[:, None]

    owned = _objects(truth, own)
    classification = _varifocal(logits, boxes, owned, config.loss)
    wanted, is_matched = _objects(truth, shared), _ones(shared >= 0)
    weights = wanted.weights * is_matched * counts
    iou, giou = iou_and_giou(edges(boxes), edges(wanted.boxes))
    iou = tf.stop_gradient(iou[_FIRST_LAYER:]) * weights[_FIRST_LAYER:]
    distribution, distillation = _of_edges(decoded, wanted.boxes, iou, is_matched)
    is_other = is_used - is_matched
    by_query = Tally(
        classification=summed(classification * counts, 0),
        l1=summed(summed(tf.abs(boxes - wanted.boxes), 3) * weights, 0),
        giou=summed((1 - giou) * weights, 0),
        distribution=distribution,
        matched_distillation=distillation * is_matched,
        other_distillation=distillation * is_other,
        objects=_ones((own[-1] >= 0) & (owned.weights[-1] > 0)),
        matched=is_matched * _ones(wanted.weights > 0),
        others=is_other,
    )
    whole = tf.stack(by_query)
    parts = {"": whole[..., -count:]} | ({DENOISING: whole[..., :-count]} if noisy else {})
    return {prefix: Tally(*tf.unstack(summed(part, 2))) for prefix, part in parts.items()}, doubt


def commonest(matches: tf.Tensor) -> tf.Tensor:
    """Turns [sets, batch, queries] into the object that most sets give a query, or the first such.

    A query that any set matches learns that box in every set, which the paper calls their union.
    """
    votes = tf.reduce_sum(
        tf.cast(tf.equal(matches[:, None], matches) & (matches >= 0), tf.int64), 0
    )
    most = tf.reduce_max(votes, 0)
    firsts = -tf.reduce_max(tf.where(tf.equal(votes, most), -matches, tf.int64.min), 0)
    return tf.where(most > 0, firsts, UNMATCHED)


def _costs(
    logits: tf.Tensor, boxes: tf.Tensor, truth: Instances, config: messages.DFine_Matcher
) -> tf.Tensor:
    """Returns the cost of each match, [sets, batch, objects, queries]."""
    logits, boxes = tf.stop_gradient(logits), tf.stop_gradient(boxes)[:, :, None]
    labels = tf.one_hot(tf.cast(truth.classes, tf.int64) - 1, logits.shape[3])
    scores = tf.sigmoid(tf.matmul(labels, logits, transpose_b=True))
    missed = config.alpha * (1 - scores) ** config.gamma * -tf.math.log(scores + 1e-8)
    spared = (1 - config.alpha) * scores**config.gamma * -tf.math.log(1 - scores + 1e-8)
    wanted = truth.boxes[:, :, None]
    pairs = zip(tf.unstack(boxes, axis=4), tf.unstack(wanted, axis=3), strict=True)
    l1 = tf.add_n([tf.abs(ours - theirs) for ours, theirs in pairs])
    _, giou = iou_and_giou(edges(boxes), edges(wanted))
    return config.class_cost * (missed - spared) + config.l1_cost * l1 - config.giou_cost * giou


def _objects(truth: Instances, matches: tf.Tensor) -> Instances:
    """Returns each query's object, for [..., batch, queries]. With none: class 0, and weight 1."""
    batch, rows = sides(truth.classes)
    places = tf.maximum(matches, 0) + numbers(batch)[:, None] * tf.cast(rows, tf.int64)
    found = truth.map(lambda column: tf.gather(tf.reshape(column, [-1, *column.shape[2:]]), places))
    return Instances(
        boxes=found.boxes,
        classes=tf.where(matches >= 0, found.classes, 0),
        weights=tf.where(matches >= 0, found.weights, 1.0),
    )


def _varifocal(
    logits: tf.Tensor, boxes: tf.Tensor, wanted: Instances, config: messages.DFine_Loss
) -> tf.Tensor:
    """Returns [sets, batch, queries]. A match's score learns its IoU (Zhang et al., 2021)."""
    labels = tf.one_hot(wanted.classes - 1, logits.shape[3])
    iou, _ = iou_and_giou(edges(tf.stop_gradient(boxes)), edges(wanted.boxes))
    targets = labels * iou[..., None]
    easing = config.alpha * tf.sigmoid(tf.stop_gradient(logits)) ** config.gamma
    losses = (tf.math.softplus(logits) - targets * logits) * (easing * (1 - labels) + targets)
    return summed(losses, 3) * wanted.weights


def _of_edges(
    decoded: Decoded, wanted: tf.Tensor, iou: tf.Tensor, is_matched: tf.Tensor
) -> tuple[tf.Tensor, tf.Tensor]:
    """Returns the two losses of the distributions, each [batch, queries], summed over the layers.

    In the first they learn the true edges, and in the second the last layer's distributions.
    `iou` is [layers, batch, queries], and 0 where there is no match.
    """
    logits = tf.stack([layer.edges for layer in decoded.layers])
    targets = decoded.bins.targets(tf.stop_gradient(decoded.guesses.boxes), wanted)
    entropy = -summed(tf.stop_gradient(targets) * tf.nn.log_softmax(logits), [3, 4])
    softened = tf.nn.log_softmax(logits / _TEMPERATURE)
    teacher = tf.stop_gradient(softened[-1])
    divergence = summed(tf.exp(teacher) * (teacher - softened[:-1]), [3, 4]) * _TEMPERATURE**2 / 4
    confidence = tf.sigmoid(tf.reduce_max(tf.stop_gradient(decoded.layers[-1].logits), 2))
    weights = iou[:-1] + confidence * (1 - is_matched)
    return summed(entropy * iou, 0), summed(divergence * weights, 0)


def _ones(is_true: tf.Tensor) -> tf.Tensor:
    return tf.cast(is_true, tf.float32)
