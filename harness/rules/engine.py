"""Running the rules, and applying their fixes until none is left."""

import difflib
import os
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, replace

from harness.config.document import parse
from harness.config.label_map import parse_label_map
from harness.config.overrides import apply_override
from harness.config.source import Source, is_label_map, require_protobuf_text
from harness.config.syntax import tokenize
from harness.findings.finding import Edit, Finding, HarnessError, errors_in, stop
from harness.findings.reporter import SILENT, Reporter
from harness.records.input_files import InputFiles
from harness.rules.catalogue import CODES, RULES
from harness.rules.context import Context, LintOptions, Patch
from harness.text import plural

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
_MAX_ROUNDS = 200
_MAY_BE_MEANT = {rule.code for rule in RULES if rule.may_be_meant}

_DIRECTIVE = re.compile(r"#\s*harness:\s*ignore\b(?:\s*\[([^\]]*)\])?")


def _record_findings(context: Context) -> list[Finding]:
    """Reports the faults of each reader's records. One that most of them share is given once."""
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


def _without_consequences(findings: list[Finding]) -> list[Finding]:
    """Leaves out what another finding explains. The cause of an error becomes an error."""
    causes = [
        f for f in findings if f.record is None and f.code in _CONSEQUENCES and f.severity != "note"
    ]
    kept, errors = [], set()
    for finding in findings:
        cause = next((cause for cause in causes if _explains(cause, finding)), None)
        if cause is None:
            kept.append(finding)
        elif finding.severity == "error":
            errors.add(cause)
    return [replace(f, severity="error") if f in errors else f for f in kept]


def _explains(cause: Finding, finding: Finding) -> bool:
    if cause.code == "class-not-in-label-map" and finding.code == "label-unknown-text":
        subject = cause.message.rpartition(" is not in the label map")[0]
        return finding.message.startswith(f"class {subject} is not in the label map")
    if finding.code == cause.code and finding.record is None:
        return False
    return finding.code in _CONSEQUENCES[cause.code]


@dataclass(frozen=True)
class Checked:
    context: Context
    findings: list[Finding]
    patched: list[Finding]  # whose fixes are already in the context's text


@dataclass(frozen=True)
class Linted:
    source: Source
    findings: list[Finding]
    fixed: list[Finding]  # whose fixes are already in `source`


def load(
    path: str | os.PathLike[str], overrides: Iterable[str] = (), steps: int | None = None
) -> Source:
    """Reads a config, as `--set` and `--steps` change it."""
    source = Source.read(os.fspath(path))
    for override in overrides:
        source = apply_override(source, override, f"--set {override}")
    if steps:
        source = apply_override(source, f"train_config.num_steps={steps}", f"--steps {steps}")
    return source


def check(
    source: Source, options: LintOptions, *, patch: bool = False, reporter: Reporter = SILENT
) -> Checked:
    """Checks a job that is about to run. A comment silences only what the job can go on with.

    With `patch`, it makes the fixes of errors, and every `Patch`.
    Raises HarnessError only if the text cannot be parsed at all, or is no config.
    """
    if is_label_map(source):
        require_protobuf_text(source)  # JSON and YAML can have ids too.
        remedy = "fix: name the pipeline.config, whose label_map_path names this file"
        raise stop("file-unreadable", "this is a label map, not a config", remedy, file=source.path)
    files, is_ignored = InputFiles(reporter), _ignored_in_their_files(source)

    def stands(finding: Finding) -> bool:
        is_fatal = finding.severity == "error" and finding.code not in _MAY_BE_MEANT
        return is_fatal or not is_ignored(finding)

    def examine(text: Source) -> list[Finding]:
        findings = _run_rules(Context(parse(text), options, files))
        return _without_consequences([*filter(stands, findings)])

    def is_patched(finding: Finding) -> bool:
        return patch and (finding.severity == "error" or isinstance(finding.fix, Patch))

    result = _converge(source, examine, is_patched)
    return Checked(Context(parse(result.source), options, files), result.findings, result.fixed)


def lint_source(
    source: Source,
    options: LintOptions,
    *,
    fix: bool = False,
    ignored: Collection[str] = (),
    reporter: Reporter = SILENT,
) -> Linted:
    """Lints a config or a label map, leaving out what its comments or `ignored` silence."""
    files, is_ignored = InputFiles(reporter), _ignored_in_their_files(source)

    def standing(findings: list[Finding]) -> list[Finding]:
        return [f for f in dict.fromkeys(findings) if f.code not in ignored and not is_ignored(f)]

    def examine(text: Source) -> list[Finding]:
        try:
            if is_label_map(text):
                return standing([*parse_label_map(text)[1], *Ignores(text).mistakes])
            context = Context(parse(text), options, files)
            return _without_consequences(standing(_run_rules(context) + _record_findings(context)))
        except HarnessError as error:
            return list(error.findings)  # Nothing else was checked, so this must show.

    def is_fixed(finding: Finding) -> bool:
        return fix and (finding.severity != "note" or isinstance(finding.fix, Patch))

    return _converge(source, examine, is_fixed)


