"""`harness lint` on one config, against importing TensorFlow. Each is a fresh process."""

import compileall
import os
import subprocess
import sys
from functools import partial
from pathlib import Path

from benchmarks.measuring import ROOT, Figures, Setting, compare, seconds

_LINT = ["-m", "harness", "lint", ROOT / "configs/fpnlite_320_fine_tune.config"]


def _timed(words: list[str], checkout: str) -> Figures:
    def run() -> None:
        environment = os.environ | {"PYTHONPATH": checkout}
        command = [sys.executable, *words]
        done = subprocess.run(command, cwd=checkout, env=environment, capture_output=True)
        if b"Traceback" in done.stderr:
            sys.exit(done.stderr.decode())

    return {"seconds": seconds(run)}


def lint(setting: Setting) -> None:
    contenders = {}
    for name, checkout in setting.checkouts.items():
        compileall.compile_dir(Path(checkout, "harness"), quiet=1)  # as installing the package does
        contenders[name] = partial(_timed, _LINT, checkout)
    contenders["import tensorflow"] = partial(_timed, ["-c", "import tensorflow"], str(ROOT))
    for warm_up in contenders.values():
        warm_up()
    compare(5 * setting.repeats, contenders)
