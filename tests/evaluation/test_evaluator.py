"""The evaluator, its summaries and --watch, on checkpoints that are made without training."""

import json
import time
from dataclasses import replace
from types import SimpleNamespace

import filelock
import numpy as np
import pytest
import tensorflow as tf
from tensorboard.backend.event_processing.event_file_loader import LegacyEventFileLoader
from tensorboard.plugins.pr_curve import metadata

from harness.config.checkpoint_kinds import PROGRESS_KEY, TRAINED_IMAGES_KEY
from harness.evaluation import watch as following
from harness.evaluation.evaluator import Evaluator
from harness.evaluation.metrics.coco import CocoScorer
from harness.evaluation.metrics.names import MAP, TOTAL_LOSS
from harness.evaluation.replicas import use_replicas
from harness.evaluation.result import summarise
from harness.evaluation.summaries import EvaluationEvents
from harness.findings.finding import HarnessError
from harness.findings.reporter import SILENT, FindingLog
from harness.inputs.loading import Loader
from harness.inputs.preprocess import Preprocessor
from harness.inputs.skips import Skips
from harness.models.build import build_model
from harness.models.layers import INFERENCE
from harness.models.weights.loading import load_for_evaluation
from harness.models.weights.readers import MODEL_PREFIX
from harness.records.overlap import NO_IMAGES, image_digests
from tests.evaluation.support import about, start_run
from tests.model_blocks import FASTER_RCNN_C4
from tests.support import Project, example, one_box, run

pytestmark = pytest.mark.tensorflow

ODD_NAME = "<b>été</b> *a/b*"


def save(prefix, values, trained_on=NO_IMAGES):
    tensors = {MODEL_PREFIX + name: value for name, value in values.items()} | {PROGRESS_KEY: "{}"}
    tensors[TRAINED_IMAGES_KEY] = trained_on.view(np.uint8)
    tf.raw_ops.SaveV2(
        prefix=str(prefix),
        tensor_names=list(tensors),
        shape_and_slices=[""] * len(tensors),
        tensors=list(map(tf.constant, tensors.values())),
    )
    return prefix


def evaluator_for(project, *overrides, **options):
    job = project.job(*overrides)
    return Evaluator(job, Skips(job.eval_data, FindingLog(), "evaluation"), **options)


def batch_of(job, record_ids):
    loader = Loader(job.eval_data, Preprocessor.for_config(job.config), len(record_ids))
    return loader.load(loader.plan(record_ids)).batch


class Scored:
    """Random weights, on images with 0, 1, a few and 150 boxes."""

    def __init__(self, folder):
        self.project = project = Project(folder)
        corners = np.random.default_rng(0).uniform(0, 0.6, (2, 150))
        sides = zip(("ymin", "xmin", "ymax", "xmax"), [*corners, *corners + 0.3], strict=True)
        many = {side: values.tolist() for side, values in sides} | {"text": ["square"] * 150}
        none = {key: [] for key in many}
        project.write_eval({0: one_box(50, **none), 1: one_box(51), 2: one_box(52, **many)})
        self.job = project.job()
        self.model = build_model(self.job.config)
        self.weights = {name: value.numpy() for name, value in self.model.variables().items()}
        self.checkpoint = save(folder / "ckpt-1", self.weights)
        self.evaluator = evaluator_for(project)
        self.evaluation = self.evaluator.evaluate(self.checkpoint)


@pytest.fixture(scope="module")
def scored(tmp_path_factory):
    return Scored(tmp_path_factory.mktemp("scored"))


ONE_AT_A_TIME = "eval_config.batch_size=1", "harness.micro_batch_size=1"


def test_nothing_changes_with_the_batch_size_or_the_replicas(scored, tmp_path):
    evaluator = evaluator_for(scored.project, *ONE_AT_A_TIME, devices=use_replicas(3))
    # Every replica must give up the weights of the evaluation before.
    evaluator.evaluate(save(tmp_path / "ckpt-2", {n: w / 2 for n, w in scored.weights.items()}))
    alone = evaluator.evaluate(scored.checkpoint)
    assert (alone.images, scored.evaluation.images) == (6, 6)
    assert alone.metrics[MAP] > 0
    assert alone.metrics == about(scored.evaluation.metrics)


