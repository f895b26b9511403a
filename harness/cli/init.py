"""harness init"""

import shlex
from typing import Any

from harness.annotations.classes import LABEL_MAP_NAME
from harness.api.init import DEFAULT_OUT, InitResult, init
from harness.cli import flags
from harness.reporters.terminal import TERMINAL
from harness.tools.init.first_config import DEFAULT_MODEL, MODELS


def add_flags(parser: flags.Parser) -> None:
    parser.text("files", "FILE", "the records to train on", nargs="*")
    parser.text(
        "--eval",
        "FILE",
        "the records to evaluate on (default: those that pack held out)",
        nargs="+",
        action="extend",
    )
    parser.text("--label_map", "FILE", f"default: {LABEL_MAP_NAME} beside the records")
    parser.choice("--model", MODELS, f"default: {DEFAULT_MODEL}")
    parser.text(
        "--pretrained",
        "NAME",
        "start from downloaded weights (default: chosen from the records), or their file or folder",
        nargs="?",
        const=True,
        type=flags.parse_bool,
    )
    parser.switch("--list_models", "list the names that --pretrained takes")
    parser.text(
        "--checkpoint",
        "PREFIX",
        "fine-tune this, in a model that fits it; also a folder, a .tar.gz or zoo://NAME",
    )
    flags.add_shortcuts(parser, "chosen from the records")
    parser.switch("--no_tiles", "keep large images whole, even if their objects are small")
    parser.text("--out", "CONFIG", f"default: {DEFAULT_OUT}")
    parser.number("--gpus", "the replicas that the run will have (default: 1)")
    flags.add_overwrite(parser)


def run(**options: Any) -> int:
    if isinstance(result := init(**options, reporter=TERMINAL), InitResult):
        gpus = [f"--gpus={options['gpus']}"] if "gpus" in options else []
        TERMINAL.result(f"Next: {shlex.join(['train', f'--pipeline={result.pipeline}', *gpus])}")
    return 0
