"""`augment=`: the function sees what is documented, and what it returns is what trains."""

import random
from dataclasses import replace

import numpy as np
import pytest

import harness
from harness.findings.finding import HarnessError, WrongCall
from harness.findings.reporter import SILENT, FindingLog
from harness.inputs.loading import Loader
from harness.inputs.preprocess import Preprocessor
from harness.inputs.skips import Skips
from harness.inputs.streams import TrainingBatches
from harness.planning.augment_trial import is_same, tried
from harness.planning.job import make_sampler
from harness.planning.own_augment import seed_at
from harness.runs.journal import History, Progress
from tests.compatibility.support import unpack_format_1
from tests.inputs.augment.test_every_kind import parsed
from tests.keypoints import use_keypoints
from tests.masks import MASK_RCNN, with_masks
from tests.support import codes, example, run, slow, undecodable


def unchanged(image, objects, seed):
    return image, objects


def mirror(image, objects, seed):
    width = image.shape[1]
    left, top, right, bottom = objects["boxes"].T
    objects["boxes"] = np.stack([width - right, top, width - left, bottom], 1)
    if "masks" in objects:
        objects["masks"] = objects["masks"][:, :, ::-1]
    if "keypoints" in objects:
        objects["keypoints"][..., 0] = width - objects["keypoints"][..., 0]
    return image[:, ::-1], objects


def noise(image, objects, seed):
    return image ^ np.random.default_rng(seed).integers(0, 32, image.shape, np.uint8), objects


def loader_for(job, function=None, *steps):
    preprocessor = Preprocessor.for_config(job.config, training=True)
    augment = tried(job, unchanged).augment
    augment = function and replace(augment, function=function)
    return Loader(job.train_data, preprocessor, 4, parsed(*steps), seed=5, augment=augment)


def job_with(project, column):
    if column == "keypoints":
        return use_keypoints(project).job()
    project.write_train({n: with_masks(example(n)) for n in range(24)})
    project.write_eval({n: with_masks(example(1000 + n)) for n in range(6)})
    return project.job(*MASK_RCNN)


@pytest.mark.tensorflow
@pytest.mark.parametrize("column", ["masks", "keypoints"])
def test_a_mirror_of_our_own_gives_the_batch_of_the_configs_mirror(project, column):
    job = job_with(project, column)
    then = "random_vertical_flip { probability: 1 }"
    ours = loader_for(job, mirror, then)
    configs = loader_for(job, None, "random_horizontal_flip { probability: 1 }", then)
    got, wanted = (next(each.stream(iter([each.plan(range(4))]), 1)) for each in (ours, configs))
    np.testing.assert_array_equal(got.batch.images, wanted.batch.images)
    columns = wanted.batch.instances.columns()
    assert column in columns
    for name, values in columns.items():
        np.testing.assert_allclose(getattr(got.batch.instances, name), values, atol=1e-6)


@pytest.mark.tensorflow
def test_objects_come_and_go_and_a_failure_is_not_blamed_on_the_data(project):
    project.write_train({1: undecodable(1)})
    job = project.job("train_input_reader.shuffle=false")
    counts = {seed_at(5, position): count for position, count in enumerate([0, 1, 9, 2])}
    failing = [seed_at(5, 6)]

    def repeat(image, objects, seed):
        if seed in failing:
            raise KeyError(failing.pop())  # only once, which must not pass unseen
        rows = [0] * counts.get(seed, 1)
        return image[:50], {"boxes": [[1, 2, 30, 40]] * len(rows), "classes": [2.0] * len(rows)}

    skips = Skips(job.train_data, FindingLog())
    batches = TrainingBatches(loader_for(job, repeat), make_sampler(job, 5), skips)
    stream = batches.stream(range(0, 400, 4))
    first = batches.passed(next(stream), 0)
    assert (first.batch.instances.classes.numpy() == 2).sum(1).tolist() == [0, 1, 9, 2]
    width = job.train_data.size(2)[1]
    box = [2 / 50, 1 / width, 40 / 50, 30 / width]
    np.testing.assert_allclose(first.batch.instances.boxes[2, 8], box, rtol=1e-6)
    assert first.blanked_by[0, 1] == 1  # the stage after decoding
    with pytest.raises(HarnessError, match="raised KeyError") as raised:
        batches.passed(next(stream), 4)
    [finding] = raised.value.findings
    assert (finding.record, finding.filename) == (6, "image_6.jpg")
    assert isinstance(raised.value.__cause__, KeyError)
    assert list(skips.skipped) == [1]


def changing(**changes):
    def function(image, objects, seed):
        return image, objects | {key: change(objects[key]) for key, change in changes.items()}

    return function


WRONG = [
    (lambda image, objects, seed: None, "returned None"),
    (lambda image, objects, seed: {"image": image, "objects": objects}, "returned a dict"),
    (lambda image, objects, seed: (image / 255, objects), "float64 with shape"),
    (lambda image, objects, seed: (image.transpose(2, 0, 1), objects), "as the image"),
    (lambda image, objects, seed: (image[:0], objects), "as the image"),
    (lambda image, objects, seed: (image, objects["boxes"]), "as the objects"),
    (lambda image, objects, seed: (image, objects | {"bboxes": []}), "'bboxes', which nothing"),
    (lambda image, objects, seed: (image, {"boxes": objects["boxes"]}), "without 'classes'"),
    (lambda image, objects, seed: (image[::2, ::2], objects), "as 'masks'"),
    (lambda image, objects, seed: 1 / 0, "raised ZeroDivisionError"),
    (changing(boxes=lambda boxes: boxes + 200), "leaves the image"),
    (changing(boxes=lambda boxes: boxes[:, [2, 1, 0, 3]]), "has no area"),
    (changing(boxes=lambda boxes: boxes / 200), "look like fractions"),
    (changing(boxes=lambda boxes: boxes * np.nan), "not finite"),
    (changing(boxes=lambda boxes: boxes[:, :3]), "as 'boxes'"),
    (changing(boxes=lambda boxes: [[1, 2], [3]]), "do not form an array"),
    (changing(classes=lambda classes: classes * 0), "the class 0"),
    (changing(classes=lambda classes: classes + 0.5), "which the model lacks"),
    (changing(classes=lambda classes: classes.astype(str)), "as 'classes'"),
    (changing(classes=lambda classes: classes[1:]), "of 'classes'"),
    (changing(weights=lambda weights: -weights), "below 0"),
    (changing(masks=lambda masks: masks * 0.5), "other values than 0 and 1"),
    (lambda i, objects, s: (i, {k: v.repeat(101, 0) for k, v in objects.items()}), "only 100"),
]