def test_a_batch_too_large_for_memory_is_halved_and_one_image_is_an_error(scored, monkeypatch):
    replica, said, fits = scored.evaluator._replicas._replicas[0], [], [1]

    def short_of_memory(batch, function=replica._function):
        if len(batch.images) > fits[0]:
            raise tf.errors.ResourceExhaustedError(None, None, "OOM when allocating")
        return function(batch)

    monkeypatch.setattr(replica, "_function", short_of_memory)
    monkeypatch.setattr(scored.evaluator._replicas, "most_images", None)
    monkeypatch.setattr(SILENT, "info", said.append)
    for _ in range(2):
        metrics = scored.evaluator.evaluate(scored.checkpoint).metrics
        assert metrics == about(scored.evaluation.metrics)
    assert ["takes 1 image at a time" in line for line in said] == [True]
    fits[0] = 0
    with pytest.raises(HarnessError) as stopped:
        scored.evaluator.evaluate(scored.checkpoint)
    [finding] = stopped.value.findings
    assert (finding.code, "record 0" in finding.details[0]) == ("out-of-memory", True)


def test_the_loss_is_the_mean_of_what_training_gives_each_image_with_all_its_boxes(scored):
    loader = Loader(scored.job.eval_data, Preprocessor.for_config(scored.job.config), 1)
    batches = [loader.load(loader.plan([record_id])).batch for record_id in range(6)]
    assert batches[2].instances.boxes.shape[1] == 150
    losses = [scored.model.assess(batch, INFERENCE).terms for batch in batches]
    expected = {f"Loss/{name}": np.mean([one[name] for one in losses]) for name in losses[0]}
    expected["Loss/regularization_loss"] = float(scored.model.regularization_loss())
    expected[TOTAL_LOSS] = sum(expected.values())
    found = {name: value for name, value in scored.evaluation.metrics.items() if "Loss/" in name}
    assert found == pytest.approx(expected, rel=1e-5)


def test_faster_rcnn_gives_each_image_of_a_batch_the_losses_it_has_alone(scored):
    job = scored.project.job(FASTER_RCNN_C4)
    model, batch = build_model(job.config), batch_of(job, [1, 2])
    detections, losses = model.validate(batch, INFERENCE)
    last = tf.nest.map_structure(lambda values: values[1:], batch)
    alone = {name: float(loss) for name, loss in model.assess(last, INFERENCE).terms.items()}
    assert {name: float(each[1]) for name, each in losses.items()} == pytest.approx(alone, rel=1e-4)
    np.testing.assert_array_equal(detections.boxes, model.detect(*batch[:2]).boxes)


def test_statistics_far_from_the_data_are_named_and_the_probe_leaves_no_trace(scored, tmp_path):
    off = {n: w - 20 * n.endswith("moving_mean") for n, w in scored.weights.items()}
    [finding] = scored.evaluator.evaluate(save(tmp_path / "ckpt-2", off), 2).diagnosis
    assert "batch norm" in finding.message
    for name, variable in scored.evaluator._model.variables().items():
        np.testing.assert_array_equal(variable, off[name])


def test_a_loss_that_is_not_finite_is_null_and_named(scored, tmp_path):
    broken = {name: values * np.float32("nan") for name, values in scored.weights.items()}
    evaluation = scored.evaluator.evaluate(save(tmp_path / "ckpt-2", broken))
    assert evaluation.metrics[TOTAL_LOSS] is None
    assert "not finite" in evaluation.diagnosis[0].message


def test_training_images_are_left_out_of_every_figure_or_else_the_score_says_so(scored, tmp_path):
    project = Project(tmp_path)
    (tmp_path / "eval.record").write_bytes((scored.project.folder / "eval.record").read_bytes())
    project.write_train({0: example(1004)})
    earlier = scored.job.eval_data.records["image_digest"][[2]]  # Only the checkpoint knows it.
    checkpoint = save(tmp_path / "ckpt-1", scored.weights, earlier)
    words = "--pipeline", project.config, "--checkpoint", checkpoint, "--format=json"
    outcome = run("eval", *words, "--detections", tmp_path / "found.json")
    result = json.loads(outcome.out)
    counts = [result[key] for key in ("images", "skipped", "left_out", "on_training_images")]
    assert counts == [4, 0, 2, False]
    assert "Scored 4 images (2 training images left out)" in outcome.err
    rest = CocoScorer(3, [scored.evaluation.scored[n] for n in (0, 1, 3, 5)]).metrics()
    assert {name: result["metrics"][name] for name in rest} == about(rest)
    assert scored.evaluation.metrics[MAP] != about(rest)[MAP]
    names = {row["file_name"] for row in json.loads((tmp_path / "found.json").read_text())}
    assert names == {f"image_{n}.jpg" for n in (50, 51, 1003, 1005)}

    job = scored.job.also_trained_on(image_digests(scored.job.eval_data))
    labelled = summarise(job, scored.checkpoint, scored.evaluation.scored, losses={})
    assert (labelled.on_training_images, scored.evaluation.on_training_images) == (True, False)
    assert labelled.heading.startswith("Scored 6 images (on training images")
    assert labelled.data_fingerprint == scored.job.eval_data.whole.fingerprint


