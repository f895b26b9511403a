"""What a checkpoint was trained with: its config, its label maps and its images.

A checkpoint holds these itself, so they follow it wherever it is copied. Those of formats 1 and 2
do not, and their run folder is asked.
"""

import contextlib
import json
import re
from dataclasses import asdict, dataclass
from functools import cached_property
from pathlib import Path

import numpy as np

from harness.config import messages
from harness.config.checkpoint_kinds import PROVENANCE_KEY, TRAINED_IMAGES_KEY
from harness.config.document import parse
from harness.config.label_map import LabelMap, parse_label_map
from harness.config.paths import resolve
from harness.config.source import Source
from harness.findings.finding import HarnessError
from harness.records.overlap import ImageDigests
from harness.runs.checkpoints import is_ours, run_folder_of, step_of
from harness.runs.journal import moment_before
from harness.runs.label_maps import label_map_fields
from harness.storage.checkpoint_table import read_bytes

TRAINING_MAP = "train_input_reader.label_map_path"


@dataclass(frozen=True)
class Provenance:
    config_text: str
    label_maps: dict[str, str]  # each one's text, by the path of the field that names it
    data_fingerprint: str = ""  # of the training records
    unpatched_text: str = ""  # the user's own config, before patches and --set

    @classmethod
    def of(cls, source: Source, data_fingerprint: str) -> "Provenance":
        """For a run that is about to train with this config."""
        found = ((field.path, resolve(field).files) for field in label_map_fields(source))
        texts = {path: Source.read(files[0]).text for path, files in found if files}
        return cls(source.text, texts, data_fingerprint, source.original)

    def to_json(self) -> str:
        return json.dumps(asdict(self))

    @cached_property
    def config(self) -> messages.Pipeline:
        return parse(Source.of(self.config_text)).message

    @cached_property
    def classes(self) -> LabelMap | None:
        """None if it was trained with no label map, or that is not known."""
        text = self.label_maps.get(TRAINING_MAP)
        return parse_label_map(Source.of(text))[0] if text else None


def read_provenance(checkpoint: Path) -> Provenance | None:
    """None for another tool's checkpoint, and for an old one that has left its run folder."""
    if stored := read_bytes(checkpoint, PROVENANCE_KEY):
        return Provenance(**json.loads(stored))
    with contextlib.suppress(OSError, ValueError, KeyError, TypeError):
        return _from_run_folder(checkpoint) if is_ours(checkpoint) else None
    return None


def trained_images(checkpoint: Path | str) -> ImageDigests:
    """The digests of the images that its run, or one that it was fine-tuned from, trained on."""
    return np.frombuffer(read_bytes(checkpoint, TRAINED_IMAGES_KEY) or b"", "<u8")


def _from_run_folder(checkpoint: Path) -> Provenance:
    folder, step = run_folder_of(checkpoint), step_of(checkpoint)
    record = json.loads((folder / "run.json").read_bytes())
    # The history also knows of steps that were taken again, after a damaged checkpoint.
    if moment := moment_before(folder, step):
        source = moment.source
    elif earlier := _version_at(folder / "pipeline.config", step):
        source = Source.read(earlier)
    else:
        source = Source.of(record["config_text"])
    texts = {}
    for field in label_map_fields(source):
        path = Path(next(iter(resolve(field).files), field.value))  # Format 1 kept no copy.
        if name := record.get("label_maps", {}).get(field.value):
            copy = folder / Path(name).name
            path = _version_at(copy, step) or copy
        with contextlib.suppress(HarnessError):
            texts[field.path] = Source.read(path).text
    return Provenance(source.text, texts, record.get("data_fingerprint", ""))


def _version_at(path: Path, step: int) -> Path | None:
    """The NAME.until-STEP file that held at this step, if the file has changed since."""
    pattern = rf"{re.escape(path.stem)}\.until-(\d+){re.escape(path.suffix)}"
    matches = (re.fullmatch(pattern, other.name) for other in path.parent.iterdir())
    later = [(int(match[1]), match[0]) for match in matches if match and int(match[1]) >= step]
    return path.with_name(min(later)[1]) if later else None
