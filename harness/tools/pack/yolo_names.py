"""A YOLO data set's settings, and the names of its classes."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import yaml

from harness.config.label_map import LabelMap
from harness.findings.finding import Finding, HarnessError
from harness.tools.pack.folders import folded
from harness.tools.pack.samples import Place
from harness.tools.pack.text import read_text

NAME_LISTS = ("classes.txt", "_classes.txt", "labels.txt", "names.txt", "obj.names")
_OWN_PATH = "\0"  # the key under which the settings keep their file's path


def read_settings(source_path: Path, files: Sequence[Path], notes: list[Finding]) -> dict[Any, Any]:
    candidates = [
        path for path in [source_path, *files] if path.suffix.lower() in (".yaml", ".yml")
    ]
    for path in sorted(candidates, key=lambda p: (p != source_path, p.stem != "data")):
        try:
            # BaseLoader keeps every value as text, so a class named "no" does not become False.
            settings = yaml.load(read_text(path, notes), yaml.BaseLoader)
        except (yaml.YAMLError, RecursionError) as error:
            mark = getattr(error, "problem_mark", None)
            place = Place(str(path), mark.line + 1 if mark else None)
            message = f"this is not valid YAML: {getattr(error, 'problem', error)}"
            raise HarnessError(place.invalid(message, "correct it")) from None
        if isinstance(settings, dict) and "names" in settings:
            return settings | {_OWN_PATH: path}
    return {}


def class_names(
    settings: dict[Any, Any],
    files: Sequence[Path],
    label_map: LabelMap | None,
    notes: list[Finding],
) -> dict[int, str]:
    lists = [p for p in files if folded(p.name) in NAME_LISTS or p.suffix in (".names", ".labels")]
    if settings:
        place, listed = Place(str(settings[_OWN_PATH])), settings["names"]
    elif lists:
        versions = {read_text(path, notes).rstrip(): path for path in lists}
        place, listed = Place(str(lists[0])), next(iter(versions)).split("\n")
        if len(versions) > 1:
            message = f"this list of classes differs from {list(versions.values())[1]}"
            raise HarnessError(place.invalid(message, "pack each folder on its own"))
    elif label_map:
        message = "nothing names the classes, so class N is read as the label map's id N + 1"
        notes.append(Place(str(files[0].parent)).assumed(message))
        return {number - 1: name for number, name in label_map.names.items()}
    else:
        message = "there is no data.yaml or classes.txt, so each class is named by its number"
        notes.append(Place(str(files[0].parent)).assumed(message, severity="warning"))
        return {}
    entries = list(listed.items() if isinstance(listed, dict) else enumerate(listed))
    if isinstance(listed, str) or not all(
        re.fullmatch(r"[0-9]{1,5}", str(n)) and isinstance(name, str) for n, name in entries
    ):
        raise HarnessError(place.invalid("names is not a list of classes", "write names: [a, b]"))
    return {int(number): name.strip() for number, name in entries if name.strip()}
