"""One cause gives one finding: what only follows from another finding is left out."""

from collections import Counter, defaultdict
from dataclasses import replace

from harness.findings.finding import Finding
from harness.findings.render import plural
from harness.rules.context import Context

_MANY_RECORDS = 10

_ABOUT_THE_SET = {"no-usable-boxes", "class-without-boxes", "anchors-miss-boxes"}
# By the code of a finding in the config, the codes that it explains. They show once it is fixed.
_CONSEQUENCES = {
    "label-maps-differ": {"label-id-mismatch", "class-without-boxes"},
    "label-out-of-range": {"label-out-of-range", *_ABOUT_THE_SET},
    "label-id-mismatch": {"label-id-mismatch"},
    "mask-type-mismatch": {"mask-type-mismatch", *_ABOUT_THE_SET},
    "keypoints-not-loaded": {"keypoint-count-mismatch", *_ABOUT_THE_SET},
    "no-usable-boxes": {"class-not-in-label-map", "label-unknown-text"},
    "class-not-in-label-map": {"class-without-boxes"},
    "boxes-capped": {"too-many-boxes"},
    "anchor-stride": {"anchors-miss-boxes"},
    "fpn-levels": {"anchors-miss-boxes"},
    "fpn-input-size": {"anchors-miss-boxes"},
}


def record_findings(context: Context) -> list[Finding]:
    """The faults of each reader's records. One that most of them share is given once."""
    findings = []
    for dataset in filter(None, map(context.dataset, context.readers)):
        records = defaultdict(set)
        for record_id, fault in dataset.faults:
            records[fault.code].add(record_id)
        many = max(_MANY_RECORDS, len(dataset) // 2 + 1)
        shared = {code for code, ids in records.items() if len(ids) >= many}
        seen = Counter[str]()
        for record_id, fault in dataset.faults:
            if fault.severity == "error" and not dataset.box_count:
                continue  # no-usable-boxes names the causes.
            seen[fault.code] += 1
            if fault.code not in shared:
                findings.append(dataset.finding(record_id, fault))
            elif seen[fault.code] == 1:
                first = dataset.finding(record_id, fault)
                count = f"{len(records[fault.code]):,} of the {plural(len(dataset), 'record')}"
                extent = f"{count} have this fault, so they most likely share a cause"
                findings.append(replace(first, details=(extent, *first.details)))
    return findings


def without_consequences(findings: list[Finding]) -> list[Finding]:
    """Leaves out what another finding explains. A cause is as grave as what it stands for."""
    causes = [
        f for f in findings if f.record is None and f.code in _CONSEQUENCES and f.severity != "note"
    ]
    kept, grave = [], set()
    for finding in findings:
        cause = next((cause for cause in causes if _explains(cause, finding)), None)
        if cause is None:
            kept.append(finding)
        elif finding.severity == "error":
            grave.add(cause)
    return [replace(f, severity="error") if f in grave else f for f in kept]


def _explains(cause: Finding, finding: Finding) -> bool:
    if cause.code == "class-not-in-label-map" and finding.code == "label-unknown-text":
        subject = cause.message.rpartition(" is not in the label map")[0]
        return finding.message.startswith(f"class {subject} is not in the label map")
    if finding.code == cause.code and finding.record is None:
        return False
    return finding.code in _CONSEQUENCES[cause.code]
