from types import SimpleNamespace

import numpy as np
import pytest
import tensorflow as tf
from safetensors.numpy import save_file

from harness.config.checkpoint_kinds import PROGRESS_KEY, TF1_KEY
from harness.findings.finding import HarnessError
from harness.models.build import build_model
from harness.models.weights.loading import load_for_evaluation, load_for_fine_tuning
from harness.models.weights.naming import tf1_name
from harness.specs.backbones import EXTRACTORS
from harness.training.checkpoints import weight_tensors, write_checkpoint
from tests.model_blocks import EFFICIENTDET, FASTER_RCNN_C4, PLAIN_SSD
from tests.support import grave, small_config

pytestmark = pytest.mark.tensorflow

KERNELS = ("Conv1/kernel", "projection_1/kernel", "BoxPredictor/kernel")


def as_a_run_saves(folder, model):
    optimizer = SimpleNamespace(keeps_averages=False, state=dict)
    tensors = weight_tensors(SimpleNamespace(model=model, optimizer=optimizer), 0)
    write_checkpoint(folder / "ckpt-0", tensors | {PROGRESS_KEY: "{}"}, 0)
    return folder / "ckpt-0"


@pytest.fixture(scope="module")
def donor():
    return build_model(small_config(), seed=1)


@pytest.fixture
def prefix(donor, tmp_path):
    return as_a_run_saves(tmp_path, donor)


def fine_tuned(prefix, *overrides):
    config = small_config(f"train_config.fine_tune_checkpoint={prefix}", *overrides)
    model = build_model(config, seed=2)
    load_for_fine_tuning(model, config.train_config)
    return model.variables()


@pytest.mark.parametrize(
    ("override", "restored"),
    [
        ("fine_tune_checkpoint_type=classification", [True, False, False]),
        ("from_detection_checkpoint=true", [True, True, False]),
        ("fine_tune_checkpoint_type=full", [True, True, True]),
    ],
)
def test_the_type_selects_the_parts(donor, prefix, override, restored):
    variables = fine_tuned(prefix, f"train_config.{override}")
    assert [
        np.array_equal(variables[name], donor.variables()[name]) for name in KERNELS
    ] == restored


def test_a_variable_that_does_not_fit_is_named(prefix):
    with pytest.raises(HarnessError) as raised:
        fine_tuned(prefix, "train_config.fine_tune_checkpoint_type=full", "model.ssd.num_classes=4")
    assert (
        "ClassPredictor/bias is [8] in it, and [10] in the model"
        in raised.value.findings[0].details
    )


@pytest.mark.parametrize("suffix", [".index", ".data-00000-of-00001"])
def test_a_damaged_checkpoint_is_named(prefix, suffix):
    prefix.with_name(prefix.name + suffix).write_bytes(b"cut")
    with pytest.raises(HarnessError, match="damaged or incomplete"):
        fine_tuned(prefix)


def test_what_starts_fresh_is_said_and_load_all_takes_what_fits(prefix):
    def said(*overrides):
        settings = (
            f"fine_tune_checkpoint={prefix}",
            "fine_tune_checkpoint_type=detection",
            *overrides,
        )
        config = small_config("model.ssd.num_classes=4", *(f"train_config.{s}" for s in settings))
        return load_for_fine_tuning(build_model(config), config.train_config)

    assert said() == "269 variables loaded; starting fresh: the predictor (18 variables)"
    assert said("load_all_detection_checkpoint_vars=true").endswith("fresh: ClassPredictor")


@pytest.mark.parametrize(
    ("extractor", "ours", "theirs"),
    [
        ("ssd_mobilenet_v1", "conv_dw_3_bn/beta", "MobilenetV1/Conv2d_3_depthwise/BatchNorm/beta"),
        ("ssd_mobilenet_v1", "conv1/kernel", "MobilenetV1/Conv2d_0/weights"),
        (
            "ssd_mobilenet_v2_fpn",
            "smoothing_1_depthwise_conv/pointwise_kernel",
            "smoothing_1/pointwise_weights",
        ),
        (
            "ssd_mobilenet_v2",
            "layer_19_2_x_depthwise_batchnorm/beta",
            "layer_19_2_x_depthwise/BatchNorm/beta",
        ),
        ("ssd_resnet50_v1_fpn", "bottom_up_block5_conv/kernel", "bottom_up_block5/weights"),
        (
            "faster_rcnn_resnet50",
            "conv3_block2_0_bn/gamma",
            "resnet_v1_50/block2/unit_2/bottleneck_v1/shortcut/BatchNorm/gamma",
        ),
        ("faster_rcnn_resnet50", "RPNConv/bias", "Conv/biases"),
    ],
)
def test_names_on_tensorflow_1(extractor, ours, theirs):
    assert tf1_name(ours, EXTRACTORS[extractor]) == theirs


