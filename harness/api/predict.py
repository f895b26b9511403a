"""harness predict. From Python, `harness.load` does this job, so only the command calls it."""

import contextlib
import itertools
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from harness.api import arguments
from harness.api.arguments import ImageSize, PathLike
from harness.api.load import checked_min_score
from harness.findings.finding import Finding, HarnessError, WrongCall
from harness.findings.reporter import FindingLog, Reporter
from harness.images.photos import find_photos, is_video
from harness.inference import results, streaming, videos
from harness.inference.loading import find_stored
from harness.inference.manifest import TILES
from harness.inference.predictor import MinScore, Prediction, Predictor
from harness.inference.streaming import Input
from harness.runtime import signals
from harness.text import plural, table


def predict(
    images: Sequence[PathLike],
    *,
    model: PathLike,
    out: PathLike | None = None,
    to: str | None = None,
    min_score: MinScore | None = None,
    label_map: PathLike | None = None,
    tile: ImageSize = None,
    tile_overlap: float | None = None,
    overwrite: bool = False,
    gpus: int | None = None,
    on_json: Callable[[str], object] | None = None,
    reporter: Reporter,
) -> list[Finding]:
    """Runs a model on each input. One that fails becomes a finding, and the rest are done.

    `out` gets pictures, or annotations in the format `to`. `on_json` is given the JSON in pieces.
    """
    paths, model = arguments.paths("images", images), arguments.model("model", model)
    out = arguments.optional_path("out", out)
    label_map = arguments.optional_path("label_map", label_map)
    overwrite, use_gpu = arguments.switch("overwrite", overwrite), arguments.gpus(gpus) != 0
    min_score, tiles = checked_min_score(min_score), arguments.tiles(tile, tile_overlap)
    if to is not None:
        _check_to(to, out, paths)
    log = FindingLog(reporter, "--format json")
    stored = find_stored(model, label_map, log, use_gpu=use_gpu).with_tiles(*tiles)
    lowest = stored.min_score(min_score)
    photos, pictures = find_photos(paths, log.report), []
    photos.sort(key=lambda photo: is_video(photo.path))  # as the JSON lists them
    has_videos = bool(photos) and is_video(photos[-1].path)
    if has_videos:
        videos.require_pyav(photos[-1].path)
    others, drawn_in = [*stored.files, *filter(None, [label_map])], None if to else out
    if drawn_in and photos:
        found, photos = len(photos), results.without_earlier_pictures(photos, paths, drawn_in)
        pictures = results.plan_pictures(photos, drawn_in, others, overwrite=overwrite)
        if earlier := found - len(photos):
            reporter.info(f"Left out {plural(earlier, 'picture')} that the last call drew.")
    files, failed = [photo.path for photo in photos], 0
    settings: dict[str, Any] = {"model": str(stored.path), "min_score": lowest}
    settings |= {TILES: vars(stored.tiling)} if stored.tiling else {}
    done = results.Results(drawn_in and drawn_in / results.RESULTS, on_json, settings)
    job = None
    try:
        with contextlib.ExitStack() as stack:
            annotate = None
            if to and out:
                from harness.inference import prelabels  # The formats are slow to import.

                writing = prelabels.writing(out, to, stored, others + files, log, overwrite)
                annotate = stack.enter_context(writing)
            if files:
                if lowest != min_score:
                    reporter.info(f"Running {stored.path}, and {stored.about_min_score()}.")
                if stored.tiling:
                    reporter.info(f"Each image is cut into {stored.tiling}.")
                job = _Job(stored.load(), lowest, done, log, annotate)
                failed = _on_each(files, pictures, job)
    except BaseException:
        if job:
            with contextlib.suppress(OSError):  # It must not hide why the call stopped.
                _finish(done, [*log.new, results.UNFINISHED], drawn_in, reporter)
        raise
    _finish(done, log.new, drawn_in, reporter)
    if failed:
        inputs = plural(len(files), "file" if has_videos else "image")
        reporter.info(f"{failed:,} of {inputs} failed; --format json lists them all.")
    return log.new


