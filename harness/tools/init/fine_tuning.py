"""A config that fits a checkpoint. Its model comes from the config beside it, or from its keys."""

import contextlib
import functools
import math
import re
import textwrap
from pathlib import Path

import numpy as np
from google.protobuf import text_format

from harness.config import messages
from harness.config.document import parse
from harness.config.schema import Message, active, chosen, enum_name
from harness.config.source import Source
from harness.findings.finding import HarnessError, errors_in, stop
from harness.findings.reporter import Reporter
from harness.planning.shortcuts import InputSize, with_input_size
from harness.records.dataset import Dataset
from harness.records.masks import MaskKind
from harness.runs.checkpoints import is_best_folder
from harness.runs.folder import RunFolder
from harness.runs.provenance import read_provenance
from harness.specs.architectures import architecture_of
from harness.specs.backbones import EXTRACTORS, Extractor, RecognizedModel, extractor_of
from harness.specs.resizers import Size, build_resizer, round_up
from harness.text import short_path
from harness.tools.init import first_config
from harness.tools.init.anchor_search import anchors_of, fits_classes, misses_classes, refit
from harness.tools.init.detectors import RECIPES
from harness.tools.init.first_config import DEFAULT_MODEL, Choices, Draft, Task

_SIDES = {"extra_maps": (320,), "fpn": (384, 512, 640)}
_OTHER_SIDES = (512, 640)
_SMALL_BOX = 16  # pixels
_BATCH_PIXELS = 16 * 384**2
_RATE, _RATE_BATCH = 0.0005, 16
_LOWEST_SCORE = 0.001
_STEADY_DECAY = 0.9
_STARTS_AGAIN = "a fresh predictor has other anchors, and every class's score starts again from 0"

# What the keys of the default model's checkpoints show.
_DEFAULT_FIELDS = {
    "use_depthwise": True,
    "fpn.min_level": 3,
    "fpn.max_level": 7,
    "fpn.additional_layer_depth": 128,
    "conv_hyperparams.batch_norm.scale": True,
}
_MASK_FIELDS = r"number_of_stages|(?!mask_rcnn_box_predictor).*mask.*"
_KEYPOINT_FIELDS = r"keypoint_estimation_task|keypoint_label_map_path"


def draft(task: Task, prefix: Path, network: RecognizedModel | None, reporter: Reporter) -> Draft:
    """Drafts a config for a checkpoint. `network` is what its keys show, if they are known."""
    own = read_provenance(prefix)
    trained = own.config if own else _config_beside(prefix, network, reporter)
    model = trained.model if trained else None
    if not own and _suits_the_default(network, model):
        return first_config.draft(task, DEFAULT_MODEL, fine_tuning=True)
    if model is not None:
        origin = (
            "that the checkpoint was trained as" if own else "in the config beside the checkpoint"
        )
        reporter.info(f"The model is the one {origin}, with your classes.")
        if recipe := RECIPES.get(str(chosen(model))):
            canvas = build_resizer(active(model).image_resizer).canvas  # as it has learned to see
            task = task._replace(size=task.size or (InputSize(*canvas) if canvas else None))
            return recipe(task, model, task.facts["checkpoint"])
    else:
        if not network:
            message = "its keys match no supported backbone, and it has no usable config"
            remedy = "fix: put the pipeline.config that it was trained with in its folder"
            raise stop("checkpoint-mismatch", message, remedy, file=str(prefix))
        reporter.info(
            f"The checkpoint's keys fit {network.type}. Keys do not show activations or padding, "
            "so those are the model zoo's."
        )
        model = _model_from_keys(network, task)

    mask_type = _mask_type(task.data) if architecture_of(model).predicts_masks else None
    _drop_other_tasks(model, keep_masks=bool(mask_type), reporter=reporter)
    if task.size:
        model = with_input_size(model, task.size)
    stored = model
    # A predictor that is trained already is worth more than anchors that fit a little better.
    known = task.classes.ids_in(own.classes) if own and own.classes and task.classes else {}
    keeps_classes = fits_classes(architecture_of(model), task.data, known)
    if not keeps_classes and (not trained or misses_classes(architecture_of(model), task.data)):
        model = refit(model, task.data, task.growth(_side_multiple(model)))
    keeps_anchors = anchors_of(model) == anchors_of(stored)
    if trained and model is not stored:
        change = "the input is larger" if keeps_anchors else _STARTS_AGAIN
        reporter.info(f"The checkpoint's anchors miss most boxes of a class, so {change}.")
    choices = _choose(model, task)
    _adapt(model, task.facts["num_classes"], choices)
    for norm in _blocks(model, "BatchNorm") if keeps_classes else ():
        # Its statistics are right already, and the first few batches must not outweigh them.
        norm.decay = max(choices.batch_norm_decay, _STEADY_DECAY)
    values = choices._asdict() | task.facts
    values |= {
        "model_block": textwrap.indent(text_format.MessageToString(model), "  "),
        "checkpoint_type": "classification" if network and not network.has_neck else "detection",
        "loads_predictor": trained is not None and keeps_anchors,
        "model_garden_backbone": trained.harness.model_garden_backbone if trained else "",
        "mask_type": mask_type,
        "eval_batch_size": min(8, choices.batch_size),
    }
    text = first_config.fill_template("fine_tuning", values)
    return Draft(text, active(model).feature_extractor.type, choices, keeps_classes)


