"""Where a config's first weights come from, and the backbone variant that follows from that."""

import re

from harness.config import messages
from harness.config.schema import enum_name

HUB_PATH = re.compile(r"hf://(?P<repository>[\w.-]+/[\w.-]+)(?:@(?P<revision>[\w./-]+))?")


def is_timm_source(path: str) -> bool:
    return bool(HUB_PATH.fullmatch(path)) or path.endswith(".safetensors")


def uses_timm_backbone(config: messages.Pipeline) -> bool:
    is_declared = enum_name(config.harness, "backbone_variant") == "TIMM"
    return is_declared or is_timm_source(config.train_config.fine_tune_checkpoint)


def checkpoint_type(train_config: messages.TrainConfig) -> str:
    fallback = "detection" if train_config.from_detection_checkpoint else "classification"
    return train_config.fine_tune_checkpoint_type or fallback
