from dataclasses import replace

from harness.findings.finding import Finding
from harness.findings.reporter import FindingLog
from harness.reporters.terminal import TERMINAL
from harness.runs.journal import MetricsLog, RunFindingLog, read_entries

FINDING = Finding(code="image-blank", severity="warning", message="m", file="a", record=1, offset=9)


def test_steps_after_the_checkpoint_and_half_lines_are_dropped(tmp_path):
    log = MetricsLog(tmp_path, 0)
    for step in (1, 2, 3):
        log.add({"step": step})
    with open(tmp_path / "metrics.jsonl", "a") as file:
        file.write('{"step": 4, "lo')
    log = MetricsLog(tmp_path, 2)
    for value in (0.1, 0.2):
        log.add_evaluation(2, {"mAP": value})
    expected = [{"step": 1}, {"step": 2}, {"step": 2, "metrics": {"mAP": 0.2}}]
    entries = read_entries(tmp_path / "metrics.jsonl")
    assert entries[-1].pop("time") > 0
    assert entries == expected


def test_a_record_is_told_once_even_across_a_resume(tmp_path, capsys):
    RunFindingLog(TERMINAL, tmp_path).report([FINDING, replace(FINDING, step=5)])
    RunFindingLog(TERMINAL, tmp_path, resuming=True).report([FINDING, replace(FINDING, record=2)])
    assert [entry["record"] for entry in read_entries(tmp_path / "findings.jsonl")] == [1, 2]
    assert capsys.readouterr().err.count("image-blank") == 2


def test_the_same_fault_in_two_files_is_told_twice_unless_it_is_in_the_config():
    log, whole_file = FindingLog(), Finding(code="file-empty", severity="error", message="m")
    for finding in (whole_file, replace(whole_file, line=3, column=1)):
        log.keep([replace(finding, file="a"), replace(finding, file="b")])
    assert [(f.file, f.line) for f in log.new] == [("a", None), ("b", None), ("a", 3)]
