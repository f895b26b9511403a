"""What other code may ask of an architecture, as one config sets it up."""

import abc
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import ClassVar, NamedTuple

from harness.config import messages
from harness.config.document import Field
from harness.config.label_map import LabelMap, read_label_map
from harness.config.paths import local_file
from harness.config.schema import Message, active, chosen
from harness.findings.finding import Finding, Fix, HarnessError
from harness.specs.backbones import Extractor, PixelScale, extractor_of
from harness.specs.fields import Range, Table
from harness.specs.model_garden import with_backbone
from harness.specs.published import Published
from harness.specs.resizers import Size

DEFAULT_SIGMA = 0.05  # in the similarity that the metrics match by
OVERRIDE = "override_base_feature_extractor_hyperparams"
IN_PLACE = "batch-norm statistics are always updated in place"


class KeypointSet(NamedTuple):
    """One class's keypoints, in the label map's order."""

    class_id: int
    names: tuple[str, ...]  # what the class is called, and then all that it answers to
    labels: tuple[str, ...]
    ids: tuple[int, ...]  # their places among a record's keypoints
    places: tuple[int, ...]  # and among a detection's


def keypoint_sets(label_map: LabelMap, names: Sequence[str], num_classes: int) -> list[KeypointSet]:
    """Returns the keypoints of the named classes, which lint has found in the label map."""
    sets = []
    for class_id in (label_map.ids[name] for name in names):
        ids, labels = zip(*label_map.keypoints[class_id], strict=True)
        places = tuple(range(len(ids))) if num_classes == 1 else ids
        known = (text for text, number in label_map.ids.items() if number == class_id)
        sets.append(KeypointSet(class_id, (label_map.names[class_id], *known), labels, ids, places))
    return sets


def read_keypoint_sets(path: str, names: Sequence[str], num_classes: int) -> list[KeypointSet]:
    label_map, findings = read_label_map(local_file(path))
    if label_map is None:
        raise HarnessError(*findings)
    return keypoint_sets(label_map, names, num_classes)


def detection_width(sets: Sequence[KeypointSet]) -> int:
    """Returns how many keypoints each detection has."""
    return max((place + 1 for one in sets for place in one.places), default=0)


def layer_name(task_name: str) -> str:
    """Returns as much of a task's name as TensorFlow allows in a layer's."""
    return re.sub(r"[^A-Za-z0-9_.-]", "_", task_name)


class Matching(NamedTuple):
    """How boxes get their anchors."""

    threshold: float
    is_forced: bool  # whether a box below it still gets its nearest anchor


class UnsupportedVariant(NamedTuple):
    """A variant of an architecture that this version cannot train."""

    title: str
    nearest: str  # the model that it can, and the edit that leads there


