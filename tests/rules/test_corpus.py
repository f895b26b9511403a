"""A linter that is noisy on the OD API's own configs would be ignored."""

import pytest

from benchmarks.stock_configs import with_data
from harness.tools.demo.data import write_data
from tests.support import SHARED, codes, grave, lint_file, shared_cases

# We do not implement this one.
TRUE_ERRORS = {
    "faster_rcnn_resnet101_ava_v2.1": ["field-not-supported"],  # merge_multiple_label_boxes
}


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return write_data(tmp_path_factory.mktemp("shapes")).parent


@pytest.mark.parametrize(
    "path", shared_cases(lambda: sorted(SHARED.glob("corpus/tf*/*.config")), lambda path: path.stem)
)
def test_a_stock_config_draws_no_false_error_and_few_warnings(data, path):
    findings = grave(lint_file(path, *with_data(path, data)))
    errors = [finding for finding in findings if finding.severity == "error"]
    if "model-not-supported" not in codes(errors):
        assert codes(errors) == TRUE_ERRORS.get(path.stem, [])
        # Taking the checkpoint away causes the first. The second is about metrics_set.
        assert set(codes(findings)) - set(codes(errors)) <= {
            "batch-norm-frozen",
            "field-without-effect",
        }
        assert len(findings) <= 3
