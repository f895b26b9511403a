"""Records numbers.npz, with a Python that has torch, transformers and SciPy.

    python -m tests.reference.d_fine.make CHECKOUT

The network is that of transformers. The denoising queries and the loss are the authors', from
CHECKOUT, which is a copy of github.com/Peterande/D-FINE.
"""

import copy
import importlib
import json
import sys
import tempfile
import types
from collections import Counter
from pathlib import Path
from unittest import mock

import numpy as np
import torch
from safetensors.numpy import load_file, save_file
from transformers import DFineConfig, DFineForObjectDetection
from transformers.models.d_fine import modeling_d_fine

from tests.reference.d_fine import seeded

WEIGHTS = {"loss_vfl": 1, "loss_bbox": 5, "loss_giou": 2, "loss_fgl": 0.15, "loss_ddf": 1.5}


def authors(checkout, name):
    """Imports one of the authors' modules, without the rest of their package or torchvision."""

    def stand_in(path, **members):
        vars(sys.modules.setdefault(path, types.ModuleType(path))).update(members)

    for package in ("src", "src.zoo", "src.zoo.dfine", "src.misc"):
        stand_in(package, __path__=[str(Path(checkout, *package.split(".")))])
    stand_in("src.core", register=lambda: lambda kind: kind)
    stand_in("src.misc.dist_utils", get_world_size=lambda: 1)
    stand_in("src.misc.dist_utils", is_dist_available_and_initialized=lambda: False)
    stand_in("torchvision")
    stand_in("torchvision.ops.boxes", box_area=lambda b: (b[:, 2:] - b[:, :2]).prod(1))
    return importlib.import_module(f"src.zoo.dfine.{name}")


def seeded_model(layout, folder):
    """Returns the model, as transformers loads it from a folder of seeded weights."""
    config = DFineConfig(**layout, freeze_backbone_batch_norms=False)
    DFineForObjectDetection(config).save_pretrained(folder)
    stored = load_file(folder / "model.safetensors")
    fixed = [key for key in stored if key.endswith(("num_points_scale", "num_batches_tracked"))]
    drawn = {key: seeded.weight(key, v.shape) for key, v in stored.items() if key not in fixed}
    save_file(stored | drawn, folder / "model.safetensors", {"format": "pt"})
    description = {
        "config": json.loads((folder / "config.json").read_text()),
        "drawn": {key: value.shape for key, value in drawn.items()},
        "fixed": {key: stored[key].tolist() for key in fixed},
    }
    return DFineForObjectDetection.from_pretrained(folder), description


def pixels(count):
    return torch.from_numpy(seeded.images(count)).permute(0, 3, 1, 2).contiguous()


