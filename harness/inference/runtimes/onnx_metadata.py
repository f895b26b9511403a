"""What our ONNX files say of themselves, in `metadata_props`: one JSON value for each key."""

import contextlib
import json
from pathlib import Path
from typing import Any

from google.protobuf import empty_pb2, json_format
from google.protobuf.message import DecodeError
from google.protobuf.unknown_fields import UnknownFieldSet

from harness.config import messages
from harness.evaluation.analysis.errors import Threshold
from harness.inference.manifest import (
    TILES,
    Description,
    KeypointNames,
    as_keypoint_names,
    as_threshold,
)
from harness.specs.resizers import build_resizer
from harness.specs.tiles import Tiling

_METADATA_PROPS, _KEY, _VALUE = 14, 1, 2  # the fields' numbers in onnx.proto


def properties(
    class_names: dict[int, str],
    keypoint_names: KeypointNames,
    threshold: Threshold | None,
    image_resizer: messages.ImageResizer,
    tiling: Tiling | None = None,
) -> dict[str, str]:
    """Returns the texts to store, by key. What is not known is left out."""
    values = {
        "class_names": class_names,
        "keypoint_names": keypoint_names,
        "threshold": threshold and threshold._asdict(),
        "image_resizer": json_format.MessageToDict(image_resizer, preserving_proto_field_name=True),
        TILES: tiling and vars(tiling),
    }
    return {key: json.dumps(value) for key, value in values.items() if value}


def describe(path: Path) -> Description:
    """Reads them without the onnx package. Another tool's file says nothing."""
    with contextlib.suppress(DecodeError, json_format.ParseError, ValueError, TypeError, KeyError):
        fields = _fields(path.read_bytes())
        entries = (dict(_fields(data)) for number, data in fields if number == _METADATA_PROPS)
        texts = {entry[_KEY].decode(): entry.get(_VALUE, b"") for entry in entries}
        names, keypoints, threshold = (
            dict(json.loads(texts.get(key, "{}")))
            for key in ("class_names", "keypoint_names", "threshold")
        )
        resizer = json_format.Parse(texts.get("image_resizer", "{}"), messages.ImageResizer())
        return Description(
            {int(number): str(name) for number, name in names.items()},
            as_keypoint_names(keypoints),
            as_threshold(threshold),
            build_resizer(resizer),
            Tiling.from_json(texts.get(TILES, "")),
        )
    return Description()


def _fields(message: bytes) -> list[tuple[int, bytes]]:
    fields: Any = UnknownFieldSet(empty_pb2.Empty.FromString(message))
    return [(each.field_number, each.data) for each in fields if isinstance(each.data, bytes)]
