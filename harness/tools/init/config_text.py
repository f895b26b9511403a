"""Filling a model's template."""

import glob
import os
import re
from collections.abc import Sequence
from importlib import resources
from typing import Any

import jinja2

from harness.config.syntax import quote

_SHARD = re.compile(r"(.*)-(\d+)-of-(\d+)(.*)", re.DOTALL)


def fill_template(model_name: str, values: dict[str, Any]) -> str:
    # A config is no HTML. Each text from the user goes through `quote` instead.
    environment = jinja2.Environment(
        undefined=jinja2.StrictUndefined, trim_blocks=True, keep_trailing_newline=True
    )
    environment.filters["quote"] = quote
    template = resources.files(__package__).joinpath(f"{model_name}.config.jinja")
    return environment.from_string(template.read_text("utf-8")).render(values)


def input_paths(files: Sequence[str]) -> list[str]:
    """Absolute, with one pattern for each set of shards that is given in full."""
    paths = list(map(os.path.abspath, files))
    by_pattern: dict[str, list[str]] = {}
    for path in paths:
        pattern = glob.escape(path)
        if shard := _SHARD.fullmatch(pattern):
            pattern = f"{shard[1]}-{'?' * len(shard[2])}-of-{shard[3]}{shard[4]}"
        by_pattern.setdefault(pattern, []).append(path)
    return [
        entry
        for pattern, members in by_pattern.items()
        for entry in ([pattern] if 1 < len(members) == len(glob.glob(pattern)) else members)
    ]
