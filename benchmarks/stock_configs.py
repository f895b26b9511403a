"""How many of the OD API's stock configs train: lint each, build it, and take real steps.

    python benchmarks/stock_configs.py [--lint_only] [--steps N] [NAME_PART...]

Only paths, the classes (3), the batch (2), the image size (128, or 256 for the deepest
hourglasses) and the proposals (2) are set, and there is no checkpoint.
"""

import argparse
import gc
import io
import random
import tempfile
from collections import Counter
from collections.abc import Callable
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

from harness.cli.main import prepare_process
from harness.config import messages
from harness.config.document import parse
from harness.config.schema import active, chosen
from harness.findings.finding import errors_in
from harness.planning.job import Job
from harness.records.example import CORNER_KEYS, serialize
from harness.records.framing import frame
from harness.records.keypoints import X_KEY, Y_KEY
from harness.records.masks import MASK_KEY
from harness.rules import engine
from harness.rules.context import LintOptions
from harness.runtime.devices import Devices
from harness.specs.backbones import extractor_of
from harness.tools.demo.data import Features, draw_example, write_data

CORPUS = Path(__file__).resolve().parents[2] / "shared" / "corpus"
_SIDE, _PROPOSALS = 128, 2
_SIZE_FIELDS = ("height", "width", "min_dimension", "max_dimension")


def with_data(config: Path, data: Path) -> list[str]:
    """The overrides that point a stock config at the demo's data."""
    message = parse(engine.load(config)).message
    overrides = ['train_config.fine_tune_checkpoint=""']
    readers = {"train_input_reader": "train"}
    readers |= {f"eval_input_reader[{n}]": "eval" for n in range(len(message.eval_input_reader))}
    for reader, part in readers.items():
        overrides.append(f"{reader}.label_map_path={data}/shapes.pbtxt")
        overrides.append(f"{reader}.tf_record_input_reader.input_path={data}/shapes_{part}.record")
    if message.model.center_net.keypoint_estimation_task:
        overrides += _with_keypoints(message, data, list(readers))
    if message.train_input_reader.load_instance_masks:
        overrides += _own_records(data / "masks", list(readers), _box_masks)
    return [*overrides, f"model.{chosen(message.model)}.num_classes=3"]


def _with_keypoints(config: messages.Pipeline, data: Path, readers: list[str]) -> list[str]:
    """The first class stands in for the task's, with its keypoints along each box's diagonal."""
    [task], [metric] = (
        config.model.center_net.keypoint_estimation_task,
        config.eval_config.parameterized_metric,
    )
    # As in COCO, which the flips are written for: the nose, and then pair after pair.
    labels = sorted(task.keypoint_label_to_std, key=lambda label: (label.partition("_")[2], label))
    points = " ".join(f'keypoints {{ id: {n} label: "{text}" }}' for n, text in enumerate(labels))
    shown = metric.coco_keypoint_metrics.class_label
    names = f'name: "{task.keypoint_class_name}" display_name: "{shown}"'
    (data / "keypoints.pbtxt").write_text(f"item {{ id: 1 {names} {points} }}")

    def on_diagonals(features: Features) -> Features:
        corners = np.array([features[key] for key in CORNER_KEYS])
        along = np.linspace(corners[:2], corners[2:], len(labels), axis=-1)
        return dict(zip((Y_KEY, X_KEY), along.reshape(2, -1).tolist(), strict=True))

    return [
        f"model.center_net.keypoint_label_map_path={data}/keypoints.pbtxt",
        *_own_records(data / "keypoints", readers, on_diagonals),
    ]


def _box_masks(features: Features) -> Features:
    size, masks = (features["image/width"][0], features["image/height"][0]), []
    for top, left, bottom, right in zip(*(features[key] for key in CORNER_KEYS), strict=True):
        mask, data = Image.new("L", size), io.BytesIO()
        ImageDraw.Draw(mask).ellipse(np.multiply([left, top, right, bottom], size * 2).tolist(), 1)
        mask.save(data, "PNG")
        masks.append(data.getvalue())
    return {MASK_KEY: masks}


