import json
from html.parser import HTMLParser

import pytest

import harness
from harness.api.report import _incomparable
from harness.evaluation.metrics.names import MAP
from harness.runs.changes import side_by_side
from harness.tools.report.page import chart, render_page
from harness.tools.report.text import report_lines
from tests.compatibility.support import unpack_format_1
from tests.support import codes, one_box, run, small_config
from tests.tools.report.support import perfect, report_of, run_report

MARKUP = "<script>alert(1)</script>'><img src=x onerror=y>&amp;{{7*7}}"


class Page(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.text = [], ""
        self.feed(text)

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.text += data


def with_classes(project, names, filename="a.jpg"):
    items = (f'item {{ id: {n} name: "{name}" }}' for n, name in enumerate(names, 1))
    (project.folder / "labels.pbtxt").write_text("\n".join(items))
    count = max(12, 4 * len(names))
    records = {
        n: one_box(n % 4, text=[names[n % len(names)]], filename=[filename]) for n in range(count)
    }
    project.write_train(records, count), project.write_eval(records, count)
    return project.job(f"model.ssd.num_classes={len(names)}")


def erring(classes):
    def detect(truth, n):
        [(box, class_id, score)] = perfect(truth)
        if n == 5:
            return [(box, class_id, score), ([0, 0.7, 0.2, 1], 1, 0.95)]
        return [(box, class_id % classes + 1 if n % 7 == 0 else class_id, score)]

    return detect


def test_names_stay_text_and_the_page_loads_nothing(project):
    job = with_classes(project, [MARKUP, "b\\033[2J"], filename=MARKUP)
    other = project.job("model.ssd.num_classes=2")
    runs = run_report(job, erring(2), name=MARKUP), run_report(other, weights=MARKUP)
    page = Page(render_page(report_of(*runs)))
    assert page.text.count(MARKUP) > 10
    assert not {"script", "img", "link", "iframe"} & {tag for tag, _ in page.tags}
    links = [attributes["href"] for _, attributes in page.tags if "href" in attributes]
    assert links and all(link.startswith(("#", "data:image/jpeg")) for link in links)
    assert not any(name.startswith("on") for _, attributes in page.tags for name in attributes)
    assert "\033" not in page.text + "".join(report_lines(report_of(runs[0])))


@pytest.mark.parametrize("classes", [1, 90])
def test_every_class_is_in_the_page_and_the_terminal_stays_short(project, classes):
    job = with_classes(project, [f"kind {n}!" for n in range(classes)])
    report = report_of(run_report(job, erring(classes)))
    text, lines = Page(render_page(report)).text, report_lines(report)
    assert all(f"kind {n}!" in text for n in range(classes))
    assert ("the other 70" in text) == (classes == 90)
    assert len(lines) < 100
    assert len(json.loads(json.dumps(report.to_json()))["runs"][0]["classes"]) == classes


def test_a_model_that_detects_nothing(project):
    report = report_of(run_report(project.job(), lambda *_: [], maps=(0.0,)))
    assert "no detection is right" in "\n".join(report_lines(report))
    assert "not yet good enough" in render_page(report)
    assert (
        json.loads(json.dumps(report.to_json(), allow_nan=False))["runs"][0]["errors"]["missed"]
        == 1
    )


def test_runs_are_compared_by_score_and_by_config(project):
    first = run_report(project.job(), lambda truth, n: perfect(truth) * (n % 2))
    second = run_report(project.job("train_config.batch_size=2"), name="runs/b")
    lines = [" ".join(line.split()) for line in report_lines(report_of(first, second))]
    assert f"mAP {first.analysis.map:.3f} 1.000*" in lines
    place = lines.index("train_config.batch_size")
    assert lines[place + 1 : place + 4] == ["run 1: 4", "run 2: 2", ""]


def test_scores_on_other_records_are_not_ranked(project):
    first = run_report(project.job(), lambda truth, n: perfect(truth) * (n % 2))
    half = project.job("eval_input_reader.sample_1_of_n_examples=2")
    report = report_of(first, run_report(half, name="runs/b"))
    assert not any("*" in line for line in report_lines(report))
    assert "not ranked" in repr(report) and "not ranked" in render_page(report)


def test_runs_that_differ_only_in_their_classes_are_told_so(project):
    first, second = run_report(project.job()), run_report(project.job(), name="runs/b")
    assert _incomparable([first, second]) == []
    second.analysis.names = second.analysis.names | {4: "star"}
    second.analysis.evaluation.dataset.fingerprint = "with the boxes of that class"
    [finding] = _incomparable([first, second])
    assert finding.message.endswith("know different classes")


def test_only_what_differs_is_listed_and_a_default_is_a_value():
    rate = "{ learning_rate { constant_learning_rate { learning_rate: 0.5 } } }"
    optimizers = (
        f"train_config.optimizer.{kind}_optimizer={rate}" for kind in ("adam", "momentum")
    )
    first = small_config(next(optimizers), "train_config.sync_replicas=false")
    second = small_config(next(optimizers), "eval_input_reader.sample_1_of_n_examples=2")
    path = "train_config.optimizer.{}_optimizer.learning_rate.constant_learning_rate.learning_rate"
    assert dict(side_by_side([first, second])) == {
        path.format("momentum"): [None, "0.5"],
        path.format("adam"): ["0.5", None],
        "eval_input_reader.sample_1_of_n_examples": ["1", "2"],
    }


@pytest.mark.parametrize("values", [[0], [10.5, 10.5], [1e-9, 1e30], [-1, 2], range(100_000)])
def test_any_curve_lies_within_its_chart(values):
    [line] = chart("", "", {"": list(enumerate(values, 1))}, zooms=True).lines
    assert len(line.points) <= 150
    assert all(56 <= x <= 400 and 12 <= y <= 204 for x, y in line.points)


@pytest.mark.tensorflow
def test_it_opens_a_run_of_format_1_and_changes_nothing(tmp_path):
    stored = unpack_format_1(tmp_path)
    before = {path: path.read_bytes() for path in stored.run_folder.rglob("*") if path.is_file()}
    page = tmp_path / "new" / "report.html"
    outcome = run("report", stored.run_folder, "--html", page, "--format=json", "--gpus=0")
    assert outcome.code == 0, outcome.err
    [found] = json.loads(outcome.out)["runs"]
    best = json.loads((stored.run_folder / "best/best.json").read_text())
    assert (found["step"], found["metrics"][MAP]) == (best["step"], pytest.approx(best["value"]))
    assert sum(row["ap"] for row in found["classes"]) / 3 == pytest.approx(best["value"])
    assert found["threshold"]["f1"] >= max(row["f1"] for row in found["by_score"]) > 0
    assert found["training_map"] > 0 and "data:image/jpeg" in page.read_text()
    assert {p: p.read_bytes() for p in stored.run_folder.rglob("*") if p.is_file()} == before


def test_without_its_records_a_run_gives_what_it_logged(tmp_path):
    stored = unpack_format_1(tmp_path)
    (tmp_path / "eval.record").unlink()
    report = harness.report(stored.run_folder, html=tmp_path / "a.html")
    [found] = report.runs
    assert (codes(report.findings), found.threshold) == (["no-evaluation"], None)
    assert found.metrics[MAP] == found.curves.map[-1][1]
    assert "--set" in found.next_steps[-1].action


def test_each_refusal_comes_before_any_work(tmp_path):
    folder = unpack_format_1(tmp_path).run_folder
    (tmp_path / "empty").mkdir()
    for words, code, message in [
        ([], 2, "RUN"),
        ([folder, tmp_path / "none"], 1, "no folder here"),
        ([tmp_path / "empty"], 1, "no checkpoint"),
        ([folder, "--html", tmp_path / "photo.jpg"], 1, "--overwrite"),
        ([folder, "--set", "eval_input_reader.tf_record_input_reader.input_path=x"], 1, "no file"),
    ]:
        outcome = run("report", *words)
        assert (outcome.code, message in outcome.err) == (code, True), outcome.err