def _config_beside(
    prefix: Path, network: RecognizedModel | None, reporter: Reporter
) -> messages.Pipeline | None:
    """Returns the config that the checkpoint was trained with, unless its keys say otherwise."""
    folders = [prefix.parent]
    if prefix.parent.name == "checkpoint" or is_best_folder(prefix.parent):
        folders.append(prefix.parent.parent)
    path = next(filter(Path.is_file, map(_config_in, folders)), None)
    if not path or (network and not network.has_neck):
        return None
    name = short_path(str(path))
    try:
        document = parse(Source.read(path))
    except HarnessError as error:
        reporter.info(f"{name} is not used, as it cannot be read: {error.findings[0].message}")
        return None
    model, block = document.message.model, document.root / "model"
    line_of = document.source.line_number
    lines = {n for node in block.nodes for n in range(line_of(node.start), line_of(node.end) + 1)}
    # A fault with a fix, such as a field that has been removed since, leaves the meaning clear.
    faults = [f for f in errors_in(document.findings) if f.line in lines and not f.fix]
    if faults or not block.choice():
        reason = faults[0].message if faults else "it has no model"
        reporter.info(f"{name} is not used: {reason}")
        return None
    extractor = extractor_of(model)
    if network and extractor and _shape(extractor) != _shape(EXTRACTORS[network.type]):
        reporter.info(f"{name} is not used, as it describes a network other than the checkpoint's.")
        return None
    if not extractor:
        if network:
            reporter.info(f"{name} is not used, as this version cannot train its model.")
            return None
        message = "the config beside this checkpoint has a model that this version cannot train"
        raise stop(
            "model-not-supported", message, f"fix: harness lint {name} says why", file=str(prefix)
        )
    # The zoo's ssd_mobilenet_v2_coco has depthwise extra maps, and a config that says it has not.
    features, stored = active(model).feature_extractor, network.fields if network else {}
    if (
        extractor.neck == "extra_maps"
        and stored.get("use_depthwise")
        and not features.use_depthwise
    ):
        features.use_depthwise = True
        reporter.info("use_depthwise is set, as the checkpoint's extra maps are depthwise.")
    return document.message


def _config_in(folder: Path) -> Path:
    with contextlib.suppress(HarnessError):  # Another tool's run.json names no config.
        return RunFolder(folder).config_path
    return folder / "pipeline.config"


def _shape(extractor: Extractor) -> tuple[object, ...]:
    backbone = extractor.backbone
    return extractor.architecture, extractor.neck, backbone.family, backbone.size, backbone.variant


def _suits_the_default(
    network: RecognizedModel | None, model: messages.DetectionModel | None
) -> bool:
    if not network or network.type != DEFAULT_MODEL or network.is_grayscale:
        return False
    style = active(model).feature_extractor.conv_hyperparams if model else None
    if style is not None and enum_name(style, "activation") != "RELU_6":
        return False
    return network.fields.items() <= _DEFAULT_FIELDS.items()


