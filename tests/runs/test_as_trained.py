"""A checkpoint meets its own config and classes, whatever has happened to its folder since."""

import json
import re
import shlex
import shutil

import numpy as np
import pytest

from harness.config.document import parse
from harness.config.label_map import LabelMap
from harness.findings.finding import HarnessError, errors_in
from harness.findings.reporter import SILENT, FindingLog
from harness.planning.job import Job
from harness.records.cache import open_record_file
from harness.rules import engine
from harness.rules.context import LintOptions
from harness.runs.as_trained import config_for
from harness.runs.checkpoints import clear_unfinished, read_best
from harness.runs.provenance import read_provenance
from harness.tools.demo.data import CLASSES
from tests.compatibility.support import FLAGS, unpack
from tests.keypoints import COUNT, with_keypoints
from tests.records.support import write
from tests.runs.test_folder import add_checkpoint, contents, opened
from tests.support import codes, example, record_bytes, run

SWAPPED = (
    'item { id: 2 name: "circle" } item { id: 1 name: "square" } item { id: 3 name: "triangle" }'
)
SIZE = "model.ssd.image_resizer.fixed_shape_resizer.height"
THRESHOLD = "model.ssd.post_processing.batch_non_max_suppression.score_threshold"


@pytest.fixture
def resized(tmp_path):
    return unpack(2, tmp_path)


def used(checkpoint, pipeline=None, *overrides):
    log = FindingLog(SILENT)
    return parse(config_for(checkpoint, pipeline, overrides, log)).message, log.findings


def side(config):
    return config.model.ssd.image_resizer.fixed_shape_resizer.height


def with_ids_alone(number):
    texts = example(number)["image/object/class/text"]
    return example(number, text=[], label=[CLASSES.index(text) + 1 for text in texts])


def suggested(text):
    """The first command that a message gives, less the word harness."""
    return shlex.split(re.search(r"harness (train .*)", text)[1])


@pytest.mark.parametrize("has_history", [True, False])
def test_an_old_checkpoint_is_known_by_its_folder(resized, has_history):
    if not has_history:
        (resized.run_folder / "history.jsonl").unlink()
    best, newest = (read_provenance(resized.run_folder / p) for p in ("best/ckpt-300", "ckpt-302"))
    assert (side(best.config), best.classes.names[1]) == (48, "circle")
    assert (side(newest.config), newest.classes.names[1]) == (128, "shape")


def test_the_runs_config_takes_the_checkpoints_size_and_names(resized):
    config, findings = used(resized.run_folder / "best/ckpt-300")
    assert (side(config), [f.severity for f in findings]) == (48, ["note"])
    assert config.eval_input_reader[0].label_map_path.endswith("label_map.until-300.pbtxt")
    assert used(resized.run_folder / "ckpt-302")[1] == []


def test_a_users_config_keeps_its_post_processing_and_set_has_the_last_word(resized):
    resized.rewrite(
        f"{THRESHOLD}=0.25", "model.ssd.anchor_generator.ssd_anchor_generator.scales=0.9"
    )
    best = resized.run_folder / "best/ckpt-300"
    config, findings = used(best, resized.config)
    assert config.model.ssd.post_processing.batch_non_max_suppression.score_threshold == 0.25
    assert config.model.ssd.anchor_generator.ssd_anchor_generator.scales == [pytest.approx(0.4)]
    assert (side(config), codes(findings)) == (48, ["run-config-differs"])
    assert side(used(best, resized.config, f"{SIZE}=96")[0]) == 96


def test_set_cannot_change_what_the_weights_mean(resized):
    (other := resized.folder / "other.pbtxt").write_text(SWAPPED)
    anchors = "model.ssd.anchor_generator.ssd_anchor_generator.scales=0.9"
    for override in (anchors, f"eval_input_reader.label_map_path={other}"):
        with pytest.raises(HarnessError, match="weights mean"):
            used(resized.run_folder / "best/ckpt-300", None, override)


