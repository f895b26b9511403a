"""The tiny DETR that transformers saved, written out again."""

import json
from pathlib import Path

import numpy as np
from safetensors.numpy import save_file

from tests.reference.detr.inputs import tiny_weight


def stored(name):
    return np.load(Path(__file__).with_name(f"{name}.npz"))


def write_tiny(folder, preprocessor=(), **changes):
    """Writes its three files, with changes to the two configs."""
    folder.mkdir(exist_ok=True)
    numbers = stored("tiny")
    for name, text in json.loads(str(numbers["files"])).items():
        changed = json.loads(text) | (changes if name == "config.json" else dict(preprocessor))
        (folder / name).write_text(json.dumps(changed))
    shapes = json.loads(str(numbers["stored"]))
    weights = {key: tiny_weight(key, shape) for key, shape in shapes.items()}
    save_file(weights, folder / "model.safetensors")
    return folder
