"""Reading what transformers saved, and what init and lint make of it. None loads TensorFlow."""

import pytest
from google.protobuf import text_format

import harness
from harness.config.document import parse
from harness.config.source import Source
from harness.findings.finding import HarnessError
from harness.findings.reporter import FindingLog
from harness.inference.loading import find_stored
from harness.runs.changes import changes
from harness.specs.architectures import published_model
from harness.specs.published import open_published, published_source
from tests.records.support import picture
from tests.reference.detr.saved import write_tiny
from tests.support import codes, encode, grave, one_box, run
from tests.tools.init.test_pretrained import resnet_keys


def block_of(folder):
    return published_model(open_published(published_source(str(folder)))).detr


def boxes(count, side=0.5, pixels=400):
    corners = {"xmin": 0.2, "ymin": 0.2, "xmax": 0.2 + side, "ymax": 0.2 + side}
    columns = {name: [edge + n / 1000 for n in range(count)] for name, edge in corners.items()}
    image = {"encoded": [encode(picture(pixels, pixels), "JPEG")], "width": [], "height": []}
    return one_box(**columns, **image, text=["square"] * count)


@pytest.fixture
def hub(project, monkeypatch):
    monkeypatch.chdir(project.folder)
    (project.folder / "label_map.pbtxt").write_text((project.folder / "labels.pbtxt").read_text())
    detr, resnet = write_tiny(project.folder / "saved"), project.folder / "resnet.safetensors"
    resnet_keys(resnet)
    monkeypatch.setattr(
        "huggingface_hub.hf_hub_download",
        lambda name, file, **_: detr / file if "detr" in name else resnet,
    )


@pytest.mark.parametrize(
    ("preprocessor", "expected"),
    [
        ({}, "fixed_shape_resizer { height: 64 width: 96"),
        ({"size": 500, "max_size": 700}, "min_dimension: 500 max_dimension: 700"),
        (
            {
                "size": {"max_height": 480, "max_width": 480},
                "pad_size": {"height": 480, "width": 480},
            },
            "max_dimension: 480 resize_method: BILINEAR pad_to_max_dimension: true",
        ),
        ({"do_resize": False}, "identity_resizer"),
        ({"do_normalize": False}, "channel_stds: 255"),
    ],
)
def test_the_preprocessor_is_followed(tmp_path, preprocessor, expected):
    block = block_of(write_tiny(tmp_path, preprocessor))
    assert expected in text_format.MessageToString(block, as_one_line=True)


@pytest.mark.parametrize(
    "backbone",
    [
        {"backbone": "resnet101"},
        {"backbone_config": {"model_type": "timm_backbone", "backbone": "resnet101"}},
    ],
)
def test_timms_backbone_by_either_spelling(tmp_path, backbone):
    block = block_of(write_tiny(tmp_path, **{"backbone_config": None} | backbone))
    assert block.feature_extractor.type == "detr_resnet101"


@pytest.mark.parametrize(
    ("edits", "said"),
    [
        ({"model_type": "yolos"}, '"yolos"'),
        ({"architectures": ["DetrForSegmentation"]}, "DetrForSegmentation"),
        ({"dilation": True}, "dilation is true"),
        ({"d_model": "256"}, "d_model"),
        ({"num_queries": 2**40}, "num_queries"),
        ({"decoder_attention_heads": 5}, "5 heads"),
        ({"new_trick": 1}, "new_trick"),
        ({"backbone_config": {"model_type": "swin"}}, "swin"),
        ({"backbone_config": {"depths": [1, 1, 1, 1]}}, "depths [1, 1, 1, 1]"),
        ({"id2label": {"1": "cat"}}, "id2label"),
        ({"preprocessor": {"do_center_crop": True}}, "do_center_crop"),
        ({"preprocessor": {"resample": 1}}, "no image_resizer"),
    ],
)
def test_what_would_not_be_followed_is_refused(tmp_path, edits, said):
    with pytest.raises(HarnessError) as raised:
        harness.load(write_tiny(tmp_path, **edits))
    [finding] = raised.value.findings
    assert finding.code == "model-not-supported" and said in finding.message


