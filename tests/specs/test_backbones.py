"""Lint judges a backbone by what its spec declares."""

import pytest

from harness.specs.backbones import EXTRACTORS, BackboneSpec, Extractor, by_level
from tests.support import grave

FEATURES = "model.ssd.feature_extractor."
ANCHORS = "model.ssd.anchor_generator.multiscale_anchor_generator."


@pytest.mark.parametrize(
    ("low", "high", "messages"),
    [
        (3, 4, []),
        (2, 4, ["levels 2 to 4 start below level 3, the backbone's first map"]),
        (5, 6, ["levels 5 to 6 leave out level 4, the backbone's last map"]),
    ],
)
def test_a_pyramid_must_fit_the_declared_levels(project, monkeypatch, low, high, messages):
    short = BackboneSpec(family="short", title="Short", outputs=by_level(8, 16, first=3))
    monkeypatch.setitem(EXTRACTORS, "ssd_short_fpn", Extractor("ssd", short, "fpn"))
    levels = [
        f"{block}{end}_level={level}"
        for block in (FEATURES + "fpn.", ANCHORS)
        for end, level in (("min", low), ("max", high))
    ]
    findings = project.lint(FEATURES + "type=ssd_short_fpn", *levels)
    assert [finding.message for finding in grave(findings)] == messages