def write(prefix, tensors):
    tf.raw_ops.SaveV2(
        prefix=str(prefix),
        tensor_names=list(tensors),
        shape_and_slices=[""] * len(tensors),
        tensors=list(tensors.values()),
    )
    return str(prefix)


def saved(tmp_path, model, **more):
    tensors = {f"model/{name}": v for name, v in model.variables().items()}
    return write(tmp_path / "ours", tensors | {PROGRESS_KEY: "{}"} | more)


def tuned(model, prefix, kind):
    settings = f"fine_tune_checkpoint={prefix}", f"fine_tune_checkpoint_type={kind}"
    config = small_config(*(f"train_config.{setting}" for setting in settings))
    return load_for_fine_tuning(model, config.train_config)


def refusal(load, *arguments, **options):
    with pytest.raises(HarnessError) as raised:
        load(*arguments, **options)
    [finding] = raised.value.findings
    assert finding.code == "checkpoint-mismatch"
    return " | ".join([finding.message, *finding.details])


# Written out from slim's scopes, so that they owe nothing to the mapping under test.
NORM = ("gamma", "beta", "moving_mean", "moving_variance")
SLIM_BLOCKS = ["expanded_conv", *(f"expanded_conv_{number}" for number in range(1, 17))]
SLIM_UNITS = [
    "Conv",
    *(f"{block}/{part}" for block in SLIM_BLOCKS for part in ("expand", "depthwise", "project")),
    "Conv_1",
]
SLIM_BACKBONE = [
    f"MobilenetV2/{unit}/{weight}"
    for unit in SLIM_UNITS
    if unit != "expanded_conv/expand"
    for weight in (
        "depthwise_weights" if unit.endswith("depthwise") else "weights",
        *(f"BatchNorm/{name}" for name in NORM),
    )
]
TF1_FPN = [
    "fpn/projection_1/weights",
    "fpn/projection_1/biases",
    "fpn/projection_2/weights",
    "fpn/projection_2/biases",
    "fpn/smoothing_1/weights",
    *(f"fpn/smoothing_1/BatchNorm/{name}" for name in NORM),
]
TF1_PREDICTOR = [
    *(
        f"{tower}/conv2d_0/{weight}"
        for tower in ("BoxPredictionTower", "ClassPredictionTower")
        for weight in (
            "weights",
            *(f"BatchNorm/feature_{level}/{name}" for level in (0, 1) for name in NORM[1:]),
        )
    ),
    "BoxPredictor/weights",
    "BoxPredictor/biases",
    "ClassPredictor/weights",
    "ClassPredictor/biases",
]
TF1_DETECTOR = [
    *(f"FeatureExtractor/{key}" for key in SLIM_BACKBONE),
    *(f"FeatureExtractor/MobilenetV2/{key}" for key in TF1_FPN),
    *(f"WeightSharedConvolutionalBoxPredictor/{key}" for key in TF1_PREDICTOR),
]


def numbered(keys, variables):
    """Each key holds its own number, in the shape of the variable at that place in the model."""
    pairs = enumerate(zip(keys, variables.values(), strict=True))
    return {key: np.full(v.shape, number, np.float32) for number, (key, v) in pairs}


@pytest.fixture(scope="module")
def tf1_model():
    return build_model(small_config("model.ssd.feature_extractor.type=ssd_mobilenet_v2_fpn"))


def test_a_tensorflow_1_fpn_loads_only_under_its_own_name(donor, tf1_model, tmp_path):
    tensors = numbered(TF1_DETECTOR, tf1_model.variables())
    slots = {f"{key}/Momentum": values for key, values in tensors.items()}
    prefix = write(tmp_path / "model.ckpt", tensors | slots | {"global_step": 1})
    assert "is from TensorFlow 1" in refusal(load_for_evaluation, donor, prefix, averaged=False)
    load_for_evaluation(tf1_model, prefix, averaged=False)
    assert [np.mean(v) for v in tf1_model.variables().values()] == list(range(len(tensors)))


