"""D-FINE's training step and prediction beside those of transformers, in turns.

Both have the same random weights, clipping and AdamW, and a batch that is already in memory.
"""

import argparse
import subprocess
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import benchmarks.parts  # noqa: F401  # isort: skip

import numpy as np
import tensorflow as tf

from benchmarks.measuring import ROOT, Figures, compare
from harness.config import messages
from harness.inference.serving import load_checkpoint
from harness.inputs.preprocess import Batch
from harness.models.ops.set_prediction import to_corners
from harness.models.weights.loading import load_published
from harness.runtime.devices import Devices
from harness.runtime.strategy import make_strategy
from harness.runtime.tf_devices import use_devices
from harness.specs.architectures import published_model
from harness.specs.published import open_published
from harness.structures import Instances
from harness.training.step import Learner
from tests.reference.d_fine.seeded import LAYOUTS

_SIDE, _BATCH, _OBJECTS, _PREDICTIONS = 640, 2, 7, 3
_OPTIMIZER = {
    "use_moving_average": False,
    "adam_optimizer": {"learning_rate": {"constant_learning_rate": {"learning_rate": 1e-5}}},
}


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.d_fine", description=__doc__)
    parser.add_argument("peer_python", help="an interpreter that has transformers and SciPy")
    parser.add_argument("--layout", default="nano", choices=LAYOUTS, help="default: %(default)s")
    parser.add_argument("--turns", type=int, default=8, help="default: %(default)s")
    args = parser.parse_args()
    use_devices(gpus=0)
    print(f"{args.layout}, at {_SIDE} pixels; a step has {_BATCH} images", flush=True)
    with tempfile.TemporaryDirectory() as scratch:
        _compare(args.peer_python, args.layout, args.turns, Path(scratch))


def _compare(peer_python: str, layout: str, turns: int, folder: Path) -> None:
    draw = np.random.default_rng(0)
    images = draw.random((_BATCH, _SIDE, _SIDE, 3), np.float32)
    classes = draw.integers(1, 81, (_BATCH, _OBJECTS), np.int32)
    centred = np.float32(
        draw.uniform([0.2, 0.2, 0.05, 0.05], [0.8, 0.8, 0.4, 0.4], (*classes.shape, 4))
    )
    np.savez(folder / "batch.npz", images=images, classes=classes, centred=centred)
    command = [peer_python, "-m", "benchmarks.d_fine_peer", "serve", layout, str(folder)]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(command, cwd=ROOT, text=True, **pipes) as peer:
        peer_clock = [float(peer.stdout.readline())]

        def ask(work: str) -> None:
            print(work, file=peer.stdin, flush=True)
            peer_clock.append(float(peer.stdout.readline()))

        published = open_published(str(folder / "model.safetensors"))
        config = messages.Pipeline(
            model=published_model(published),
            train_config={"optimizer": _OPTIMIZER, "gradient_clipping_by_norm": 0.1},
            harness={"weight_decay": 1e-4},
        )
        learner = Learner(make_strategy(Devices(1, on_gpu=False)), config, seed=0)
        load_published(learner.model, published)
        learner.set_rate(0, _BATCH)
        truth = Instances(
            boxes=to_corners(centred), classes=tf.constant(classes), weights=tf.ones(classes.shape)
        )
        batches = [Batch(tf.constant(images), tf.fill([_BATCH, 2], _SIDE), truth)]
        detect, pixels = load_checkpoint(config, published), np.uint8(255 * images[0])

        def step() -> None:
            assert learner.step(batches).is_taken

        contenders = {
            "ours": lambda: _timed(step, lambda: detect(pixels), time.process_time),
            "transformers": lambda: _timed(
                lambda: ask("step"), lambda: ask("predict"), lambda: peer_clock[-1]
            ),
        }
        for warm_up in contenders.values():
            warm_up()
        compare(turns, contenders)


def _timed(
    step: Callable[[], object], predict: Callable[[], object], cpu_clock: Callable[[], float]
) -> Figures:
    figures = {}
    for name, work, count in (("step", step, 1), ("prediction", predict, _PREDICTIONS)):
        started, used = time.perf_counter(), cpu_clock()
        for _ in range(count):
            work()
        figures[f"{name}, seconds"] = (time.perf_counter() - started) / count
        figures[f"{name}, CPU seconds"] = (cpu_clock() - used) / count
    return figures


if __name__ == "__main__":
    main()
