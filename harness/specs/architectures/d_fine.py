"""D-FINE (Peng et al., 2024)."""

from collections.abc import Iterator, Sequence

from harness.config import messages
from harness.config.document import Field
from harness.findings.finding import Finding
from harness.specs.architectures.base import Architecture, conflict
from harness.specs.architectures.d_fine_published import model_of
from harness.specs.backbones import PixelScale
from harness.specs.fields import (
    FRACTION,
    KEPT_BOXES,
    NOT_NEGATIVE,
    POSITIVE,
    Range,
    each,
    honoured,
    refused,
)
from harness.specs.hgnet import HGNETS, HgNet, Stage
from harness.specs.published import Published
from harness.specs.resizers import Size, build_resizer

_TOP_LEVEL = 5


def _between(least: int, most: int) -> Range:
    return f"from {least} to {most}", lambda value: least <= value <= most


_WIDTH, _DEPTH = _between(2, 8192), _between(1, 64)
_RANGES: dict[str, dict[str, Range]] = {
    "DFine": {"num_classes": POSITIVE} | each("num_queries max_detections", KEPT_BOXES),
    "DFine.FeatureExtractor": {"stem_widths": _WIDTH, "channel_stds": POSITIVE},
    "DFine.Stage": {
        **each("inner_width width", _WIDTH),
        **each("num_blocks num_layers", _DEPTH),
        "kernel_size": ("odd, from 1 to 31", lambda value: 1 <= value <= 31 and value % 2 == 1),
    },
    "DFine.Encoder": {
        "hidden_size": ("a multiple of 4, up to 8192", lambda value: value in range(4, 8193, 4)),
        **each("feed_forward_size fusion_size", _WIDTH),
        **each("num_layers fusion_blocks", _between(0, 64)),
        "num_heads": _DEPTH,
    },
    "DFine.Decoder": {
        **each("hidden_size feed_forward_size quality_size", _WIDTH),
        **each("num_layers num_heads num_points", _DEPTH),
        "num_bins": ("even, from 4 to 256", lambda value: value in range(4, 257, 2)),
    },
    "DFine.Denoising": {
        "num_queries": _between(0, 1000),
        "label_noise_ratio": FRACTION,
        "box_noise_scale": NOT_NEGATIVE,
    },
    "DFine.Matcher": each("class_cost l1_cost giou_cost gamma", NOT_NEGATIVE) | {"alpha": FRACTION},
    "DFine.Loss": each(
        "classification_weight l1_weight giou_weight distribution_weight distillation_weight"
        " alpha gamma",
        NOT_NEGATIVE,
    ),
}
_REQUIRED = {
    "DFine": "image_resizer feature_extractor decoder",
    "DFine.Decoder": "num_points",
    "DFine.Stage": "inner_width width",
}
_LOSS_WEIGHTS = {"loss.classification_weight": "classes"}
_WITHOUT_RANGE = {
    "DFine": "image_resizer feature_extractor encoder decoder denoising matcher loss"
    " sync_batch_norm freeze_batchnorm",
    "DFine.FeatureExtractor": "type stage learnable_affine channel_means",
    "DFine.Stage": "light",
    "DFine.Encoder": "positions_by_row",
}
_STATUS = {
    name: status
    for owner, fields in _RANGES.items()
    for name, status in honoured(owner, " ".join([*fields, _WITHOUT_RANGE.get(owner, "")])).items()
}
for _kind in ("FixedShape", "KeepAspectRatio", "ConditionalShape", "PadToMultiple"):
    _STATUS |= refused(f"{_kind}Resizer", "convert_to_grayscale")


