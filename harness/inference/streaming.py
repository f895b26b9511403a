"""Running a model on many images in order, while threads read the next few."""

import collections
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple, TypeVar

from harness.findings.finding import Finding, HarnessError, ReportFindings
from harness.images.drawing import Pixels
from harness.images.photos import read_photo
from harness.inference.predictor import Prediction, Predictor
from harness.inference.videos import Video, VideoFrame

BATCH_SIZE = 8
_MOST_THREADS = 4
_MOST_TILED = 2  # images at a time

_Item = TypeVar("_Item")
_Result = TypeVar("_Result")


class Input(NamedTuple):
    """One image: a file that is still to be read, or pixels."""

    file: Path | None
    pixels: Pixels | None = None
    frame: VideoFrame | None = None  # Its own pixels may have another size than the video's.


def batch_size_for(count: int) -> int:
    """Returns the default for this many inputs, or for 0 if unknown. One alone gets every core."""
    return min(count or BATCH_SIZE, BATCH_SIZE)


def frames_of(video: Video, path: Path) -> Iterator[Input]:
    """Yields each frame, with `pixels` at the first frame's size."""
    first = None
    for frame in video:
        first = first or frame
        yield Input(path, frame.at_size_of(first), frame)


def predictions(
    predictor: Predictor,
    inputs: Iterable[Input],
    min_score: float,
    report: ReportFindings,
    batch_size: int = BATCH_SIZE,
) -> Iterator[Prediction | HarnessError]:
    """Yields each input's detections, or why it has none. It holds at most `batch_size` inputs.

    The model runs in the threads too, if its runtime gains by that.
    """
    import loky  # Its count follows a container's limit.

    cores = int(loky.cpu_count())
    if predictor.tiling:  # The images are large, and one keeps every core busy.
        batch_size = min(batch_size, _MOST_TILED)
    threads = min(cores, batch_size, _MOST_THREADS)
    parallel = predictor.for_threads(threads, cores)

    def predict(model: Predictor, each: Input) -> Prediction | HarnessError:
        assert each.pixels is not None
        try:
            return model(each.pixels, min_score, each.file, each.frame)
        except HarnessError as error:
            return error

    def prepare(each: Input) -> tuple[Input | Prediction | HarnessError, list[Finding]]:
        findings: list[Finding] = []
        if each.pixels is None:
            assert each.file
            try:
                each = each._replace(pixels=read_photo(each.file, findings.extend))
            except HarnessError as error:
                return error, findings
        return predict(parallel, each) if parallel else each, findings

    for outcome, findings in _ahead(prepare, inputs, batch_size, threads):
        if findings:
            report(findings)
        yield predict(predictor, outcome) if isinstance(outcome, Input) else outcome


def _ahead(
    work: Callable[[_Item], _Result], items: Iterable[_Item], most: int, threads: int
) -> Iterator[_Result]:
    """Maps in threads, and in order. If `items` raises, the results before that come first."""
    pool, pending = ThreadPoolExecutor(threads), collections.deque[Future[_Result]]()
    started, broken = (pool.submit(work, item) for item in items), None
    try:
        while True:
            try:
                pending.append(next(started))
            except StopIteration:
                break
            except Exception as error:
                broken = error
                break
            if len(pending) == most:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        pool.shutdown(wait=False, cancel_futures=True)
    if broken:
        raise broken
