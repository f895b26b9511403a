"""What `--vary` means: a range of numbers, or a list of choices."""

import contextlib
import json
import math
import re
from collections.abc import Sequence
from dataclasses import dataclass

from harness.findings.finding import WrongArgument

Value = int | float | bool | str
Values = dict[str, Value]

_LOG_RATIO = 10
_DIGITS = 4
_NUMBER = r"\s*([-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?)\s*"
_RANGE = re.compile(rf"{_NUMBER}:{_NUMBER}(?::\s*(log|linear)\s*)?", re.ASCII)
_TOKEN = re.compile(r""""(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*'|.""", re.DOTALL)
_FORMS = "write LOW:HIGH for a range, or A,B for choices"


@dataclass(frozen=True)
class Choices:
    values: tuple[Value, ...]

    @property
    def count(self) -> float:
        return len(self.values)

    @property
    def samples(self) -> Sequence[Value]:
        """Returns the values to check before a sweep starts."""
        return self.values

    def __str__(self) -> str:
        return f"one of {', '.join(map(as_text, self.values))}"


@dataclass(frozen=True)
class Range:
    low: float
    high: float
    is_log: bool
    step: int = 0  # between whole numbers, or 0 for any number

    @property
    def count(self) -> float:
        return (self.high - self.low) // self.step + 1 if self.step else math.inf

    @property
    def samples(self) -> Sequence[Value]:
        return self.low, self.high

    def rounded(self, value: float) -> float:
        """Drops the digits that are too small to matter, so that a value can be typed again."""
        if self.step:
            return value
        scale = min(abs(value), self.high - self.low) or 1
        short = round(value, _DIGITS - 1 - math.floor(math.log10(scale)))
        return min(max(short, self.low), self.high)

    def __str__(self) -> str:
        kind = {0: "numbers", 1: "whole numbers"}.get(self.step, f"multiples of {self.step}")
        scale = "log" if self.is_log else "linear"
        return f"{kind} from {self.low} to {self.high}, on a {scale} scale"


Space = dict[str, Choices | Range]


def as_text(value: Value) -> str:
    return str(value).lower() if isinstance(value, bool) else str(value)


def as_words(values: Values) -> str:
    return " ".join(f"{name}={as_text(value)}" for name, value in values.items())


def wrong(name: str, problem: str) -> WrongArgument:
    return WrongArgument("vary", f"{name}: {problem}")


def parse(name: str, text: str, step: int) -> Choices | Range:
    """Reads what follows `NAME=`. `step` is 0 if NAME takes fractions."""
    if match := _RANGE.fullmatch(text):
        return _range(name, float(match[1]), float(match[2]), match[3], step)
    return choices(name, _split(text))


def choices(name: str, texts: Sequence[str]) -> Choices:
    values = tuple(dict.fromkeys(_value(text.strip()) for text in texts))
    if "" in values:
        raise wrong(name, f"a value is empty; {_FORMS}")
    if len(values) < 2:
        raise wrong(name, f"there is only one value to try; {_FORMS}")
    return Choices(values)


def _range(name: str, low: float, high: float, scale: str | None, step: int) -> Range:
    if not -math.inf < low < high < math.inf:
        raise wrong(name, f"LOW must be below HIGH and both finite, not {low:g} and {high:g}")
    if scale == "log" and (low <= 0 or step > 1):
        need = "a LOW above 0" if low <= 0 else f"steps of 1, and this has steps of {step}"
        raise wrong(name, f"a log scale needs {need}")
    is_wide = low > 0 and step <= 1 and high / low >= _LOG_RATIO * (1 - 1e-9)
    is_log = scale == "log" if scale else is_wide
    if not step:
        return Range(low, high, is_log)
    if low % step or high % step:
        kind = "whole numbers" if step == 1 else f"multiples of {step}; list other values as A,B"
        raise wrong(name, f"LOW and HIGH must be {kind}")
    return Range(int(low), int(high), is_log, step)


def _split(text: str) -> list[str]:
    """Splits at the commas that are outside quotes, lists and blocks."""
    parts, depth = [""], 0
    for token in _TOKEN.findall(text):
        depth += (token in ("[", "{")) - (token in ("]", "}"))
        if token == "," and not depth:
            parts.append("")
        else:
            parts[-1] += token
    return parts


def _value(text: str) -> Value:
    """Returns a number or a bool as such, so that results hold it as one."""
    with contextlib.suppress(ValueError):
        value = json.loads(text)
        if isinstance(value, int | float) and math.isfinite(value):
            return value
    return text