def _converge(
    source: Source, examine: Callable[[Source], list[Finding]], is_wanted: Callable[[Finding], bool]
) -> Linted:
    findings, fixed = examine(source), list[Finding]()
    for _ in range(_MAX_ROUNDS):
        fixable = _compatible(
            [f for f in findings if f.fix and f.file == source.path and is_wanted(f)]
        )
        if not fixable:
            break
        fixed += fixable
        source = source.edited([edit for finding in fixable for edit in _edits(finding)])
        findings = examine(source)
    return Linted(source, findings, fixed)


def _run_rules(context: Context) -> list[Finding]:
    source = context.document.source
    findings = [*context.document.findings, *Ignores(source).mistakes]
    rejected = [f for f in errors_in(context.document.findings) if not f.fix]
    for rule in RULES:
        if context.options.training or not rule.training_only:
            findings += (_held_back(f, rejected[0]) if rejected else f for f in rule.check(context))
    return sorted(
        dict.fromkeys(findings), key=lambda f: (f.file != source.path, f.file or "", f.line or 0)
    )


def _held_back(finding: Finding, rejected: Finding) -> Finding:
    """Withholds a fix that could overwrite a typo, for which the rules saw a default value."""
    if not finding.fix:
        return finding
    advice = f"fix: first correct line {rejected.line}, which may be the cause; then {finding.fix}"
    others = [detail for detail in finding.details if detail.startswith("or:")]
    reasons = [detail for detail in finding.details if detail not in others]
    return replace(finding, fix=None, details=(*reasons, advice, *others))


def _ignored_in_their_files(config: Source) -> Callable[[Finding], bool]:
    by_file = {config.path: Ignores(config)}

    def is_ignored(finding: Finding) -> bool:
        if finding.file is None or finding.excerpt is None:
            return False
        if finding.file not in by_file:  # a label map, which has been read once already
            by_file[finding.file] = Ignores(Source.read(finding.file))
        return by_file[finding.file].covers(finding)

    return is_ignored


def _edits(finding: Finding) -> Sequence[Edit]:
    return finding.fix.edits if finding.fix else ()


def _compatible(findings: list[Finding]) -> list[Finding]:
    """Picks the findings whose fixes can be applied together. The others wait a round."""
    taken: list[Finding] = []
    used: list[Edit] = []
    for finding in findings:
        if not any(a.start <= b.end and b.start <= a.end for a in _edits(finding) for b in used):
            taken.append(finding)
            used += _edits(finding)
    return taken


class Ignores:
    """`# harness: ignore[code]`, on the line of a finding or alone on the line above it."""

    def __init__(self, source: Source) -> None:
        self._source = Source.of(source.original, source.path)  # Findings use the user's lines.
        self._codes: dict[int, set[str]] = defaultdict(set)
        self.mistakes: list[Finding] = []
        text = source.original
        if "harness:" not in text:
            return
        waiting: set[str] = set()
        line_with_code = 0
        for token in tokenize(text, 0, len(text)):
            line = self._source.line_number(token.start)
            if token.kind != "comment":
                self._codes[line] |= waiting
                waiting, line_with_code = set(), line
            elif match := _DIRECTIVE.search(text, token.start, token.end):
                (self._codes[line] if line == line_with_code else waiting).update(self._read(match))

    def covers(self, finding: Finding) -> bool:
        is_here = finding.file == self._source.path and finding.line is not None
        return is_here and finding.code in self._codes[finding.line or 0]

    def _read(self, match: re.Match[str]) -> set[str]:
        codes = {code.strip() for code in (match[1] or "").split(",")}
        for code in sorted(codes - CODES):
            near = difflib.get_close_matches(code, CODES, 1)
            message = f'there is no code "{code}"' if code else "this comment names no code"
            remedy = f"did you mean {near[0]}?" if near else "write # harness: ignore[the-code]"
            self.mistakes.append(
                self._source.finding(
                    match.span(),
                    "warning",
                    "ignore-unknown",
                    f"{message}, so it silences nothing",
                    f"fix: {remedy}",
                )
            )
        return codes
