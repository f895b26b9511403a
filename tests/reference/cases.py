"""One of the OD API's reference cases in ../shared: its model with its weights, and its arrays."""

import runpy
import shutil
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import tensorflow as tf

from harness.config import messages
from harness.inputs.preprocess import Batch, Preprocessor
from harness.models.build import build_model
from harness.models.detector import Detector
from harness.models.weights.loading import load_for_fine_tuning
from harness.rules import engine
from harness.rules.context import LintOptions
from harness.structures import Instances
from tests.support import SHARED, codes, grave, read_table


@dataclass
class Case:
    folder: Path
    config: messages.Pipeline
    model: Detector
    batch: Batch  # of its one image
    expected: dict[str, np.ndarray]

    @property
    def is_two_stage(self):
        return self.config.model.HasField("faster_rcnn")


def load_case(name, scratch, *overrides):
    """`name` is a folder in reference/models or reference/models_next."""
    [folder] = SHARED.glob(f"reference/models*/{name}")
    runpy.run_path(str(SHARED / "reference/make_checkpoint.py"))["write_checkpoint"](
        folder, scratch / "ckpt-1"
    )
    overrides = [
        f"train_config.fine_tune_checkpoint={scratch}/ckpt-1",
        "train_config.fine_tune_checkpoint_type=full",
        *overrides,
    ]
    if "rcnn" in name:
        # The reference samples as training does, with batch norm as in inference.
        overrides.append("model.faster_rcnn.feature_extractor.batch_norm_trainable=false")
    checked = engine.check(engine.load(folder / "pipeline.config", overrides), LintOptions())
    assert set(codes(grave(checked.findings))) == {"path-not-found"}  # of its records
    config = checked.context.document.message
    model = build_model(config)
    assert load_for_fine_tuning(model, config.train_config).endswith("none starts fresh")
    shutil.rmtree(scratch)

    expected = dict(np.load(folder / "expected.npz"))
    # Our crop is continuous at the map's edge, as the OD API's matmul one is.
    expected |= {
        name.removeprefix("matmul_crop/"): a for name, a in expected.items() if "matmul" in name
    }
    image, true_size = Preprocessor.for_config(config)(expected["image"])
    labels = np.int32(expected["groundtruth_labels"])
    truth = Instances(
        boxes=expected["preprocessed_boxes"],
        classes=labels,
        weights=tf.ones(len(labels)),
        masks=expected.get("preprocessed_masks"),
        keypoints=expected.get("preprocessed_keypoints"),
    )
    batch = tf.nest.map_structure(lambda t: tf.constant(t)[None], Batch(image, true_size, truth))
    return Case(folder, config, model, batch, expected)


def assert_close(actual, expected, tolerance=1e-4):
    """Within a fraction of the largest magnitude. NaN matches NaN."""
    actual = np.reshape(actual, expected.shape)
    largest = np.nanmax(np.abs(expected))
    np.testing.assert_allclose(actual, expected, rtol=0, atol=tolerance * largest)


def row_order(actual, expected):
    """Near-equal scores may swap places, so rows are paired by their values."""
    assert len(actual) == len(expected)
    return np.abs(expected[:, None] - actual).max(-1).argmin(-1)


def check_variables(case, unused=()):
    """The same shapes with the same weight decay, less those whose names start with `unused`."""
    with tf.GradientTape() as tape:
        loss = case.model.regularization_loss()
    variables = list(case.model.variables().values())
    gradients = tape.gradient(loss, variables, unconnected_gradients="zero")
    ours = [
        (str(v.shape.as_list()).replace(" ", ""), f"{np.abs(g).sum() / np.abs(v).sum() / 2:.3g}")
        for v, g in zip(variables, gradients, strict=True)
    ]
    rows = read_table(case.folder / "variables.tsv")
    rows = [row for row in rows if row["shape"] != "[]" and not row["name"].startswith(unused)]
    assert sorted(ours) == sorted((row["shape"], f"{float(row['l2']):.3g}") for row in rows)