class Architecture(abc.ABC):
    """An architecture's spec. Methods that take `model`, its block in the config, are for lint."""

    name: ClassVar[str]  # its field in the `model` block, and its package in models/architectures
    title: ClassVar[str]
    exports_to_tflite: ClassVar[bool] = False
    tflite_layouts: ClassVar[tuple[str, ...]] = ()  # the OD API's, which apps were written for
    pads_before_normalising: ClassVar[bool] = False
    can_ignore_boxes: ClassVar[bool] = True  # If not, a box of weight 0 is taught as background.
    has_depth_multiplier: ClassVar[bool] = False
    takes_grid_anchors: ClassVar[bool] = False
    has_score_converter: ClassVar[bool] = False
    has_pad_to_multiple: ClassVar[bool] = False
    transformers_type: ClassVar[str | None] = None  # its model_type there, if it reads theirs

    # For its own messages, in the forms of rules/status.py and rules/values.py.
    status: ClassVar[Table]
    ranges: ClassVar[Mapping[str, dict[str, Range]]]
    ordered: ClassVar[Mapping[str, list[tuple[str, str]]]] = {}
    required: ClassVar[Mapping[str, str]] = {}

    # Where its block keeps what rules ask about. A path has dots between its names.
    post_processing_field: ClassVar[str | None] = None  # None if it has no suppression
    detection_limits: ClassVar[tuple[str, ...]] = ()  # on an image's objects, outside that block
    queries_field: ClassVar[str | None] = None  # if each object needs a query of its own
    fixed_by_weights: ClassVar[tuple[str, ...]] = ()  # Trained weights suit only their own values.
    anchor_field: ClassVar[str | None] = None
    proposal_threshold_field: ClassVar[str | None] = None
    backbone_style_path: ClassVar[str | None] = None
    batch_norm_switch: ClassVar[tuple[str, bool] | None] = None  # a path, and the value that trains
    loss_weights: ClassVar[Mapping[str, str]] = {}  # by path, what that term teaches
    background_switches: ClassVar[Mapping[str, bool]] = {}  # the values that a softmax loss needs

    def __init__(
        self,
        model: messages.DetectionModel,
        garden_backbone: str = "",
        *,
        bifpn_skips_equal_widths: bool = False,
    ) -> None:
        self.bifpn_skips_equal_widths = bifpn_skips_equal_widths
        self.config: Message = active(model)
        self._extractor = with_backbone(extractor_of(model), garden_backbone)

    @classmethod
    def from_transformers(cls, published: Published) -> messages.DetectionModel:
        """Returns the `model` block that those weights fit. It goes with `transformers_type`."""
        raise NotImplementedError

    @property
    def extractor(self) -> Extractor:
        assert self._extractor, "lint refuses any other model"
        return self._extractor

    @property
    def unsupported(self) -> UnsupportedVariant | None:
        """Returns the variant that the config asks for, if this version cannot train it."""
        return None

    @property
    def predicts_masks(self) -> bool:
        """Returns whether it predicts masks. Only then are the records' masks read."""
        return False

    @property
    def predicts_keypoints(self) -> bool:
        """Returns whether it predicts keypoints. Only then are the records' keypoints read."""
        return False

    @property
    def uses_softmax(self) -> bool:
        return False

    @property
    def trains_batch_norm(self) -> bool:
        return True

    @property
    def pixel_scale(self) -> PixelScale:
        return self.extractor.backbone.pixel_scale

    @property
    def keypoint_sets(self) -> list[KeypointSet]:
        """Returns the keypoints that it predicts. Lint must have passed, and paths be resolved."""
        return []

    @abc.abstractmethod
    def live_batch_norms(self) -> dict[str, bool]:
        """Maps each part that takes a batch's statistics to whether they are synchronised."""

    # Maps and sizes.

    @property
    @abc.abstractmethod
    def levels(self) -> range:
        """Returns the levels of the maps that it predicts from. Level n has a stride of 2**n."""

    @property
    def pad_to_multiple(self) -> int:
        """Returns the multiple that the config makes the model pad its input to."""
        return 1

    @property
    def pyramid_stride(self) -> int:
        """Returns a number whose multiples are always valid sides for this model."""
        return int(2**self.extractor.backbone.top_level) if self.extractor.neck == "fpn" else 1

    @property
    def canvas_stride(self) -> int:
        """Returns what aspect buckets are rounded to, a multiple of the backbone's stride."""
        return max(self.pyramid_stride, int(2**self.extractor.backbone.top_level))

    def takes_side(self, side: int) -> bool:
        """Returns whether each doubled map comes out the size of the map that it is added to."""
        return True

    # Anchors.

    @property
    def matching(self) -> Matching | None:
        """Returns how boxes get their anchors, or None if it has no anchors."""
        return None

    @property
    def anchors_scale_with_canvas(self) -> bool:
        return False

    @property
    def anchors_always_centred(self) -> bool:
        """Returns False if multiscale anchors are centred only when the stride divides the size."""
        return True

    def anchors_need_canvas(self, canvas: Size) -> bool:
        """Returns whether anchors would lie differently on aspect buckets than on this canvas."""
        return False

    def anchor_generator(self, model: Field) -> Field | None:
        return (model / self.anchor_field).choice() if self.anchor_field else None

    # Findings that only this architecture can have.

    def conflicts(self, model: Field) -> Iterator[Finding]:
        """Yields a finding for settings that cannot both hold."""
        yield from ()

    def anchor_conflicts(self, anchors: Field) -> Iterator[Finding]:
        """Yields conflicts in the anchor generator, once it and the extractor are sound."""
        yield from ()

    def checkpoint_conflicts(self, model: Field, keys: Sequence[str]) -> Iterator[Finding]:
        """Yields conflicts between a setting and the keys of the checkpoint to fine-tune."""
        yield from ()

    def unread_fields(self, model: Field) -> Iterator[Finding]:
        """Yields the supported fields that this model, as it is set up, does not read."""
        yield from ()

    def changed_fields(self, model: Field) -> Iterator[Finding]:
        """Yields the fields that train differently from the OD API, as this model is set up."""
        yield from ()


