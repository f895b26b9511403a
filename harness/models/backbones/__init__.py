"""Backbones. A new one is a module here with a `build`, and its rows in specs/backbones.py."""

import importlib

from harness.models.backbones.base import Backbone, BackboneOptions


def build_backbone(options: BackboneOptions) -> Backbone:
    module = importlib.import_module(f"{__name__}.{options.extractor.backbone.family}")
    backbone: Backbone = module.build(options)
    return backbone
