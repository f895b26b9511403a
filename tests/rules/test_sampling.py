import json

import numpy as np
import pytest

from tests.model_blocks import PLAIN_SSD
from tests.support import codes, encode, grave, one_box, run, with_image

FREE = "model.ssd.image_resizer.keep_aspect_ratio_resizer={ min_dimension: 64 max_dimension: 128 }"
BALANCED = "class_balanced { classes_per_batch: 2 examples_per_class: 2 }"
STAGE = "batch_schedule { step: 2 batch_size: 8 }"


@pytest.mark.parametrize(
    ("text", "replicas", "expected"),
    [
        (f"{BALANCED} micro_batch_size: 4", 2, []),
        (f"{BALANCED} {STAGE}", 1, ["sampling-conflict"]),
        (f"{BALANCED} repeat_factor_threshold: 0.1", 1, ["sampling-conflict"]),
        (BALANCED, 3, ["class-balance"]),
        ("class_balanced { classes_per_batch: 3 examples_per_class: 2 }", 1, ["class-balance"]),
        ("class_balanced { classes_per_batch: 4 examples_per_class: 1 }", 1, ["class-balance"]),
        ("class_balanced { classes_per_batch: 4 }", 1, ["value-out-of-range"]),
        ("aspect_buckets: 2", 1, ["sampling-conflict"]),
        ("batch_schedule { step: 2 batch_size: 5 }", 2, ["batch-not-divisible"]),
        (f"{STAGE} {STAGE}", 1, ["schedule-out-of-order"]),
        ("micro_batch_size: 2", 1, ["batch-norm-small-batch"]),
    ],
)
def test_each_combination_works_or_is_refused(project, text, replicas, expected):
    findings = project.lint(f"harness={{ {text} }}", replicas=replicas, read_data=True)
    assert codes(grave(findings)) == expected


def test_buckets_satisfy_the_resizer_rule_and_a_later_stage_does_not_escape_it(project):
    assert (
        project.lint(FREE, f"harness={{ aspect_buckets: 2 {STAGE} repeat_factor_threshold: 0.5 }}")
        == []
    )
    assert "resizer-batch-mismatch" in codes(
        project.lint(FREE, f"harness={{ {STAGE} }}", replicas=4)
    )


def test_images_that_class_balance_never_draws_are_counted(project):
    project.write_train(
        {0: one_box(**{key: [] for key in ("xmin", "xmax", "ymin", "ymax", "text")})}
    )
    [finding] = grave(project.lint(f"harness={{ {BALANCED} }}", read_data=True))
    assert finding.message.endswith("never sampled, and the data has 1")


def test_train_patches_to_buckets_only_where_they_pay_and_lint_always_pads(project):
    def patch(*overrides):
        diff = project.train("--dry_run", *(f"--set={text}" for text in overrides)).out
        return [word for word in ("aspect_buckets", "pad_to_max_dimension: true") if word in diff]

    assert patch(FREE) == ["aspect_buckets"]
    assert patch(FREE.replace("64", "128")) == ["pad_to_max_dimension: true"]
    assert patch(PLAIN_SSD, FREE) == ["pad_to_max_dimension: true"]
    assert patch(FREE, f"harness={{ {BALANCED} }}") == ["pad_to_max_dimension: true"]
    [finding] = [f for f in project.lint(FREE, read_data=True) if f.fix]
    assert "pad_to_max_dimension" in finding.fix.summary


def test_the_plan_is_one_json_line_a_step(project):
    noise = np.random.RandomState(0).randint(0, 255, (8, 32, 64, 3), np.uint8)
    project.write_train(
        {n: with_image(encode(np.rot90(noise[n], n % 2).copy())) for n in range(8)}, 8
    )
    outcome = run("batches", "--pipeline", project.config, "--steps=4", "--gpus=2", "--set", FREE)
    lines = [json.loads(line) for line in outcome.out.splitlines()]
    assert [line["step"] for line in lines] == [1, 2, 3, 4]
    for line in lines:
        [(file, is_upright)] = {(file, number % 2) for file, number in line["records"]}
        assert file == str(project.folder / "train.record")
        assert line["canvas"] == ([128, 64] if is_upright else [64, 128])
