"""Opening the label maps and records that a config names, each of them once."""

import functools
from dataclasses import replace
from typing import TYPE_CHECKING

from harness.config.document import Field
from harness.config.label_map import read_label_map
from harness.config.paths import reader_paths, record_files, resolve
from harness.findings.finding import HarnessError
from harness.findings.reporter import SILENT, Reporter
from harness.specs.tiles import Tiling

if TYPE_CHECKING:  # NumPy would double lint's start-up.
    from harness.records.cache import RecordFile
    from harness.records.dataset import Dataset
    from harness.records.labels import LaterClasses
    from harness.records.tiles import TiledDataset


class InputFiles:
    """Every round of lint's fixes asks for them again, and then the job does."""

    def __init__(self, reporter: Reporter = SILENT) -> None:
        self._reporter = reporter
        self.label_map = functools.cache(read_label_map)
        self.record_file = functools.cache(self._open)
        self._dataset = functools.cache(self._join)
        self.tiles = functools.cache(_tiles)

    def dataset(
        self,
        reader: Field,
        label_map: Field,
        num_classes: int,
        *,
        is_capped: bool,
        masks: bool,
        keypoints: bool,
        later: "LaterClasses" = (),
    ) -> "Dataset | None":
        """Opens a reader's records, or returns None for a bad file, which lint reports."""
        paths = [*reader_paths(reader), *([label_map] if label_map.value else [])]
        if not reader_paths(reader) or not all(resolve(path).files for path in paths):
            return None
        return self._dataset(
            tuple(record_files(reader)),
            resolve(label_map).files[0] if label_map.value else None,
            num_classes,
            reader.value.max_number_of_boxes if is_capped else None,
            max(1, reader.value.sample_1_of_n_examples),
            reader.value.mask_type if masks else None,
            max(0, reader.value.num_keypoints) if keypoints else 0,
            later,
        )

    def _open(self, path: str) -> "RecordFile | HarnessError":
        from harness.records.cache import open_record_file

        try:
            return open_record_file(path, self._reporter)
        except HarnessError as error:
            return error

    def _join(
        self,
        paths: tuple[str, ...],
        label_map_path: str | None,
        num_classes: int,
        max_boxes: int | None,
        keep_every: int,
        mask_type: int | None,
        num_keypoints: int,
        later: "LaterClasses",
    ) -> "Dataset | None":
        from harness.records.dataset import Dataset
        from harness.records.labels import for_earlier_model
        from harness.records.masks import MaskKind

        files = [file for p in paths if not isinstance(file := self.record_file(p), HarnessError)]
        label_map = self.label_map(label_map_path)[0] if label_map_path else None
        if len(files) < len(paths) or (label_map_path and not label_map):
            return None
        if later and label_map:
            files = [replace(f, index=for_earlier_model(f.index, label_map, later)) for f in files]
        return Dataset(
            files,
            label_map,
            num_classes,
            max_boxes=max_boxes,
            keep_every=keep_every,
            mask_kind=MaskKind.NONE if mask_type is None else MaskKind.of(mask_type),
            num_keypoints=num_keypoints,
        )


def _tiles(whole: "Dataset", tiling: Tiling, max_boxes: int | None) -> "TiledDataset":
    """Lays out a data set's tiles. Only training's have a `max_boxes`, and are balanced."""
    from harness.records.tiles import TiledDataset

    return TiledDataset(whole, tiling, balanced=max_boxes is not None, max_boxes=max_boxes)
