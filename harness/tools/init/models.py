"""The models that a config can be written for. Each has a row here, and a template of its name."""

from typing import NamedTuple


class Model(NamedTuple):
    sides: tuple[int, ...]  # of a square input, from the usual one up
    multiple: int  # of each side
    batch_size: int  # at the usual side
    learning_rate: float  # at that batch size, from random weights


MODELS = {
    "ssd_mobilenet_v2_fpn_keras": Model((320, 416, 512, 640), 32, 16, 0.04),
}
DEFAULT_MODEL = next(iter(MODELS))
