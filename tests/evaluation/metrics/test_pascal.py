import pytest

from harness.evaluation.metrics.pascal import pascal_metrics, rank
from tests.evaluation.support import NAMES, A, B, C, D, image

IMAGES = [
    image(
        [(A, 1), (B, 1), (C, 1, "difficult")],
        [(A, 1, 0.9), (A, 1, 0.8), (C, 1, 0.75), (C, 1, 0.72), (B, 1, 0.5), (D, 3, 0.99)],
    ),
    image([(A, 1), (B, 1), (D, 2)], [(C, 1, 0.7), (A, 1, 0.6), (D, 2, 0.4), (B, 2, 0.65)]),
]


def metrics_of(images, **options):
    return pascal_metrics(rank(images, crowds=False), NAMES, **options)


def test_a_worked_example():
    # Cats, without the two on the difficult one: right, wrong, wrong, right, right, of 4 objects.
    # Precision where right is 1, 2/4 and 3/5, and the 3/5 lifts the 2/4. Dogs: wrong, right, of 1.
    cat, dog = (1 + 3 / 5 + 3 / 5) / 4, 1 / 2
    assert metrics_of(IMAGES) == pytest.approx(
        {
            "PascalBoxes_Precision/mAP@0.5IOU": (cat + dog) / 2,
            "PascalBoxes_PerformanceByCategory/AP@0.5IOU/cat": cat,
            "PascalBoxes_PerformanceByCategory/AP@0.5IOU/dog": dog,
            "PascalBoxes_PerformanceByCategory/AP@0.5IOU/bird": None,
        }
    )


def test_the_weighted_mean_ranks_together_the_classes_that_have_objects():
    # Right, wrong, wrong, wrong, right, right, right, of 5 objects.
    overall = metrics_of(IMAGES, weighted=True)["WeightedPascalBoxes_Precision/mAP@0.5IOU"]
    assert overall == pytest.approx((1 + 3 * 4 / 7) / 5)


@pytest.mark.parametrize(
    ("objects", "boxes", "expected"),
    [
        ([([0, 0, 1, 1], 1)], [[0, 0, 1, 0.5]], 1),
        ([([0, 0, 1, 1], 1)], [[0, 0, 1, 0.49]], 0),
        # Unlike in COCO, a detection whose nearest object is taken gets no second choice.
        ([(A, 1), ([0, 0, 0.4, 0.45], 1)], [A, A], 0.5),
        ([(A, 1), (B, 1, "crowd")], [A], 0.5),
        ([(A, 1)], [], 0),
        ([(A, 1, "difficult")], [A], None),
        ([], [A], None),
    ],
)
def test_what_counts_as_found(objects, boxes, expected):
    metrics = metrics_of([image(objects, [(box, 1, 0.5) for box in boxes])])
    assert metrics["PascalBoxes_Precision/mAP@0.5IOU"] == expected
