"""Times and checks the lowered steps in a folder. It needs only JAX.

python FOLDER/run.py [--steps N]
"""

import argparse
import gzip
import json
import math
import statistics
import sys
import time
from pathlib import Path

import numpy as np


def drawn_weights(described: list[dict]) -> list[np.ndarray]:
    """Draws the weights, which are too large to ship. RandomState's stream never changes."""
    random = np.random.RandomState(0)
    return [
        np.asarray(each["mean"] + each["std"] * random.standard_normal(each["shape"]), np.float32)
        for each in described
    ]


def measure(folder: Path, name: str, case: dict, steps: int) -> bool:
    """Prints one step's times and errors, and returns whether it agrees with TensorFlow's."""
    import jax
    from jax.extend import backend

    device, text = jax.devices()[0], gzip.decompress((folder / f"{name}.mlir.gz").read_bytes())
    with np.load(folder / f"{name}.npz") as stored:
        inputs = [stored[key] for key in stored.files]
    values = [*inputs, *drawn_weights(case["weights"])]
    arguments = list(map(jax.numpy.array, values))
    started = time.perf_counter()
    options = backend.get_compile_options(num_replicas=1, num_partitions=1)
    program = device.client.compile_and_load(text.decode(), [device], options)
    compiling, times = time.perf_counter() - started, []
    for _ in range(steps + 1):  # The first warms up.
        for place, argument in enumerate(arguments):
            if argument.is_deleted():  # A step writes over batch norm's statistics.
                arguments[place] = jax.numpy.array(values[place]).block_until_ready()
        started = time.perf_counter()
        outputs = jax.block_until_ready(program.execute(arguments))
        times.append(time.perf_counter() - started)
    figures = dict(zip(case["figures"], np.asarray(outputs[1]).tolist(), strict=True))
    agrees, errors = True, []
    for figure, expected in case["expected"].items():
        agrees &= math.isclose(figures[figure], expected, rel_tol=case["tolerances"][figure])
        errors.append(f"{figure} {figures[figure]:.5g} for {expected:.5g}")
    seconds = statistics.median(times[1:])
    print(
        f"{name}: {'agrees' if agrees else 'DIFFERS'}, {', '.join(errors)}; compiled in "
        f"{compiling:.1f} s; {seconds * 1000:.2f} ms a step, {case['images'] / seconds:,.1f} "
        f"images/s on {device.device_kind}"
    )
    return agrees


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=20, help="to time; default: %(default)s")
    steps, folder = max(parser.parse_args().steps, 1), Path(__file__).parent
    import jax

    jax.config.update("jax_enable_x64", True)  # The steps count in int64.
    cases = json.loads((folder / "cases.json").read_text())
    agreements = [measure(folder, name, case, steps) for name, case in cases.items()]
    return int(not all(agreements))


if __name__ == "__main__":
    sys.exit(main())
