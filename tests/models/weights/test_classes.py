"""Fine-tuning from our own checkpoint carries each class's outputs over by its name."""

import numpy as np
import pytest
import tensorflow as tf

from harness.config.checkpoint_kinds import PROGRESS_KEY, PROVENANCE_KEY, TF1_KEY
from harness.config.source import Source
from harness.models.build import build_model
from harness.models.weights.loading import load_for_fine_tuning
from harness.planning.mask_depth import with_mask_depth
from harness.rules import engine
from harness.runs.provenance import TRAINING_MAP, Provenance
from harness.training.checkpoints import write_checkpoint
from tests.keypoints import CENTER_NET
from tests.masks import MASK_RCNN
from tests.model_blocks import PLAIN_SSD, QUICKEST
from tests.support import SMALL_CONFIG, cases

pytestmark = pytest.mark.tensorflow

TWO_ANCHORS = "model.ssd.anchor_generator.ssd_anchor_generator.aspect_ratios=[1, 2]"
MODELS = {
    "shared_head": ("ssd", ()),
    "head_per_map": ("ssd", (QUICKEST, TWO_ANCHORS, "model.ssd.add_background_class=false")),
    "mask_rcnn": ("faster_rcnn", MASK_RCNN),
    "center_net": ("center_net", (CENTER_NET,)),
}


def run_of(names, architecture, *overrides):
    source = engine.load(
        SMALL_CONFIG, [*overrides, f"model.{architecture}.num_classes={len(names)}"]
    )
    labels = "".join(f'item {{ id: {n} name: "{name}" }}' for n, name in enumerate(names, 1))
    return Provenance(source.text, {TRAINING_MAP: labels})


def saved(run, prefix):
    model, random = build_model(run.config), np.random.default_rng(0)
    for variable in model.variables(("predictor",)).values():
        if variable.trainable:
            variable.assign_add(random.normal(0, 0.03, variable.shape).astype("float32"))
    tensors = {f"model/{name}": v.numpy() for name, v in model.variables().items()}
    tensors |= {PROGRESS_KEY: "{}", PROVENANCE_KEY: np.frombuffer(run.to_json().encode(), np.uint8)}
    write_checkpoint(prefix, tensors | ({TF1_KEY: True} if model.extractor.tf1 else {}), 1)
    return model


def detected(model, names):
    image = np.random.default_rng(1).uniform(-1, 1, (1, 64, 64, 3)).astype("float32")
    found = model.detect(tf.constant(image), tf.constant([[64, 64]])).numpy()[0].unpadded()
    return [names[number - 1] for number in found.classes], found


@pytest.mark.parametrize("name", MODELS)
def test_classes_that_change_places_are_detected_as_before(name, tmp_path):
    architecture, overrides = MODELS[name]
    old = saved(run_of("abc", architecture, *overrides), tmp_path / "ckpt-1")
    start = f"train_config.fine_tune_checkpoint={tmp_path}/ckpt-1"
    run = run_of(
        "cab", architecture, *overrides, start, "train_config.fine_tune_checkpoint_type=full"
    )
    new = build_model(run.config)
    said = load_for_fine_tuning(new, run.config.train_config, run)
    assert "3 classes matched by name, 3 of them under another id; none starts fresh" in said
    (old_names, before), (new_names, after) = detected(old, "abc"), detected(new, "cab")
    assert old_names[:5] == new_names[:5] != []
    for column in ("scores", "boxes", "masks"):
        if getattr(before, column) is not None:
            assert getattr(after, column)[:5] == pytest.approx(
                getattr(before, column)[:5], abs=1e-4
            )


MASK_HEAD = "model.faster_rcnn.second_stage_box_predictor.mask_rcnn_box_predictor"
GROWN = {
    "softmax_ssd": ("ssd", (PLAIN_SSD,)),
    "mask_rcnn": ("faster_rcnn", (*MASK_RCNN, f"{MASK_HEAD}.mask_prediction_conv_depth=0")),
    "shared_head": MODELS["shared_head"],
    "center_net": MODELS["center_net"],
}


@pytest.mark.parametrize("name", cases(["softmax_ssd"], list(GROWN)[1:]))
def test_added_classes_leave_the_old_ones_their_scores(name, tmp_path):
    architecture, overrides = GROWN[name]
    old = saved(run_of("a", architecture, *overrides), tmp_path / "ckpt-1")
    settings = f"fine_tune_checkpoint={tmp_path}/ckpt-1", "fine_tune_checkpoint_type=full"
    run = run_of("axyz", architecture, *overrides, *(f"train_config.{each}" for each in settings))
    source = with_mask_depth(Source.of(run.config_text), None)
    run = Provenance(source.text, run.label_maps)
    assert (source.text != source.original) == (name == "mask_rcnn")
    assert with_mask_depth(Source.of(source.original), run.config).text == source.text
    new = build_model(run.config)
    said = load_for_fine_tuning(new, run.config.train_config, run)
    assert said.endswith('starting fresh: class "x", class "y", class "z"')
    (_, before), (names, after) = detected(old, "a"), detected(new, "axyz")
    assert names[:3] == ["a"] * 3
    assert after.scores[:3] == pytest.approx(before.scores[:3], rel=0.02)
    if before.masks is not None:
        assert after.masks[0] == pytest.approx(before.masks[0], abs=1e-4)


@pytest.mark.parametrize("kind", ["full", "detection"])
def test_a_new_class_alone_starts_fresh(kind, tmp_path):
    overrides = MODELS["head_per_map"][1]
    old = saved(run_of("abc", "ssd", *overrides), tmp_path / "ckpt-1")
    settings = f"fine_tune_checkpoint={tmp_path}/ckpt-1", f"fine_tune_checkpoint_type={kind}"
    settings += ("load_all_detection_checkpoint_vars=true",)
    run = run_of("bxay", "ssd", *overrides, *(f"train_config.{each}" for each in settings))
    new, name = build_model(run.config), "ConvolutionalClassHead_0/ClassPredictor/bias"
    said = load_for_fine_tuning(new, run.config.train_config, run)
    assert said.endswith('starting fresh: class "x", class "y"')
    by_anchor = old.variables()[name].numpy().reshape(-1, 3).tolist()
    assert len(by_anchor) > 1
    lower = np.log(0.01)
    wanted = [[b, (a + b) / 2 + lower, a, (a + b) / 2 + lower] for a, b, _ in by_anchor]
    assert new.variables()[name].numpy().reshape(-1, 4) == pytest.approx(np.array(wanted))