def test_our_checkpoints_do_not_cross_between_the_two_fpns(donor, tf1_model, tmp_path):
    prefix = saved(tmp_path, donor)
    assert "add _keras to" in refusal(tuned, tf1_model, prefix, "detection")
    assert tuned(tf1_model, prefix, "classification").startswith("260 variables loaded")
    prefix = saved(tmp_path, donor, **{TF1_KEY: True})
    assert "remove _keras from" in refusal(load_for_evaluation, donor, prefix, averaged=False)
    assert tuned(tf1_model, prefix, "full").endswith("none starts fresh")


def test_our_checkpoints_do_not_cross_between_the_two_split_resnets(tmp_path):
    extractor = "model.faster_rcnn.feature_extractor.type=faster_rcnn_resnet18_keras"
    model = build_model(small_config(FASTER_RCNN_C4, extractor))
    prefix = write(tmp_path / "c4", {PROGRESS_KEY: "", TF1_KEY: True, "model/RPNConv/kernel": 0.0})
    assert "remove _keras from" in refusal(tuned, model, prefix, "detection")


def test_a_single_file_from_slim_loads_with_its_gammas_at_1(project):
    model = build_model(small_config())
    tensors = numbered(SLIM_BACKBONE, model.variables(("backbone",)))
    tensors = {key: values for key, values in tensors.items() if not key.endswith("gamma")}
    tensors["MobilenetV2/Logits/Conv2d_1c_1x1/weights"] = np.zeros(1, np.float32)
    path = project.folder / "mobilenet [v2].ckpt"
    tf.raw_ops.Save(filename=str(path), tensor_names=list(tensors), data=list(tensors.values()))
    setting = f"train_config.fine_tune_checkpoint={path}"
    assert project.lint(setting) == []
    [finding] = project.lint(setting, "train_config.fine_tune_checkpoint_type=detection")
    assert "is an image classifier" in finding.message
    said = tuned(model, path, "classification")
    assert said.startswith("208 variables loaded; it has no gamma for 52 batch norms")
    assert [np.mean(model.variables()[f"bn_Conv1/{name}"]) for name in NORM] == [1, 2, 3, 4]


@pytest.fixture(scope="module")
def efficientdet():
    return build_model(small_config(EFFICIENTDET))


@pytest.mark.parametrize(
    ("extra", "refused_from"),
    [
        ("stack_0/block_1/project_conv2d/kernel", "classification"),
        ("node_13/3_dn_lvl_5/post_combine/separable_conv/pointwise_kernel", "detection"),
        ("BoxPredictionTower/conv2d_1/depthwise_kernel", "full"),
        ("BoxPredictionTower/conv2d_0/bias", "full"),
        ("top_bn/gamma", None),
        ("BoxPredictionTower/conv2d_0/BatchNorm/feature_4/gamma", None),
    ],
)
def test_what_a_larger_efficientdet_adds_is_refused(efficientdet, tmp_path, extra, refused_from):
    prefix = saved(tmp_path, efficientdet, **{f"model/{extra}": 0.0})
    for kind in ("classification", "detection", "full"):
        if kind == refused_from:
            assert extra in refusal(tuned, efficientdet, prefix, kind)
            assert extra in refusal(load_for_evaluation, efficientdet, prefix, averaged=False)
            break
        assert "variables loaded" in tuned(efficientdet, prefix, kind)


def test_a_deeper_resnet_is_refused(tmp_path):
    deep, shallow = (
        build_model(small_config(f"model.ssd.feature_extractor.type=ssd_resnet{n}_v1_fpn_keras"))
        for n in (34, 18)
    )
    said = refusal(tuned, shallow, saved(tmp_path, deep), "classification")
    assert "16 layers that this model has no place for | such as conv2_block3_1_conv" in said
    assert 'fix: set feature_extractor.type: "ssd_resnet34_v1_fpn_keras"' in said


def test_a_tower_or_a_scale_that_the_model_lacks_is_refused(donor, tmp_path):
    predictor = "model.ssd.box_predictor.weight_shared_convolutional_box_predictor."
    bare = build_model(small_config(predictor + "num_layers_before_predictor=0"))
    said = refusal(load_for_evaluation, bare, saved(tmp_path, donor), averaged=False)
    assert "BoxPredictionTower/conv2d_0/kernel" in said
    gamma = "BoxPredictionTower/conv2d_0/BatchNorm/feature_0/gamma"
    assert gamma in refusal(tuned, donor, saved(tmp_path, donor, **{f"model/{gamma}": 0.0}), "full")


