"""Records with boxes of chosen sizes, and a config as train would patch it."""

import random

from harness.rules import engine
from harness.rules.context import LintOptions
from tests.records.support import picture
from tests.support import encode, one_box


def write_boxes(project, sizes, side=64, count=12):
    """Each image gets one box of each class, whose height and width in pixels `sizes` gives."""
    rng, examples = random.Random(0), {}
    image = encode(picture(side, side), "JPEG")
    for number in range(count):
        corners = []
        for height, width in sizes.values():
            top, left = rng.uniform(0, side - height), rng.uniform(0, side - width)
            corners.append([n / side for n in (top, left, top + height, left + width)])
        columns = zip(
            ("ymin", "xmin", "ymax", "xmax"), map(list, zip(*corners, strict=True)), strict=True
        )
        own = image + bytes([number])  # No two are copies.
        examples[number] = one_box(
            **dict(columns), text=[*sizes], encoded=[own], width=[], height=[]
        )
    project.write_train(examples, count)


def as_run(project, *overrides, steps=None, **options):
    source = engine.load(project.config, overrides, steps)
    return engine.check(source, LintOptions(read_data=True, **options), patch=True)


def config_as_run(project, *overrides, **options):
    return as_run(project, *overrides, **options).context.document.message
