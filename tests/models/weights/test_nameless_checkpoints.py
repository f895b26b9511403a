"""Checkpoints from the OD API on TensorFlow 2 whose object graph holds no names."""

import json
import runpy

import numpy as np
import pytest
import tensorflow as tf
import tf_keras
from tensorboard.compat.proto.trackable_object_graph_pb2 import TrackableObjectGraph

from harness.config.checkpoint_kinds import OBJECT_GRAPH_KEY
from harness.config.document import parse
from harness.models.build import build_model
from harness.models.weights.loading import load_for_evaluation
from harness.models.weights.readers import StoredWeights
from harness.rules import engine
from harness.specs.backbones import EXTRACTORS
from tests.models.weights.test_weights import refusal, tuned, write
from tests.support import SHARED, needs_shared, read_table, run, shared_cases, slow, small_config

pytestmark = pytest.mark.tensorflow


VALUE = "/.ATTRIBUTES/VARIABLE_VALUE"
AVERAGE = "/.OPTIMIZER_SLOT/optimizer/average"
ANY_EXTRACTOR = EXTRACTORS["ssd_mobilenet_v2_keras"]


def without_names(prefix, copy):
    reader = tf.train.load_checkpoint(str(prefix))
    tensors = {key: reader.get_tensor(key) for key in reader.get_variable_to_shape_map()}
    graph = TrackableObjectGraph.FromString(tensors[OBJECT_GRAPH_KEY])
    for node in graph.nodes:
        for attribute in node.attributes:
            attribute.full_name = ""
    return write(copy, tensors | {OBJECT_GRAPH_KEY: graph.SerializeToString()})


def nameless(prefix, tensors):
    by_key = {key + VALUE: values for key, values in tensors.items()}
    return write(prefix, by_key | {OBJECT_GRAPH_KEY: b""})


@pytest.mark.parametrize(
    ("application", "options"),
    [
        ("MobileNet", {"alpha": 0.25, "classes": 2}),
        ("MobileNetV2", {"alpha": 0.35, "classes": 2}),
        ("ResNet50", {"include_top": False}),
    ],
)
def test_a_classifier_is_numbered_as_keras_does(tmp_path, application, options):
    network = getattr(tf_keras.applications, application)(weights=None, **options)
    prefix = tf.train.Checkpoint(feature_extractor=network).write(str(tmp_path / "named"))
    named = StoredWeights(prefix, ANY_EXTRACTOR)
    bare = StoredWeights(without_names(prefix, tmp_path / "bare"), ANY_EXTRACTOR)
    names = [v.name.removesuffix(":0") for v in network.weights if "pred" not in v.name]
    assert None not in map(named.key_of, names)
    assert list(map(bare.key_of, names)) == list(map(named.key_of, names))


@pytest.fixture(scope="module")
def model():
    return build_model(small_config())


# With explicit padding and dropout, whose layers take places in these lists.
PYRAMID, PREDICTOR = "model/_feature_extractor/_fpn_features_generator", "model/_box_predictor"
CLASSES = "class_predictions_with_background"
PATHS = {
    "projection_2": f"{PYRAMID}/top_layers/0",
    "projection_1": f"{PYRAMID}/residual_blocks/0/0",
    "smoothing_1_conv": f"{PYRAMID}/conv_layers/0/1",
    "smoothing_1_batchnorm": f"{PYRAMID}/conv_layers/0/2",
    "BoxPredictor": f"{PREDICTOR}/_box_prediction_head/_box_encoder_layers/0",
    "ClassPredictor": f"{PREDICTOR}/_prediction_heads/{CLASSES}/_class_predictor_layers/1",
}
for tower, head in {"BoxPredictionTower": "box_encodings", "ClassPredictionTower": CLASSES}.items():
    PATHS[f"{tower}/conv2d_0"] = f"{PREDICTOR}/_head_scope_conv_layers/{tower}/0"
    for level in (0, 1):
        path = f"{PREDICTOR}/_base_tower_layers_for_heads/{head}/{level}/1"
        PATHS[f"{tower}/conv2d_0/BatchNorm/feature_{level}"] = path


def numbered_by_key(model):
    """Each key holds its variable's place in the model."""
    backbone = dict.fromkeys(name.rpartition("/")[0] for name in model.variables(("backbone",)))
    paths = PATHS | {
        layer: f"model/_feature_extractor/classification_backbone/layer_with_weights-{number}"
        for number, layer in enumerate(backbone)
    }
    tensors = {}
    for place, (name, variable) in enumerate(model.variables().items()):
        layer, _, weight = name.rpartition("/")
        tensors[f"{paths[layer]}/{weight}"] = np.full(variable.shape, place, np.float32)
    return tensors


