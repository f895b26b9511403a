"""harness replay"""

import json
from typing import Any

from harness.api.replay import SHEET, replay_step
from harness.cli import flags
from harness.reporters.terminal import TERMINAL


def add_flags(parser: flags.Parser) -> None:
    parser.text("--model_dir", "DIR", "the run folder", required=True)
    parser.number("--step", "the step whose batch to draw", required=True)
    parser.text("--out", "DIR", "default: <model_dir>/replay/step-N")
    parser.switch("--without_augment", "for a run that had augment= in Python: leave that out")
    flags.add_overwrite(parser)
    flags.add_format(parser)


def run(step: int, format: str, **options: Any) -> int:
    out, drawn = replay_step(step=step, **options, reporter=TERMINAL)
    if format == "json":
        records = [[each.file, each.record] for each in drawn]
        print(json.dumps({"records": records, "pictures": [str(each.picture) for each in drawn]}))
    else:
        TERMINAL.result(*(f"{each.picture.name}  {each.description}" for each in drawn))
    TERMINAL.info(
        f"Drew the {len(drawn)} inputs of step {step} in {out}, and all together as {SHEET}."
    )
    return 0
