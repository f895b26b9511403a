import subprocess
import sys

import pytest

from tests.support import ROOT, needs_shared, slow


@needs_shared
@pytest.mark.tensorflow
@slow
def test_the_script_that_counts_the_stock_configs_takes_a_real_step():
    command = [sys.executable, ROOT / "benchmarks" / "stock_configs.py", "ssd_mobilenet_v1_pets"]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert done.stdout.splitlines()[-1:] == ["1 trains"], done.stderr
