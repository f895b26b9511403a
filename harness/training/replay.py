"""Making a past step's batch again, through the code that made it the first time."""

import math
from collections.abc import Callable
from pathlib import Path

from PIL import Image

from harness.drawing.pictures import Pixels, captioned, tile
from harness.findings.log import FindingLog
from harness.inputs.skips import Skips
from harness.planning.job import Job
from harness.runs.history import Moment
from harness.runtime.devices import Devices
from harness.runtime.tf_devices import use_devices
from harness.storage.files import replacing
from harness.training.feed import Feed, StepInput
from harness.training.summaries import input_picture


def batches_at(job: Job, moment: Moment) -> StepInput:
    assert job.train_data is not None
    skips, then = Skips(job.train_data, FindingLog()), moment.progress  # The run has named them.
    feed = Feed(job, Devices(moment.replicas, on_gpu=False), then, skips)
    with skips.on_trial() as leave_out:
        leave_out(moment.skipped)
        return feed.load(then.step, then.examples)


def replay(
    job: Job, moment: Moment, sheet: Path, require_room: Callable[[list[Path]], None]
) -> list[tuple[int, Path]]:
    """Draws each slot beside `sheet`, and all of them in it. Returns their records and pictures."""
    assert job.train_data is not None
    use_devices(gpus=0)
    inputs, tiles = batches_at(job, moment), []
    drawn = [(n, sheet.with_name(f"{k:03}.png")) for k, n in enumerate(inputs.record_ids.tolist())]
    require_room([path for _, path in drawn])
    sheet.parent.mkdir(parents=True, exist_ok=True)
    rows = ((batch, row) for batch in inputs.batches for row in range(len(batch.images)))
    for (record_id, path), row in zip(drawn, rows, strict=True):
        _save(picture := input_picture(job, *row), path)
        file, number = job.train_data.locate(record_id)
        tiles.append(captioned(picture, f"{path.stem}: {file.index.filename(number)}"))
    _save(tile(tiles, math.ceil(math.sqrt(len(tiles)))), sheet)
    return drawn


def _save(picture: Pixels, path: Path) -> None:
    with replacing(path) as file:
        Image.fromarray(picture).save(file, "PNG")
