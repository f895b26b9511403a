"""What a rule may ask about: the config, the planned replicas and, if wanted, the records."""

import functools
from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal

from harness.config.document import Document, Field
from harness.config.label_map import LabelMap, read_label_map
from harness.config.paths import reader_paths, record_files, resolve
from harness.findings.finding import Finding, HarnessError
from harness.specs.backbones import extractor_of

if TYPE_CHECKING:
    from harness.records.cache import RecordFile
    from harness.records.dataset import Dataset

ResizerFix = Literal["pad", "buckets", "fixed", "one_per_replica"]


@dataclass(frozen=True)
class Options:
    replicas: int = 1
    read_data: bool = False
    resizer_fix: ResizerFix | Literal["best"] = "pad"  # "best" is buckets where they pay, else pad
    training: bool = True  # false when only evaluating, which needs none of the training blocks
    resuming: bool = False  # from the run's own checkpoint, so the one to fine-tune may be gone


class Files:
    """Reads each label map and index once, however many rounds of fixes ask for it."""

    def __init__(self) -> None:
        self.label_map = functools.cache(read_label_map)
        self.record_file = functools.cache(self._open)
        self.dataset = functools.cache(self._dataset)

    @staticmethod
    def _open(path: str) -> "RecordFile | HarnessError":
        from harness.records.cache import open_record_file  # NumPy would double lint's start-up.

        try:
            return open_record_file(path)
        except HarnessError as error:
            return error

    def _dataset(
        self,
        paths: tuple[str, ...],
        label_map_path: str | None,
        num_classes: int,
        max_boxes: int | None,
        keep_every: int,
    ) -> "Dataset | None":
        from harness.records.dataset import Dataset

        files = [file for p in paths if not isinstance(file := self.record_file(p), HarnessError)]
        label_map = self.label_map(label_map_path)[0] if label_map_path else None
        if len(files) < len(paths) or (label_map_path and not label_map):
            return None
        return Dataset(files, label_map, num_classes, max_boxes=max_boxes, keep_every=keep_every)


class Context:
    def __init__(self, document: Document, options: Options, files: Files) -> None:
        self.document = document
        self.options = options
        self.files = files
        self.root = document.root
        self.train_config = self.root / "train_config"
        self.train_reader = self.root / "train_input_reader"
        self.eval_reader = next(iter((self.root / "eval_input_reader").items()), None)
        self.readers = [self.train_reader] if options.training else []
        self.readers += [self.eval_reader] if self.eval_reader else []
        model = (self.root / "model").choice()
        self.model = model if model and model.name != "experimental_model" else None
        self.extractor = extractor_of(self.root.value.model) if not self.lacking else None

    @property
    def lacking(self) -> str | None:
        """What the model needs that this version cannot train, besides its extractor."""
        config = self.root.value
        two_stage = config.model.faster_rcnn
        predictor = two_stage.second_stage_box_predictor
        needs = {
            "quantisation-aware training": config.HasField("graph_rewriter"),
            "Mask R-CNN": predictor.mask_rcnn_box_predictor.predict_instance_masks,
            "R-FCN": predictor.HasField("rfcn_box_predictor"),
            "Context R-CNN": two_stage.HasField("context_config"),
        }
        return next((name for name, is_needed in needs.items() if is_needed), None)

    @property
    def supported_model(self) -> Field | None:
        return self.model if self.extractor else None

    @property
    def extractor_type(self) -> str:
        return str(self.model.value.feature_extractor.type) if self.model else ""

    def blocks(self) -> Iterator[Field]:
        """The top-level blocks that the job at hand reads."""
        for block in self.root.children():
            if block.name == "eval_input_reader":
                if self.eval_reader and block.nodes[0] is self.eval_reader.nodes[0]:
                    yield block
            elif self.options.training or block.name not in ("train_config", "train_input_reader"):
                yield block

    def label_map_field(self, reader: Field) -> Field:
        """A reader's `label_map_path`. Evaluation borrows training's if it has none."""
        own = reader / "label_map_path"
        return own if own.value else self.train_reader / "label_map_path"

    def read_label_map(self, reader: Field) -> tuple[LabelMap | None, list[Finding]]:
        found = resolve(self.label_map_field(reader)).files
        return self.files.label_map(found[0]) if found else (None, [])

    def dataset(self, reader: Field | None) -> "Dataset | None":
        """None if the records are not to be read, or if another finding says why they cannot be."""
        if not (self.options.read_data and reader and self.model):
            return None
        label_map = self.label_map_field(reader)
        paths = [*reader_paths(reader), *([label_map] if label_map.value else [])]
        if not reader_paths(reader) or not all(resolve(path).files for path in paths):
            return None
        return self.files.dataset(
            tuple(record_files(reader)),
            resolve(label_map).files[0] if label_map.value else None,
            self.model.value.num_classes,
            reader.value.max_number_of_boxes if reader is self.train_reader else None,
            max(1, reader.value.sample_1_of_n_examples),
        )