def _own_records(stem: Path, readers: list[str], more: Callable[[Features], Features]) -> list[str]:
    """Writes shapes with more features for each reader, and points it at them."""
    overrides = []
    for number, reader in enumerate(readers):
        seeds = range(20 * number, 20 * number + 20)
        examples = (draw_example(random.Random(seed), f"{seed}.jpg") for seed in seeds)
        path = Path(f"{stem}_{number}.record")
        path.write_bytes(b"".join(frame(serialize(one | more(one))) for one in examples))
        overrides.append(f"{reader}.tf_record_input_reader.input_path={path}")
    return overrides


def shrunk(config: Path) -> list[str]:
    model = parse(engine.load(config)).message.model
    scope, resizer = f"model.{chosen(model)}", active(model).image_resizer
    sizes = [f.name for f in active(resizer).DESCRIPTOR.fields if f.name in _SIZE_FIELDS]
    # A batch norm over two single cells can overflow the gradient, so each map gets 2 x 2.
    extractor = extractor_of(model)
    side = max(_SIDE, 2 * extractor.backbone.coarsest_stride) if extractor else _SIDE
    counts = ("first_stage_max_proposals", "second_stage_batch_size")
    return [
        "train_config.batch_size=2",
        *(f"{scope}.image_resizer.{chosen(resizer)}.{name}={side}" for name in sizes),
        *(f"{scope}.{name}={_PROPOSALS}" for name in counts if hasattr(active(model), name)),
    ]


def take_steps(job: Job, count: int) -> tuple[str, str]:
    """The outcome, and each step's loss."""
    prepare_process()
    import tensorflow as tf

    from harness.inputs.loading import Loader
    from harness.inputs.preprocess import Preprocessor
    from harness.runtime.strategy import make_strategy
    from harness.training.step import Learner

    assert job.train_data is not None
    augmentations = job.config.train_config.data_augmentation_options
    loader = Loader(job.train_data, Preprocessor.for_config(job.config), 2, augmentations)
    loaded = loader.load(loader.plan([0, 1]))
    if loaded.failed.numpy().any():
        raise RuntimeError(loader.why_it_fails(0, 0) or loader.why_it_fails(1, 1))
    tf.config.run_functions_eagerly(True)  # For so few steps, tracing would take most of the time.
    try:
        learner = Learner(make_strategy(Devices(1, on_gpu=False)), job.config, seed=0)
        steps = []
        for step in range(count):
            learner.set_rate(step, 2)
            steps.append(learner.step(learner.placed([loaded.batch]), 2 * step).read())
    finally:
        tf.config.run_functions_eagerly(False)
    losses = ", ".join(f"{step.figures['total_loss']:.4g}" for step in steps)
    if failed := next((step for step in steps if not step.is_taken), None):
        return "not finite", str(failed.figures)
    return "trains", f"loss {losses}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME_PART")
    parser.add_argument("--lint_only", action="store_true")
    parser.add_argument("--steps", type=int, default=1)
    args = parser.parse_args()
    outcomes: Counter[str] = Counter()
    with tempfile.TemporaryDirectory() as scratch:
        write_data(Path(scratch))
        for config in sorted(CORPUS.glob("tf*/*.config")):
            if args.names and not any(name in config.name for name in args.names):
                continue
            source = engine.load(config, with_data(config, Path(scratch)) + shrunk(config))
            checked = engine.check(source, LintOptions(read_data=True), patch=True)
            # Shrinking the images takes the boxes away from the anchors.
            kept = [f for f in checked.findings if f.code != "anchors-miss-boxes"]
            if errors := errors_in(kept):
                error = next((e for e in errors if e.code == "model-not-supported"), errors[0])
                outcome, detail = error.code, error.message
            elif args.lint_only:
                outcome, detail = "passes lint", ""
            else:
                outcome, detail = take_steps(Job.of(checked.context), args.steps)
                gc.collect()
            outcomes[outcome] += 1
            print(f"{config.parent.name}/{config.name}\t{outcome}\t{detail}", flush=True)
    print(", ".join(f"{count} {outcome}" for outcome, count in outcomes.most_common()))


if __name__ == "__main__":
    main()
