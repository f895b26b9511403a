"""Whether two computations of one step agree, to within what rounding explains.

No fixed tolerance suits every model: batch norm over a few cells magnifies rounding a thousandfold,
while a head's bias hardly feels it. So the plain step is repeated with its weights shaken by about
a precision's rounding, and each figure may differ by twice as much as that moves it.
"""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

import numpy as np
import numpy.typing as npt

# The relative error of one rounding. In float32, a GPU multiplies in TF32, with float16's digits.
ROUNDING = {"float32": 2.0**-11, "bfloat16": 2.0**-8, "float16": 2.0**-11}

_SPREADS, _ROUNDINGS = 2, 16  # how many of each a figure may differ by
_NEGLIGIBLE = 0.01  # of the whole gradient; a smaller part may be all rounding
_MOST_FACTOR = 3  # by which a gradient's size may differ, however unsteady its direction is

Values = npt.NDArray[np.float32]


@dataclass(frozen=True)
class Reading:
    losses: dict[str, float]
    gradients: dict[str, Values]  # by variable; an even sample of a large one


@dataclass(frozen=True)
class Reference:
    """The plain step's reading, and how far each rounding moves each of its figures."""

    reading: Reading
    spreads: dict[float, dict[str, float]]

    @classmethod
    def of(cls, reading: Reading, shaken: Mapping[float, Iterable[Reading]]) -> "Reference":
        spreads = {}
        for rounding, others in shaken.items():
            draws = [_distances(reading, other) for other in others]
            spreads[rounding] = {name: max(draw[name] for draw in draws) for name in draws[0]}
        return cls(reading, spreads)

    def disagreement(self, other: Reading, precision: str) -> str | None:
        """Describes the figure that is furthest past its tolerance, or returns None if none is."""
        excess, text = max(self.excesses(other, precision))
        return text if excess > 1 else None

    def excesses(self, other: Reading, precision: str) -> list[tuple[float, str]]:
        """Returns each figure's difference over its tolerance, with its description."""
        own, rounding = self.reading, ROUNDING[precision]
        distances, spreads = _distances(own, other), self.spreads[rounding]

        def excess(name: str, scale: float) -> float:
            tolerance = _SPREADS * spreads[name] + _ROUNDINGS * rounding * scale
            return _ratio(distances[name], tolerance)

        found, least = [], _NEGLIGIBLE * max(map(abs, own.losses.values()))
        for name, loss in own.losses.items():
            text = f"{name} is {other.losses[name]:.5g}, and should be {loss:.5g}"
            found.append((excess(name, max(abs(loss), least)), text))
        sizes = {name: _norm(values) for name, values in own.gradients.items()}
        least = _NEGLIGIBLE * math.hypot(*sizes.values())
        for name, size in sizes.items():
            scale = max(size, least)
            smaller, larger = sorted([scale, max(_norm(other.gradients[name]), least)])
            worst = max(excess(name, scale), _ratio(larger - smaller, (_MOST_FACTOR - 1) * smaller))
            off = _ratio(distances[name], scale)
            how = f"off by {off:.1%}" if math.isfinite(off) else "not finite"
            found.append((worst, f"the gradient of {name} is {how}"))
        return found


def _distances(first: Reading, second: Reading) -> dict[str, float]:
    losses = {name: abs(loss - second.losses[name]) for name, loss in first.losses.items()}
    return losses | {name: _norm(g - second.gradients[name]) for name, g in first.gradients.items()}


def _norm(values: Values) -> float:
    return float(np.linalg.norm(values.astype(np.float64)))


def _ratio(distance: float, tolerance: float) -> float:
    """Divides them. Whatever is not a number counts as infinitely far."""
    if distance == 0:
        return 0.0
    return distance / tolerance if math.isfinite(distance) and tolerance > 0 else math.inf
