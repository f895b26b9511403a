"""A detector as `transformers` saves it: config.json, its preprocessor's config, and safetensors.

This reads the two JSON files. No pickle is ever opened, and no code that a model brings is run.
"""

import functools
import json
import math
import operator
import os
import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from google.protobuf.json_format import ParseDict

from harness.config import messages
from harness.config.paths import is_safetensors, local_file, local_weights
from harness.config.schema import Message
from harness.findings.finding import HarnessError, stop
from harness.specs.backbones import PixelScale
from harness.storage.downloads import HUB_PATH, WEIGHTS_FILE, from_hub, optional_from_hub

HUB_NAMES = {"detr-resnet-50": "hf://facebook/detr-resnet-50"} | {
    f"dfine-{size}": f"hf://ustc-community/dfine-{size}-coco"
    for size in ("nano", "small", "medium", "large")
}
CONFIG_FILE, PREPROCESSOR_FILE = "config.json", "preprocessor_config.json"

_PICKLE = "pytorch_model.bin"
# Any model's config may have these. They are records, or are for text generation or for PyTorch.
_OF_EVERY_MODEL = (
    r"_.*|architectures|model_type|id2label|label2id|num_labels|transformers_version|(torch_)?dtype"
    r"|is_(encoder_)?decoder|add_cross_attention|cross_attention_hidden_size|return_dict\w*"
    r"|output_(attentions|hidden_states|scores)|torchscript|use_(bfloat16|cache)|tf_legacy_loss"
    r"|chunk_size_feed_forward|tie_\w+|gradient_checkpointing|\w+_token_id|(min|max)_length"
    r"|do_sample|early_stopping|num_(beam\w+|return_sequences)|\w+_penalty|temperature|top_[kp]"
    r"|typical_p|\w*no_repeat_ngram_size|bad_words_ids|remove_invalid_values|\w*suppress_tokens"
    r"|finetuning_task|tokenizer_class|prefix|task_specific_params|problem_type"
)
# COCO's table of 91 labels names these too, though no image has one.
_NOT_IN_COCO = frozenset({0, 12, 26, 29, 30, 45, 66, 68, 69, 71, 83})
_METHODS = {0: "NEAREST_NEIGHBOR", 2: "BILINEAR", 3: "BICUBIC"}  # by their numbers in Pillow
_PREPROCESSOR_DEFAULTS = {
    "do_resize": True,
    "resample": 2,
    "do_rescale": True,
    "rescale_factor": 1 / 255,
    "image_mean": [0.485, 0.456, 0.406],
    "image_std": [0.229, 0.224, 0.225],
    "do_pad": True,
    "pad_size": {},
    "max_size": 1333,
}