def test_each_wrong_result_is_explained_with_its_record(project):
    job = job_with(project, "masks")
    for function, words in WRONG:
        with pytest.raises(HarnessError, match=words) as raised:
            tried(job, function)
        [finding] = raised.value.findings
        assert (finding.code, finding.filename) == ("augment-failed", f"image_{finding.record}.jpg")
    for wrong in ("flip", lambda image: image):
        with pytest.raises(WrongCall, match="augment must be a function of"):
            tried(job, wrong)


def test_a_keypoint_that_leaves_the_image_is_missing_and_sizes_must_share_a_batch(project):
    job = job_with(project, "keypoints")
    data, augment = job.train_data, tried(job, changing(keypoints=lambda xy: xy - 500)).augment
    assert np.isnan(augment(0, data.pixels(0), data.instances(0), 0)[1].keypoints).all()
    taller = replace(augment, function=lambda i, objects, s: (np.vstack([i, i]), objects))
    with pytest.raises(HarnessError, match="cannot share a batch"):
        taller(0, data.pixels(0), data.instances(0), 0, keeps_size=True)


def test_a_function_is_known_by_its_results(project):
    job = project.job()

    def identity(function):
        return tried(job, function).augment.identity

    assert is_same(identity(noise), identity(lambda *given: noise(*given)))
    assert not is_same(identity(noise), identity(lambda i, objects, s: noise(i, objects, s + 1)))

    def unseeded(image, objects, seed):
        return noise(image, objects, random.getrandbits(32))

    assert is_same(identity(unseeded), identity(unseeded))
    result = harness.train(project.config, augment=unseeded, dry_run=True, reporter=SILENT)
    assert "augment-not-repeatable" in codes(result.findings)
    assert len({seed_at(seed, position) for seed in range(9) for position in range(99)}) == 9 * 99


def test_a_stored_run_is_not_resumed_without_its_function(tmp_path):
    stored = unpack_format_1(tmp_path)
    job, folder = tried(stored.job(), noise), stored.run_folder
    options = {"model_dir": folder, "steps": 1000, "dry_run": True, "reporter": SILENT}
    start = Progress(seed=0, data_fingerprint="", augment=job.augment.identity)
    History(folder, start, job.source, 1, len(job.train_data))
    with pytest.raises(HarnessError, match="function noise, and none was given"):
        harness.train(stored.config, **options)
    for function, differs in ((noise, False), (mirror, True)):
        findings = harness.train(stored.config, augment=function, **options).findings
        assert ("augment-differs" in codes(findings)) == differs


@pytest.mark.tensorflow
def test_a_replay_needs_the_function_and_gives_it_that_steps_seeds(project, tmp_path):
    job, folder = tried(project.job(), noise), project.run_folder
    data, identity = job.train_data, job.augment.identity
    folder.mkdir()
    start = Progress(seed=0, data_fingerprint=data.order_fingerprint, augment=identity)
    History(folder, start, job.source, 1, len(data))
    (folder / "metrics.jsonl").write_text('{"step": 6}')
    words = "replay", "--model_dir", folder, "--step=5"
    assert "augment-differs" in run(*words).err
    with pytest.raises(HarnessError, match="other results"):
        harness.replay(folder, 5, augment=mirror, reporter=SILENT)
    seeds = []
    drawn = harness.replay(
        folder, 5, augment=lambda i, o, seed: seeds.append(seed) or noise(i, o, seed)
    )
    assert set(seeds[-4:]) == {seed_at(0, position) for position in range(16, 20)}
    assert run(*words, "--without_augment", "--out", tmp_path / "plain").code == 0
    assert drawn[0].picture.read_bytes() != (tmp_path / "plain/000.png").read_bytes()


@slow
@pytest.mark.tensorflow
def test_a_resume_is_exact_or_says_why_not(project, tmp_path):
    project.edit(project.config.read_text().partition("eval_config")[2], " {}")
    folder = project.run_folder

    def train(augment, **options):
        options = {"model_dir": folder, "log_every": 1, "reporter": SILENT} | options
        return harness.train(project.config, augment=augment, **options)

    train(noise, model_dir=tmp_path / "whole")

    def fails_in_step_4(image, objects, seed):
        assert seed != seed_at(0, 13) or not (folder / "history.jsonl").exists()
        return noise(image, objects, seed)

    with pytest.raises(HarnessError, match="raised AssertionError"):
        train(fails_in_step_4)
    assert (folder / "ckpt-3.index").exists()
    refused = project.train()
    assert (refused.code, "augment-differs" in refused.err) == (1, True)
    assert "augment-differs" in codes(train(mirror, dry_run=True).findings)
    assert "augment-differs" not in codes(train(noise).findings)
    losses, project.run_folder = project.losses(), tmp_path / "whole"
    assert len(losses) == 6
    assert losses == project.losses()
    with pytest.raises(HarnessError, match="has ended"):
        train(mirror)
