"""Each exported file is scored against the checkpoint's own mAP."""

import json
import re
import shlex
import shutil
from dataclasses import replace
from types import SimpleNamespace

import pytest

import harness
from harness.evaluation.metrics.names import MAP
from harness.exporting import resizing
from harness.exporting.checks import Accuracy, loses_accuracy
from harness.exporting.formats import FORMATS
from harness.exporting.samples import Samples, for_scoring
from harness.findings.reporter import SILENT, FindingLog
from harness.inference.loading import check_model
from harness.inference.runtimes.base import OUTPUTS
from harness.rules import engine
from harness.runs.provenance import read_provenance
from tests.compatibility.support import unpack_format_1
from tests.exporting.support import PADDED, empty_checkpoint, noise
from tests.exporting.test_checks import FOUND, NOTHING, TRUTH
from tests.model_blocks import QUICKEST
from tests.support import (
    SHARED,
    codes,
    encode,
    example,
    needs_shared,
    record_bytes,
    run,
    slow,
    with_image,
)

STRETCH_CASE = SHARED / "cases/export-stretch-loses-accuracy"
TOO_LARGE = "model.ssd.image_resizer={ fixed_shape_resizer { height: 32 width: 256 } }"


def offered(message):
    """The flags that a message says to add."""
    return shlex.split(re.search(r"fix: .*?add(?:ing)? (--set .*|--\w+ \d+)", message)[1])


@pytest.mark.parametrize(
    ("score", "own", "is_lost"),
    [(0.46, 0.5, False), (0.44, 0.5, True), (0.6, 0.5, False), (0, 0.008, False), (0, 0.05, True)],
)
def test_a_loss_is_over_a_tenth_and_over_the_noise(score, own, is_lost):
    assert loses_accuracy(score, own) == is_lost


def accuracy(truth=TRUTH, *, accept_loss=False):
    samples, log = Samples("noise", [lambda: (noise(99, 99), truth)]), FindingLog(SILENT)
    return Accuracy(lambda _: FOUND, samples, 2, log, accept_loss=accept_loss), log


def test_a_file_that_finds_one_of_two_classes_is_refused_unless_that_is_accepted():
    with pytest.raises(harness.HarnessError, match=r"(?s)0\.5000 and the checkpoint 1\.0000.*why"):
        accuracy()[0].require_kept("a", lambda _: FOUND[:1], lambda: ["why"])
    scored, log = accuracy(accept_loss=True)
    scored.require_kept("a", lambda _: FOUND, list)
    scored.require_kept("b", lambda _: FOUND[:1], list)
    assert scored.scores == pytest.approx({"checkpoint": 1, "a": 1, "b": 0.5})
    assert [best.recall for best in scored.thresholds.values()] == [1, 0.5]
    assert codes(log.findings) == ["export-loses-accuracy"]


def test_images_without_objects_give_no_score():
    scored, _ = accuracy(TRUTH[:0])
    scored.require_kept("a", lambda _: NOTHING, list)
    assert (scored.scores, scored.facts()["scored_images"]) == ({}, 0)


def test_a_large_set_is_sampled_and_training_images_are_left_out(project):
    project.write_eval({n: example(n) for n in range(10)}, count=230)
    samples = for_scoring(check_model(engine.load(project.config))[0])
    assert (len(samples.readers), samples.on_training_images) == (200, False)
    assert samples.origin.endswith("(a sample of its 220)")
    project.write_eval({n: example(n) for n in range(6)})
    assert for_scoring(check_model(engine.load(project.config))[0]).on_training_images


def test_the_offered_size_keeps_the_shape_the_channels_and_the_anchors(project):
    sizes = [(50, 100), (100, 200), (101, 200), (300, 100), (10, 100)]
    images = {n: with_image(encode(noise(*size))) for n, size in enumerate(sizes)}
    project.write_eval(images, count=len(images))
    project.rewrite(QUICKEST, PADDED.replace("true", "true convert_to_grayscale: true"))
    context = check_model(engine.load(project.config))[0]
    flags = shlex.split(resizing.fixed_size_flags(context, context.model.value))
    context, errors = check_model(engine.load(project.config, flags[1::2]))
    fixed = context.model.value.image_resizer.fixed_shape_resizer
    anchors = context.model.value.anchor_generator.ssd_anchor_generator
    assert (errors, fixed.height, fixed.width, fixed.convert_to_grayscale) == ([], 32, 64, True)
    assert (anchors.base_anchor_height, anchors.base_anchor_width) == (2, 2)


