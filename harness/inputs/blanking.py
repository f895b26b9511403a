"""Finding the stage of loading at which an example loses its picture, or all of its boxes."""

from collections.abc import Callable, Sequence

import tensorflow as tf

from harness.inputs.decoding import Window
from harness.inputs.transforms import Example

NO_STAGE = -1
_SAMPLE_STRIDE = 32


def blanking_stages(stages: Sequence[Example], stored: Callable[[], tf.Tensor]) -> tf.Tensor:
    """Returns [2]: the first stage that leaves a flat image, and the first that leaves no box.

    Most examples pass a look at a few pixels. Only the others are decoded again, by `stored`, and
    gone through stage by stage.
    """
    last, had_boxes = stages[-1], _has_boxes(stages[0])
    decoded = next(stage for stage in stages if not isinstance(stage.image, Window))
    samples = (stage.image[::_SAMPLE_STRIDE, ::_SAMPLE_STRIDE] for stage in (decoded, last))
    looks_flat = tf.logical_or(*map(_is_flat, samples))

    def flattened_by() -> tf.Tensor:
        whole = stored()
        images = (s.image.of(whole) if isinstance(s.image, Window) else s.image for s in stages[1:])
        flat = tf.stack([_is_flat(image) for image in (whole, *images)])
        return tf.where(flat[0] | flat[-1], tf.argmax(flat, output_type=tf.int32), NO_STAGE)

    def emptied_by() -> tf.Tensor:
        return tf.argmax([~_has_boxes(stage) for stage in stages], output_type=tf.int32)

    return tf.stack(
        [
            tf.cond(looks_flat, flattened_by, lambda: NO_STAGE),
            tf.cond(had_boxes & ~_has_boxes(last), emptied_by, lambda: NO_STAGE),
        ]
    )


def _is_flat(image: tf.Tensor) -> tf.Tensor:
    return tf.reduce_all(tf.equal(image, image[:1, :1]))


def _has_boxes(example: Example) -> tf.Tensor:
    corners, far_corners = tf.split(example.instances.boxes, 2, 1)
    return tf.reduce_any(tf.reduce_all(far_corners > corners, 1))