def test_fewer_maps_load_and_depthwise_maps_get_their_advice(tmp_path):
    features = "model.ssd.feature_extractor."
    plain = build_model(small_config(PLAIN_SSD, features + "use_depthwise=false"))
    coarser = "model/Conv2d_13_pointwise_1_Conv2d_3_1x1_32_conv/kernel"
    assert tuned(plain, saved(tmp_path, plain, **{coarser: 0.0}), "full").endswith("starts fresh")
    key = "FeatureExtractor/MobilenetV2/layer_19_2_Conv2d_2_3x3_s2_512_depthwise/depthwise_weights"
    said = refusal(tuned, plain, write(tmp_path / "zoo", {key: 0.0}), "detection")
    assert 'fix: set feature_extractor.type: "ssd_mobilenet_v2"' in said
    key = key.replace("MobilenetV2/layer_19", "MobilenetV1/Conv2d_13_pointwise")
    said = refusal(tuned, plain, write(tmp_path / "zoo", {key: 0.0}), "detection")
    assert said.endswith("fix: set use_depthwise: true in feature_extractor")


RESNET_18 = (
    "model.ssd.feature_extractor.type=ssd_resnet18_v1_fpn_keras",
    "model.ssd.feature_extractor.depth_multiplier=1",
)


def timm_resnet_18(path, **extra):
    random = np.random.RandomState(0)
    convs = {("conv1", "bn1"): (64, 3, 7, 7)}
    for stage, width in enumerate([64, 128, 256, 512], 1):
        for block, place in [(0, 1), (0, 2), (1, 1), (1, 2)]:
            inputs = max(64, width // 2) if (block, place) == (0, 1) else width
            scope = f"layer{stage}.{block}"
            convs[f"{scope}.conv{place}", f"{scope}.bn{place}"] = width, inputs, 3, 3
        if stage > 1:
            convs[f"layer{stage}.0.downsample.0", f"layer{stage}.0.downsample.1"] = (
                width,
                width // 2,
                1,
                1,
            )
    tensors = {"fc.weight": np.zeros((1000, 512), np.float32), **extra}
    for (conv, norm), shape in convs.items():
        tensors[f"{conv}.weight"] = np.float32(random.rand(*shape))
        for name in ("weight", "bias", "running_mean", "running_var"):
            tensors[f"{norm}.{name}"] = np.float32(random.rand(shape[0]))
    save_file(tensors, path)
    return tensors


def test_timm_weights_load_and_their_variant_follows_the_checkpoint(project):
    tensors = timm_resnet_18(project.folder / "model.safetensors")
    job = project.job(*RESNET_18, "train_config.fine_tune_checkpoint=model.safetensors")
    assert "backbone_variant: TIMM" in job.source.text
    model = build_model(job.config)
    load_for_fine_tuning(model, job.config.train_config)
    kernel = model.variables()["conv3_block2_1_conv/kernel"]
    assert kernel[0, 1, 2, 3] == tensors["layer2.1.conv1.weight"][3, 2, 0, 1]

    prefix = as_a_run_saves(project.folder, model)
    onward = (
        f"train_config.fine_tune_checkpoint={prefix}",
        "train_config.fine_tune_checkpoint_type=full",
    )
    assert "backbone_variant: TIMM" in project.job(*RESNET_18, *onward).source.text
    with pytest.raises(HarnessError, match="other strides"):
        load_for_evaluation(build_model(small_config(*RESNET_18)), str(prefix), averaged=False)


def test_timm_weights_of_another_network_are_refused(project):
    path = project.folder / "model.safetensors"
    timm_resnet_18(path, **{"layer1.2.conv1.weight": np.zeros(1, np.float32)})
    with pytest.raises(HarnessError, match="1 layer that this model has no place for"):
        fine_tuned(path, *RESNET_18)
    [finding] = grave(project.lint(f"train_config.fine_tune_checkpoint={path}"))
    assert finding.code == "timm-backbone"
    path.write_text("<html>")
    with pytest.raises(HarnessError, match="safetensors file is incomplete or damaged"):
        fine_tuned(path, *RESNET_18)
