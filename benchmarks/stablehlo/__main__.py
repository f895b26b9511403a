"""Lowers each architecture's forward and backward pass to StableHLO, with what checks it."""

import argparse
import gzip
import json
import shutil
import tempfile
from pathlib import Path

import numpy as np

from benchmarks.stablehlo import run
from harness.cli.main import prepare_process
from harness.config.source import Source
from harness.findings.reporter import SILENT, FindingLog
from harness.planning.train_plan import TrainOptions, plan_training
from harness.rules import engine
from harness.runs.folder import RunFolder
from harness.runtime.devices import Devices
from harness.tuning import tiny

_MOST_BYTES = 50_000_000
_TOLERANCES = {"total_loss": 0.02, "gradient_norm": 0.1}  # A GPU multiplies in TF32.


def lower(source: Source, scratch: Path, out: Path, name: str) -> dict:
    """Writes the step's program and inputs, and returns its entry for cases.json."""
    import tensorflow as tf

    from harness.runtime.strategy import make_strategy
    from harness.training.checkpoints import TrainState
    from harness.training.feed import Feed
    from harness.training.opening import open_skips
    from harness.training.step import Learner

    devices = Devices(1, on_gpu=False)
    plan = plan_training(source, TrainOptions(), devices, RunFolder(scratch / "run"), SILENT)
    learner = Learner(make_strategy(devices), plan.job.config, plan.seed, xla=True)
    skips, _ = open_skips(plan, FindingLog())
    feed = Feed(plan.job, devices, TrainState(plan, learner, skips).progress(), skips)
    [batch] = learner.placed(feed.load(0, 0).batches)
    traced = learner.traced_gradients(tf.nest.map_structure(tf.TensorSpec.from_tensor, batch))
    inputs = [*tf.nest.flatten(batch), tf.zeros([2], tf.int64), tf.constant(1.0)]

    # XLA takes the inputs, and then the variables in the order that they were captured.
    def step(*flat: tf.Tensor) -> object:
        return traced(tf.nest.pack_sequence_as(batch, flat[:-2]), *flat[-2:])

    compiled = tf.function(step, jit_compile=True, autograph=False)
    by_handle = {id(v.values[0].handle): v.values[0] for v in learner.model.variables().values()}
    captured = compiled.get_concrete_function(*inputs).captured_inputs
    variables = [by_handle[id(handle)] for handle in captured]
    weights = [
        {"shape": list(value.shape), "mean": float(value.mean()), "std": float(value.std())}
        for value in (variable.numpy() for variable in variables)
    ]
    for variable, value in zip(variables, run.drawn_weights(weights), strict=True):
        variable.assign(value)
    text = compiled.experimental_get_compiler_ir(*inputs)(stage="stablehlo")
    (out / f"{name}.mlir.gz").write_bytes(gzip.compress(text.encode()))
    np.savez_compressed(out / f"{name}.npz", *inputs)
    # Without XLA, so that the expected figures owe nothing to the compiler that is checked.
    figures = dict(zip(learner.figure_names, step(*inputs).figures.numpy().tolist(), strict=True))
    return {
        "images": len(batch.images),
        "figures": list(figures),
        "expected": {figure: figures[figure] for figure in _TOLERANCES},
        "tolerances": _TOLERANCES,
        "weights": weights,
    }


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.stablehlo", description=__doc__)
    parser.add_argument("out", type=Path, help="a new folder")
    parser.add_argument(
        "models", nargs="*", help=f"configs, or tiny models (default: {' '.join(tiny.MODELS)})"
    )
    parser.add_argument("--set", action="append", default=[], help="a change to each config")
    args, cases = parser.parse_args(), {}
    if args.out.exists():
        parser.error(f"{args.out} exists; name a new folder")
    prepare_process()
    args.out.mkdir(parents=True)
    for model in args.models or tiny.MODELS:
        with tempfile.TemporaryDirectory() as scratch:
            path = Path(model)
            if model in tiny.MODELS:
                path = Path(scratch, f"{model}.config")
                path.write_text(tiny.write_project(Path(scratch), model, replicas=1).text)
            source = engine.load(path, args.set)
            cases[path.stem] = lower(source, Path(scratch), args.out, path.stem)
    (args.out / "cases.json").write_text(json.dumps(cases))
    shutil.copy(run.__file__, args.out)
    size = sum(path.stat().st_size for path in args.out.iterdir())
    print(f"Wrote {size / 1e6:.1f} MB. With JAX installed, run: python {args.out / 'run.py'}")
    if size > _MOST_BYTES:
        raise SystemExit(f"That is over {_MOST_BYTES / 1e6:.0f} MB: lower the batch or image size.")


main()