# What architectures share whose extractors have `conv_hyperparams`.


def extractor_norms(
    features: messages.SsdFeatureExtractor | messages.FasterRcnnFeatureExtractor,
    extractor: Extractor,
) -> dict[str, str | None]:
    """Returns the kind of batch norm in the backbone and in the neck."""
    kind = chosen(features.conv_hyperparams) if extractor.neck != "none" else None
    has_own = not (getattr(features, OVERRIDE) and extractor.takes_hyperparams)
    return {"backbone": kind or ("batch_norm" if has_own else None), "neck": kind}


def synchronised(kinds: dict[str, str | None]) -> dict[str, bool]:
    return {part: kind == "sync_batch_norm" for part, kind in kinds.items() if kind}


def synchronised_backbone(block: Field, extractor: Extractor) -> Iterator[Finding]:
    field = block / "conv_hyperparams" / "sync_batch_norm"
    is_overridden = (block / OVERRIDE).value and extractor.takes_hyperparams
    if field.is_set and extractor.neck != "none" and not is_overridden:
        message = "sync_batch_norm differs: it synchronises the backbone's own batch norm too"
        yield field.finding("note", "field-changed", message)


def absent_parts(block: Field, is_read: dict[str, bool]) -> Iterator[Finding]:
    for field in (block / name for name, read in is_read.items() if not read):
        if field.is_set and field.value is not False:
            yield unread(field, f"{block.value.type} has no such part", "remove it")


def anchor_units(anchors: Field, owner: str, *, normalised: bool) -> Iterator[Finding]:
    if (field := anchors / "normalize_coordinates").value != normalised:
        wanted, unit = ("true", "fractions of the image") if normalised else ("false", "pixels")
        fix = Fix(f"set normalize_coordinates: {wanted}", (field.assign(wanted),))
        message = f"{owner} needs its anchors in {unit}, or none would match a box"
        yield field.finding("error", "fields-conflict", message, fix=fix)


def grid_conflict(anchors: Field) -> Finding:
    message = "grid anchors are for a Faster R-CNN with one feature map"
    return conflict(anchors, message, "use multiscale_anchor_generator")


def conflict(field: Field, message: str, remedy: str) -> Finding:
    return field.finding("error", "fields-conflict", message, f"fix: {remedy}")


def missing(field: Field, text: str) -> Finding:
    message = f"there is no {field.name}, which this model needs"
    return field.finding("error", "field-missing", message, f"fix: add {text}")


def unread(field: Field, reason: str, remedy: str) -> Finding:
    message = f"{field.name} has no effect: {reason}"
    return field.finding("warning", "field-without-effect", message, f"fix: {remedy}")


def unread_in_od_api(field: Field, where: str) -> Finding:
    message = f"as in the OD API, {field.name} has no effect {where}"
    return field.finding("note", "field-without-effect", message)
