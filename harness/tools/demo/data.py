"""The files that the demo trains on."""

from importlib import resources
from pathlib import Path

from harness.storage.files import write_text
from harness.tools.demo.shapes import CLASSES, write_records

_TRAIN_RECORDS = 1000
_EVAL_RECORDS = 60


def write_data(folder: Path) -> Path:
    """Writes the records, label map and config that are not there yet. Returns the config."""
    folder.mkdir(parents=True, exist_ok=True)
    items = (f'item {{ id: {number} name: "{name}" }}\n' for number, name in enumerate(CLASSES, 1))
    texts = {
        "shapes.pbtxt": "".join(items),
        "shapes.config": resources.files(__package__).joinpath("shapes.config").read_text("utf-8"),
    }
    for name, text in texts.items():
        if not (folder / name).exists():
            write_text(folder / name, text)
    for name, count in (("shapes_train", _TRAIN_RECORDS), ("shapes_eval", _EVAL_RECORDS)):
        if not (path := folder / f"{name}.record").exists():
            write_records(path, count, plant_faults=name == "shapes_train")
    return folder / "shapes.config"
