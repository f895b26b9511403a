"""Numbering a source's classes, or holding them to a label map."""

import re
from collections import Counter

from harness.config.label_map import LabelMap
from harness.config.syntax import quote
from harness.findings.render import plural, short_path
from harness.records.labels import spelling, unknown_text
from harness.tools.pack.samples import AnnotationSet

LABEL_MAP_NAME = "label_map.pbtxt"


def new_label_map(annotations: AnnotationSet) -> LabelMap:
    """With the source's own ids if it has them, and else in alphabetical order."""
    ids = {name: number for name, number in annotations.classes.items() if number is not None}
    if len(set(ids.values())) < len(annotations.classes):
        in_order = sorted(annotations.classes, key=lambda name: (spelling(name), name))
        ids = {name: number for number, name in enumerate(in_order, 1)}
    return LabelMap(ids, dict(sorted((number, name) for name, number in ids.items())))


def label_map_text(label_map: LabelMap) -> str:
    item = "item {{\n  id: {}\n  name: {}\n}}\n"
    return "".join(item.format(number, _quoted(name)) for number, name in label_map.names.items())


def _quoted(name: str) -> str:
    return re.sub(r"[\0-\x1f]", lambda control: f"\\{ord(control[0]):03o}", quote(name))


def check_classes(annotations: AnnotationSet, label_map: LabelMap, path: str) -> None:
    counts = Counter(item.name for sample in annotations.samples for item in sample.objects)
    unknown = {
        name: unknown_text(name, label_map) for name in counts if not label_map.ids.get(name)
    }
    remedy = (
        f"fix: correct the name, add the class to {short_path(path)}, or give another --label_map"
    )
    firsts: dict[str, str] = {}
    seen = set()
    for sample in annotations.samples:
        for item in sample.objects:
            if item.name in unknown:
                message = f"{unknown[item.name]}; it has {plural(counts[item.name], 'box')} in all"
                finding = item.place.finding("error", "label-unknown-text", message, remedy)
                sample.findings.append(finding)
            elif item.name not in seen:
                seen.add(item.name)
                other = firsts.setdefault(spelling(item.name).strip(".,;:"), item.name)
                if label_map.ids[other] != label_map.ids[item.name]:
                    message = f'"{item.name}" and "{other}" become separate classes'
                    advice = "fix: if they are one class, spell it one way"
                    finding = item.place.finding("warning", "class-names-alike", message, advice)
                    annotations.findings.append(finding)
