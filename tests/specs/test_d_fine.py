"""Reading a D-FINE's config.json, and what init and lint make of it. None loads TensorFlow."""

import json

import pytest
from PIL import Image

import harness
from harness.config.document import parse
from harness.config.source import Source
from harness.findings.finding import HarnessError
from harness.specs.architectures import architecture_of, published_model
from harness.specs.hgnet import HGNETS
from harness.specs.published import open_published
from tests.reference.d_fine import saved
from tests.support import codes, encode, grave, lint_file, one_box, with_image

BACKBONE = saved.described("tiny")["config"]["backbone_config"]


def model_of(folder, layout="tiny", size=None, **fields):
    weights = saved.write(folder, layout, {}, **fields)
    if size:
        (folder / "preprocessor_config.json").write_text(json.dumps({"size": size}))
    return published_model(open_published(weights))


@pytest.fixture
def init(project, monkeypatch):
    """Runs init on a stand-in for the hub, and returns the config and lint's warnings."""

    def download(repository, file, **_):
        folder = project.folder / (layout := repository.split("-")[-2])
        saved.write(folder, layout, {"model.any": saved.seeded.weight("any", [1])})
        (folder / "preprocessor_config.json").write_text("{}")
        return folder / file

    def call(name, **options):
        result = call.result = harness.init(
            project.folder / "train.record",
            label_map=project.folder / "labels.pbtxt",
            out=project.config,
            overwrite=True,
            pretrained=name,
            **options,
        )
        return parse(Source.read(result.pipeline)).message, result.findings

    monkeypatch.setattr("huggingface_hub.hf_hub_download", download)
    return call


@pytest.mark.parametrize(
    ("layout", "backbone", "factor"),
    [("nano", 0, 0.5), ("small", 0, 0.5), ("medium", 2, 0.1), ("large", 4, 0.05)],
)
def test_init_writes_the_authors_recipe_for_each_name(init, layout, backbone, factor):
    config, warnings = init(f"dfine-{layout}", batch_size=8)
    block, train = config.model.d_fine, config.train_config
    assert not grave(warnings)
    assert train.fine_tune_checkpoint == f"hf://ustc-community/dfine-{layout}-coco"
    assert architecture_of(config.model).layout == HGNETS[backbone]
    assert not block.feature_extractor.stage
    assert block.freeze_batchnorm == bool(train.freeze_variables) == (layout == "large")
    assert config.harness.parameter_groups[1].learning_rate_factor == pytest.approx(factor)
    rate = train.optimizer.adam_optimizer.learning_rate.constant_learning_rate.learning_rate
    assert rate == pytest.approx(0.00025 / 2)
    assert config.eval_config.use_moving_averages


def test_init_fits_the_queries_to_the_input_and_to_the_fullest_image(init, project):
    assert init("dfine-nano", image_size=128)[0].model.d_fine.num_queries == 8 * 8 + 4 * 4
    corners = {"xmin": 0.1, "ymin": 0.1, "xmax": 0.5, "ymax": 0.5}
    crowd = {name: [edge + n / 1000 for n in range(310)] for name, edge in corners.items()}
    project.write_train({0: one_box(**crowd, text=["square"] * 310)})
    assert init("dfine-nano")[0].model.d_fine.num_queries == 620
    found = lint_file(project.config, "model.d_fine.num_queries=300", read_data=True)
    assert "too-few-queries" in codes(grave(found))


def test_init_reports_the_size_that_it_writes(init, project):
    config, _ = init("dfine-nano", image_size=500)
    assert config.model.d_fine.image_resizer.fixed_shape_resizer.width == 512
    assert init.result.width == 512


def test_large_photographs_are_not_padded_at_their_stored_size(init, project):
    def zooms_out():
        steps = init("dfine-nano")[0].train_config.data_augmentation_options
        return any(step.HasField("ssd_random_crop_pad") for step in steps)

    assert zooms_out()
    project.write_train({0: with_image(encode(Image.new("RGB", (2000, 1500)), "JPEG"))})
    assert not zooms_out()


@pytest.mark.parametrize(
    ("setting", "code"),
    [
        ("decoder.num_heads=7", "fields-conflict"),
        ("decoder.num_points=[1,1,1,1,1]", "fields-conflict"),
        ("decoder.num_points=[]", "field-missing"),
        ("decoder.num_bins=31", "value-out-of-range"),
        ("num_queries=2001", "fields-conflict"),
        ("feature_extractor.stem_widths=[8]", "fields-conflict"),
        ("feature_extractor.channel_stds=[1,2]", "fields-conflict"),
        ("matcher={class_cost:0 l1_cost:0 giou_cost:0}", "fields-conflict"),
        ("image_resizer.fixed_shape_resizer.width=630", "fpn-input-size"),
    ],
)
def test_lint_refuses_a_block_that_cannot_be_built(init, project, setting, code):
    init("dfine-nano")
    found = lint_file(project.config, f"model.d_fine.{setting}")
    assert [finding.code for finding in found if finding.severity == "error"] == [code]


@pytest.mark.parametrize(
    "change",
    [
        {"decoder_method": "discrete"},
        {"dropout": 0.1},
        {"eval_idx": 0},
        {"eval_size": [640, 640]},
        {"layer_scale": 2},
        {"learn_initial_query": True},
        {"num_feature_levels": 4},
        {"encode_proj_layers": [1, 2]},
        {"decoder_n_points": [3, 3]},
        {"d_model": "wide"},
        {"a_later_invention": 1},
        {"backbone_config": BACKBONE | {"out_indices": [1, 2, 3]}},
        {"backbone_config": BACKBONE | {"hidden_act": "gelu"}},
    ],
    ids=str,
)
def test_a_field_that_would_not_be_followed_is_refused_by_name(tmp_path, change):
    fields = change.get("backbone_config", change)
    [name] = [name for name, value in fields.items() if BACKBONE.get(name) != value]
    with pytest.raises(HarnessError, match=name):
        model_of(tmp_path, **change)


def test_the_fields_that_release_4_wrote_are_read(tmp_path):
    older = {"layer_type": "basic", "downsample_in_bottleneck": False, "torch_dtype": "float32"}
    fields = {"backbone": None, "use_timm_backbone": False, "use_pretrained_backbone": False}
    model = model_of(tmp_path, backbone_config=BACKBONE | older, decoder_n_points=2, **fields)
    assert model == model_of(tmp_path)


@pytest.mark.parametrize(
    ("version", "width", "by_row"), [("4.52.0", 64, True), ("4.52.0", 96, False), ("5.1", 96, True)]
)
def test_positions_are_those_that_the_weights_were_trained_on(tmp_path, version, width, by_row):
    model = model_of(tmp_path, size={"height": 64, "width": width}, transformers_version=version)
    assert model.d_fine.encoder.positions_by_row == by_row
