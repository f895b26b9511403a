"""Outside specs/ and an architecture's own package, no code knows which architecture it has."""

import ast
import re

import pytest

from harness.specs.architectures import ARCHITECTURES
from tests.support import ROOT

PACKAGE = ROOT / "harness"
# Anchors, a box coder and augmentations that the OD API names after their papers.
BORROWED_NAME = re.compile(r"ssd(anchor|random|crop|operation|overlaps)|fasterrcnnboxcoder")


def letters(text):
    return re.sub(r"[\W_]", "", text).lower()


def mentions(source, architecture):
    """Identifiers and strings that name it. Prose may give its title, and an extractor's type."""
    tree, name = ast.parse(source), architecture.name
    docstrings = {node.value for node in ast.walk(tree) if isinstance(node, ast.Expr)}
    message = name.title().replace("_", "")
    for node in ast.walk(tree):
        if not isinstance(node, ast.Constant):
            identifiers = (value for _, value in ast.iter_fields(node) if isinstance(value, str))
            for identifier in identifiers:
                words = re.sub(r"(?<=[a-z])(?=[A-Z])|\.", "_", identifier).lower()
                if f"_{name}_" in f"_{words}_" and not BORROWED_NAME.search(letters(words)):
                    yield identifier
        elif isinstance(node.value, str) and node not in docstrings:
            is_named = re.search(rf"\b({name}_?\b|{message})", node.value)
            is_borrowed = BORROWED_NAME.match(letters(node.value))
            if node.value == architecture.title or (is_named and not is_borrowed):
                yield node.value


@pytest.mark.parametrize("name", ARCHITECTURES)
def test_no_other_code_names_an_architecture(name):
    homes = PACKAGE / "specs", PACKAGE / "models" / "architectures" / name
    found = [
        f"{path.relative_to(ROOT)}: {mention}"
        for path in sorted(PACKAGE.rglob("*.py"))
        if not any(map(path.is_relative_to, homes))
        for mention in mentions(path.read_text(encoding="utf-8"), ARCHITECTURES[name])
    ]
    assert found == []


@pytest.mark.parametrize(
    ("source", "is_found"),
    [
        ('model.name == "ssd"', True),
        ('kind.startswith("ssd_")', True),
        ('spec.title != "Faster R-CNN"', True),
        ("config.model.faster_rcnn.num_classes", True),
        ("isinstance(model, FasterRcnn)", True),
        ("is_ssd = True", True),
        ("from harness.models.architectures.ssd.loss import huber", True),
        ('key == "SsdFeatureExtractor.type"', True),
        ('f"set model.ssd.{field}"', True),
        ('kind == "ssd_anchor_generator"', False),
        ("coder.faster_rcnn_box_coder", False),
        ('"use ssd_resnet50_v1_fpn_keras, or a Faster R-CNN"', False),
        ("tf.distribute.CrossDeviceOps", False),
    ],
)
def test_what_counts_as_naming_one(source, is_found):
    statement = source if source.startswith(("from", "is_ssd")) else f"value = {source}"
    assert any(any(mentions(statement, spec)) for spec in ARCHITECTURES.values()) == is_found