def summaries_in(folder):
    paths = sorted(folder.glob("*.tfevents.*"))
    events = (event for path in paths for event in LegacyEventFileLoader(str(path)).Load())
    return [(event.step, value) for event in events for value in event.summary.value]


def steps_in(folder):
    return sorted(step for step, value in summaries_in(folder) if value.tag == MAP)


def test_tensorboard_gets_scalars_pictures_and_curves_under_the_names_as_given(scored, tmp_path):
    evaluation = scored.evaluation
    odd = {
        field: {tag.replace("square", ODD_NAME): v for tag, v in getattr(evaluation, field).items()}
        for field in ("per_class", "curves")
    }
    EvaluationEvents(tmp_path).add(7, replace(evaluation, on_training_images=True, **odd))
    by_tag = {value.tag: value for _, value in summaries_in(tmp_path)}
    plugins = {tag: value.metadata.plugin_data.plugin_name for tag, value in by_tag.items()}
    assert {
        MAP: "scalars",
        TOTAL_LOSS: "scalars",
        f"DetectionBoxes_PerformanceByCategory/mAP/{ODD_NAME}": "scalars",
        "eval_side_by_side_1_0": "images",
        "confusion_matrix": "images",
        "on_training_images": "text",
        f"PR/class/{ODD_NAME}": metadata.PLUGIN_NAME,
    }.items() <= plugins.items()
    width, height, encoded = by_tag["eval_side_by_side_1_0"].tensor.string_val
    shown, drawn = tf.io.decode_image(encoded).numpy(), evaluation.pictures[1]
    assert (int(height), int(width), 3) == shown.shape == drawn.shape
    assert abs(shown.astype(int) - drawn).mean() < 3
    curve = by_tag["PR/all classes"]
    table = tf.make_ndarray(curve.tensor)
    about = metadata.parse_plugin_metadata(curve.metadata.plugin_data.content)
    assert table.shape == (6, about.num_thresholds)
    objects = table[metadata.TRUE_POSITIVES_INDEX] + table[metadata.FALSE_NEGATIVES_INDEX]
    assert set(objects.tolist()) == {scored.job.eval_data.box_count}


def test_a_step_is_written_once_and_a_late_one_does_not_erase_the_rest(scored, tmp_path):
    for step in (5, 5, 9, 7, 7):
        EvaluationEvents(tmp_path).add(step, scored.evaluation)
    assert (steps_in(tmp_path), steps_in(tmp_path / "earlier")) == ([5, 9], [7])


def test_watch_follows_a_run_to_its_end(scored, monkeypatch):
    folder = start_run(scored.project)
    lock = filelock.FileLock(folder / ".lock")
    lock.acquire()

    def saved(step, *, whole=True):
        save(folder / f"ckpt-{step}", scored.weights)
        if not whole:
            next(folder.glob(f"ckpt-{step}.data-*")).unlink()

    def finish():
        EvaluationEvents(folder / "eval").add(6, scored.evaluation)  # after the watcher scored it
        lock.release()

    # Each time that the watcher would sleep, the run does the next of these.
    doings = iter(
        [
            lambda: saved(1),
            lambda: saved(2, whole=False),
            lambda: saved(2),
            lambda: (saved(3, whole=False), saved(4), saved(5), saved(6)),
            finish,
        ]
    )
    monkeypatch.setattr(
        following, "time", SimpleNamespace(sleep=lambda _: next(doings)(), monotonic=time.monotonic)
    )

    def evaluate(checkpoint, step):
        if step == 4:  # pruned between listing and reading
            for path in folder.glob("ckpt-4.*"):
                path.unlink()
        load_for_evaluation(scored.evaluator._model, str(checkpoint), averaged=False)
        return replace(scored.evaluation, checkpoint=checkpoint)

    warm = SimpleNamespace(evaluate=evaluate)
    monkeypatch.setattr("harness.evaluation.evaluator.Evaluator", lambda *_: warm)
    outcome = run("eval", "--watch", "--model_dir", folder, "--format=json")
    lines = [json.loads(line) for line in outcome.out.splitlines()]
    assert (outcome.code, [line["step"] for line in lines]) == (0, [1, 2, 5, 6])
    assert lines[0]["metrics"] == scored.evaluation.metrics
    assert outcome.err.count("warning[checkpoint-unreadable]") == 1
    assert "ckpt-4, which the run has removed" in outcome.err
    assert steps_in(folder / "eval") == [1, 2, 5, 6]
