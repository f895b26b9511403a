import pytest

from harness import lint
from harness.findings.finding import errors_in
from harness.rules import engine
from harness.rules.context import LintOptions
from tests.support import SHARED, codes, read_table, shared_cases


@pytest.mark.parametrize(
    "row", shared_cases(lambda: read_table("faults/configs/expected.tsv"), lambda row: row["file"])
)
def test_each_planted_config_fault(row):
    path, replicas = SHARED / "faults/configs" / row["file"], int(row["gpus"])
    findings = [finding for finding in lint(path, replicas) if finding.severity != "note"]
    if row["code"].startswith("!"):
        assert row["code"][1:] not in codes(findings)
    elif not row["code"]:
        assert findings == []
    else:
        [finding] = [finding for finding in findings if finding.code == row["code"]]
        assert (finding.severity, finding.line) == (row["severity"], int(row["line"]))
        # The table is older than the patch for a cosine that ends too soon.
        assert bool(finding.fix) == (row["fixable"] == "yes" or row["code"] == "learning-rate-zero")
    if row["fixable"] == "yes":
        patched = engine.check(engine.load(path), LintOptions(replicas), patch=True)
        assert row["code"] not in codes(errors_in(patched.findings))