@pytest.mark.parametrize("averaged", [False, True])
def test_a_detector_loads_by_key_with_its_averages(model, tmp_path, averaged):
    tensors = numbered_by_key(model)
    averages = {key + AVERAGE: values + 0.5 for key, values in tensors.items()}
    momenta = {f"{key}/.OPTIMIZER_SLOT/optimizer/momentum": -1.0 for key in tensors}
    prefix = nameless(tmp_path / "ckpt-1", tensors | averages | momenta)
    load_for_evaluation(model, prefix, averaged=averaged)
    for place, variable in enumerate(model.variables().values()):
        assert np.all(variable == place + 0.5 * (averaged and variable.trainable))


def test_a_layer_that_the_model_lacks_is_still_refused(model, tmp_path):
    deeper = f"{PREDICTOR}/_head_scope_conv_layers/BoxPredictionTower/1/kernel"
    tensors = numbered_by_key(model) | {deeper: np.zeros([3, 3, 8, 8], np.float32)}
    said = refusal(tuned, model, nameless(tmp_path / "ckpt-1", tensors), "full")
    assert "such as BoxPredictionTower/conv2d_1/kernel" in said


def test_a_backbone_of_no_known_layout_is_not_guessed_at(model, tmp_path):
    tensors = numbered_by_key(model)
    for number in (104, 105):
        path = f"model/_feature_extractor/classification_backbone/layer_with_weights-{number}"
        tensors[f"{path}/kernel"] = np.zeros([1, 1, 8, 8], np.float32)
    said = refusal(tuned, model, nameless(tmp_path / "ckpt-1", tensors), "detection")
    assert "Conv1/kernel is not in it" in said


def named_tables():
    tables = [*SHARED.glob("zoo/*/variables.tsv"), *SHARED.glob("reference/models/*/variables.tsv")]
    names = sorted(str(table.parent.relative_to(SHARED)) for table in tables)
    rows = {name: read_table(f"{name}/variables.tsv")[5] for name in names}
    return [name for name, row in rows.items() if VALUE in row["key"] and row.get("name")]


@pytest.mark.parametrize("case", shared_cases(named_tables))
def test_every_real_key_gives_the_name_that_was_stored(case):
    from harness.models.weights.tf2_keys import names_by_key

    rows = [row for row in read_table(f"{case}/variables.tsv") if row["key"].startswith("model/")]
    names = names_by_key({row["key"]: json.loads(row["shape"]) for row in rows})
    assert len(set(names.values())) == len(rows)
    for row in rows:
        assert f"/{row['name']}".endswith(f"/{names[row['key']]}")


@slow
@pytest.mark.parametrize("case", shared_cases(named_tables))
def test_each_real_layout_loads_the_same_values_without_names(case, tmp_path):
    stand_in = runpy.run_path(str(SHARED / "zoo/make_stand_in.py"))
    table = stand_in["read_table"](SHARED / case / "variables.tsv")
    table = [row for row in table if row.key != OBJECT_GRAPH_KEY]
    table.append(stand_in["Variable"](OBJECT_GRAPH_KEY, [], "string", ""))
    model = build_model(parse(engine.load(SHARED / case / "pipeline.config", [])).message)
    loaded = []
    for rows in (table, [row._replace(name="") for row in table]):
        stand_in["write_stand_in"](rows, tmp_path / "ckpt-0")
        for variable in model.variables().values():
            variable.assign(tf.zeros_like(variable))
        assert tuned(model, tmp_path / "ckpt-0", "full").endswith("none starts fresh")
        loaded.append([variable.numpy() for variable in model.variables().values()])
    (tmp_path / "ckpt-0.data-00000-of-00001").unlink()
    assert all(map(np.array_equal, *loaded))


@slow
@needs_shared
def test_the_od_apis_own_checkpoint_scores_the_same_without_names(tmp_path):
    prefix = without_names(SHARED / "bccd/od_api_run/ckpt-7", tmp_path / "ckpt-7")
    config = SHARED / "bccd/ssd_fpnlite_256.config"
    outcome = run("eval", "--pipeline", config, "--checkpoint", prefix, "--format", "json")
    metrics = json.loads(outcome.out)["metrics"]
    assert metrics["DetectionBoxes_Precision/mAP"] == pytest.approx(0.4323, abs=5e-5)
