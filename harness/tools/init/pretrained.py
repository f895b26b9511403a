"""The weights that `--pretrained` knows by name, and the recipe for starting from ImageNet's."""

import difflib
import os
import re
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from harness.findings.finding import WrongCall, stop
from harness.rules.anchor_fit import Multiscale, PlacedBoxes
from harness.specs.backbones import EXTRACTORS
from harness.specs.published import HUB_NAMES, published_source
from harness.storage.downloads import ZOO_NAMES
from harness.storage.files import is_archive, is_url
from harness.text import table
from harness.tools.init import first_config
from harness.tools.init.first_config import FEWEST_LEVELS, Choices, Draft, Task

_SIDES = (384, 448, 512, 640)
_MULTIPLE = 32
_SMALL_BOX = 20  # pixels
_RATE = 0.001  # at a batch of 4
_LARGEST_ZOOM = 1.3  # of the template's crop


class Pretrained(NamedTuple):
    name: str
    source: str
    megabytes: int  # to download
    # As docs/reference/accuracy.md measures them. None where that has not been done.
    images_per_second: float | None = None
    chess_map: float | None = None
    bccd_map: float | None = None


# Whole detectors, trained on COCO. Given no name, init chooses between the first of each table.
DETECTORS = (
    Pretrained("detr-resnet-50", HUB_NAMES["detr-resnet-50"], 167),
    *(
        Pretrained(f"dfine-{size}", HUB_NAMES[f"dfine-{size}"], megabytes)
        for size, megabytes in {"nano": 15, "small": 41, "medium": 79, "large": 125}.items()
    ),
)
PRETRAINED = (
    Pretrained("resnet18", "hf://timm/resnet18.a1_in1k", 47, 4.5, chess_map=0.767, bccd_map=0.579),
    Pretrained("resnet34", "hf://timm/resnet34.a1_in1k", 87),
    Pretrained("resnet50", "hf://timm/resnet50.a1_in1k", 102),
)


def source_of(name: str) -> str:
    """Returns what `fine_tune_checkpoint` calls the weights of this name, address or file."""
    sources = {model.name: model.source for model in PRETRAINED}
    sources |= {each: f"zoo://{each}" for each in ZOO_NAMES}
    sources |= HUB_NAMES
    if name in sources:
        return sources[name]
    if is_url(name):
        return name
    if found := published_source(os.path.expanduser(name)):
        return found
    if is_archive(name):
        return os.path.expanduser(name)
    near = difflib.get_close_matches(name, sources, 1)
    hint = f"did you mean {near[0]}?" if near else "--list_models lists the names"
    if os.path.exists(name):
        hint = "records go before --pretrained, and a checkpoint after --checkpoint"
    raise WrongCall(f"--pretrained has no model {name!r}; {hint}")


def timm_extractor(path: str, shown_as: str) -> str | None:
    """Returns the `feature_extractor.type` for a safetensors file, or None if it is a detector."""
    from safetensors import SafetensorError, safe_open

    try:
        with safe_open(path, "numpy") as file:
            shapes = {key: file.get_slice(key).get_shape() for key in list(file.keys())}
    except SafetensorError as error:
        message = f"this safetensors file is incomplete or damaged: {error}"
        raise stop(
            "checkpoint-unreadable", message, "fix: download it again", file=shown_as
        ) from None
    if any(key.startswith("model.") for key in shapes):  # as transformers names a detector's body
        return None
    # A ResNet is named for its convolutions, shortcuts apart, plus its classifier.
    depth = 1 + sum(bool(re.fullmatch(r"(layer\d\.\d+\.)?conv\d\.weight", key)) for key in shapes)
    is_plain = shapes.get("layer1.0.conv2.weight") == [64, 64, 3, 3]  # no ResNeXt, nor a wide one
    if not (is_plain and (name := f"ssd_resnet{depth}_v1_fpn_keras") in EXTRACTORS):
        message = "these are not the weights of a plain ResNet, as timm names them"
        remedy = "fix: use ResNet-18, 34, 50, 101 or 152; --list_models lists some"
        raise stop("checkpoint-mismatch", message, remedy, file=shown_as)
    return name


def listing() -> Iterator[str]:
    def figure(value: float | None, digits: int) -> str:
        return "not measured" if value is None else f"{value:.{digits}f}"

    rows = [["name", "download", "images/s", "mAP, chess", "mAP, BCCD"]]
    for model in (*PRETRAINED, *DETECTORS):
        scores = figure(model.chess_map, 2), figure(model.bccd_map, 2)
        speed = figure(model.images_per_second, 1)
        rows.append([model.name, f"{model.megabytes} MB", speed, *scores])
    yield from table(rows)
    yield ""
    yield "The resnet rows are ImageNet weights from timm, under a RetinaNet. The others are whole"
    yield "detectors, trained on COCO. The speed is training's on two CPU cores, and mAP is after"
    yield f"20 epochs. With no name, init chooses {PRETRAINED[0].name} or {DETECTORS[0].name}."
    yield ""
    yield "Detectors from the OD API's model zoo, not measured. zoo://NAME takes any other too."
    yield from (f"  {name}" for name in ZOO_NAMES)


def imagenet_draft(task: Task, model: str) -> Draft:
    choices = _choose(task)
    # In a short run, freezing a second stage is faster, and scores about the same.
    frozen_levels = "123" if choices.steps < first_config.ENOUGH_STEPS else "12"
    values = choices._asdict() | task.facts | {"model": model, "frozen_levels": frozen_levels}
    return Draft(first_config.fill_template("imagenet", values), model, choices)


def _choose(task: Task) -> Choices:
    size, placed = first_config.choose_size(task, _SIDES, _MULTIPLE, _SMALL_BOX)
    usual = _anchors(placed, first_config.useful_levels(size))
    size, anchors, matched = first_config.fit_each_class(
        task.data, size, usual, task.growth(_MULTIPLE), first_config.OTHER_LEVELS
    )
    return first_config.adam_choices(task, size, _RATE)._replace(anchors=anchors, matched=matched)


def _anchors(placed: PlacedBoxes, levels: range) -> Multiscale:
    """Returns anchors that span the boxes' sizes. A level with no box learns only background."""
    smallest, largest = np.quantile(placed.sides, [0.02, 0.995])
    scale = min(max(round(2 * smallest / 2**levels.start) / 2, 1.5), 4.0)
    needed = sum(scale * 2**level <= _LARGEST_ZOOM * largest for level in levels)
    return first_config.choose_anchors(placed, levels[: max(FEWEST_LEVELS, needed)], [scale])