def test_records_with_ids_alone_are_not_scored_after_the_ids_moved(resized):
    best = resized.run_folder / "best/ckpt-300"
    (resized.folder / "labels.pbtxt").write_text(SWAPPED)
    used(best)  # Their text says which class is meant.
    resized.write_eval({n: with_ids_alone(n) for n in range(6)})
    with pytest.raises(HarnessError, match="was class 1, and is now class 2") as raised:
        used(best)
    [override] = shlex.split(re.search(r"add --set (.*)", str(raised.value))[1])
    assert used(best, None, override)[0].eval_input_reader[0].label_map_path.endswith("300.pbtxt")


def scored_data(checkpoint):
    log = FindingLog(SILENT)
    options = LintOptions(read_data=True, training=False)
    checked = engine.check(config_for(checkpoint, None, (), log), options)
    assert not errors_in(checked.findings)
    return Job.of(checked.context, checkpoint).eval_data, log.findings


def two_boxes(number, **classes):
    edges = {"ymin": [0.1, 0.5], "xmin": [0.1, 0.5], "ymax": [0.4, 0.9], "xmax": [0.4, 0.9]}
    return example(1000 + number, **edges, **classes)


@pytest.mark.parametrize(
    ("circle", "first", "classes"),
    [
        ('name: "circle"', {"text": ["star", "square"]}, [2]),
        ('name: "circle"', {"text": [], "label": [4, 2]}, [2]),
        ('name: "disc"', {"text": ["disc", "square"]}, [2]),
        ('name: "Circle"', {"text": ["Circle", "square"]}, [1, 2]),
        ('name: "Circle"', {"text": ["circle", "square"]}, [1, 2]),
        ('name: "circle" display_name: "disc"', {"text": ["disc", "square"]}, [1, 2]),
    ],
)
def test_a_later_class_costs_its_own_boxes_and_no_image(resized, circle, first, classes):
    items = [circle, 'name: "square"', 'name: "triangle"', 'name: "star"']
    labels = (f"item {{ id: {number} {item} }}" for number, item in enumerate(items, 1))
    (resized.folder / "labels.pbtxt").write_text("\n".join(labels))
    others = {"text": ["triangle", "square"]}
    resized.write_eval({n: two_boxes(n, **(others if n % 2 else first)) for n in range(6)})
    data, findings = scored_data(resized.run_folder / "best/ckpt-300")
    assert data.usable.all()
    assert [data.instances(n).classes.tolist() for n in range(6)] == [classes, [3, 2]] * 3
    assert data.instances(4).boxes[-1, 0] == 0.5
    warnings = [f.message for f in findings if f.code == "run-data-differs"]
    assert ["have 3 boxes" in message for message in warnings] == [True] * (2 - len(classes))


def test_a_later_class_costs_the_report_no_training_image(resized):
    labels = resized.folder / "labels.pbtxt"
    labels.write_text(labels.read_text() + '\nitem { id: 4 name: "star" }')
    resized.write_train({n: two_boxes(n, text=["star", "square"]) for n in range(6)}, count=6)
    source = config_for(resized.run_folder / "best/ckpt-300", None, (), FindingLog(SILENT))
    context = engine.check(source, LintOptions(read_data=True, training=False)).context
    data = context.open_dataset(context.train_reader)
    assert data.usable.all() and data.usable_boxes().classes.tolist() == [2] * 6


def test_removing_boxes_keeps_the_others_keypoints_and_mask_rows(tmp_path):
    records = [with_keypoints(two_boxes(n, text=["star", "square"])) for n in range(2)]
    index = open_record_file(str(write(tmp_path / "a", records))).index
    fewer = index.with_only(np.array([False, True, False, False]))
    assert (fewer.stored_rows.tolist(), fewer.records["box_count"].tolist()) == ([1], [1, 0])
    before, after = (each.keypoints_of(0, COUNT).points for each in (index, fewer))
    np.testing.assert_array_equal(after, before[1:])


def test_a_resume_takes_a_name_in_another_case_for_the_same_class(resized):
    trained = read_provenance(resized.run_folder / "best/ckpt-300").classes
    ids = {text.upper(): number for text, number in trained.ids.items()}
    assert trained.changes_to(LabelMap(ids, {n: text for text, n in ids.items()})) == []


