"""Each planted weakness must come first among the next steps, with its own figures."""

import numpy as np
import pytest

from tests.keypoints import CENTER_NET
from tests.support import one_box
from tests.tools.report.support import perfect, report_of, run_report

NMS = "model.ssd.post_processing.batch_non_max_suppression"


def each(change):
    return lambda truth, n: [new for row in perfect(truth) for new in change(*row, n)]


def shifted(box):
    return (np.array(box) + 0.2 * (box[2] - box[0]) * np.array([1, 0, 1, 0])).tolist()


@pytest.fixture
def job(project):
    project.write_eval(count=30)
    return project.job


@pytest.mark.parametrize(
    ("detect", "title", "evidence"),
    [
        (each(lambda b, c, s, n: [(shifted(b), c, s)]), "Tighten the boxes", "1.00 at IoU 0.5"),
        (each(lambda b, c, s, n: [(b, c, s - n / 100)] * 2), "Suppress more dup", "Second boxes"),
        (each(lambda b, c, s, n: [(b, min(c, 2), s)]), "Help it tell", "taken for"),
        (each(lambda b, c, s, n: [(b, c, s)] * (n % 3 > 0)), "Teach it what", "no detection near"),
        (each(lambda b, c, s, n: [(b, c, 0.2)]), "Use a threshold of 0.19", "0.00 at the usual"),
    ],
)
def test_a_kind_of_error(job, detect, title, evidence):
    steps = run_report(job(f"{NMS}.iou_threshold=0.6"), detect).next_steps
    [step] = [step for step in steps if step.title.startswith(title)]
    assert evidence in step.evidence
    assert step is steps[0] or steps[0].title == "Check the labels"
    assert len(steps) in (2, 3)


@pytest.mark.parametrize(
    ("changes", "title", "evidence"),
    [
        ({"maps": (0.2, 0.4, 0.6)}, "Train for longer", "0.600 at the end"),
        ({"maps": (0.2, 0.8, 0.4)}, "Stop sooner", "fell from 0.800"),
        ({"last_step": 1}, "Let the run finish", "step 1 of"),
        ({"weights": ""}, "Start from pretrained weights", "24 images"),
    ],
)
def test_the_course_of_the_run(job, changes, title, evidence):
    nearly = each(lambda b, c, s, n: [(shifted(b) if n % 8 == 1 else b, c, s)])
    first = run_report(job(), nearly, **changes).next_steps[0]
    assert (first.title, evidence in first.evidence) == (title, True)
    assert title not in [step.title for step in run_report(job(), nearly).next_steps]


def test_a_model_that_knows_only_its_training_images(job):
    loose = each(lambda b, c, s, n: [(shifted(b), c, s)])
    first = run_report(job(), loose, on_training=perfect).next_steps[0]
    assert "1.00 on training images" in first.evidence


def test_scores_on_training_images_are_labelled_and_come_first(job):
    loose = each(lambda b, c, s, n: [(shifted(b), c, s)])
    run = run_report(job(), loose, on_training=perfect, on_training_images=True)
    titles = [step.title for step in run.next_steps]
    assert (titles[0], "Give it more to learn from" in titles) == ("Hold out some images", False)
    assert "on training images, so the scores are too high" in repr(report_of(run))


def test_small_objects_and_a_rare_class(project):
    small = {"ymax": [0.3], "xmax": [0.2], "text": ["circle"]}
    project.write_eval({n: one_box(n, **(small if n % 2 else {})) for n in range(24)}, count=24)
    project.write_train(
        {n: one_box(n, text=["square", "triangle"][n % 2 :][:1]) for n in range(24)}
    )
    blind = each(lambda b, c, s, n: [(b, c, s)] * (b[2] > 0.5))
    steps = {step.title: step.evidence for step in run_report(project.job(), blind).next_steps}
    assert "0% of the 12 objects" in steps["Make small objects larger"]
    assert "0 training boxes" in steps['Label more of "circle"']


def test_a_wrong_training_label_is_named(job):
    def knows_better(truth, n):
        return [
            (b, c % 3 + 1 if (n, row) == (5, 0) else c, s)
            for row, (b, c, s) in enumerate(perfect(truth))
        ]

    run = run_report(job(), on_training=knows_better)
    [label] = run.to_json()["suspect_labels"]
    assert (label["split"], label["record"], label["kind"]) == ("training", 5, "wrong_class")
    assert "image_5.jpg" in run.next_steps[0].evidence


def test_a_flawless_run_still_gets_two_steps(job):
    titles = [step.title for step in run_report(job()).next_steps]
    assert titles == ["Evaluate on more images", "Try it on new images"]


def test_a_model_without_suppression_hears_of_its_misses_too(job):
    steps = run_report(
        job(CENTER_NET), each(lambda b, c, s, n: [(b, c, s)] * (n % 3 > 0))
    ).next_steps
    assert "Teach it what it misses" in [step.title for step in steps]
