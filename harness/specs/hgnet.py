"""The layouts of HGNetV2, which is D-FINE's backbone."""

from collections.abc import Sequence
from typing import NamedTuple


class Stage(NamedTuple):
    """Its fields are those of a `stage` in the config."""

    inner_width: int
    width: int
    num_blocks: int
    num_layers: int
    kernel_size: int
    light: bool


class HgNet(NamedTuple):
    stem_widths: tuple[int, ...]  # inside it, and at its end
    stages: tuple[Stage, ...]  # at strides of 4, 8, 16 and 32
    learnable_affine: bool


def _stages(
    inner_widths: Sequence[int], widths: Sequence[int], blocks: Sequence[int], layers: int
) -> tuple[Stage, ...]:
    kernels, light = (3, 3, 5, 5), (False, False, True, True)
    return tuple(map(Stage, inner_widths, widths, blocks, [layers] * 4, kernels, light))


# By number: B0 is in D-FINE's nano and small models, and the rest in medium, large and extra large.
HGNETS = {
    0: HgNet((16, 16), _stages((16, 32, 64, 128), (64, 256, 512, 1024), (1, 1, 2, 1), 3), True),
    2: HgNet((24, 32), _stages((32, 64, 128, 256), (96, 384, 768, 1536), (1, 1, 3, 1), 4), True),
    4: HgNet((32, 48), _stages((48, 96, 192, 384), (128, 512, 1024, 2048), (1, 1, 3, 1), 6), False),
    5: HgNet(
        (32, 64), _stages((64, 128, 256, 512), (128, 512, 1024, 2048), (1, 2, 5, 2), 6), False
    ),
}