def denoising(checkout):
    """Returns the authors' function, with seeded noise, in the form that transformers calls."""

    def call(targets, num_classes, num_queries, class_embed, num_denoising_queries, **settings):
        most = max(len(target["labels"]) for target in targets)
        slots = 2 * most * (num_denoising_queries // most)
        noise = torch.from_numpy(seeded.noise(slots)).transpose(0, 1)
        whole = [(noise[..., 1] * num_classes).int(), (noise[..., 2:6] >= 0.5).float()]
        with (
            mock.patch("torch.rand_like", side_effect=[noise[..., 0], noise[..., 6:]]),
            mock.patch("torch.randint_like", side_effect=whole),
        ):
            *queries, mask, meta = authors(
                checkout, "denoising"
            ).get_contrastive_denoising_training_group(
                targets, num_classes, num_queries, class_embed, num_denoising_queries, **settings
            )
        return *queries, torch.zeros(mask.shape).masked_fill(mask, -torch.inf), meta

    return call


def as_authors(outputs, decoder):
    """Lays the outputs of transformers out as the authors' loss takes them."""
    logits, boxes = outputs.intermediate_logits, outputs.intermediate_reference_points
    corners, starts = outputs.intermediate_predicted_corners, outputs.initial_reference_points

    def sets(rows):
        plain = [
            {"pred_logits": logits[:, n, rows], "pred_boxes": boxes[:, n, rows]}
            for n in range(logits.shape[1])
        ]
        teacher = {"teacher_corners": corners[:, -1, rows], "teacher_logits": logits[:, -1, rows]}
        return plain[0], [
            one | teacher | {"pred_corners": corners[:, n, rows], "ref_points": starts[:, n, rows]}
            for n, one in enumerate(plain[1:])
        ]

    slots = outputs.denoising_meta_values["dn_num_split"][0]
    (noisy_first, noisy), (first, layers) = sets(slice(slots)), sets(slice(slots, None))
    proposals = {"pred_logits": outputs.enc_topk_logits, "pred_boxes": outputs.enc_topk_bboxes}
    return {name: value for name, value in layers[-1].items() if "teacher" not in name} | {
        "up": decoder.up,
        "reg_scale": decoder.reg_scale,
        "aux_outputs": layers[:-1],
        "pre_outputs": first,
        "enc_aux_outputs": [proposals],
        "enc_meta": {"class_agnostic": False},
        "dn_outputs": noisy,
        "dn_pre_outputs": noisy_first,
        "dn_meta": outputs.denoising_meta_values,
    }


def losses_of(model, checkout):
    """Returns each term, summed over the layers."""
    targets = [
        {"labels": torch.tensor(labels).long(), "boxes": torch.tensor(boxes).reshape(-1, 4)}
        for labels, boxes in seeded.OBJECTS
    ]
    name = "get_contrastive_denoising_training_group"
    with mock.patch.object(modeling_d_fine, name, denoising(checkout)):
        outputs = model.model(pixels(len(targets)), labels=targets)
    costs = {"cost_class": 2, "cost_bbox": 5, "cost_giou": 2}
    criterion = authors(checkout, "dfine_criterion").DFINECriterion(
        authors(checkout, "matcher").HungarianMatcher(costs, use_focal_loss=True),
        WEIGHTS,
        ["vfl", "boxes", "local"],
        alpha=0.75,
        num_classes=len(seeded.CLASSES),
        reg_max=model.config.max_num_bins,
    )
    losses = criterion(as_authors(outputs, model.model.decoder), targets)
    terms = Counter()
    for name, loss in losses.items():
        terms[name.split("_")[1] + ("_dn" if "_dn" in name else "")] += loss
    return terms


def training_step(model, checkout, folder):
    """Returns the terms, and a summary of each gradient by stored key.

    Gradients are taken on batch norm's moving statistics. A batch's own are rounded differently
    by each library, which tips enough ReLUs to move some gradients by several percent.
    """
    live = losses_of(copy.deepcopy(model).train(), checkout)
    for module in model.train().modules():
        module.training = not isinstance(module, torch.nn.BatchNorm2d)
    terms = losses_of(model, checkout)
    sum(terms.values()).backward()
    # Saved in place of the weights, the gradients get the same keys.
    for values in model.state_dict(keep_vars=True).values():
        values.data = torch.zeros_like(values) if values.grad is None else values.grad
    model.save_pretrained(folder)
    stored = load_file(folder / "model.safetensors")
    gradients = {key: seeded.summary(key, one) for key, one in stored.items() if one.any()}
    return {
        "live_terms": {name: term.item() for name, term in live.items()},
        "terms": {name: term.item() for name, term in terms.items()},
        "gradients": {key: list(map(float, summary)) for key, summary in gradients.items()},
    }


def main(checkout):
    numbers = {}
    for name, layout in seeded.LAYOUTS.items():
        with tempfile.TemporaryDirectory() as folder:
            model, description = seeded_model(layout, Path(folder))
            with torch.no_grad():
                outputs = model.eval()(pixels(1))
            numbers[name] = torch.cat([outputs.pred_boxes, outputs.logits], 2)[0].numpy()
            print(name, "varies over its queries by", numbers[name].std(0))
            if name in ("nano", "tiny"):
                description |= training_step(model, checkout, Path(folder, "gradients"))
                print(description["terms"])
            numbers[f"{name}.json"] = np.bytes_(json.dumps(description))
    np.savez_compressed(Path(__file__).with_name("numbers.npz"), **numbers)


if __name__ == "__main__":
    main(sys.argv[1])