def test_a_pickle_and_missing_or_damaged_settings_are_named(tmp_path):
    def said():
        outcome = run("predict", "--model", tmp_path, tmp_path)
        assert outcome.code == 1
        return outcome.err

    (write_tiny(tmp_path) / "config.json").write_text("<html>")
    assert "damaged" in said()
    (tmp_path / "config.json").unlink()
    assert "without the config.json" in said()
    (tmp_path / "model.safetensors").rename(tmp_path / "pytorch_model.bin")
    assert "a pickle" in said()


def test_each_class_has_a_name_of_its_own(tmp_path):
    write_tiny(tmp_path, id2label={"0": "N/A", "2": "N/A", "1": "cat"})
    found = open_published(str(tmp_path / "model.safetensors")).class_names
    assert found == {1: "N/A", 2: "cat", 3: "N/A 2"}


@pytest.mark.parametrize(
    ("image", "model", "why"),
    [
        ({"count": 2}, "detr_resnet18", "large and few"),
        ({"count": 2, "side": 0.1}, "ssd_resnet18_v1_fpn_keras", "38 pixels or less"),
        ({"count": 6}, "ssd_resnet18_v1_fpn_keras", "6.0 objects on average"),
        ({"count": 2, "pixels": 128}, "ssd_resnet18_v1_fpn_keras", "about 128 pixels"),
    ],
)
def test_init_chooses_from_the_data_and_says_why(hub, project, image, model, why):
    project.write_train({0: boxes(**image)}, count=1)
    outcome = run("init", "train.record", "--pretrained")
    assert why in outcome.err and "It suits" in outcome.err
    assert f'"{model}"' in (text := (project.folder / "pipeline.config").read_text())
    name = "detr-resnet-50" if "detr" in model else "resnet18"
    harness.init("train.record", pretrained=name, out="named.config")
    assert (project.folder / "named.config").read_text() == text


@pytest.mark.parametrize("given", ["saved", "saved/model.safetensors", "hf://someone/detr"])
def test_init_takes_the_plain_flags_and_lints_clean(hub, given):
    harness.init("train.record", pretrained=given, lr=0.0002, image_size=(64, 96), epochs=3)
    config = parse(Source.read("pipeline.config")).message
    rate = config.train_config.optimizer.adam_optimizer.learning_rate.cosine_decay_learning_rate
    assert rate.learning_rate_base == pytest.approx(0.0002)
    assert config.model.detr.image_resizer.fixed_shape_resizer.width == 96
    assert (config.model.detr.decoder.num_heads, config.train_config.num_steps) == (4, 18)
    assert grave(harness.lint("pipeline.config", data=True)) == []


def test_more_objects_than_queries_is_an_error(hub, project):
    project.write_train({0: boxes(6)})
    harness.init("train.record", pretrained="saved")
    project.write_train({0: boxes(7)})
    errors = [f for f in harness.lint("pipeline.config", data=True) if f.severity == "error"]
    assert codes(errors) == ["too-few-queries"] and "7 objects" in errors[0].message


def test_a_label_map_may_rename_classes_but_not_move_them(tmp_path):
    (names := tmp_path / "names.txt").write_text("kite\ncircle\nstar\n")
    with pytest.raises(HarnessError) as raised:
        harness.load(write_tiny(tmp_path), label_map=names)
    assert raised.value.findings[0].message.startswith('"kite" is class 1 here, and class 2')
    names.write_text("Quadrat\nkite\nKreis\n")
    assert find_stored(tmp_path, names, FindingLog(), use_gpu=False).class_names[3] == "Kreis"


def test_cocos_unused_ids_are_not_trained_classes(tmp_path):
    labels = dict.fromkeys(range(91), "other") | {1: "person", 71: "door", 90: "toothbrush"}
    write_tiny(tmp_path, id2label=labels)
    trained = open_published(str(tmp_path / "model.safetensors")).trained_classes
    assert len(trained) == 80 and trained[2] == "person" and "door" not in trained.values()


def test_a_block_that_was_absent_still_binds_the_weights():
    def breaks(block):
        old, new = (parse(Source.of(f"model {{ detr {{ {b} }} }}")).message for b in ("", block))
        return [change.breaks_checkpoints for change in changes(old, new)]

    assert breaks("encoder { num_heads: 4 }") == [True]
    assert not any(breaks("encoder { num_heads: 8 } matcher { l1_cost: 1 }"))