def test_a_label_map_that_moves_a_class_is_refused(project):
    (swapped := project.folder / "b.pbtxt").write_text('item { id: 1 name: "square" }')
    source = {"pipeline": project.config, "checkpoint": empty_checkpoint(project.folder / "ckpt-1")}
    with pytest.raises(harness.HarnessError, match="class 1 here, and class 2"):
        harness.export(out=project.folder / "out", label_map=swapped, **source)


def renamed(folder, in_records):
    """Gives a label map with other names, which the evaluation records may have too."""
    names = {"circle": "Kreis", "square": "Quadrat", "triangle": "Dreieck"}
    items = (f'item {{ id: {n} name: "{name}" }}' for n, name in enumerate(names.values(), 1))
    (folder / "new.pbtxt").write_text("\n".join(items))
    shapes = [example(n)["image/object/class/text"] for n in range(100, 106)]
    texts = [[names[shape] for shape in each] for each in shapes] if in_records else shapes
    examples = [example(n, text=each) for n, each in enumerate(texts, 100)]
    (folder / "eval.record").write_bytes(record_bytes(examples))
    return folder / "new.pbtxt", [shape for each in shapes for shape in each]


@pytest.fixture
def planned(project, monkeypatch):
    """Exports as far as the plan, and returns that."""
    monkeypatch.setattr("harness.api.export._export", lambda plan, *_: plan)
    source = {"pipeline": project.config, "checkpoint": empty_checkpoint(project.folder / "ckpt-1")}
    return lambda **options: harness.export(out=project.folder / "out", **source, **options)


@pytest.mark.parametrize("in_records", [False, True])
def test_renamed_classes_are_scored_at_their_ids(project, planned, in_records):
    label_map, shapes = renamed(project.folder, in_records)
    classes = [n for _, truth in planned(label_map=label_map).held_out for n in truth.classes]
    assert classes == [["circle", "square", "triangle"].index(shape) + 1 for shape in shapes]


def test_int8_is_calibrated_on_records_with_the_new_names(project, planned):
    label_map, _ = renamed(project.folder, in_records=True)
    shutil.copyfile(project.folder / "eval.record", project.folder / "train.record")
    assert len(planned(label_map=label_map, tflite="int8").calibration.readers) == 6


@pytest.mark.parametrize("cause", ["is not in the label map", "their label map"])
def test_records_that_cannot_be_scored_stop_the_export(project, planned, cause):
    label_map, _ = renamed(project.folder, in_records=True)
    if cause == "their label map":
        (project.folder / "labels.pbtxt").unlink()
    with pytest.raises(harness.HarnessError, match=f"(?s)export-not-scored.*{cause}"):
        planned()
    assert not planned(accept_accuracy_loss=True).held_out
    assert len(planned(label_map=label_map).held_out.readers) == 6
    (project.folder / "eval.record").unlink()
    assert not planned().held_out


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    stored = unpack_format_1(tmp_path_factory.mktemp("trained"))
    own = harness.evaluate(stored.run_folder, checkpoint=stored.run_folder / "best", gpus=0)
    assert own.metrics[MAP] > 0.2
    return SimpleNamespace(folder=stored.folder, run=stored.run_folder, own=own)


@pytest.mark.parametrize(
    ("keyword", "name"),
    [
        ("checkpoint", "checkpoint/ckpt-0"),
        ("pipeline", "pipeline.config"),
        ("label_map", "label_map.pbtxt"),
    ],
)
def test_overwrite_never_replaces_an_input(tmp_path, keyword, name):
    stored, out = unpack_format_1(tmp_path), tmp_path / "export"
    with pytest.raises(harness.HarnessError, match="an input of the export"):
        harness.export(stored.run_folder, out=out, overwrite=True, **{keyword: out / name})


