"""Calls the user's own function from inside the pipeline."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import tensorflow as tf

from harness.findings.finding import HarnessError
from harness.inputs.decoding import Origins
from harness.inputs.transforms import Example
from harness.planning.own_augment import OwnAugment, seed_at
from harness.structures import Instances


class OwnStage:
    def __init__(self, augment: OwnAugment, seed: int, *, keeps_size: bool) -> None:
        """Makes the stage. With `keeps_size`, only images of their stored size share a batch."""
        self._augment, self._seed, self._keeps_size = augment, seed, keeps_size
        self._failures: dict[tuple[int, int], HarnessError] = {}  # by record and position

    def __call__(
        self, image: tf.Tensor, instances: Instances, record_id: tf.Tensor, position: tf.Tensor
    ) -> tuple[Example, Callable[[tf.Tensor], tf.Tensor]]:
        """Takes decoded masks. Returns an example that numbers them, and a mask by its number."""
        given = [image, *instances.columns().values()]
        names = list(instances.columns())

        def call(record: Any, place: Any, pixels: Any, *columns: Any) -> list[Any]:
            objects = Instances(**dict(zip(names, columns, strict=True)))
            seed = seed_at(self._seed, int(place))
            try:
                pixels, objects = self._augment(
                    int(record), pixels, objects, seed, keeps_size=self._keeps_size
                )
            except HarnessError as error:  # TensorFlow passes on only its text.
                self._failures[int(record), int(place)] = error
                raise
            return [pixels, *objects.columns().values()]

        results = tf.numpy_function(call, [record_id, position, *given], [t.dtype for t in given])
        pixels, *columns = results
        pixels.set_shape([None, None, 3])
        for column, before in zip(columns, given[1:], strict=True):
            column.set_shape([None, *before.shape[1:]])
        example = Example(pixels, Instances(**dict(zip(names, columns, strict=True))))
        masks = example.instances.masks
        if masks is not None:
            numbered = replace(example.instances, masks=tf.range(tf.shape(masks)[0]) + 1)
            example = Example(pixels, numbered, Origins.whole(example.size))
        return example, lambda number: masks[number - 1]

    def require_no_failure(self, record_ids: Sequence[int], first_position: int) -> None:
        """Stops if the function has failed in this batch, even if a second call has passed."""
        for position, record_id in enumerate(record_ids, first_position):
            if error := self._failures.pop((record_id, position), None):
                raise error
