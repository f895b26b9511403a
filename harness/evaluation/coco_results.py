"""An evaluation's detections in COCO's results format."""

import contextlib
import json
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from harness.boxes import to_xywh
from harness.evaluation.metrics.scored_image import ScoredImage
from harness.images.masks import run_lengths
from harness.records.dataset import Dataset
from harness.records.example import TfExample, stored_values
from harness.storage.files import replacing, require_free

Write = Callable[[Mapping[int, ScoredImage]], int]  # It returns the number of detections.


@contextlib.contextmanager
def writing(
    path: Path, dataset: Dataset, inputs: Iterable[Path] = (), *, overwrite: bool
) -> Iterator[Write]:
    """Opens the file before the evaluation, so that a wrong path fails early."""
    require_free([path], [*inputs, *(file.path for file in dataset.files)], overwrite=overwrite)
    path.parent.mkdir(parents=True, exist_ok=True)
    with replacing(path) as file:

        def write(by_id: Mapping[int, ScoredImage]) -> int:
            count = 0
            file.write(b"[\n")
            for image, names in zip(by_id.values(), _names(dataset, list(by_id)), strict=True):
                for entry in _entries(image):
                    file.write((b",\n" if count else b"") + json.dumps(names | entry).encode())
                    count += 1
            file.write(b"\n]\n")
            return count

        yield write


def _entries(image: ScoredImage) -> Iterator[dict[str, Any]]:
    found = image.detections
    boxes = to_xywh(found.boxes, image.size).round(3)
    masks = [] if found.masks is None else run_lengths(found, image.size)
    for row, box in enumerate(boxes.tolist()):
        score = float(str(found.scores[row]))  # the shortest that is still the same float32
        entry = {"category_id": int(found.classes[row]), "bbox": box, "score": score}
        if found.keypoints is not None:
            points = found.keypoints[row, :, ::-1].astype(float) * image.size[::-1]
            triples = np.column_stack([points, found.keypoint_scores[row]])
            entry["keypoints"] = triples.round(3).ravel().tolist()
        yield entry | {"segmentation": masks[row]} if masks else entry


def _names(dataset: Dataset, record_ids: list[int]) -> list[dict[str, Any]]:
    """Names each image. Its id is the first of source id, file name and position that is unique."""
    sources, files = [], []
    for record_id in record_ids:
        file, number = dataset.locate(record_id)
        features = TfExample.FromString(file.frame(number).payload).features.feature
        source = next(iter(stored_values(features, "image/source_id")), b"")
        sources.append(
            source.decode(errors="replace") if isinstance(source, bytes) else str(source)
        )
        files.append(file.index.filename(number))
    are_numbers = all(re.fullmatch("[0-9]{1,18}", source) for source in sources)
    choices: list[list[Any]] = [list(map(int, sources)) if are_numbers else sources, files]
    ids = next((c for c in choices if "" not in c and len(set(c)) == len(c)), record_ids)
    return [{"image_id": id, "file_name": name} for id, name in zip(ids, files, strict=True)]
