"""A BiFPN as wide as one of the backbone's maps."""

import numpy as np
import pytest

from harness.models.build import build_model
from harness.models.weights.loading import load_for_evaluation
from harness.planning.job import Job
from harness.rules import engine
from harness.rules.context import LintOptions
from tests.model_blocks import EFFICIENTDET
from tests.models.weights.test_weights import saved
from tests.support import small_config

pytestmark = pytest.mark.tensorflow

AS_WIDE = EFFICIENTDET, "model.ssd.feature_extractor.bifpn.num_filters=40"  # B0's level 3
KERNEL = "node_03/1_dn_lvl_3/input_0_up_lvl_3/1x1_pre_sample/conv/kernel"


@pytest.mark.parametrize("is_earlier", [False, True])
def test_every_map_is_convolved_unless_the_checkpoint_is_an_earlier_releases(project, is_earlier):
    setting = ["harness.bifpn_skips_equal_widths=true"] * is_earlier
    stored = build_model(small_config(*AS_WIDE, *setting), seed=1)
    assert (KERNEL in stored.variables()) != is_earlier
    prefix = project.folder / saved(project.folder, stored)

    context = engine.check(engine.load(project.config, AS_WIDE), LintOptions()).context
    model = build_model(Job.of(context, prefix).config)
    load_for_evaluation(model, str(prefix), averaged=False)
    assert model.variables().keys() == stored.variables().keys()
    for name, variable in model.variables(("neck",)).items():
        np.testing.assert_array_equal(variable, stored.variables()[name])