class DFineSpec(Architecture):
    name, title, transformers_type = "d_fine", "D-FINE", "d_fine"
    exports_to_tflite = True
    status, ranges, required = _STATUS, _RANGES, _REQUIRED
    detection_limits = ("max_detections",)
    queries_field = "num_queries"
    fixed_by_weights = (
        "feature_extractor.channel_means",
        "feature_extractor.channel_stds",
        "encoder.num_layers",
        "encoder.fusion_blocks",
        "encoder.num_heads",
        "encoder.positions_by_row",
        "decoder.num_layers",
        "decoder.num_heads",
        "decoder.num_points",
    )
    batch_norm_switch = "freeze_batchnorm", False
    loss_weights = _LOSS_WEIGHTS

    config: messages.DFine

    @classmethod
    def from_transformers(cls, published: Published) -> messages.DetectionModel:
        return model_of(published)

    @property
    def layout(self) -> HgNet:
        """Returns the backbone's layout: that of its type, with what the config replaces."""
        given, usual = self.config.feature_extractor, HGNETS[self.extractor.backbone.size]
        stages = (Stage(*(getattr(one, name) for name in Stage._fields)) for one in given.stage)
        return HgNet(
            tuple(given.stem_widths) or usual.stem_widths,
            tuple(stages) or usual.stages,
            given.learnable_affine
            if given.HasField("learnable_affine")
            else usual.learnable_affine,
        )

    @property
    def points(self) -> list[int]:
        return list(self.config.decoder.num_points)

    @property
    def levels(self) -> range:
        return range(_TOP_LEVEL + 1 - len(self.points), _TOP_LEVEL + 1)

    @property
    def pixel_scale(self) -> PixelScale:
        given = self.config.feature_extractor
        return self.extractor.backbone.pixel_scale.replaced(given.channel_means, given.channel_stds)

    @property
    def pyramid_stride(self) -> int:
        return int(2**_TOP_LEVEL)

    def cells(self, canvas: Size) -> int:
        """Counts the cells of all the maps that the decoder reads."""
        return sum((canvas[0] >> level) * (canvas[1] >> level) for level in self.levels)

    def takes_side(self, side: int) -> bool:
        return side % self.pyramid_stride == 0

    @property
    def trains_batch_norm(self) -> bool:
        return not self.config.freeze_batchnorm

    def live_batch_norms(self) -> dict[str, bool]:
        parts = ["neck"] if self.config.freeze_batchnorm else ["backbone", "neck"]
        return dict.fromkeys(parts, self.config.sync_batch_norm)

    def checkpoint_conflicts(self, model: Field, keys: Sequence[str]) -> Iterator[Finding]:
        if not self.layout.learnable_affine and any(key.endswith("/lab/scale") for key in keys):
            message = (
                "the checkpoint has a scale and offset after each activation, and this has not"
            )
            field = model / "feature_extractor" / "learnable_affine"
            yield conflict(field, message, "set learnable_affine: true")

    def conflicts(self, model: Field) -> Iterator[Finding]:
        counts = {"stem_widths": 2, "stage": 4, "channel_means": 3, "channel_stds": 3}
        for name, count in counts.items():
            field = model / "feature_extractor" / name
            if len(field.value) not in (0, count):
                message = f"{name} is given {len(field.value)} times, and takes {count} values"
                yield conflict(field, message, f"give {count}, or none")
        for block in (model / "encoder", model / "decoder"):
            width, heads = block.value.hidden_size, block.value.num_heads
            if heads > 0 and width % heads:
                message = f"{heads} heads cannot share a hidden_size of {width} equally"
                yield conflict(block / "num_heads", message, "use a number that divides it")
        if not any(getattr(self.config.matcher, f"{n}_cost") for n in ("class", "l1", "giou")):
            message = "with no cost above 0, nothing decides which query learns an object"
            yield conflict(model / "matcher", message, "remove the matcher block")
        if len(self.points) > 4:
            message = f"num_points has {len(self.points)} values, and the backbone has 4 maps"
            yield conflict(model / "decoder" / "num_points", message, "give one for each map used")
            return
        canvas, queries = build_resizer(self.config.image_resizer).canvas, model / "num_queries"
        if canvas and 0 < (cells := self.cells(canvas)) < queries.value:
            yield conflict(
                queries,
                f"each query starts from a cell of its own, and images of {canvas[0]} x "
                f"{canvas[1]} have {cells} cells for {queries.value} queries",
                f"set num_queries: {cells}, or use a larger input",
            )