@pytest.mark.tensorflow
def test_an_accepted_loss_stores_what_the_export_really_gives(trained, tmp_path):
    import tensorflow as tf

    options = {"out": tmp_path, "set": [TOO_LARGE], "outputs": "main"}
    result = harness.export(trained.run, accept_accuracy_loss=True, **options)
    really = harness.evaluate(model=tmp_path, gpus=0)
    assert result.scores == pytest.approx(
        {"checkpoint": trained.own.metrics[MAP], "saved_model": really.metrics[MAP]}, abs=1e-3
    )
    assert really.metrics[MAP] < 0.5 * trained.own.metrics[MAP]
    assert result.threshold == pytest.approx(really.threshold) != trained.own.threshold
    assert codes(result.findings) == ["export-loses-accuracy"]
    stored = json.loads((tmp_path / "export.json").read_text())
    assert (stored["scores"], stored["threshold"]) == (result.scores, result.threshold._asdict())
    assert (stored["score_metric"], stored["scored_images"]) == (MAP, really.images)
    assert harness.evaluate(tmp_path, gpus=0).metrics[MAP] == pytest.approx(really.metrics[MAP])
    assert read_provenance(tmp_path / "checkpoint/ckpt-0").classes.names[2] == "square"
    assert set(tf.saved_model.load(str(tmp_path / "saved_model"))(noise(9, 9)[None])) == {*OUTPUTS}


@pytest.mark.tensorflow
def test_an_int8_file_that_loses_accuracy_is_refused_and_nothing_is_written(
    trained, tmp_path, monkeypatch
):
    from harness.exporting.checks import Written

    def write(export):
        sound = harness.load(trained.folder / "export/model.tflite")._predictor.detect
        yield Written("model.tflite", "", sound)
        yield Written("model_int8.tflite", "", lambda pixels: sound(pixels)[1::4], is_int8=True)

    monkeypatch.setattr("harness.api.export.FORMATS", [replace(FORMATS[0], write=write)])
    outcome = run("export", "--model_dir", trained.run, "--out", tmp_path / "out")
    assert (outcome.code, list(tmp_path.iterdir())) == (1, [])
    assert "model_int8.tflite scores mAP" in outcome.err
    assert "use --tflite float" in outcome.err


@slow
@needs_shared
@pytest.mark.tensorflow
def test_too_few_rows_are_refused_with_a_flag_that_works(tmp_path):
    words = "export", "--out", tmp_path, "--tflite_layout=tf2"
    words += "--pipeline", SHARED / "bccd/ssd_fpnlite_256.config"
    words += "--checkpoint", SHARED / "bccd/od_api_run/ckpt-7"
    refused = run(*words)
    assert (refused.code, "detect.tflite scores mAP 0.32" in refused.err) == (1, True)
    assert run(*words, *offered(refused.err)).code == 0
    scores = json.loads((tmp_path / "export.json").read_text())["scores"]
    wanted = {"checkpoint": 0.4323, "saved_model": 0.4323, "detect.tflite": 0.4336}
    assert scores == pytest.approx(wanted, abs=2e-4)


@needs_shared
def test_the_size_offered_for_wide_images_is_wide(tmp_path):
    source = "--pipeline", STRETCH_CASE / "pipeline.config"
    source += "--checkpoint", empty_checkpoint(tmp_path / "ckpt-1")
    outcome = run("export", *source, "--out", tmp_path / "out", "--tflite_layout=tf2")
    assert "{ height: 24 width: 48 }" in offered(outcome.err)[1]


@slow
@needs_shared
@pytest.mark.tensorflow
def test_a_stretched_export_is_refused_and_the_offered_size_keeps_the_score(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(STRETCH_CASE, tmp_path / "case"))
    (tmp_path / "case").chmod(0o755)
    words = "--pipeline=pipeline.config", "--model_dir=run", "--steps=150", "--eval_every=0"
    assert run("train", *words).code == 0
    words = "export", "--model_dir=run", "--out=exp", "--tflite=int8", "--tflite_layout=tf2"
    square = "model.center_net.image_resizer={ fixed_shape_resizer { height: 48 width: 48 } }"
    refused = run(*words, "--set", square)
    assert (refused.code, "export-loses-accuracy" in refused.err) == (1, True)
    assert not (tmp_path / "case/exp").exists()
    assert offered(refused.err) == offered(run(*words).err)
    # On 8 images, the processor that trained it decides whether what is left is just over a tenth.
    outcome = run(*words, *offered(refused.err), "--accept_accuracy_loss")
    assert (outcome.code, "run-config-differs" in outcome.err) == (0, False), outcome.err
    scores = json.loads((tmp_path / "case/exp/export.json").read_text())["scores"]
    assert list(scores) == ["checkpoint", "saved_model", "detect.tflite", "detect_quant.tflite"]
    assert min(scores.values()) > 0.6