@dataclass(frozen=True)
class Published:
    source: str  # as `fine_tune_checkpoint` names it
    weights: str  # the local file
    config: dict[str, Any]
    preprocessor: dict[str, Any]  # empty if the model was saved without one

    @functools.cached_property
    def class_names(self) -> dict[int, str]:
        """Returns the names by our ids, which are 1 more. A name that repeats gets its number."""
        labels = self.config.get("id2label") or {"0": "LABEL_0", "1": "LABEL_1"}
        if not isinstance(labels, dict) or set(labels) != set(map(str, range(len(labels)))):
            raise self.refusal("its id2label does not number the classes from 0, without gaps")
        names: dict[str, int] = {}
        for number in range(len(labels)):
            name = str(labels[str(number)])
            names[f"{name} {number}" if name in names else name] = number + 1
        return {number: name for name, number in names.items()}

    @property
    def trained_classes(self) -> dict[int, str]:
        """Returns `class_names`, less those whose heads learned only never to fire."""
        names = self.class_names
        is_coco = (len(names), names.get(2), names.get(91)) == (91, "person", "toothbrush")
        return {n: name for n, name in names.items() if not (is_coco and n - 1 in _NOT_IN_COCO)}

    def settings(
        self, given: Any, defaults: Mapping[str, Any], fixed: Mapping[str, Any], ignored: str = ""
    ) -> dict[str, Any]:
        """Returns a block's fields, with defaults. It refuses any that would not be followed.

        `fixed` has the fields of which one value is built, and `ignored` names those of no effect.
        """
        if not isinstance(given, dict):
            raise self.refusal(f"it has {json.dumps(given)} in place of a block of settings")
        stated = {name: value for name, value in given.items() if value is not None}
        for name, value in stated.items():
            if name in fixed and value != fixed[name]:
                only = f"only {json.dumps(fixed[name])} is supported"
                raise self.refusal(f"its {name} is {json.dumps(value)}, and {only}")
            if name in defaults and not _is_like(value, defaults[name]):
                like = json.dumps(defaults[name])
                raise self.refusal(f"its {name} is {json.dumps(value)}, and must be like {like}")
            is_known = name in defaults or name in fixed or name in ignored.split()
            if not (is_known or re.fullmatch(_OF_EVERY_MODEL, name)):
                raise self.refusal(
                    f"it sets {name}, which this version does not know",
                    "fix: if that changes nothing, remove it from a copy of the model's folder",
                )
        return {name: stated.get(name, default) for name, default in defaults.items()}

    def pixel_scale(self, *, normalises: bool) -> PixelScale:
        """Returns how it scales pixels. `normalises` is its preprocessor's default."""
        given = self._preprocessing(do_normalize=normalises)
        factor = given["rescale_factor"] if given["do_rescale"] else 1
        means, stds = given["image_mean"], given["image_std"]
        if not (len(means) == len(stds) == 3 and factor > 0):
            raise self.refusal("it needs 3 values in image_mean and image_std, and a scale above 0")
        means, stds = (means, stds) if given["do_normalize"] else ([0] * 3, [1] * 3)
        a, b, c, x, y, z = (round(value / factor, 4) for value in (*means, *stds))
        return PixelScale((a, b, c), (x, y, z))

    def resizer(self, default_size: dict[str, int]) -> messages.ImageResizer:
        given = self._preprocessing()
        size = self.preprocessor.get("size") or default_size
        if isinstance(size, int):  # as early releases wrote it
            size = {"shortest_edge": size, "longest_edge": given["max_size"]}
        size, padded = map(_stated_sides, (size, given["pad_size"] if given["do_pad"] else {}))
        if "max_height" in size and size["max_height"] == size.get("max_width"):
            size = dict.fromkeys(("shortest_edge", "longest_edge"), size["max_height"])
        method = _METHODS.get(given["resample"]) if given["do_resize"] else None
        square = dict.fromkeys(("height", "width"), size.get("longest_edge"))
        if not (given["do_resize"] or padded):
            return ParseDict({"identity_resizer": {}}, messages.ImageResizer())
        if method and size.keys() == {"height", "width"} and padded in ({}, size):
            return ParseDict(
                {"fixed_shape_resizer": size | {"resize_method": method}}, messages.ImageResizer()
            )
        if method and size.keys() == {"shortest_edge", "longest_edge"} and padded in ({}, square):
            kept = {"min_dimension": min(size.values()), "max_dimension": size["longest_edge"]}
            others = {"resize_method": method, "pad_to_max_dimension": bool(padded)}
            return ParseDict({"keep_aspect_ratio_resizer": kept | others}, messages.ImageResizer())
        raise self.refusal(
            f"no image_resizer does what its {PREPROCESSOR_FILE} asks",
            "fix: in a copy of the model's folder, give size a height and a width, or a "
            "shortest_edge and a longest_edge, with resample 2 and no pad_size",
        )

    def refusal(self, message: str, *details: str) -> HarnessError:
        details = details or (
            "fix: use a model as docs/reference/detr.md or d-fine.md describes it",
        )
        return stop("model-not-supported", message, *details, file=self.source)

    def _preprocessing(self, **defaults: Any) -> dict[str, Any]:
        return self.settings(
            self.preprocessor,
            _PREPROCESSOR_DEFAULTS | defaults,
            {"do_center_crop": False, "data_format": "channels_first"},
            "size do_normalize image_processor_type feature_extractor_type processor_class format"
            " do_convert_annotations do_convert_rgb default_to_square return_segmentation_masks",
        )


