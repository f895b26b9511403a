"""Giving each object a query of its own, at the least total cost, inside the graph.

This is the shortest augmenting path method (Jonker and Volgenant, 1987). Each object first takes
its cheapest query, if no other has. The rest then search, in all problems at once. One loop serves
them all: in each of its steps, a problem either searches on, or follows its path back.
"""

import math
from typing import NamedTuple

import tensorflow as tf

UNMATCHED = -1


class _Search(NamedTuple):
    """The state of every problem. Indices are int64, as TensorFlow does int32 on the host."""

    assigned: tf.Tensor  # [problems, objects]: each one's query
    prices: tf.Tensor  # [problems, queries]: the dual variables
    reached: tf.Tensor  # [problems]: the taken query that the search is at, or none at its start
    distances: tf.Tensor  # [problems, queries]
    parents: tf.Tensor  # [problems, queries]: the object from which each is nearest
    visited: tf.Tensor  # [problems, queries]
    freed: tf.Tensor  # [problems]: on the way back, the query that its parent takes next


def match(costs: tf.Tensor, is_real: tf.Tensor) -> tf.Tensor:
    """Returns [..., objects]: each object's query, for costs of [..., objects, queries].

    `is_real` broadcasts to [..., objects]. Padding is UNMATCHED, and so are the objects that come
    after as many as there are queries. A cost that is not finite counts as 0, so the loop ends.
    """
    shape = tf.shape(costs)
    objects, queries = costs.shape[-2] or shape[-2], costs.shape[-1] or shape[-1]
    flat = tf.cast(tf.reshape(tf.stop_gradient(costs), [-1, objects, queries]), tf.float64)
    flat = tf.where(tf.math.is_finite(flat), flat, tf.zeros([], tf.float64))
    is_real = tf.reshape(tf.cast(is_real, tf.float32) + tf.zeros(shape[:-1]), [-1, objects])
    is_real = (is_real > 0) & (tf.cumsum(is_real, 1) <= tf.cast(queries, tf.float32))

    def is_unfinished(search: _Search) -> tf.Tensor:
        return tf.reduce_any(is_real & (search.assigned < 0))

    def keeping_shapes(search: _Search) -> _Search:
        after = _step(search, flat, is_real)
        for new, old in zip(after, search, strict=True):
            new.set_shape(old.shape)  # `ensure_shape` would copy a mask to the host.
        return after

    def go_on(search: _Search) -> list[_Search]:
        # A GPU stops to read a loop's condition, and not to count. So steps come in counted runs.
        steps = tf.while_loop(
            lambda count, _: count < objects,
            lambda count, state: (count + 1, keeping_shapes(state)),
            (0, search),
        )
        return [steps[1]]

    [search] = tf.while_loop(is_unfinished, go_on, [_start(flat, is_real)])
    matches = tf.reshape(search.assigned, shape[:-1])
    return tf.stop_gradient(tf.ensure_shape(matches, costs.shape[:-1]))


def objects_of(matches: tf.Tensor, queries: int) -> tf.Tensor:
    """Turns each object's query, [..., objects], into each query's object, [..., queries]."""
    claims = tf.one_hot(matches, queries)
    return tf.where(tf.reduce_max(claims, -2) > 0, tf.argmax(claims, -2), UNMATCHED)


def _start(costs: tf.Tensor, is_real: tf.Tensor) -> _Search:
    cheapest = tf.where(is_real, tf.argmin(costs, 2), UNMATCHED)
    claims = tf.one_hot(cheapest, tf.shape(costs)[2])
    is_first = tf.reduce_sum(claims * tf.cumsum(claims, 1, exclusive=True), 2) < 1
    assigned, zeros = tf.where(is_first, cheapest, UNMATCHED), tf.zeros_like(costs[:, 0])
    nowhere = tf.zeros_like(assigned[:, 0]) + UNMATCHED
    return _Search(
        assigned=assigned,
        prices=zeros,
        reached=nowhere,
        distances=zeros + math.inf,
        parents=tf.cast(zeros, tf.int64),
        visited=tf.cast(zeros, tf.bool),
        freed=nowhere,
    )


def _step(search: _Search, costs: tf.Tensor, is_real: tf.Tensor) -> _Search:
    """Takes one step of Dijkstra's search. From a free query, it goes back along the path."""
    zero, far = (tf.constant(value, tf.float64) for value in (0.0, math.inf))

    def marking(index: tf.Tensor, like: tf.Tensor) -> tf.Tensor:
        return tf.one_hot(index, tf.shape(like)[1]) > 0

    # It goes on from the owner of the query that it has reached, or starts at a waiting object.
    owners = is_real & tf.equal(search.assigned, search.reached[:, None])
    is_active = tf.reduce_any(owners, 1, keepdims=True) & (search.freed[:, None] < 0)
    row = tf.argmax(tf.cast(owners, tf.float32), 1)
    reduced = tf.gather(costs, row, batch_dims=1) - search.prices
    so_far = tf.where(marking(search.reached, reduced), search.distances - reduced, zero)
    through = reduced + tf.reduce_sum(so_far, 1, keepdims=True)
    is_nearer = (through < search.distances) & ~search.visited & is_active
    distances = tf.where(is_nearer, through, search.distances)
    parents = tf.where(is_nearer, row[:, None], search.parents)

    unvisited = tf.where(search.visited, far, distances)
    nearest, least = tf.argmin(unvisited, 1), tf.reduce_min(unvisited, 1, keepdims=True)
    is_taken = tf.reduce_any(tf.equal(search.assigned, nearest[:, None]), 1, keepdims=True)
    is_found, goes_on = is_active & ~is_taken, is_active & is_taken

    # Each object on the path takes the freed query, and frees its own. The first one had none.
    freed = tf.where(is_found[:, 0], nearest, search.freed)
    parent = tf.gather(parents, tf.maximum(freed, 0), batch_dims=1)
    moves = marking(parent, is_real) & (freed[:, None] >= 0)
    return _Search(
        assigned=tf.where(moves, freed[:, None], search.assigned),
        prices=search.prices - tf.where(is_found & search.visited, least - distances, zero),
        reached=tf.where(goes_on[:, 0], nearest, UNMATCHED),
        distances=tf.where(goes_on, distances, far),
        parents=parents,
        visited=goes_on & (search.visited | marking(nearest, reduced)),
        freed=tf.reduce_max(tf.where(moves, search.assigned, UNMATCHED), 1),
    )
