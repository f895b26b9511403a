"""What TensorBoard shows of an evaluation, under the OD API's tags where it has them."""

import tensorflow as tf
from tensorboard.plugins.image import metadata as image_metadata
from tensorboard.plugins.pr_curve import metadata

from harness.evaluation.curves import THRESHOLDS
from harness.evaluation.evaluator import Evaluation
from harness.evaluation.pictures import Pixels


def write_evaluation(evaluation: Evaluation) -> None:
    """Writes to the default `tf.summary` writer, at its default step."""
    for tag, value in (evaluation.metrics | evaluation.per_class).items():
        if value is not None:
            tf.summary.scalar(tag, value)
    for number, picture in enumerate(evaluation.pictures):
        write_photograph(f"eval_side_by_side_{number}_0", picture)
    if evaluation.confusion is not None:
        tf.summary.image("confusion_matrix", evaluation.confusion[None])
    for tag, table in evaluation.curves.items():
        # A description is Markdown, so no class name goes into it.
        about = metadata.create_summary_metadata(tag, "At an IoU of 0.5.", THRESHOLDS)
        tf.summary.write(tag, tf.constant(table, tf.float32), metadata=about.SerializeToString())


def write_photograph(tag: str, picture: Pixels) -> None:
    """As a JPEG. `tf.summary.image` makes PNGs, which take far longer and far more room."""
    height, width, _ = picture.shape
    encoded = tf.io.encode_jpeg(picture, quality=90, chroma_downsampling=False)
    about = image_metadata.create_summary_metadata(display_name=None, description=None)
    tf.summary.write(tag, tf.stack([str(width), str(height), encoded]), metadata=about)
