"""What a checkpoint was trained with: its config, its label maps and its images.

A checkpoint holds these itself, so they follow it wherever it is copied. Those of formats 1 and 2
do not, and their run folder is asked.
"""

import contextlib
import json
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
from harness.records.overlap import ImageDigests
from harness.runs.checkpoints import is_ours
from harness.runs.label_maps import label_map_fields
from harness.runs.migrations import provenance_in_folder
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
        """Returns the provenance of a run that is about to train with this config."""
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
        """Returns the label map of training, or None if there was none or it is not known."""
        text = self.label_maps.get(TRAINING_MAP)
        return parse_label_map(Source.of(text))[0] if text else None


def read_provenance(checkpoint: Path) -> Provenance | None:
    """Returns None for another tool's checkpoint, and for an old one outside its run folder."""
    if stored := read_bytes(checkpoint, PROVENANCE_KEY):
        return Provenance(**json.loads(stored))
    with contextlib.suppress(OSError, ValueError, KeyError, TypeError):
        return Provenance(*provenance_in_folder(checkpoint)) if is_ours(checkpoint) else None
    return None


def trained_images(checkpoint: Path | str) -> ImageDigests:
    """Returns the digests of the images that it, or a checkpoint before it, was trained on."""
    return np.frombuffer(read_bytes(checkpoint, TRAINED_IMAGES_KEY) or b"", "<u8")
