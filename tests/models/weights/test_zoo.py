"""A stand-in for each model zoo checkpoint loads with the archive's own config."""

import re
import runpy

import pytest

from harness.findings.finding import errors_in
from harness.models.build import build_model
from harness.models.weights.loading import load_for_fine_tuning
from harness.models.weights.readers import StoredWeights
from harness.rules import engine
from harness.rules.context import LintOptions
from tests.support import SHARED, cases, codes, needs_shared, read_table

pytestmark = [pytest.mark.tensorflow, needs_shared]

QUICK = ["ssd_mobilenet_v1_quantized_300x300_coco14_sync_2018_07_18"]
MODELS = [row["model"] for row in read_table("zoo/models.tsv")] if SHARED.is_dir() else []

# Every stored tensor that does not set a variable must be one of these.
NOT_WEIGHTS = {
    "the object graph": r"_CHECKPOINTABLE_OBJECT_GRAPH",
    "a counter": r"global_step|fake_quantization_step|(save_counter|step)/.*",
    "the optimizer's": r"optimizer/.*|.*/\.OPTIMIZER_SLOT/.*|.*/RMSProp(_1)?",
    "a moving average": r".*/ExponentialMovingAverage",
    "a quantization range": r".*_quant(_\d+)?/(min|max)(/.*)?",
    "EfficientNet's top_bn, never run": r".*/classification_backbone/layer_with_weights-\d+/"
    r"(gamma|beta|moving_\w+)/.*",
    "the first stage's copy of a ResNet's last stage": r"FirstStageFeatureExtractor/\w+/block4/.*",
}


@pytest.mark.parametrize("name", cases(QUICK, [name for name in MODELS if name not in QUICK]))
def test_every_variable_is_accounted_for(name, tmp_path, monkeypatch):
    folder, stand_in = SHARED / "zoo" / name, runpy.run_path(str(SHARED / "zoo/make_stand_in.py"))
    table = stand_in["read_table"](folder / "variables.tsv")
    stand_in["write_stand_in"](table, tmp_path / "ckpt-0")
    # One archive's config has a stray s, which the OD API cannot read either.
    text = (folder / "pipeline.config").read_text().replace('CONFIGURED"s', 'CONFIGURED"')
    (tmp_path / "pipeline.config").write_text(text)
    overrides = [
        f"train_config.fine_tune_checkpoint={tmp_path}/ckpt-0",
        "train_config.fine_tune_checkpoint_type=full",
    ]
    source = engine.load(tmp_path / "pipeline.config", overrides)
    checked = engine.check(source, LintOptions(), patch=True)
    assert all(code.startswith("path-") for code in codes(errors_in(checked.findings)))

    used, read = set(), StoredWeights.read
    monkeypatch.setattr(StoredWeights, "read", lambda self, key: used.add(key) or read(self, key))
    config = checked.context.document.message
    model = build_model(config)
    said = load_for_fine_tuning(model, config.train_config)
    (tmp_path / "ckpt-0.data-00000-of-00001").unlink()

    assert said.endswith("none starts fresh")
    assert ("quantization ranges" in said) == ("quantized" in name)
    assert len(used - {stand_in["OBJECT_GRAPH_KEY"]}) == len(model.variables())
    left = [row.key for row in table if row.key not in used]
    assert [key for key in left if not re.fullmatch("|".join(NOT_WEIGHTS.values()), key)] == []
    assert sum("classification_backbone" in key for key in left) == 4 * ("efficientdet" in name)
