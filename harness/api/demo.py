"""Training on a small data set that is drawn on the spot."""

import shlex
from pathlib import Path

from PIL import Image

from harness.api import arguments
from harness.api.arguments import Overrides, PathLike
from harness.api.train import TrainResult, train
from harness.findings.finding import stop
from harness.findings.reporter import Reporter
from harness.images.drawing import tile
from harness.runs.checkpoints import checkpoints_in
from harness.storage.files import replacing, require_free
from harness.tools.demo.data import CONFIG, write_data

DEFAULT_FOLDER = Path("runs", "demo")


def demo(
    model_dir: PathLike = DEFAULT_FOLDER,
    *,
    gpus: int | None = None,
    set: Overrides = None,
    overwrite: bool = False,
    reporter: Reporter,
) -> tuple[TrainResult, Path | None]:
    """Returns the run, and the picture of its detections if it was evaluated."""
    model_dir = arguments.path("model_dir", model_dir)
    gpus, overrides = arguments.gpus(gpus), arguments.overrides(set)
    data, sheet = model_dir / "data", model_dir / "detections.png"
    if checkpoints_in(model_dir) and not (data / CONFIG).exists():
        message = "this folder holds a run that is not the demo's"
        remedy = "fix: pass another --model_dir"
        raise stop("run-folder-foreign", message, remedy, file=str(model_dir))
    require_free([sheet], (), overwrite=overwrite)
    config = write_data(data)
    words = [f"--pipeline={config}", f"--model_dir={model_dir}"]
    words += [] if gpus is None else [f"--gpus={gpus}"]
    words += [f"--set={override}" for override in overrides]
    reporter.info(
        "The demo draws shapes, damages a few records, and leaves a mistake in the config.",
        f"Then it runs: {shlex.join(['train', *words])}",
        "",
    )
    result = train(config, model_dir=model_dir, gpus=gpus, set=overrides, reporter=reporter)
    if not (result.evaluation and result.evaluation.pictures):
        return result, None
    with replacing(sheet) as file:
        Image.fromarray(tile(result.evaluation.pictures, columns=2)).save(file, "PNG")
    return result, sheet