def _model_from_keys(network: RecognizedModel, task: Task) -> messages.DetectionModel:
    extractor = EXTRACTORS[network.type]
    values = {"type": network.type, "extractor": extractor, "has_neck": network.has_neck}
    text = first_config.fill_template(f"models/{extractor.architecture}", values)
    model = parse(Source.of(text)).message.model
    block = active(model)
    for path, value in network.fields.items():
        *outer, name = path.split(".")
        owner = functools.reduce(getattr, outer, block.feature_extractor)
        if hasattr(owner, name) and getattr(owner, name) != value:
            setattr(owner, name, value)

    spec, sides = architecture_of(model), _SIDES.get(extractor.neck, _OTHER_SIDES)
    multiple = _side_multiple(model)
    (height, width), placed = first_config.choose_size(task, sides, multiple, _SMALL_BOX)
    resizer = block.image_resizer.fixed_shape_resizer
    resizer.height, resizer.width = (round_up(n, multiple) for n in (height, width))
    if network.is_grayscale:
        resizer.convert_to_grayscale = True
    for anchors in _blocks(model, "MultiscaleAnchorGenerator"):
        first_config.choose_anchors(placed, spec.levels).write_to(anchors)
    for anchors in _blocks(model, "SsdAnchorGenerator"):
        anchors.num_layers = len(spec.levels)
        small = float(np.quantile(placed.sides, 0.25)) / min(height, width)
        anchors.min_scale = round(min(max(small, 0.05), 0.2), 2)
    return model


def _side_multiple(model: messages.DetectionModel) -> int:
    spec = architecture_of(model)
    return max(32, spec.canvas_stride, spec.extractor.backbone.inner_stride or 1)


def _blocks(message: Message, kind: str | None = None) -> list[Message]:
    """Returns this block and every block within it, or those of one kind."""
    inner = [value for _, value in message.ListFields() if hasattr(value, "ListFields")]
    found = [message] if kind in (None, message.DESCRIPTOR.name) else []
    return found + [block for each in inner for block in _blocks(each, kind)]


def _mask_type(data: Dataset) -> str | None:
    kinds = np.concatenate([file.index.mask_kinds for file in data.files])
    return MaskKind(kinds.max()).name if kinds.any() else None


def _drop_other_tasks(
    model: messages.DetectionModel, *, keep_masks: bool, reporter: Reporter
) -> None:
    spec, names = architecture_of(model), set[str]()
    if spec.predicts_masks and not keep_masks:
        names.add(_MASK_FIELDS)
        reporter.info("Its mask head is left out, as the records hold no masks.")
    if spec.predicts_keypoints:
        names.add(_KEYPOINT_FIELDS)
        reporter.info("Its keypoint heads are left out, as they are for its own classes.")
    for block in _blocks(model):
        for field, _ in block.ListFields():
            if any(re.fullmatch(name, field.name) for name in names):
                block.ClearField(field.name)


def _choose(model: messages.DetectionModel, task: Task) -> Choices:
    data, replicas, epochs = task.data, task.replicas, task.epochs
    resizer = build_resizer(active(model).image_resizer)
    stored: Size = max(data.sizes, key=lambda size: data.sizes[size])
    size = resizer.padded(stored)
    batch_size = 2 ** int(math.log2(min(max(_BATCH_PIXELS / math.prod(size), 2), _RATE_BATCH)))
    batch_size = first_config.fit_batch(batch_size, task)
    if not (task.batch_size or resizer.canvas or architecture_of(model).trains_batch_norm):
        batch_size = replicas  # Images of free sizes cannot share a batch.
    usual = first_config.FINE_TUNING_EPOCHS
    steps, epochs = first_config.choose_schedule(data, batch_size, epochs, usual)
    return Choices(
        *size,
        first_config.median_aspect(data),
        anchors=None,
        matched=None,
        max_boxes=first_config.box_limit(data),
        max_detections=first_config.detections_to_keep(data),
        batch_size=batch_size,
        steps=steps,
        epochs=epochs,
        warmup_steps=min(steps // 20, 1000),
        learning_rate=_RATE * math.sqrt(batch_size / _RATE_BATCH),
        batch_norm_decay=first_config.settling_decay(steps),
    )


def _adapt(model: messages.DetectionModel, num_classes: int, choices: Choices) -> None:
    """Adapts the model to the data, without changing what a stored weight means."""
    active(model).num_classes = num_classes
    for norm in _blocks(model, "BatchNorm"):
        norm.decay = min(norm.decay, choices.batch_norm_decay)
    for nms in _blocks(model, "BatchNonMaxSuppression"):
        nms.score_threshold = _LOWEST_SCORE  # TensorFlow 1's archives say 0.3, which lowers mAP.
        nms.max_detections_per_class = max(nms.max_detections_per_class, choices.max_detections)
        nms.max_total_detections = max(nms.max_total_detections, choices.max_detections)
    for centres in _blocks(model, "ObjectCenterParams"):
        centres.max_box_predictions = max(centres.max_box_predictions, choices.max_detections)
