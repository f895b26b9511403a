"""What TensorBoard shows of an evaluation, under the OD API's tags where it has them."""

import contextlib
from collections.abc import Iterable
from pathlib import Path

import tensorflow as tf
from tensorboard.backend.event_processing.event_file_loader import LegacyEventFileLoader
from tensorboard.plugins.image import metadata as image_metadata
from tensorboard.plugins.pr_curve import metadata

from harness.evaluation.metrics.pascal import THRESHOLDS
from harness.evaluation.result import Evaluation
from harness.findings.finding import stop
from harness.images.drawing import Pixels
from harness.runtime.tf_logs import cause_of
from harness.text import printable


def write_evaluation(evaluation: Evaluation) -> None:
    """Writes to the default `tf.summary` writer, at its default step."""
    for tag, value in (evaluation.metrics | evaluation.per_class).items():
        if value is not None:
            tf.summary.scalar(tag, value)
    if evaluation.on_training_images:
        tf.summary.text("on_training_images", "This step's scores are on training images.")
    for number, picture in enumerate(evaluation.pictures):
        write_photograph(f"eval_side_by_side_{number}_0", picture)
    if evaluation.confusion is not None:
        tf.summary.image("confusion_matrix", evaluation.confusion[None])
    for tag, table in evaluation.curves.items():
        # A description is Markdown, so no class name goes into it.
        about = metadata.create_summary_metadata(tag, "At an IoU of 0.5.", THRESHOLDS)
        tf.summary.write(tag, tf.constant(table, tf.float32), metadata=about.SerializeToString())


def as_code(lines: Iterable[str]) -> str:
    """Indents the lines, so that Markdown leaves them as they are."""
    return "\n".join(f"    {printable(line.expandtabs())}" for line in lines)


def write_photograph(tag: str, picture: Pixels) -> None:
    """Writes a JPEG summary. `tf.summary.image` makes PNGs, which are far slower and larger."""
    height, width, _ = picture.shape
    encoded = tf.io.encode_jpeg(picture, quality=90, chroma_downsampling=False)
    about = image_metadata.create_summary_metadata(display_name=None, description=None)
    tf.summary.write(tag, tf.stack([str(width), str(height), encoded]), metadata=about)


class EvaluationEvents:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._readers: dict[Path, LegacyEventFileLoader] = {}
        self._steps: set[int] = set()

    def add(self, step: int, evaluation: Evaluation) -> None:
        """Does nothing if the step is there already."""
        self._catch_up()
        if step in self._steps:
            return
        # TensorBoard takes a step back for a restart, and drops the later points of that run.
        folder = self._folder / "earlier" if step < max(self._steps, default=0) else self._folder
        try:
            writer = tf.summary.create_file_writer(str(folder))
            with writer.as_default(step):
                write_evaluation(evaluation)
            writer.close()
        except tf.errors.OpError as error:
            message = f"cannot write TensorBoard's events: {cause_of(error)}"
            remedy = "fix: make room or grant access, or leave out --watch, which writes nothing"
            raise stop("file-unwritable", message, remedy, file=str(folder)) from None

    def _catch_up(self) -> None:
        for path in self._folder.rglob("*.tfevents.*"):
            with contextlib.suppress(tf.errors.OpError):  # A resumed run rewrites its files.
                if path not in self._readers:
                    self._readers[path] = LegacyEventFileLoader(str(path))
                for event in self._readers[path].Load():
                    if any("Boxes_Precision/" in value.tag for value in event.summary.value):
                        self._steps.add(event.step)
