"""One spec for each architecture. Other code asks the spec, and never which one it is.

A new architecture is its spec, listed here, and its package in models/architectures.
"""

from harness.config import messages
from harness.config.paths import is_safetensors
from harness.config.schema import chosen, enum_name
from harness.findings.reporter import SILENT, Reporter
from harness.specs.architectures.base import Architecture
from harness.specs.architectures.center_net import CenterNetSpec
from harness.specs.architectures.d_fine import DFineSpec
from harness.specs.architectures.detr import DetrSpec
from harness.specs.architectures.faster_rcnn import FasterRcnnSpec
from harness.specs.architectures.ssd import SsdSpec
from harness.specs.published import CONFIG_FILE, PREPROCESSOR_FILE, Published

ARCHITECTURES: dict[str, type[Architecture]] = {
    spec.name: spec for spec in (SsdSpec, FasterRcnnSpec, CenterNetSpec, DetrSpec, DFineSpec)
}


def architecture_of(model: messages.DetectionModel) -> Architecture:
    """Returns the spec of a `model` block that lint has passed."""
    return ARCHITECTURES[str(chosen(model))](model)


def architecture_to_build(config: messages.Pipeline) -> Architecture:
    """Returns the model's spec, with what the `harness` block says of the network."""
    kind = ARCHITECTURES[str(chosen(config.model))]
    skips = config.harness.bifpn_skips_equal_widths
    return kind(config.model, config.harness.model_garden_backbone, bifpn_skips_equal_widths=skips)


def published_model(published: Published, reporter: Reporter = SILENT) -> messages.DetectionModel:
    """Returns the `model` block of a detector that transformers saved."""
    specs = {s.transformers_type: s for s in ARCHITECTURES.values() if s.transformers_type}
    if (kind := str(published.config.get("model_type"))) not in specs:
        message = (
            f'the model_type in its {CONFIG_FILE} is "{kind}", which this version cannot build'
        )
        raise published.refusal(message, f"fix: use a model of type {' or '.join(specs)}")
    if not published.preprocessor:
        reporter.info(f"It has no {PREPROCESSOR_FILE}, so transformers' defaults are assumed.")
    return specs[kind].from_transformers(published)


def may_take_timm(model: messages.DetectionModel) -> bool:
    """Tells whether weights can make its backbone timm's. A transformers model has only its own."""
    spec = ARCHITECTURES.get(str(chosen(model)))
    return not (spec and spec.transformers_type)


def uses_timm_backbone(config: messages.Pipeline) -> bool:
    is_declared = enum_name(config.harness, "backbone_variant") == "TIMM"
    is_timm = is_declared or is_safetensors(config.train_config.fine_tune_checkpoint)
    return is_timm and may_take_timm(config.model)
