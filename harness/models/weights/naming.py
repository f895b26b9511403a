"""How checkpoints name a model's variables. Each backbone and architecture says so for its own."""

import importlib
import itertools
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, TypeAlias

from harness.config import messages
from harness.specs.backbones import Extractor

# A config field, and its value. None where the layout does not show it.
InferredFields: TypeAlias = dict[str, object]
# A pattern for our name of a layer, less any batch-norm ending, and its name on TensorFlow 1.
Renames: TypeAlias = Sequence[tuple[str, str]]
# Each layer's kind and name, in the order that Keras numbers them.
KerasOrder: TypeAlias = list[tuple[str, str]]

PER_MAP_BOX_HEAD = "ConvolutionalBoxHead_{}/BoxEncodingPredictor"
_NO_NAME = "(?!)"

_WEIGHTS = {
    "kernel": "weights",
    "bias": "biases",
    "depthwise_kernel": "depthwise_weights",
    "pointwise_kernel": "pointwise_weights",
}
_TORCH_WEIGHTS = {
    "kernel": "weight",
    "depthwise_kernel": "weight",
    "gamma": "weight",
    "beta": "bias",
    "moving_mean": "running_mean",
    "moving_variance": "running_var",
}
_NORM = re.compile(r"^bn_|_(BN|bn|batchnorm|norm)$|BatchNorm$(?<=RPNBatchNorm)")


@dataclass(frozen=True)
class VariableShapes:
    """The variables of a checkpoint or of a model."""

    shape: Callable[[str], list[int]]  # by our name; empty if there is no such variable
    names: Callable[[str], list[str]]  # those that fit a pattern, as their writer had them

    @classmethod
    def of(cls, shapes: Mapping[str, list[int]]) -> "VariableShapes":
        return cls(
            lambda name: shapes.get(name, []),
            lambda pattern: [name for name in shapes if re.fullmatch(pattern, name)],
        )

    def filters(self, *layers: str) -> int | None:
        """Returns the output channels of the first of these layers that is there."""
        names = (f"{layer}/{kind}" for layer in layers for kind in ("pointwise_kernel", "kernel"))
        return next((shape[-1] for shape in map(self.shape, names) if shape), None)

    def kernel_size(self, *layers: str) -> int | None:
        names = (f"{layer}/{kind}" for layer in layers for kind in ("depthwise_kernel", "kernel"))
        return next((shape[0] for shape in map(self.shape, names) if shape), None)

    def count(self, *templates: str, start: int = 0) -> int:
        """Counts the layers in a row, with a number in place of {}."""
        numbers = itertools.count(start)
        missing = (n for n in numbers if not self.filters(*(t.format(n) for t in templates)))
        return next(missing) - start


@dataclass(frozen=True, kw_only=True)
class BackboneNames:
    """`NAMES` in a backbone's module. Without it, weights load by our names, with less advice."""

    mark: str = _NO_NAME  # fits a variable of this family alone, as any writer names it
    size_of: Callable[[VariableShapes], int] = lambda _layout: 0
    variant_of: Callable[[VariableShapes], str] = lambda _layout: ""
    stem: str = ""  # the layer that reads the image
    narrow_layer: str = ""  # whose width shows min_depth
    wide_layer: tuple[str, int] = ("", 1)  # and its width at a depth_multiplier of 1
    other_marks: Callable[[VariableShapes], InferredFields] = lambda _layout: {}
    optional_layers: str = _NO_NAME  # that a deeper one has and a shallower one lacks
    last_level: str = _NO_NAME  # fits the start of its layers' names
    tf1_scope: str = ""  # in which {size} and {variant} are the spec's
    tf1_renames: Renames = ()
    tf1_classifier_rename: tuple[str, str] = ("", "")  # part of a detector's name, and its own
    tf1_strides_differ: bool = False  # where its last level runs on crops
    keras_orders: Callable[[], Iterable[KerasOrder]] = list  # for checkpoints without names


@dataclass(frozen=True)
class ClassAxis:
    """How a layer's outputs are laid out: for each anchor, for each slot, `width` numbers."""

    classes: int
    has_background: bool = False  # in the first slot
    width: int = 1
    # If set, a head with no class of the same name starts as "any object": the mean of the old
    # classes, raised by this many times the logarithm of their number.
    any_object: float | None = None

    def slot(self, class_id: int) -> int:
        return class_id - 1 + self.has_background

    def split(self, values: Any) -> Any:
        """Reshapes [..., outputs] to [..., anchors, slots, width], or returns None if it cannot."""
        slots = self.classes + self.has_background
        if values.shape[-1] % (slots * self.width):
            return None
        return values.reshape(*values.shape[:-1], -1, slots, self.width)


