import numpy as np
import pytest
from safetensors.numpy import save_file

import harness
from harness.config.document import parse
from harness.config.source import Source
from tests.records.support import picture
from tests.support import encode, grave, one_box, run


def resnet_keys(path, blocks=(2, 2, 2, 2), convs=2):
    """Enough of timm's layout to tell which ResNet it is."""
    names = [
        f"layer{layer}.{block}.conv{conv}.weight"
        for layer, count in enumerate(blocks, 1)
        for block in range(count)
        for conv in range(1, convs + 1)
    ]
    save_file({name: np.zeros((64, 64, 3, 3), "int8") for name in [*names, "conv1.weight"]}, path)
    return path


@pytest.fixture
def hub(project, monkeypatch):
    monkeypatch.chdir(project.folder)
    (project.folder / "label_map.pbtxt").write_text((project.folder / "labels.pbtxt").read_text())
    path = resnet_keys(project.folder / "model.safetensors")
    monkeypatch.setattr("huggingface_hub.hf_hub_download", lambda *_, **__: path)


def written():
    return parse(Source.read("pipeline.config")).message


@pytest.mark.parametrize("gpus", [1, 3])
def test_the_default_lints_clean_and_runs_for_the_epochs_asked(hub, gpus):
    made = harness.init("train.record", pretrained=True, epochs=20, gpus=gpus)
    train = written().train_config
    assert train.fine_tune_checkpoint == "hf://timm/resnet18.a1_in1k"
    assert made.model == written().model.ssd.feature_extractor.type == "ssd_resnet18_v1_fpn_keras"
    assert train.num_steps * train.batch_size == 20 * 24
    assert grave(harness.lint("pipeline.config", gpus, data=True)) == []


@pytest.mark.parametrize(("epochs", "steps", "frozen"), [(333, 1998, "123"), (334, 2004, "12")])
def test_only_a_short_run_freezes_the_second_stage(hub, epochs, steps, frozen):
    assert harness.init("train.record", pretrained=True, epochs=epochs).steps == steps
    assert written().train_config.freeze_variables == [f"conv[{frozen}]_"]


@pytest.mark.parametrize("words", [[], ["--pretrained"]])
def test_one_epoch_is_a_sound_config(hub, words):
    assert run("init", "train.record", "--epochs", 1, *words).code == 0
    assert written().train_config.num_steps == 6


@pytest.mark.parametrize(("convs", "depth"), [(2, 34), (3, 50)])
def test_a_local_file_gets_the_resnet_that_it_holds(hub, project, convs, depth):
    path = resnet_keys(project.folder / "mine.safetensors", (3, 4, 6, 3), convs)
    assert run("init", "train.record", "--pretrained", path.name).code == 0
    assert written().model.ssd.feature_extractor.type == f"ssd_resnet{depth}_v1_fpn_keras"
    assert written().train_config.fine_tune_checkpoint == str(path)


@pytest.mark.parametrize(
    ("box_side", "side", "top_level", "scale"), [(0.02, 640, 5, 1.5), (0.7, 384, 6, 4.0)]
)
def test_the_size_and_anchors_follow_the_boxes(hub, project, box_side, side, top_level, scale):
    box = {"xmin": [0.2], "ymin": [0.2], "xmax": [0.2 + box_side], "ymax": [0.2 + box_side]}
    image = {"encoded": [encode(picture(800, 800), "JPEG")], "width": [], "height": []}
    project.write_train({0: one_box(**box, **image)}, count=1)
    assert harness.init("train.record", pretrained="resnet18").width == side
    anchors = written().model.ssd.anchor_generator.multiscale_anchor_generator
    assert (anchors.max_level, anchors.anchor_scale) == (top_level, scale)


def test_without_a_network_it_says_how_to_use_a_local_file(hub, project, monkeypatch):
    def offline(*_, **__):
        raise ConnectionError("Name or service not known")

    monkeypatch.setattr("huggingface_hub.hf_hub_download", offline)
    outcome = run("init", "train.record", "--pretrained")
    assert outcome.code == 1
    assert "resnet18.a1_in1k/resolve/main/model.safetensors" in outcome.err
    assert "--pretrained model.safetensors" in outcome.err
    assert not (project.folder / "pipeline.config").exists()


def test_each_wrong_call_says_what_is_meant(hub, project):
    save_file({"blocks.0.attn.weight": np.zeros(1)}, "vit.safetensors")
    (project.folder / "cut.safetensors").write_bytes(b"<html>")
    for words, code, message in [
        (["--pretrained", "train.record"], 2, "before --pretrained"),
        (["train.record", "--pretrained", "eval.record"], 2, "before --pretrained"),
        (["train.record", "--pretrained", "resnet-50"], 2, "did you mean resnet50"),
        (["train.record", "--pretrained", "--checkpoint", "x"], 2, "give one"),
        (["train.record", "--epochs", 0], 2, "whole number"),
        (["train.record", "--pretrained", "none.safetensors"], 1, "no such file"),
        (["train.record", "--pretrained", "vit.safetensors"], 1, "plain ResNet"),
        (["train.record", "--pretrained", "cut.safetensors"], 1, "download it again"),
    ]:
        outcome = run("init", *words)
        assert (outcome.code, message in outcome.err) == (code, True), outcome.err


def test_the_names_are_listed_and_random_weights_point_to_them(hub):
    names = [model.name for model in harness.init(list_models=True)]
    listed = run("init", "--list_models").out
    assert "47 MB" in listed and all(name in listed for name in names)
    assert "--pretrained" in run("init", "train.record").err
