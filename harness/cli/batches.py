"""harness batches"""

import json
from typing import Any

from harness.api.batches import list_batches
from harness.cli import flags
from harness.reporters.terminal import TERMINAL


def add_flags(parser: flags.Parser) -> None:
    flags.add_pipeline(parser, "the config", required=True)
    parser.number("--steps", "default: the config's num_steps, else one epoch")
    parser.number("--gpus", "the replicas that the run will have (default: as train)")
    flags.add_seed(parser)
    flags.add_resizer_fix(parser)


def run(**options: Any) -> int:
    for batch in list_batches(**options, reporter=TERMINAL):
        print(json.dumps(batch))
    return 0
