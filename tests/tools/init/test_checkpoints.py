"""The config that init writes for a checkpoint must load that checkpoint."""

import runpy
import shutil
import tarfile

import pytest

import harness
from harness.config.document import parse
from harness.config.schema import active
from harness.config.source import Source
from harness.models.build import build_model
from harness.models.weights.loading import load_for_fine_tuning
from tests.compatibility.support import unpack_format_1
from tests.masks import with_masks
from tests.models.backbones.test_model_garden import named
from tests.models.weights.test_weights import saved
from tests.rules.support import write_boxes
from tests.support import ROOT, SHARED, cases, example, grave, needs_shared, read_table, run

pytestmark = pytest.mark.tensorflow

QUICK = ["ssd_mobilenet_v2_coco_2018_03_29"]
ZOO = [row["model"] for row in read_table("zoo/models.tsv")] if SHARED.is_dir() else []


def init(project, checkpoint):
    out, labels = project.folder / "new.config", project.folder / "labels.pbtxt"
    records = project.folder / "train.record"
    harness.init(records, out=out, label_map=labels, checkpoint=checkpoint, overwrite=True)
    return parse(Source.read(out)).message


def loaded(config):
    return load_for_fine_tuning(build_model(config), config.train_config)


@needs_shared
@pytest.mark.parametrize("name", cases(QUICK, [name for name in ZOO if name not in QUICK]))
def test_a_zoo_checkpoint_with_its_config_and_without(project, name):
    stand_in, source = runpy.run_path(str(SHARED / "zoo/make_stand_in.py")), SHARED / "zoo" / name
    folder = project.folder / name
    prefix = folder / ("model.ckpt" if "_201" in name else "checkpoint/ckpt-0")
    stand_in["write_stand_in"](stand_in["read_table"](source / "variables.tsv"), prefix)
    from_keys = init(project, folder)
    assert grave(harness.lint(project.folder / "new.config", data=True)) == []
    assert "starting fresh: the predictor" in loaded(from_keys)

    shutil.copy(source / "pipeline.config", folder)
    with tarfile.open(project.folder / "a.tar.gz", "w:gz", compresslevel=0) as archive:
        archive.add(folder, name)
    shutil.rmtree(folder)
    config = init(project, project.folder / "a.tar.gz")
    assert "the backbone" not in (said := loaded(config)) and "the neck" not in said
    assert active(config.model).num_classes == 3
    # One's config has a stray letter, and the default model fits the FPNLites.
    is_copied = "fpnlite" not in name and not name.startswith("mask_rcnn_inception_resnet_v2")
    assert config.train_config.load_all_detection_checkpoint_vars == is_copied
    own_type = active(config.model).feature_extractor.type
    assert f'"{own_type}"' in (source / "pipeline.config").read_text().replace("'", '"')
    assert own_type.startswith(active(from_keys.model).feature_extractor.type)


def test_a_run_of_ours_and_its_export_and_its_bare_checkpoint(tmp_path):
    stored = unpack_format_1(tmp_path)
    trained = parse(Source.read(stored.config)).message.model.ssd
    write_boxes(stored, {"circle": (28, 28), "square": (30, 30)})  # which its anchors fit
    for place in (stored.run_folder / "best", tmp_path / "export"):
        config = init(stored, place)
        assert config.model.ssd.anchor_generator == trained.anchor_generator
    assert loaded(config).endswith("none starts fresh")

    (tmp_path / "export/pipeline.config").write_text("model { ssd {")
    config = init(stored, tmp_path / "export")
    assert config.model.ssd.feature_extractor.depth_multiplier < 1
    assert "starting fresh: the predictor" in loaded(config)


def test_a_model_garden_backbone_is_kept(project):
    pytest.importorskip("official.vision.modeling.backbones")
    project.rewrite(*named("ResNet-10"))
    beside = project.config.rename(project.folder / "pipeline.config")
    prefix = saved(project.folder, build_model(parse(Source.read(beside)).message))
    config = init(project, prefix)
    assert config.harness.model_garden_backbone == "ResNet-10"
    assert loaded(config).endswith("none starts fresh")


def test_a_checkpoint_of_no_known_network_is_refused(project):
    import tensorflow as tf

    prefix = tf.train.Checkpoint(v=tf.Variable(1.0)).write(str(project.folder / "ckpt-1"))
    labels = "--label_map", project.folder / "labels.pbtxt"
    words = project.folder / "train.record", *labels, "--out", project.folder / "new.config"
    outcome = run("init", *words, "--checkpoint", prefix)
    assert (outcome.code, "no supported backbone" in outcome.err) == (1, True)


@pytest.mark.parametrize("has_masks", [True, False])
def test_a_mask_head_stays_only_for_records_with_masks(tmp_path, monkeypatch, has_masks):
    stored = unpack_format_1(tmp_path)
    shutil.copy(ROOT / "configs/mask_rcnn_resnet50.config", tmp_path / "export/pipeline.config")
    monkeypatch.setattr("harness.models.weights.recognition.recognise", lambda _prefix: None)
    stored.write_eval()  # None of these is a training image.
    if has_masks:
        stored.write_train({n: with_masks(example(n)) for n in range(8)}, count=8)
        stored.write_eval({n: with_masks(example(n + 8)) for n in range(6)})
    config = init(stored, tmp_path / "export")
    assert (config.model.faster_rcnn.number_of_stages == 3) == has_masks
    assert config.eval_input_reader[0].load_instance_masks == has_masks
    assert grave(harness.lint(tmp_path / "new.config", data=True)) == []
