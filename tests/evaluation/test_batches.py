import numpy as np
import pytest

from harness.evaluation import replicas
from harness.evaluation.replicas import Batches, batch_size_for
from harness.findings.reporter import FindingLog
from harness.inputs.skips import Skips
from tests.support import encode, small_config, undecodable, with_image

pytestmark = pytest.mark.tensorflow

FREE_SIZES = (
    "model.ssd.image_resizer.keep_aspect_ratio_resizer={ min_dimension: 64 max_dimension: 128 }"
)


@pytest.mark.parametrize(
    ("settings", "side", "on_gpu", "expected"),
    [
        ((), 320, True, 32),
        ((), 640, True, 10),
        ((), 4096, True, 1),
        ((), 64, False, 4),
        ((), 320, False, 2),
        (("harness.micro_batch_size=3",), 320, True, 3),
        (("eval_config.batch_size=5",), 4096, False, 5),
    ],
)
def test_the_batch_size(settings, side, on_gpu, expected):
    config = small_config("eval_config.batch_size=1", *settings)
    assert batch_size_for(config, (side, side), on_gpu=on_gpu) == expected


def test_images_of_free_sizes_share_a_batch_only_with_their_like(project, monkeypatch):
    sizes = [(32, 64), (64, 32), (16, 32), None, (32, 32), (32, 64), (64, 32), (32, 64)]
    records = {
        n: with_image(encode(np.full((*size, 3), 9 * n, np.uint8)), n) if size else undecodable(n)
        for n, size in enumerate(sizes)
    }
    project.write_eval(records, count=len(sizes))
    job = project.job(FREE_SIZES, "train_config.batch_size=1", "eval_config.batch_size=3")
    source = Batches(job.config, Skips(job.eval_data, FindingLog()), on_gpu=False)
    found = list(source)
    assert [ids for ids, _ in found] == [[0, 2, 5], [1, 6], [4], [7]]
    for ids, batch in found:
        for row, record_id in enumerate(ids):
            alone = source.sample([record_id])
            np.testing.assert_array_equal(batch.images[row], alone.images[0])
            np.testing.assert_array_equal(batch.instances.boxes[row], alone.instances.boxes[0])

    monkeypatch.setattr(replicas, "_MOST_WAITING", 2)
    assert [ids for ids, _ in source] == [[0, 2], [1], [4], [5, 7], [6]]
