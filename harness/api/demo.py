"""Training on a small data set that is drawn on the spot."""

import shlex
from collections.abc import Sequence
from pathlib import Path

from PIL import Image

from harness.api.train import TrainResult, train
from harness.drawing.pictures import tile
from harness.findings.reporter import Reporter
from harness.storage.files import replacing
from harness.tools.demo.data import write_data


def demo(
    model_dir: Path, *, gpus: int | None, overrides: Sequence[str], reporter: Reporter
) -> tuple[TrainResult, Path | None]:
    """The run, and the picture of its detections if it was evaluated."""
    config = write_data(model_dir / "data")
    words = [f"--pipeline={config}", f"--model_dir={model_dir}"]
    words += [] if gpus is None else [f"--gpus={gpus}"]
    words += [f"--set={override}" for override in overrides]
    reporter.info(
        "The demo draws shapes, spoils a few of the records, and leaves a mistake in the config.",
        f"Then it runs: {shlex.join(['train', *words])}",
        "",
    )
    result = train(config, model_dir=model_dir, gpus=gpus, set=overrides, reporter=reporter)
    if not (result.evaluation and result.evaluation.pictures):
        return result, None
    sheet = model_dir / "detections.png"
    with replacing(sheet) as file:
        Image.fromarray(tile(result.evaluation.pictures, columns=2)).save(file, "PNG")
    return result, sheet