@pytest.mark.parametrize(
    ("labels", "words"),
    [
        (SWAPPED, '"circle" was class 1, and is now class 2'),
        (
            SWAPPED.replace("2", "1", 1)
            .replace('1 name: "sq', '2 name: "sq')
            .replace("circle", "disc"),
            '"circle" was class 1, and is no longer there',
        ),
    ],
)
def test_a_resume_with_other_classes_is_refused(project, labels, words):
    project.write_train({n: with_ids_alone(n) for n in range(24)})
    project.write_eval({n: with_ids_alone(100 + n) for n in range(6)})
    opened(project.job(), project.run_folder)
    add_checkpoint(project.run_folder, 3)
    before = contents(project.run_folder)
    (project.folder / "labels.pbtxt").write_text(labels)
    outcome = project.train()
    assert (outcome.code, words in outcome.err) == (1, True), outcome.err
    assert "train_config.fine_tune_checkpoint_type=full" in suggested(outcome.err)
    assert contents(project.run_folder) == before


def test_a_finished_run_refuses_new_labels_or_a_new_seed(project):
    opened(project.job(), project.run_folder)
    add_checkpoint(project.run_folder, 6)
    assert "the seed was 0, and is now 4" in project.train("--seed=4").err
    project.write_train({0: example(0, xmin=[0.0] * len(example(0)["image/object/bbox/xmin"]))})
    outcome = project.train("--set=train_config.batch_size=4", "--log_every=3")
    assert (outcome.code, "run-data-differs" in outcome.err) == (1, True)
    words = suggested(outcome.err)
    assert words[-2:] == ["--epochs", "2"]
    assert {"train_config.batch_size=4", "--log_every"} <= set(words)


def test_a_run_whose_patience_ended_on_its_last_step_is_not_told_only_to_run_longer(resized):
    resized.rewrite("harness.early_stopping.patience=1")
    with open(resized.run_folder / "metrics.jsonl", "a") as file:
        file.write(json.dumps({"step": 302, "metrics": {}}) + "\n")
    outcome = resized.train(*FLAGS, "--steps=302", "--seed=99")
    assert "raise early_stopping's patience, and --epochs" in outcome.err
    assert "train_config.fine_tune_checkpoint_type=full" in suggested(outcome.err)


def test_only_the_runs_own_half_written_files_are_cleared(tmp_path):
    (tmp_path / ".exported.1a2b.partial" / "saved_model").mkdir(parents=True)
    others = [tmp_path / ".report.html.1a2b.partial", tmp_path / ".exported.1a2b.partial"]
    others[0].touch()
    (tmp_path / ".run.json.1a2b.partial").touch()
    clear_unfinished(tmp_path)
    assert sorted(tmp_path.iterdir()) == sorted(others)


@pytest.mark.tensorflow
def test_a_copied_checkpoint_is_scored_as_it_was_trained(tmp_path):
    project = unpack(1, tmp_path / "project")
    assert project.train(*FLAGS).code == 0
    score = project.log("metrics")[-1]["metrics"]["DetectionBoxes_Precision/mAP"]
    for file in project.run_folder.glob("ckpt-306.*"):
        shutil.copy(file, tmp_path)
    shutil.rmtree(project.run_folder)
    (project.folder / "labels.pbtxt").write_text(SWAPPED)
    outcome = run("eval", "--checkpoint", tmp_path / "ckpt-306", "--format=json")
    assert outcome.code == 0, outcome.err
    assert json.loads(outcome.out)["metrics"]["DetectionBoxes_Precision/mAP"] == score > 0.1


@pytest.mark.tensorflow
def test_one_more_evaluation_image_does_not_make_a_worse_checkpoint_the_best(resized):
    with open(resized.folder / "eval.record", "ab") as file:
        file.write(record_bytes([example(5000, label=[])]))
    assert resized.train(*FLAGS).code == 0
    best, last = read_best(resized.run_folder), resized.log("metrics")[-1]["metrics"]
    scored = run("eval", "--checkpoint", resized.run_folder / "best", "--format=json")
    assert best.step == 300
    assert best.value == json.loads(scored.out)["metrics"][best.metric] > 10 * last[best.metric]