def values_at(block: Message, paths: Mapping[str, str]) -> dict[str, Any]:
    """Returns a block's values under their names. `paths` maps each of those to our field."""
    return {name: operator.attrgetter(path)(block) for name, path in paths.items()}


def set_changed(block: Message, paths: Mapping[str, str], given: Mapping[str, Any]) -> None:
    """Sets those of the block's fields whose given value is another."""
    for name, value in values_at(block, paths).items():
        if not math.isclose(given[name], value, rel_tol=1e-6):  # Ours are float32.
            outer, _, field = paths[name].rpartition(".")
            setattr(getattr(block, outer) if outer else block, field, given[name])


def published_source(given: str) -> str | None:
    """Returns what `fine_tune_checkpoint` calls this name, address, folder or file, or None."""
    if any(os.path.isfile(os.path.join(given, name)) for name in (WEIGHTS_FILE, _PICKLE)):
        return os.path.join(given, WEIGHTS_FILE)
    if given in HUB_NAMES and not os.path.lexists(given):
        return HUB_NAMES[given]
    return given if is_safetensors(given) else None


def open_published(source: str) -> Published:
    """Reads a model's settings, after any download."""
    if HUB_PATH.fullmatch(source):
        weights, config = from_hub(source), optional_from_hub(source, CONFIG_FILE)
        preprocessor = optional_from_hub(source, PREPROCESSOR_FILE)
    else:
        weights, folder = local_weights(source), os.path.dirname(source)
        beside = (local_file(os.path.join(folder, n)) for n in (CONFIG_FILE, PREPROCESSOR_FILE))
        config, preprocessor = (path if os.path.isfile(path) else None for path in beside)
        if not os.path.isfile(weights):
            raise _no_weights(source, is_pickled=os.path.isfile(os.path.join(folder, _PICKLE)))
    if not config:
        raise stop(
            "checkpoint-mismatch",
            f"these weights come without the {CONFIG_FILE} of a detector that transformers saved",
            f"fix: put its {CONFIG_FILE} and {PREPROCESSOR_FILE} beside them",
            file=source,
        )
    return Published(source, weights, _read(config), _read(preprocessor) if preprocessor else {})


def _no_weights(source: str, *, is_pickled: bool) -> HarnessError:
    if not is_pickled:
        return stop("path-not-found", "there is no such file", "fix: check the path", file=source)
    return stop(
        "checkpoint-unreadable",
        f"its weights are in {_PICKLE}, a pickle, which can run code and so is never opened",
        f"fix: save the model again with a current transformers, which writes {WEIGHTS_FILE}",
        file=os.path.dirname(source),
    )


def _read(path: str) -> dict[str, Any]:
    try:
        if not isinstance(settings := json.loads(Path(path).read_bytes()), dict):
            raise ValueError("it holds no settings")
    except (ValueError, RecursionError) as error:
        message = f"this file is incomplete or damaged: {error}"
        raise stop("checkpoint-unreadable", message, "fix: copy it again", file=path) from None
    return settings


def _is_like(value: Any, example: Any) -> bool:
    if isinstance(example, list) and isinstance(value, list):
        return all(_is_like(each, one) for each in value for one in example[:1])
    if type(value) is int and abs(value) >= 2**31:
        return False
    return type(value) is type(example) or (type(example) is float and type(value) is int)


def _stated_sides(size: Any) -> dict[str, int]:
    sides = size.items() if isinstance(size, dict) else ()
    return {name: side for name, side in sides if _is_like(side, 1)}
