"""DETR's training step beside transformers', in turns, on the same cores.

Ours is `train` on the raccoon records, as `init` sets it up. Theirs has the same network, frozen
layers, losses, clipping and AdamW, on a batch that is already in memory.
"""

import argparse
import contextlib
import sys
import tempfile
from pathlib import Path

from benchmarks.contender import Contender
from benchmarks.measuring import SHARED, compare
from benchmarks.recipe import prepare
from harness.config.document import parse
from harness.config.source import Source

_PEER = Path(__file__).with_name("detr_peer.py")
_STEPS = 2  # in a turn


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.detr", description=__doc__)
    parser.add_argument("peer_python", help="an interpreter that has transformers and SciPy")
    parser.add_argument("--turns", type=int, default=8, help="default: %(default)s")
    parser.add_argument("--whole", action="store_true", help="train the backbone, as DETR did")
    args = parser.parse_args()
    if not SHARED.is_dir():
        sys.exit(f"skipped: {SHARED} is absent")
    with tempfile.TemporaryDirectory() as scratch, contextlib.ExitStack() as stack:
        path = prepare(Path(scratch), "raccoon", "detr-resnet-50", 20)
        config = parse(Source.read(path)).message
        size = config.model.detr.image_resizer.fixed_shape_resizer
        ours = [sys.executable, "-m", "harness", "train", f"--pipeline={path}", "--gpus=0"]
        ours += [f"--model_dir={scratch}/run", f"--log_every={_STEPS}", "--eval_every=0"]
        ours += ['--set=train_config.freeze_variables=["conv[12]_"]'] if args.whole else []
        sides = config.train_config.batch_size, size.height, size.width
        # Isolated, since transformers would import kernels.py from beside it.
        theirs = [args.peer_python, "-Iu", _PEER, *sides, int(args.whole)]
        running = {
            name: stack.enter_context(Contender(command, {}))
            for name, command in {"ours": ours, "transformers": theirs}.items()
        }

        def turn(contender: Contender) -> dict[str, float]:
            spent = contender.run(_STEPS)
            return {"s a step": spent.seconds / _STEPS, "CPU s a step": spent.cpu_seconds / _STEPS}

        for contender in running.values():
            contender.run(2 * _STEPS)
        compare(args.turns, {name: lambda c=each: turn(c) for name, each in running.items()})


if __name__ == "__main__":
    main()
