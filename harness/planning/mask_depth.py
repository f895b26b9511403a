"""Keeping a Mask R-CNN's mask head as wide as its checkpoint's when the classes change."""

from pathlib import Path

from harness.config import messages
from harness.config.document import Field, parse
from harness.config.paths import (
    loads_predictor,
    local_weights,
    meant_checkpoint,
    resolve,
)
from harness.config.source import Source
from harness.planning.shortcuts import with_values
from harness.runs.provenance import read_provenance
from harness.storage.checkpoint_table import read_bytes
from harness.storage.downloads import is_download

_DEPTH = "second_stage_box_predictor.mask_rcnn_box_predictor.mask_prediction_conv_depth"
_ONE_PER_CHANNEL = "model/MaskConv/bias", "model/MaskConv_BN/moving_mean"  # in float32


def with_mask_depth(source: Source, resumed: messages.Pipeline | None) -> Source:
    """Sets a depth that the config leaves to follow `num_classes`, so that the head carries over.

    A run that is `resumed` keeps the depth that it began with.
    """
    document = parse(source)
    config, predictor = document.message, _predictor(document.message)
    if not predictor.predict_instance_masks or predictor.mask_prediction_conv_depth:
        return source
    if not loads_predictor(config.train_config):
        return source
    if resumed is not None:
        depth = _predictor(resumed).mask_prediction_conv_depth
    else:
        prefix = _prefix(document.root / "train_config" / "fine_tune_checkpoint")
        depth = _stored_depth(prefix, config.model.faster_rcnn.num_classes) if prefix else 0
    return with_values(source, {f"model.faster_rcnn.{_DEPTH}": depth}, None) if depth else source


def _predictor(config: messages.Pipeline) -> messages.MaskRCNNBoxPredictor:
    return config.model.faster_rcnn.second_stage_box_predictor.mask_rcnn_box_predictor


def _prefix(field: Field) -> Path | None:
    if is_download(field.value):
        return None  # It is none of ours.
    if meant := meant_checkpoint(field):
        field = Field(field.source, meant, field.nodes, field.descriptor, field.parent)
    return next((Path(local_weights(file)) for file in resolve(field).files), None)


def _stored_depth(prefix: Path, num_classes: int) -> int:
    """Returns the depth of one of our checkpoints, or 0 if the config gives the same by itself."""
    if not (trained := read_provenance(prefix)):
        return 0
    predictor = _predictor(trained.config)
    if predictor.mask_prediction_conv_depth:
        return int(predictor.mask_prediction_conv_depth)
    layers = predictor.mask_prediction_num_conv_layers + predictor.convolve_then_upsample_masks
    if layers < 2 or trained.config.model.faster_rcnn.num_classes == num_classes:
        return 0
    return max(len(read_bytes(prefix, key) or b"") for key in _ONE_PER_CHANNEL) // 4
