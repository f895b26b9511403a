"""The doubted labels: on the page, and through a labelling tool into the next pack."""

import re
from dataclasses import replace

import numpy as np
import pytest

import harness
from harness.findings.reporter import FindingLog
from harness.tools.report import page
from harness.tools.report.precision_recall import precision_by_recall
from harness.tools.report.review import ReviewPlan, write_review
from tests.compatibility.support import unpack_format_1
from tests.records.support import TEXT, as_json
from tests.support import one_box, run
from tests.tools.report.support import perfect, report_of, run_report
from tests.tools.unpack.support import FORMATS, by_image, pixel_boxes

CORNER = [0.8, 0.8, 1, 1]


def doubting(truth, n):
    """Sees another class in record 1, one more object in record 2, and nothing in record 3."""
    [(box, _, _)] = found = perfect(truth)
    return {1: [(box, 3, 0.95)], 2: [*found, (CORNER, 1, 0.95)], 3: []}.get(n, found)


@pytest.fixture
def doubted(project):
    project.write_train({n: one_box(n, label=[2]) for n in range(24)})
    project.write_eval({n: one_box(100 + n, label=[2]) for n in range(24)}, 24)
    return run_report(project.job(), doubting, on_training=perfect)


def packed(source, out):
    result = harness.pack(source, out=out / "a.record", reporter=harness.Reporter())
    return by_image(out / "a.record"), result


@pytest.mark.parametrize("format", FORMATS)
def test_a_suggestion_is_a_label_only_once_it_is_accepted(project, doubted, format):
    out, original = project.folder / "review", by_image(project.folder / "eval.record")
    plan = ReviewPlan(format, out, [], overwrite=False)
    assert write_review(doubted.analysis, None, plan, FindingLog()) == (str(out), 3, 3, 3)
    records, result = packed(out, project.folder / "untouched")
    assert records.keys() == set(list(original)[1:4])
    assert all(features[TEXT] == [b"square"] for features in records.values())
    assert not any("suggested" in name for name in result.classes)
    assert any("suggest" in f.message and f.severity == "warning" for f in result.findings)

    for path in out.rglob("*"):  # as a person gives the new box its class
        if path.suffix == ".txt" and format == "yolo":
            path.write_text(re.sub(r"(?m)^\d+ (?=0.9)", "0 ", path.read_text()))
        elif path.suffix in (".xml", ".json", ".csv") and format != "coco":
            path.write_text(path.read_text().replace("suggested:circle", "circle"))
        elif path.suffix == ".json":
            path.write_text(path.read_text().replace('"category_id": 5', '"category_id": 1'))
    features = packed(out, project.folder / "accepted")[0][list(original)[2]]
    assert features[TEXT] == [b"square", b"circle"]
    size = features["image/width"] + features["image/height"]
    np.testing.assert_allclose(pixel_boxes(features)[1] / (size * 2), CORNER, atol=1e-4)


@pytest.mark.parametrize("format", FORMATS)
def test_a_review_moves_no_image_to_the_other_side(project, doubted, format):
    folder, quiet = project.folder, harness.Reporter()
    plan = ReviewPlan(format, folder / "review", [], overwrite=False)
    write_review(doubted.analysis, None, plan, FindingLog())  # of three evaluation images
    for path in plan.out.rglob("*.json") if format == "labelme" else ():
        path.write_text(re.sub("suggested:[a-z]+", "circle", path.read_text()))  # No mark is left.
    for side, replaced in ("train", 0), ("eval", 3):
        harness.unpack(folder / f"{side}.record", to="coco", out=folder / side, reporter=quiet)
        out = folder / f"{side}_again" / "a.record"
        result = harness.pack([folder / side, plan.out], out=out, reporter=quiet)
        assert by_image(out).keys() == by_image(folder / f"{side}.record").keys()
        left_out = result.omitted.get("unmatched review image", 0)
        assert (result.replaced, left_out) == (replaced, 3 - replaced)


def test_the_command_writes_the_review_once(tmp_path, monkeypatch, doubted):
    monkeypatch.chdir(tmp_path)
    unpack_format_1(tmp_path / "stored")
    monkeypatch.setattr(
        "harness.api.report._examine", lambda run, *_: replace(run, analysis=doubted.analysis)
    )
    words = "report", "stored/run", "--to=labelme", "--out=review"
    code, result = as_json(*words)
    assert (code, result["review"]["suggestions"]) == (0, len(result["runs"][0]["suspect_labels"]))
    assert len(list(tmp_path.glob("review/images/*.json"))) == 3
    assert "output-exists" in run(*words).err
    assert run(*words, "--overwrite").code == 0
    assert run(*words[:3]).code == run("report", "stored/run", *words[1:]).code == 2


def test_with_no_doubt_nothing_is_written(project):
    plan = ReviewPlan("coco", project.folder / "review", [], overwrite=False)
    assert write_review(run_report(project.job()).analysis, None, plan, FindingLog()).out is None
    assert not plan.out.exists()


def test_the_page_shows_every_doubt_and_grows_slowly(doubted):
    found, sizes = doubted.analysis, []
    for count in (57, 1200):
        found.doubts = [found.doubts[n % 3]._replace(message=f"doubt {n}.") for n in range(count)]
        text = page.render_page(report_of(doubted))
        assert len(set(re.findall(r"doubt \d+\.", text))) == count
        assert text.count('aria-label="doubt ') == min(count, 1024)
        sizes.append(len(text))
    assert sizes[1] < 8 * sizes[0]


def test_the_area_under_each_curve_is_the_ap_of_its_class(project):
    random = np.random.default_rng(0)

    def detect(truth, _):
        kept = [(box, n, random.random()) for box, n, _ in perfect(truth) if random.random() < 0.8]
        return [*kept, (CORNER, random.integers(1, 3), random.random())]

    project.write_eval(count=30)
    report = run_report(project.job(), detect)
    text = page.render_page(report_of(report))
    for row in report.classes:
        _, precisions = zip(*precision_by_recall(report.analysis.judged, row.id), strict=True)
        assert 0 < row.ap_50 < 1 and np.mean(precisions) == pytest.approx(row.ap_50)
        assert f'aria-label="{row.name}, AP@.50' in text
