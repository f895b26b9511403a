import numpy as np
import pytest

from harness.config.schema import chosen
from harness.rules import engine
from harness.rules.context import LintOptions
from harness.specs.architectures import architecture_of
from harness.specs.resizers import build_resizer
from tests.model_blocks import EFFICIENTDET
from tests.support import codes, encode, example, grave, with_image

MISMATCH = "resizer-batch-mismatch"
FREE_SIZES = [
    "keep_aspect_ratio_resizer { min_dimension: 64 max_dimension: 96 }",
    "conditional_shape_resizer { condition: GREATER size_threshold: 100 }",
    "conditional_shape_resizer { condition: SMALLER size_threshold: 100 }",
    "identity_resizer {}",
    "pad_to_multiple_resizer { multiple: 32 }",
]


def use(resizer):
    return f"model.ssd.image_resizer={{ {resizer} }}"


def patched(project, *overrides, **options):
    source = engine.load(project.config, overrides)
    checked = engine.check(source, LintOptions(read_data=True, **options), patch=True)
    # The small config's few anchors suit only its own size.
    assert set(codes(grave(checked.findings))) <= {"anchors-miss-boxes"}
    return checked.context.document


@pytest.mark.parametrize("resizer", FREE_SIZES)
def test_free_sizes_need_one_image_per_replica(project, resizer):
    assert codes(grave(project.lint(use(resizer), replicas=2))) == [MISMATCH]
    assert codes(grave(project.lint(use(resizer), replicas=4))) == ["batch-norm-small-batch"]


@pytest.mark.parametrize("resizer", FREE_SIZES)
def test_the_index_can_prove_sizes_equal_unless_a_crop_changes_them(project, resizer):
    pictures = np.random.RandomState(0).randint(0, 255, (4, 60, 80, 3), np.uint8)
    project.write_train({n: with_image(encode(p), n) for n, p in enumerate(pictures)}, count=4)

    def fires(augmentation):
        step = f"train_config.data_augmentation_options={{ {augmentation} {{}} }}"
        return MISMATCH in codes(project.lint(use(resizer), step, read_data=True))

    assert not fires("random_horizontal_flip")
    assert fires("random_crop_image")
    project.write_train({0: with_image(encode(pictures[0])), 1: example(5)}, count=2)
    assert fires("random_horizontal_flip")


@pytest.mark.parametrize("resizer", FREE_SIZES)
@pytest.mark.parametrize(
    ("remedy", "kind"), [("pad", "keep_aspect_ratio_resizer"), ("fixed", "fixed_shape_resizer")]
)
def test_each_remedy_gives_one_size(project, resizer, remedy, kind):
    block = patched(project, use(resizer), resizer_fix=remedy).message.model.ssd.image_resizer
    assert chosen(block) == kind
    assert build_resizer(block).canvas


def test_one_per_replica_leaves_the_resizer_alone(project):
    document = patched(project, use(FREE_SIZES[0]), replicas=2, resizer_fix="one_per_replica")
    assert document.message.train_config.batch_size == 2
    assert FREE_SIZES[0] in document.source.text


@pytest.mark.parametrize(("batch", "replicas", "rounded"), [(6, 4, 8), (1, 4, 4), (9, 2, 10)])
def test_a_batch_is_rounded_up_and_its_comment_stays(project, batch, replicas, rounded):
    document = patched(project, f"train_config.batch_size={batch}", replicas=replicas)
    assert f"batch_size: {rounded}  # over all replicas" in document.source.text


def test_one_patch_can_lead_to_the_next(project):
    resizer = use("keep_aspect_ratio_resizer { min_dimension: 64 max_dimension: 100 }")
    config = patched(project, resizer, "train_config.batch_size=5", replicas=4).message
    assert config.train_config.batch_size == 8
    assert build_resizer(config.model.ssd.image_resizer).canvas == (128, 128)


def test_each_remedy_shows_its_cost_in_pixels(project):
    resizer = use("keep_aspect_ratio_resizer { min_dimension: 600 max_dimension: 1024 }")
    [finding] = project.lint(resizer)
    assert "1024 x 1024 is 2.2 times the pixels of a 4:3 photograph" in finding.fix.summary
    assert any("608 x 800 is 1 times the pixels" in line for line in finding.details)


def test_one_image_on_each_of_several_replicas_is_given_synchronised_batch_norm(project):
    def synchronised(*overrides, replicas=4):
        model = patched(project, *overrides, replicas=replicas).message.model
        return set(architecture_of(model).live_batch_norms().values())

    assert synchronised() == synchronised(EFFICIENTDET, "train_config.num_steps=9000") == {True}
    assert synchronised(replicas=2) == synchronised("train_config.batch_size=1", replicas=1)
    assert synchronised(replicas=2) == {False}
    features = patched(project, replicas=4).message.model.ssd.feature_extractor
    assert features.conv_hyperparams.sync_batch_norm.decay == 0.5


def test_one_image_per_replica_is_named_where_batch_norm_trains(project):
    assert codes(project.lint(replicas=4)) == ["batch-norm-small-batch"]
    assert codes(project.lint("model.ssd.freeze_batchnorm=true", replicas=4)) == [
        "batch-norm-frozen"
    ]
