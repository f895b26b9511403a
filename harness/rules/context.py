"""What a rule is, and what it may ask about: the config, the replicas and the records."""

import inspect
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

from harness.config import messages
from harness.config.document import Document, Field
from harness.config.label_map import LabelMap
from harness.config.paths import resolve
from harness.config.schedules import has_steps_left
from harness.config.schema import is_repeated
from harness.config.syntax import replace_fields
from harness.findings.finding import Edit, Finding, Fix
from harness.records.input_files import InputFiles
from harness.specs.architectures import ARCHITECTURES, architecture_to_build
from harness.specs.architectures.base import UnsupportedVariant
from harness.specs.backbones import extractor_of
from harness.specs.tiles import MOST_TILES, Tiling

if TYPE_CHECKING:
    from harness.records.dataset import Dataset
    from harness.records.tiles import TiledDataset

ResizerFix = Literal["pad", "buckets", "fixed", "one_per_replica"]


class Resumed(NamedTuple):
    """The run that training goes on with."""

    config: messages.Pipeline  # as it was last trained
    step: int


@dataclass(frozen=True)
class Patch(Fix):
    """A fix that `train` makes even for a warning, as the result would be wrong without it."""


@dataclass(frozen=True)
class LintOptions:
    replicas: int = 1
    read_data: bool = False
    resizer_fix: ResizerFix | Literal["best"] = "pad"  # "best" is buckets where they pay, else pad
    training: bool = True  # false when only evaluating, which needs none of the training blocks
    resuming: bool = False  # from the run's own checkpoint, so the one to fine-tune may be gone
    resumed: Resumed | None = None  # None when resuming only to look at steps that are done


class Context:
    def __init__(self, document: Document, options: LintOptions, files: InputFiles) -> None:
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
        is_known = model and model.name in ARCHITECTURES
        self.architecture = architecture_to_build(self.root.value) if is_known else None
        is_trainable = extractor_of(self.root.value.model) and not self.unsupported
        self.extractor = self.architecture.extractor if self.architecture and is_trainable else None
        self.tiling = Tiling.of(self.root.value)

    @property
    def unsupported(self) -> UnsupportedVariant | None:
        """Returns what this version cannot train in the model, besides its extractor."""
        return self.architecture.unsupported if self.architecture else None

    @property
    def supported_model(self) -> Field | None:
        return self.model if self.extractor else None

    @property
    def reads_masks(self) -> bool:
        return bool(self.architecture and self.architecture.predicts_masks)

    @property
    def reads_keypoints(self) -> bool:
        return bool(self.architecture and self.architecture.predicts_keypoints)

    @property
    def extractor_type(self) -> str:
        return str(self.model.value.feature_extractor.type) if self.model else ""

    @property
    def takes_steps(self) -> bool:
        """Tells whether the job will train. One that only opens a stored run is refused less."""
        if resumed := self.options.resumed:
            return has_steps_left(self.root.value, resumed.step)
        return self.options.training and not self.options.resuming

    def patch(self, summary: str, *values: tuple[Field, str], binding: bool = False) -> Fix:
        """Returns the fix that gives each field its text. `train` makes it unless it would stop.

        It would if the resumed run was trained without the fix, and either has no steps left or,
        for a `binding` fix, has checkpoints that depend on these fields.
        """
        is_settled = (binding or not self.takes_steps) and all(
            self._is_as_trained(field) for field, _ in values
        )
        edits = tuple(edit for field, text in values for edit in _edits(field, text))
        return (Fix if is_settled else Patch)(summary, edits, changes_learning=True)

    def _is_as_trained(self, field: Field) -> bool:
        if not self.options.resumed:
            return False
        trained: Any = self.options.resumed.config
        now = self.root.value
        for name in field.path.split("."):
            is_list = is_repeated(now.DESCRIPTOR.fields_by_name[name])
            trained, now = getattr(trained, name), getattr(now, name)
            if is_list:
                break
        return bool(trained == now)

    def blocks(self) -> Iterator[Field]:
        """Yields the top-level blocks that the job at hand reads."""
        for block in self.root.children():
            if block.name == "eval_input_reader":
                if self.eval_reader and block.nodes[0] is self.eval_reader.nodes[0]:
                    yield block
            elif self.options.training or block.name not in ("train_config", "train_input_reader"):
                yield block

    def label_map_field(self, reader: Field) -> Field:
        """Returns a reader's `label_map_path`. Evaluation uses training's if it has none."""
        own = reader / "label_map_path"
        return own if own.value else self.train_reader / "label_map_path"

    def read_label_map(self, reader: Field) -> tuple[LabelMap | None, list[Finding]]:
        found = resolve(self.label_map_field(reader)).files
        return self.files.label_map(found[0]) if found else (None, [])

    def label_map(self, reader: Field) -> LabelMap | None:
        return self.read_label_map(reader)[0]

    def dataset(self, reader: Field | None) -> "Dataset | None":
        """Returns a reader's records, or None if they are not to be read, or cannot be."""
        return self.open_dataset(reader) if self.options.read_data else None

    def examples(self, reader: Field | None) -> "Dataset | None":
        """Returns what the model is shown of a reader's records: their tiles, or themselves."""
        return self.tiles(reader) if self.tiling and self.dataset(reader) else self.dataset(reader)

    def tiles(self, reader: Field | None) -> "TiledDataset | None":
        """Returns the tiles of a reader's records, unless there are so many that lint stops."""
        if not (self.tiling and reader and (whole := self.open_dataset(reader))):
            return None
        if max(map(self.tiling.count, whole.sizes), default=0) > MOST_TILES:
            return None
        most = reader.value.max_number_of_boxes if reader is self.train_reader else None
        return self.files.tiles(whole, self.tiling, most)

    def open_dataset(self, reader: Field | None) -> "Dataset | None":
        if not (reader and self.model):
            return None
        label_map, num_classes = self.label_map_field(reader), self.model.value.num_classes
        if classes := self.label_map(reader):
            # Too low a num_classes is one error in the config, and none in the records.
            num_classes = max(num_classes, classes.highest_id)
        is_training = reader is self.train_reader
        later = [] if self.options.training else self.root.value.harness.later_classes
        return self.files.dataset(
            reader,
            label_map,
            num_classes,
            is_capped=is_training and not self.tiling,  # With tiles, the limit is each tile's.
            masks=self.reads_masks,
            keypoints=self.reads_keypoints,
            later=tuple((c.name or c.id, c.scored_as) for c in later),
        )


def _edits(field: Field, text: str) -> list[Edit]:
    if not (field.nodes and is_repeated(field.descriptor)):
        return [field.assign(text)]
    return replace_fields(field.source, field.nodes, f"{field.name}: {text}")


Check = Callable[[Context], Iterator[Finding]]


@dataclass(frozen=True)
class Rule:
    code: str | None  # None if its findings' codes are explained by other rules or modules
    explanation: str
    check: Check
    training_only: bool
    may_be_meant: bool  # A run can go on despite its errors, so an ignore comment counts for them.


def rule(
    code: str | None, *, training_only: bool = False, may_be_meant: bool = False
) -> Callable[[Check], Rule]:
    """Makes a function a rule. Its docstring is what `harness explain` and docs/rules.md show."""
    return lambda check: Rule(code, inspect.getdoc(check) or "", check, training_only, may_be_meant)
