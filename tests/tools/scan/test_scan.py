import gzip
import subprocess
import sys

import pytest

import harness
from harness.tools.scan import reading
from tests.records.support import MISTAKES, TEXT, as_json, converted, numbered_from, write
from tests.support import (
    SHARED,
    codes,
    example,
    needs_shared,
    one_box,
    read_table,
    record_bytes,
    run,
    shared_cases,
    undecodable,
    with_image,
)

FAULTS = shared_cases(lambda: read_table("faults/records/expected.tsv"), lambda row: row["file"])


@pytest.mark.parametrize("row", FAULTS)
def test_each_planted_fault(row):
    folder = SHARED / "faults"
    words = folder / "records" / row["file"], "--label_map", folder / "label_map.pbtxt"
    code, result = as_json("scan", *words)
    keys = "code", "severity", "record", "offset"
    found = [tuple(str(finding.get(key, "")) for key in keys) for finding in result["findings"]]
    expected = tuple(row[key] for key in keys)
    assert expected in found if row["code"] else not found
    assert code == (row["severity"] == "error")


@needs_shared
def test_the_od_apis_own_records_have_no_findings():
    report = harness.scan(SHARED / "corpus/pets_examples.record")
    assert (report.findings, report.records, report.boxes) == ([], 10, 10)


def test_a_fault_in_the_pixels_is_placed_and_the_rest_is_counted(project):
    path = project.write_train({5: undecodable(5)}, count=8)
    code, result = as_json("scan", path)
    [finding] = result["findings"]
    offset = len(record_bytes(map(example, range(5))))
    place = {"code": "image-undecodable", "record": 5, "offset": offset, "filename": "image_5.jpg"}
    assert (code, finding.items() >= place.items()) == (1, True)
    assert (result["records"], result["boxes"]) == (8, sum(len(example(n)[TEXT]) for n in range(8)))


def test_a_jpeg_that_decodes_with_a_hole_is_a_warning(tmp_path):
    data = example()["image/encoded"][0]
    report = harness.scan(write(tmp_path / "a.record", [with_image(data[:-400] + data[-2:])]))
    assert [(f.code, f.severity) for f in report.findings] == [("image-damaged", "warning")]


def test_many_workers_find_what_one_does(project, monkeypatch):
    data = bytearray(record_bytes([*map(example, range(9)), undecodable(9), example(3)]))
    data[4000] ^= 1
    paths = [project.folder / "a.record", project.folder / "b.record.gz"]
    paths[0].write_bytes(data)
    paths[1].write_bytes(gzip.compress(record_bytes(map(example, range(20, 30))))[:-900])
    whole = harness.scan(paths, workers=1)
    monkeypatch.setattr(reading, "_CHUNK_BYTES", 3000)
    assert harness.scan(paths, workers=2) == whole
    expected = ["record-corrupt", "image-undecodable", "image-duplicate", "record-truncated"]
    assert codes(whole.findings) == expected


@pytest.mark.parametrize("words", MISTAKES)
def test_a_converters_mistake_is_said_once_and_named(tmp_path, words):
    path = write(tmp_path / "a.record", converted(MISTAKES[words]))
    outcome = run("scan", path)
    assert outcome.out.count("[box-") == 1
    assert words in outcome.out


def test_only_a_fault_of_every_record_is_one_finding_in_json(project):
    path = project.write_train({n: one_box(n, encoded=[]) for n in range(24)})
    [finding] = harness.scan(path).findings
    assert (finding.code, finding.record) == ("image-missing", None)
    assert "no image bytes" in finding.message
    project.write_train({n: one_box(n, encoded=[]) for n in range(23)})
    assert [finding.record for finding in harness.scan(path).findings] == list(range(23))


def test_boxes_past_the_edge_are_not_blamed_on_the_converter(tmp_path):
    examples = [one_box(n, xmax=[1.1 if n % 2 else 0.5]) for n in range(20)]
    findings = harness.scan(write(tmp_path / "a.record", examples)).findings
    assert [(f.code, f.record) for f in findings] == [
        ("box-out-of-range", n) for n in range(1, 20, 2)
    ]


@pytest.mark.parametrize("with_map", [True, False])
def test_ids_off_by_one(project, with_map):
    path = write(project.folder / "a.record", numbered_from(0))
    outcome = run("scan", path, *["--label_map", project.folder / "labels.pbtxt"] * with_map)
    assert (outcome.code, outcome.out.count("error[")) == (1, 1)
    assert "off by one" in outcome.out


def test_without_a_label_map_texts_are_classes_and_ids_must_agree(tmp_path):
    examples = [one_box(n, label=[7 if n == 3 else 2]) for n in range(5)]
    path = write(tmp_path / "a.record", [*examples, one_box(5, text=["猫\x1b[2J"])])
    assert [(f.code, f.record) for f in harness.scan(path).findings] == [("label-id-mismatch", 3)]
    assert run("scan", path).out.splitlines()[-5:] == [
        "id  class      boxes",
        " 2  square         4",
        " 7  square         1",
        "    猫\\x1b[2J      1",
        "    all            6",
    ]


def test_a_config_gives_splits_classes_and_shared_images(project):
    project.write_train({n: one_box(n) for n in range(4)}, count=4)
    project.write_eval({0: one_box(9, text=["circle"]), 1: one_box(2)}, count=2)
    words = "scan", "--pipeline", project.config, "--set", "train_config.fine_tune_checkpoint=none"
    code, result = as_json(*words)
    [finding] = result["findings"]
    assert (code, finding["code"], finding["record"]) == (0, "image-in-train-and-eval", 1)
    assert "train.record, record 2" in finding["message"]
    table = [line.split() for line in run(*words).out.splitlines()[-5:-1]]
    rows = "id class train eval", "1 circle 0 1", "2 square 4 1", "3 triangle 0 0"
    assert table == [row.split() for row in rows]


def test_a_configs_missing_label_map_does_not_echo_in_every_record(project):
    (project.folder / "labels.pbtxt").unlink()
    code, result = as_json("scan", "--pipeline", project.config)
    assert (code, {f["code"] for f in result["findings"]}) == (1, {"path-not-found"})
    assert result["records"] == 30


def test_a_bad_file_does_not_stop_the_others(project):
    (project.folder / "empty.record").touch()
    names = "none.record", ".", "empty.record", "labels.pbtxt", "ev*.record", "eval.record"
    report = harness.scan([project.folder / name for name in names])
    expected = ["path-not-found", "file-unreadable", "file-empty", "file-not-tfrecord"]
    assert (codes(report.findings), report.records) == (expected, 6)


def test_records_without_detection_features_are_pointed_out(tmp_path):
    examples = [{"image/encoded": example(n)["image/encoded"]} for n in range(3)]
    assert codes(harness.scan(write(tmp_path / "a.record", examples)).findings) == [
        "no-usable-boxes"
    ]


@pytest.mark.parametrize(
    "words",
    [[], ["a", "--pipeline", "b"], ["a", "--set", "x=1"], ["--pipeline", "a", "--label_map", "b"]],
)
def test_a_wrong_call_exits_2(words):
    assert run("scan", *words).code == 2


def test_no_record_command_loads_tensorflow(project):
    script = """
import sys
from harness.cli.main import main
for line in (
    "scan --pipeline small.config --html a.html",
    "show train.record --record 0 --out a.png",
    "repair train.record --out mended",
    "init train.record --label_map labels.pbtxt",
):
    assert main(line.split()) == 0
assert main("pack . --out a.record".split()) == 1
assert "tensorflow" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", script], cwd=project.folder, check=True)
