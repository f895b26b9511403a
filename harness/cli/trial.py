"""One trial of `harness sweep`: `harness train`, in a process that does not outlive the sweep."""

import sys

from harness.cli.main import main
from harness.tools.sweep.processes import end_with_the_sweep

if __name__ == "__main__":
    end_with_the_sweep()
    sys.exit(main(["train", *sys.argv[1:]]))
