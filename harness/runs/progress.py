"""How far a run has come, as each checkpoint and history.jsonl store it."""

import json
from dataclasses import asdict, dataclass, field

from harness.records.fault import Fault
from harness.sampling.batch_sizes import Stretch


@dataclass(frozen=True, kw_only=True)
class Progress:
    seed: int
    data_fingerprint: str
    order_fingerprint: str = ""  # Format 1 has none: its data_fingerprint covers the order.
    step: int = 0  # steps done
    examples: int = 0  # seen so far, which is also the position in the stream
    skipped: list[tuple[int, Fault]] = field(default_factory=list)  # found bad while training
    batch_sizes: list[Stretch] = field(default_factory=list)  # Buckets regroup where these change.
    micro_batch_size: int = 0  # if running out of memory has lowered it

    def to_json(self) -> str:
        return json.dumps(asdict(self))

    @classmethod
    def from_json(cls, text: str | bytes) -> "Progress":
        fields = json.loads(text)
        fields["skipped"] = [(record_id, Fault(*fault)) for record_id, fault in fields["skipped"]]
        fields["batch_sizes"] = [Stretch(*stretch) for stretch in fields.get("batch_sizes", [])]
        return cls(**fields)
