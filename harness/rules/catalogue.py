"""Every rule, found in the module of its family, and every code that lint can report."""

from harness.findings import explanations
from harness.records import codes as record_codes
from harness.rules import (
    augmentations,
    batching,
    data,
    evaluation,
    fields,
    keypoints,
    model,
    paths,
    schedule,
    scores,
    tiles,
    values,
)
from harness.rules.context import Rule

_FAMILIES = {
    "Fields": [fields, evaluation, values],
    "The model": [model, scores],
    "Batches and augmentation": [batching, augmentations],
    "Tiles": [tiles],
    "Schedules": [schedule],
    "Paths and checkpoints": [paths],
    "Labels and data": [data, keypoints],
}
_BY_FAMILY = {
    title: [item for module in modules for item in vars(module).values() if isinstance(item, Rule)]
    for title, modules in _FAMILIES.items()
}

RULES = [rule for rules in _BY_FAMILY.values() for rule in rules]

# By heading, then by code. An explanation is a one-sentence summary, a blank line, and the rest.
EXPLANATIONS: dict[str, dict[str, str]] = {
    "The text of a config or label map": explanations.CONFIG_TEXT,
    **{
        title: {rule.code: rule.explanation for rule in rules if rule.code}
        for title, rules in _BY_FAMILY.items()
    },
    "Records": record_codes.EXPLANATIONS,
}
CODES = frozenset(code for section in EXPLANATIONS.values() for code in section)