class ArchitectureNames:
    """`NAMES` in the weights.py of an architecture's package."""

    mark: ClassVar[str] = _NO_NAME  # fits a variable of this architecture alone
    tf1_renames: ClassVar[Renames] = ()
    optional_layers: ClassVar[str] = _NO_NAME  # after the backbone, that only a deeper one has
    transformers_extras: ClassVar[str] = _NO_NAME  # fits the keys that are meant to set nothing

    def transformers_keys(self, name: str) -> list[str]:
        """Returns each key under which a release of transformers may have saved this variable."""
        return []

    def from_transformers(self, name: str, values: Any) -> Any:
        """Lays out a stored tensor as this variable is."""
        return from_torch(name, values)

    def predictor_changes(self, stored: VariableShapes, own: VariableShapes) -> Iterator[str]:
        """Yields what to set, so that the predictor would fit."""
        yield from ()

    def class_axes(self, model: messages.DetectionModel, layers: set[str]) -> dict[str, ClassAxis]:
        """Returns those of the predictor's layers that have outputs for each class."""
        return {}

    def differs_by_version(self, is_stored: Callable[[str], object], extractor: Extractor) -> bool:
        """Returns whether both hold a part that TensorFlow 1 builds differently."""
        return False

    def extractor_scope(self, name: str, extractor: Extractor) -> str:
        """Returns the TensorFlow 1 scope of a variable of the backbone or the neck."""
        return "FeatureExtractor"


def backbone_names(family: str) -> BackboneNames:
    module = importlib.import_module(f"harness.models.backbones.{family}")
    return getattr(module, "NAMES", BackboneNames())


def architecture_names(name: str) -> ArchitectureNames:
    module = importlib.import_module(f"harness.models.architectures.{name}.weights")
    names: ArchitectureNames = module.NAMES
    return names


def tf1_name(name: str, extractor: Extractor) -> str:
    """Returns a variable's name on TensorFlow 1, without scopes such as FeatureExtractor/."""
    layer, _, weight = name.rpartition("/")
    layer, is_norm = _NORM.subn("", layer)
    backbone = backbone_names(extractor.backbone.family)
    scope = backbone.tf1_scope.format(
        size=extractor.backbone.size, variant=extractor.backbone.variant
    )
    renames = [(old, f"{scope}/{new}") for old, new in backbone.tf1_renames]
    for pattern, replacement in [*renames, *architecture_names(extractor.architecture).tf1_renames]:
        if match := re.fullmatch(pattern, layer):
            layer = match.expand(replacement)
            break
    return f"{layer}{'/BatchNorm' if is_norm else ''}/{_WEIGHTS.get(weight, weight)}"


def torch_key(layer: str, weight: str) -> str:
    """Returns the key of a PyTorch layer's weight, which is named as in Keras."""
    return f"{layer}.{_TORCH_WEIGHTS.get(weight, weight)}"


def from_torch(name: str, values: Any) -> Any:
    """Moves a kernel's axes from PyTorch's order to TensorFlow's. `name` is its variable's."""
    if not name.endswith("kernel"):
        return values
    if values.ndim != 4:
        return values.T
    return values.transpose((2, 3, 0, 1) if name.endswith("depthwise_kernel") else (2, 3, 1, 0))


def timm_key(name: str) -> str | None:
    """Returns timm's key for a variable of a ResNet."""
    if not (match := re.fullmatch(r"conv(\d)(?:_block(\d+)_(\d))?_(conv|bn)/(\w+)", name)):
        return None
    level, block, place, kind, weight = match.groups()
    if not block:
        return torch_key(f"{kind}1", weight)
    inner = f"downsample.{int(kind == 'bn')}" if place == "0" else kind + place
    return torch_key(f"layer{int(level) - 1}.{int(block) - 1}.{inner}", weight)


def differences(
    marks: Callable[[VariableShapes], InferredFields], stored: VariableShapes, own: VariableShapes
) -> Iterator[str]:
    ours = marks(own)
    for field, value in marks(stored).items():
        if None not in (value, ours.get(field)) and value != ours[field]:
            yield f"set {field}: {str(value).lower()}"


def anchors_per_cell(layout: VariableShapes) -> list[int]:
    heads = [PER_MAP_BOX_HEAD.format(number) for number in range(layout.count(PER_MAP_BOX_HEAD))]
    return [filters // 4 for filters in map(layout.filters, heads or ["BoxPredictor"]) if filters]


def anchor_changes(stored: VariableShapes, own: VariableShapes, generator: str) -> Iterator[str]:
    anchors = anchors_per_cell(stored)
    if any(one != other for one, other in zip(anchors, anchors_per_cell(own), strict=False)):
        counts = ", ".join(map(str, anchors if len(set(anchors)) > 1 else anchors[:1]))
        yield f"set {generator}'s aspect_ratios and scales for {counts} anchors at each location"
