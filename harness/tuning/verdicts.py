"""The self-test's results, and their lines."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from harness.findings.finding import Finding
from harness.text import table


@dataclass(frozen=True)
class Check:
    name: str  # a precision, "resume" or "detections"; "process" if the model's process was lost
    result: Literal["passed", "failed", "unsupported", "not run"]
    detail: str | None = None


@dataclass(frozen=True)
class Verdict:
    """One model's self-test. A precision that the machine cannot run does not fail it."""

    model: str
    passed: bool
    seconds: float
    checks: list[Check]

    def findings(self) -> list[Finding]:
        return [self._finding(c) for c in self.checks if c.result in ("failed", "unsupported")]

    def _finding(self, check: Check) -> Finding:
        if check.result == "unsupported":
            return Finding(
                code="precision-unsupported",
                severity="note",
                message=f"this machine cannot run {self.model} in {check.name}",
                details=(str(check.detail), "fix: train in another --precision"),
            )
        remedies = ["fix: try another driver, TensorFlow or GPU, and report this output"]
        if check.name in ("bfloat16", "float16"):
            remedies.append(f"or: do not train in {check.name} on this machine")
        return Finding(
            code="self-test-failed",
            severity="error",
            message=f"{self.model} failed its {check.name} check: {check.detail}",
            details=tuple(remedies),
        )


def verdict_lines(verdicts: Sequence[Verdict]) -> list[str]:
    names = list(dict.fromkeys(check.name for verdict in verdicts for check in verdict.checks))
    rows = [["self-test", *names, "seconds"]]
    for verdict in verdicts:
        results = {check.name: check.result for check in verdict.checks}
        cells = (results.get(name, "-") for name in names)
        rows.append([verdict.model, *cells, f"{verdict.seconds:.0f}"])
    return table(rows, left=len(names) + 1)
