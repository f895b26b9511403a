"""The record files that a pack writes."""

from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path


@dataclass
class Output:
    """One set of records, which may be in shards."""

    path: Path
    shards: int
    is_eval: bool = False
    records: int = 0
    boxes: Counter[int] = field(default_factory=Counter)

    @property
    def paths(self) -> list[Path]:
        names = (f"{self.path.name}-{n:05}-of-{self.shards:05}" for n in range(self.shards))
        return [self.path] if self.shards == 1 else [self.path.with_name(name) for name in names]

    @property
    def pattern(self) -> str:
        return str(self.path) if self.shards == 1 else f"{self.path}-?????-of-{self.shards:05}"


def eval_path(train: Path) -> Path:
    if "train" in train.name:
        return train.with_name("eval".join(train.name.rsplit("train", 1)))
    return train.with_name(f"{train.stem}_eval{train.suffix}")
