"""Trains transformers' DETR until it is stopped. benchmarks/detr.py runs it."""

import itertools
import sys

import torch
from transformers import DetrConfig, DetrForObjectDetection, ResNetConfig

batch, height, width, is_whole = map(int, sys.argv[1:])
backbone = ResNetConfig(out_features=["stage4"])
config = DetrConfig(backbone_config=backbone, num_labels=1, dropout=0.0, auxiliary_loss=True)
model = DetrForObjectDetection(config).train()
for name, weight in model.model.backbone.named_parameters():
    weight.requires_grad_(bool(is_whole) and any(f"stages.{n}" in name for n in (1, 2, 3)))
trained = [weight for weight in model.parameters() if weight.requires_grad]
optimizer = torch.optim.AdamW(trained, 5e-5, weight_decay=1e-4, fused=True)  # as its Trainer has it
images = torch.randn(batch, 3, height, width)
labels = [
    {"class_labels": torch.tensor([0]), "boxes": torch.tensor([[0.5, 0.5, 0.6, 0.7]])}
] * batch
for step in itertools.count(1):
    model(images, labels=labels).loss.backward()
    torch.nn.utils.clip_grad_norm_(trained, 0.1)
    optimizer.step()
    optimizer.zero_grad()
    print(f"step {step}/")
