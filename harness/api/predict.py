"""harness predict. From Python, `harness.load` does this job, so only the command calls it."""

import contextlib
import itertools
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from harness.api import arguments
from harness.api.arguments import PathLike
from harness.findings.finding import Finding, HarnessError
from harness.findings.reporter import FindingLog, Reporter
from harness.images.photos import find_photos, is_video, read_photo
from harness.inference import results, videos
from harness.inference.loading import as_number, find_export, not_an_export
from harness.inference.predictor import BEST, MIN_SCORE, MinScore, Prediction, Predictor
from harness.runs import input_paths
from harness.runtime import signals
from harness.text import plural, table


def predict(
    images: Sequence[PathLike],
    *,
    model: PathLike,
    out: PathLike | None = None,
    min_score: MinScore = MIN_SCORE,
    label_map: PathLike | None = None,
    overwrite: bool = False,
    gpus: int | None = None,
    on_json: Callable[[str], object] | None = None,
    reporter: Reporter,
) -> list[Finding]:
    """Runs a model on each input. One that fails becomes a finding, and the rest are done.

    `on_json` is given the JSON in pieces, as they come.
    """
    paths, model = arguments.paths("images", images), arguments.path("model", model)
    out = arguments.optional_path("out", out)
    label_map = arguments.optional_path("label_map", label_map)
    overwrite, use_gpu = arguments.switch("overwrite", overwrite), arguments.gpus(gpus) != 0
    if min_score != BEST:
        min_score = arguments.fraction("min_score", min_score, other=BEST)
    log = FindingLog(reporter, "--format json")
    if not (stored := find_export(model, label_map, log)):
        raise not_an_export(model)
    lowest = as_number(min_score, stored.threshold, model)
    if lowest != min_score:
        reporter.info(f"--min_score best is {lowest:g} for this model.")
    photos, pictures = find_photos(paths, log.report), []
    photos.sort(key=lambda photo: is_video(photo.path))  # as the JSON lists them
    has_videos = bool(photos) and is_video(photos[-1].path)
    if has_videos:
        videos.require_pyav(photos[-1].path)
    if out and photos:
        found, photos = len(photos), results.without_earlier_pictures(photos, paths, out)
        others = [*input_paths.of_model(stored.path), *filter(None, [label_map])]
        pictures = results.plan_pictures(photos, out, others, overwrite=overwrite)
        if earlier := found - len(photos):
            reporter.info(f"Left out {plural(earlier, 'picture')} that the last call drew.")
    done, failed = results.Results(out and out / results.RESULTS, on_json), 0
    if photos:
        job = _Job(stored.load(use_gpu=use_gpu), lowest, done, log)
        try:
            for photo, picture in itertools.zip_longest(photos, pictures):
                run = _on_video if is_video(photo.path) else _on_image
                try:
                    run(photo.path, picture, job)
                except HarnessError as error:
                    log.report(error.findings)
                    failed += 1
        except BaseException:
            with contextlib.suppress(OSError):  # It must not hide why the call stopped.
                _finish(done, [*log.new, results.UNFINISHED], out, reporter)
            raise
    _finish(done, log.new, out, reporter)
    if failed:
        inputs = plural(len(photos), "file" if has_videos else "image")
        reporter.info(f"{failed:,} of {inputs} failed; --format json lists them all.")
    return log.new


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

    def on_frame(
        self, frame: videos.VideoFrame, first: videos.VideoFrame, path: Path
    ) -> Prediction:
        """Detects at the frame's own size, and gives boxes at the first frame's size."""
        predictor = replace(self.predictor, detect=lambda _: self.predictor.detect(frame.pixels))
        return predictor(frame.at_size_of(first), self.min_score, path)


def _on_image(path: Path, picture: Path | None, job: _Job) -> None:
    prediction = job.predictor(read_photo(path, job.log.report), job.min_score, path)
    with signals.held_back(unless_repeated=True):  # A picture is never left without its numbers.
        if picture:
            results.write_picture(prediction, picture)
        job.done.add_image(prediction, picture)
    job.log.reporter.result(*prediction.lines())


def _on_video(path: Path, drawn: Path | None, job: _Job) -> None:
    """Predicts each frame. After damage or an interrupt, the frames so far are kept."""
    frames_with, most, count, broken, write = Counter[str](), Counter[str](), 0, None, None
    with contextlib.ExitStack() as stack:
        video = stack.enter_context(videos.reading(path))
        first = next(frames := iter(video))
        advance = stack.enter_context(job.log.reporter.progress(path.name, video.length))
        try:
            for frame in itertools.chain([first], frames):
                prediction = job.on_frame(frame, first, path)
                with signals.held_back(unless_repeated=True):
                    if drawn:
                        write = write or stack.enter_context(videos.writing(drawn, video, first))
                        write(frame._replace(pixels=np.asarray(prediction.draw())))
                    job.done.add_frame(frame, prediction, drawn)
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
