"""Folders as transformers saves them, written again from numbers.npz and the seeded weights."""

import functools
import json
from pathlib import Path

import numpy as np
from safetensors.numpy import save_file

from tests.reference.d_fine import seeded

NUMBERS = Path(__file__).with_name("numbers.npz")


@functools.cache
def described(layout):
    with np.load(NUMBERS) as numbers:
        return json.loads(numbers[f"{layout}.json"].item()) | {"outputs": numbers[layout]}


def tensors(layout):
    drawn = {key: seeded.weight(key, shape) for key, shape in described(layout)["drawn"].items()}
    return drawn | {key: np.array(value) for key, value in described(layout)["fixed"].items()}


def write(folder, layout="tiny", stored=None, **fields):
    """Writes the folder, with those fields of its config changed. Returns its weights' path."""
    folder.mkdir(exist_ok=True)
    (folder / "config.json").write_text(json.dumps(described(layout)["config"] | fields))
    save_file(tensors(layout) if stored is None else stored, folder / "model.safetensors")
    return str(folder / "model.safetensors")
