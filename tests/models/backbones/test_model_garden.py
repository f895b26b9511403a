"""Model Garden's backbones, named in the harness block."""

import sys

import numpy as np
import pytest
import tensorflow as tf

import harness
from harness.config.checkpoint_kinds import Kind, checkpoint_kind
from harness.inputs.preprocess import Preprocessor
from harness.models.backbones import BackboneOptions, build_backbone, run
from harness.models.build import build_model
from harness.models.layers import INFERENCE, LayerOptions, LayerStore, Mode
from harness.specs.backbones import EXTRACTORS, IMAGENET_SCALE, FeatureMap
from harness.specs.model_garden import NETWORKS, with_backbone
from tests.model_blocks import FASTER_RCNN_FPN, PLAIN_SSD
from tests.models.weights.test_weights import refusal, saved, tuned
from tests.support import grave, needs_bfloat16, slow, small_config

pytestmark = pytest.mark.tensorflow

IMAGES = np.random.default_rng(0).normal(size=(2, 64, 64, 3)).astype(np.float32)


def named(name):
    return f"harness.model_garden_backbone={name}", "model.ssd.feature_extractor.depth_multiplier=1"


@pytest.fixture(scope="module")
def garden():
    return pytest.importorskip("official.vision.modeling.backbones")


def bare(name, **options):
    store = LayerStore(LayerOptions(**options))
    extractor = with_backbone(EXTRACTORS["ssd_mobilenet_v2_fpn_keras"], name)
    backbone = build_backbone(BackboneOptions(extractor=extractor, store=store, unused_store=store))
    return extractor.backbone, store, backbone


def test_a_model_garden_checkpoint_gives_model_gardens_maps(garden, tmp_path):
    theirs = garden.MobileNet("MobileNetV4ConvSmall")
    theirs(IMAGES, training=True)  # which moves its statistics
    prefix = tf.train.Checkpoint(backbone=theirs).write(str(tmp_path / "ckpt-1"))
    assert checkpoint_kind(prefix) is Kind.CLASSIFIER
    config = small_config(*named("MobileNetV4ConvSmall"))
    model = build_model(config)
    assert "starting fresh: the neck" in tuned(model, prefix, "classification")
    maps, expected = run(model.backbone, IMAGES, INFERENCE), theirs(IMAGES)
    for level in range(2, 6):
        np.testing.assert_array_equal(maps[level], expected[str(level)])
    assert Preprocessor.for_config(config).scale == IMAGENET_SCALE
    said = refusal(tuned, model, saved(tmp_path, build_model(small_config())), "detection")
    assert "remove model_garden_backbone" in said


def test_each_kernel_decays(garden):
    _, store, backbone = bare("ResNet-10")
    run(backbone, IMAGES, INFERENCE)
    kernels = [id(variable) for variable in store.variables.values() if variable.shape.rank > 1]
    assert kernels and sorted(id(kernel) for kernel, _ in store.regularized()) == sorted(kernels)


def test_the_seed_decides_names_and_first_weights_and_frozen_statistics_stay(garden):
    def variables(**options):
        _, store, backbone = bare("ResNet-10", **options)
        run(backbone, IMAGES, Mode(training=True))
        return store.variables

    first, frozen, other = variables(), variables(freeze_batch_norm=True), variables(seed=1)
    assert list(first) == list(frozen)
    kernel, mean = (
        "backbone/layer_with_weights-0/kernel",
        "backbone/layer_with_weights-1/moving_mean",
    )
    assert np.array_equal(first[kernel], frozen[kernel])
    assert not np.array_equal(first[kernel], other[kernel])
    assert np.any(first[mean]) and not np.any(frozen[mean])


@pytest.mark.parametrize(
    ("overrides", "words"),
    [
        (named("resnet50"), "fix: use ResNet-50 or"),
        ((PLAIN_SSD, *named("ResNet-50")), "goes under an FPN"),
        (named("ResNet-50")[:1], "has its own width"),
    ],
)
def test_lint_says_what_does_not_fit(garden, project, overrides, words):
    [error] = [f for f in grave(project.lint(*overrides)) if f.severity == "error"]
    assert words in " ".join([error.message, *error.details])


def test_its_absence_is_named(project, monkeypatch):
    for module in ["official", *(name for name in sys.modules if name.startswith("official."))]:
        monkeypatch.setitem(sys.modules, module, None)
    messages = [finding.message for finding in project.lint(*named("ResNet-10"))]
    assert "ResNet-10 needs Model Garden, which is not installed" in messages
    with pytest.raises(harness.HarnessError, match="needs Model Garden, which cannot be imported"):
        build_model(small_config(*named("ResNet-10")))


@slow
@pytest.mark.parametrize("name", NETWORKS)
def test_each_gives_the_maps_that_it_declares_and_all_its_regularizers(garden, name):
    spec, store, backbone = bare(name)
    maps = run(backbone, IMAGES[:1], INFERENCE)
    assert {
        n: FeatureMap(64 / one.shape[1], one.shape[3]) for n, one in maps.items()
    } == spec.outputs
    assert len([*store.regularized()]) == sum(len(part.losses) for part in store._adopted)


@slow
@needs_bfloat16
def test_it_computes_in_the_runs_precision(garden):
    _, store, backbone = bare("MobileNetV3Small", policy="mixed_bfloat16")
    assert run(backbone, IMAGES, Mode(training=True))[5].dtype == tf.bfloat16
    assert {variable.dtype for variable in store.variables.values()} == {tf.float32}


@slow
@pytest.mark.parametrize("is_two_stage", [False, True])
def test_it_trains_on_replicas_resumes_and_exports(garden, project, is_two_stage):
    overrides = named("ResNet-10")
    project.rewrite(*((FASTER_RCNN_FPN, overrides[0]) if is_two_stage else overrides))
    for steps in (2, 3):
        done = harness.train(project.config, model_dir=project.run_folder, steps=steps, gpus=2)
        assert done.step == steps
    harness.export(model_dir=project.run_folder, out=project.folder / "exported")
    found = harness.load(project.folder / "exported")(np.zeros([64, 64, 3], np.uint8), min_score=0)
    assert len(found.scores)