def _check_to(to: str, out: Path | None, paths: list[Path]) -> None:
    from harness.annotations.formats import WRITERS

    arguments.choice("to", to, WRITERS)
    if not out:
        raise WrongCall("--to needs --out, the folder for the images and their annotations")
    if video := next((path for path in paths if is_video(path) and not path.is_dir()), None):
        raise WrongCall(
            f"--to takes images, and {video} is a video; save the frames to label as images"
        )


def _finish(
    done: results.Results, findings: list[Finding], out: Path | None, reporter: Reporter
) -> None:
    done.close(findings)
    drawn = [plural(n, kind) for n, kind in ((done.images, "picture"), (done.videos, "video")) if n]
    if out and drawn:
        reporter.info(f"Wrote {', '.join(drawn)} and {results.RESULTS} to {out}")
    elif out:
        reporter.info(f"No input was done, so nothing was written to {out}")


@dataclass(frozen=True)
class _Job:
    predictor: Predictor
    min_score: float
    done: results.Results
    log: FindingLog
    annotate: Callable[[Prediction], None] | None

    def predictions(
        self, inputs: Iterable[Input], count: int
    ) -> Iterator[Prediction | HarnessError]:
        """Runs the model. `count` is the number of inputs, or 0 if that is not known."""
        batch_size = streaming.batch_size_for(count)
        return streaming.predictions(
            self.predictor, inputs, self.min_score, self.log.report, batch_size
        )


def _on_each(paths: list[Path], pictures: list[Path], job: _Job) -> int:
    """Does the images, and then the videos. Returns how many failed."""
    images = [Input(path) for path in paths if not is_video(path)]
    outcomes, failed = job.predictions(images, len(images)), 0
    for path, picture in itertools.zip_longest(paths, pictures):
        try:
            if is_video(path):
                _on_video(path, picture, job)
            else:
                _on_image(_succeeded(next(outcomes)), picture, job)
        except HarnessError as error:
            job.log.report(error.findings)
            failed += 1
    return failed


def _succeeded(outcome: Prediction | HarnessError) -> Prediction:
    if isinstance(outcome, HarnessError):
        raise outcome
    return outcome


def _on_image(prediction: Prediction, picture: Path | None, job: _Job) -> None:
    with signals.held_back(unless_repeated=True):  # A picture is never left without its numbers.
        if picture:
            results.write_picture(prediction, picture)
        if job.annotate:
            job.annotate(prediction)
        job.done.add_image(prediction, picture)
    job.log.reporter.result(*prediction.lines())


def _on_video(path: Path, drawn: Path | None, job: _Job) -> None:
    """Predicts each frame. After damage or an interrupt, the frames so far are kept."""
    frames_with, most, count, broken, write = Counter[str](), Counter[str](), 0, None, None
    with contextlib.ExitStack() as stack:
        video = stack.enter_context(videos.reading(path))
        first = next(frames := streaming.frames_of(video, path))
        advance = stack.enter_context(job.log.reporter.progress(path.name, video.length))
        try:
            for prediction in map(_succeeded, job.predictions(itertools.chain([first], frames), 0)):
                with signals.held_back(unless_repeated=True):
                    if drawn:
                        size = prediction.height, prediction.width
                        write = write or stack.enter_context(videos.writing(drawn, video, size))
                        write(np.asarray(prediction.draw()), prediction.seconds or 0.0)
                    job.done.add_frame(prediction, drawn)
                frames_with.update(set(prediction.names))
                most |= Counter(prediction.names)
                count += 1
                advance(1)
        except (HarnessError, signals.Interrupted) as error:
            broken = error
    rows = [
        (name, f"in {plural(frames_with[name], 'frame')}, up to {n:,} at once")
        for name, n in most.most_common()
    ]
    job.log.reporter.result(
        f"{path}: {plural(count, 'frame')}{'' if most else ', with no detection'}",
        *table(rows, left=2, indent="  "),
    )
    if broken:
        raise broken
