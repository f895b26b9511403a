"""What TensorBoard shows, under the OD API's tags."""

import contextlib
import math
from collections.abc import Iterator, Sequence
from pathlib import Path

import tensorflow as tf
from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.plugins.hparams.summary_v2 import hparams

from harness.evaluation.summaries import as_code
from harness.findings.finding import Finding, GroupingRenderer, stop
from harness.images.drawing import Pixels, draw_boxes, tile
from harness.inputs.preprocess import Batch, Preprocessor
from harness.planning.job import Job
from harness.planning.summary import Hyperparameters
from harness.records.framing import frame, read_frames
from harness.runtime.tf_logs import cause_of
from harness.storage.files import replacing
from harness.training.progress import Pace, StepResult

_INPUT_PICTURES = 4


class Summaries:
    def __init__(self, folder: Path, job: Job, steps_done: int) -> None:
        self._folder, self._job = folder, job
        self._writers: dict[str, tf.summary.SummaryWriter] = {}
        self._findings_shown = 0
        for name in ("train", "eval"):
            drop_steps(folder / name, steps_done + 1)

    def add_start(self, step: int, settings: Hyperparameters) -> None:
        with self.writing("train", step):
            tf.summary.text("pipeline_config", as_code(self._job.source.text.splitlines()))
        # HParams pairs a folder's settings with the metrics in the folders below it.
        for stale in self._folder.glob("events.out.tfevents.*.hparams"):
            stale.unlink()
        with self.writing("", 0, suffix=".hparams"):
            hparams(settings, trial_id=self._folder.resolve().name)

    def add_step(self, step: int, scalars: dict[str, float]) -> None:
        with self.writing("train", step):
            for tag, value in scalars.items():
                if math.isfinite(value):  # Some are not, in a step that makes no update.
                    tf.summary.scalar(tag, value)

    def add_inputs(self, step: int, batches: Sequence[Batch]) -> None:
        rows = [(batch, row) for batch in batches for row in range(len(batch.images))]
        pictures = [input_picture(self._job, *row) for row in rows[:_INPUT_PICTURES]]
        with self.writing("train", step):
            tf.summary.image("train_input_images", tile(pictures, min(2, len(pictures)))[None])

    def add_findings(self, step: int, all_so_far: Sequence[Finding]) -> None:
        """Writes all findings each time, because TensorBoard keeps only a few steps of a tag."""
        if len(all_so_far) > self._findings_shown:
            self._findings_shown = len(all_so_far)
            with self.writing("train", step):
                lines = GroupingRenderer("findings.jsonl").lines(all_so_far)
                tf.summary.text("findings", as_code(lines))

    def close(self, *names: str) -> None:
        """Closes these writers, or else all. One that is used again starts a new file."""
        for name in names or list(self._writers):
            with contextlib.suppress(tf.errors.OpError):  # `writing` has flushed, or said why not.
                self._writers.pop(name).close()

    @contextlib.contextmanager
    def writing(self, name: str, step: int, suffix: str | None = None) -> Iterator[None]:
        folder = str(self._folder / name)
        try:
            if name not in self._writers:
                self._writers[name] = tf.summary.create_file_writer(folder, filename_suffix=suffix)
            with self._writers[name].as_default(step):  # Leaving it flushes the writer.
                yield
        except tf.errors.OpError as error:
            message = f"cannot write TensorBoard's events: {cause_of(error)}"
            remedy = "fix: make room or grant access, then run the same command to go on"
            raise stop("file-unwritable", message, remedy, file=folder, step=step) from None


def step_scalars(result: StepResult, pace: Pace, blanks: dict[str, float]) -> dict[str, float]:
    return {
        **{f"Loss/{name}": loss for name, loss in result.losses.items()},
        "learning_rate": result.learning_rate,
        "gradient_norm": result.gradient_norm,
        "steps_per_sec": pace.steps_per_second,
        "Throughput/images_per_sec": pace.images_per_second,
        "Throughput/input_wait_share": pace.input_wait_fraction,
        **{f"Input/{name}_share": value for name, value in blanks.items()},
    }


def input_picture(job: Job, batch: Batch, row: int) -> Pixels:
    """Returns an image as the model gets it, augmentation and padding included."""
    pixels = Preprocessor.for_config(job.config).to_pixels(batch.images[row].numpy())
    return draw_boxes(pixels, batch.instances.numpy()[row].unpadded(), job.class_names)


def drop_steps(folder: Path, first: int) -> None:
    """Takes the steps from `first` on, which will be run again, out of the event files.

    An event that a kill cut short goes too.
    """
    for path in folder.glob("events.out.tfevents.*"):
        with open(path, "rb") as file:
            is_kept = [
                not found.fault and _is_before(Event.FromString(found.payload), first)
                for found in read_frames(file)
            ]
            if all(is_kept):
                continue
            with replacing(path) as target:
                for found, keep in zip(read_frames(file), is_kept, strict=False):
                    target.write(frame(found.payload) if keep else b"")


def _is_before(event: Event, step: int) -> bool:
    return bool(event.step < step or not event.HasField("summary"))
