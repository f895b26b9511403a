"""One cause gives one finding."""

import shlex
import shutil

from harness.findings.finding import errors_in
from tests.keypoints import use_keypoints
from tests.masks import use_masks
from tests.support import SHARED, example, grave, needs_shared, one_box, run

IDS = {"circle": 1, "square": 2, "triangle": 3}


def found(project, *overrides):
    findings = grave(project.lint(*overrides, read_data=True))
    # Whether the small config's anchors suit a few records is chance.
    return [(f.severity, f.code) for f in findings if f.code != "anchors-miss-boxes"]


def numbered(number, shift=0, **changes):
    features = example(number)
    ids = [IDS[text] + shift for text in features["image/object/class/text"]]
    return example(number, label=ids, **changes)


def test_too_few_classes(project):
    assert found(project, "model.ssd.num_classes=2") == [("error", "num-classes-mismatch")]


def test_a_misspelt_class_in_the_label_map(project):
    path = project.folder / "labels.pbtxt"
    path.write_text(path.read_text().replace("square", "Square"))
    assert found(project) == [("error", "class-not-in-label-map")]


def test_the_label_map_of_another_set(project):
    (project.folder / "labels.pbtxt").write_text("item { id: 3 name: 'cow' }")
    assert found(project, "eval_input_reader=[]") == [("error", "no-usable-boxes")]


def test_a_fault_that_most_records_share(project):
    project.write_train({n: one_box(n, xmax=[40.0]) for n in range(4, 24)})
    [error] = errors_in(project.lint(read_data=True))
    assert (error.code, error.record) == ("box-not-normalized", 4)
    assert error.details[0].startswith("20 of the 24 records")


def test_dropping_a_class_is_not_advised_while_records_are_skipped(project):
    records = {n: one_box(n, text=["circle" if n % 2 else "square"]) for n in range(24)}
    project.write_train(records | {0: one_box(0, text=["triangle"], xmax=[40.0])})
    [finding] = [f for f in project.lint(read_data=True) if f.code == "class-without-boxes"]
    assert "this leaves out 1 record with errors" in finding.details
    assert "drop" not in " ".join(finding.details)


def test_the_wrong_mask_type(project):
    use_masks(project)
    wrong = found(project, "train_input_reader.mask_type=NUMERICAL_MASKS")
    assert [code for severity, code in wrong if severity == "error"] == ["mask-type-mismatch"]


def test_too_few_keypoints(project):
    use_keypoints(project)
    assert found(project, "train_input_reader.num_keypoints=3") == [
        ("error", "keypoints-not-loaded")
    ]


def suggested_repair(findings):
    [error] = grave(findings)
    assert (error.severity, error.code) == ("error", "label-out-of-range")
    line = next(line for line in error.details if "harness repair" in line)
    return shlex.split(line[line.index("harness repair") :])[1:]


def test_ids_from_zero_are_refused_with_a_repair_that_works(project, monkeypatch):
    monkeypatch.chdir(project.folder)
    project.write_train({n: numbered(n, -1, text=[]) for n in range(24)})
    project.write_eval({n: numbered(1000 + n, -1, text=[]) for n in range(6)})
    assert project.train("--dry_run", "--max_bad_fraction=1").code == 1
    words = suggested_repair(project.lint(read_data=True))
    assert run(*words).code == 0
    for name in ("train.record", "eval.record"):
        shutil.copy(project.folder / words[words.index("--out") + 1] / name, project.folder)
    assert found(project) == []
    assert (
        project.job().train_data.instances(5).classes.tolist()
        == numbered(5)["image/object/class/label"]
    )


@needs_shared
def test_ids_from_zero_where_class_zero_is_rare(project):
    case = SHARED / "cases/unpatched-class-ids-from-zero"
    shutil.copy(case / "label_map.pbtxt", project.folder / "labels.pbtxt")
    shutil.copy(case / "train.record", project.folder)
    project.rewrite("eval_input_reader=[]")
    outcome = project.train("--dry_run")
    assert (outcome.code, "--shift_class_ids 1" in outcome.err) == (1, True)
