from types import SimpleNamespace

import pytest

from harness.config.document import parse
from harness.config.source import Source
from harness.exporting.plan import ExportPlan


@pytest.mark.parametrize("backbone", ["", "MobileNetV4ConvSmall"])
def test_an_exports_config_keeps_only_what_its_checkpoint_needs_of_our_block(backbone):
    source = Source.of(f'model {{}}\nharness {{ seed: 3 model_garden_backbone: "{backbone}" }}')
    plan = SimpleNamespace(job=SimpleNamespace(source=source, config=parse(source).message))
    config = parse(Source.of(ExportPlan.portable_config.fget(plan))).message
    assert config.HasField("harness") == bool(backbone)
    assert (config.harness.model_garden_backbone, config.harness.seed) == (backbone, 0)
