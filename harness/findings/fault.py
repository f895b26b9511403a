"""What can be wrong with one record, how serious it is, and what to do about it."""

import re
from collections.abc import Iterable
from typing import NamedTuple

from harness.findings.finding import Severity

_COPY_AGAIN = "copy or write the file again"
_REPLACE_IMAGE = "replace or remove that image, and write the records again"
_FIX_LABELS = "correct that image's annotations, and write the records again"
_ONE_MASK_EACH = "write one mask per box in image/object/mask, as harness pack --masks does"
_ALL_KEYPOINTS = "write num_keypoints values per box, with visibility 0 for those that are missing"

# A record with an error is skipped. With a warning or a note, it trains.
_KINDS: dict[str, tuple[Severity, str]] = {
    "record-corrupt": ("error", _COPY_AGAIN),
    "record-truncated": ("error", f"{_COPY_AGAIN}; its writer must be closed to finish it"),
    "record-not-example": ("error", "write each record as a serialised tf.train.Example"),
    "record-unusable": ("error", "check that image and its annotations, or remove it"),
    "feature-wrong-type": ("error", "correct the feature in the script that writes the records"),
    "image-missing": ("error", "store the image file's bytes in image/encoded"),
    "image-undecodable": ("error", _REPLACE_IMAGE),
    "image-damaged": ("warning", _REPLACE_IMAGE),
    "image-too-large": ("error", "scale that image down, and write the records again"),
    "image-converted": ("note", "nothing is needed; the OD API might have stopped on it"),
    "image-exif-rotation": (
        "warning",
        "look at its boxes with harness show; if they are off, see harness repair's --drawn_as",
    ),
    "image-exif-ambiguous": (
        "error",
        "tell harness repair which picture was labelled: --drawn_as turned, or --drawn_as stored",
    ),
    "image-blank": ("warning", _REPLACE_IMAGE),
    "image-duplicate": ("warning", "keep one copy, with all of its boxes"),
    "image-in-train-and-eval": ("warning", "remove it from one side; scores cannot rely on it"),
    "image-size-mismatch": (
        "warning",
        "look at its boxes with harness show, then give harness repair --drawn_size declared if "
        "they fit the objects, or --drawn_size real if not",
    ),
    "box-lists-ragged": ("error", "write one value per box in every image/object/ list"),
    "box-not-finite": ("error", "look for a division by a width or height of 0"),
    "box-not-normalized": ("error", "divide x by the image's width and y by its height"),
    "box-inverted": ("error", "swap the two values, or write x + width rather than width"),
    "box-empty": ("warning", _FIX_LABELS),
    "box-out-of-range": (
        "warning",
        "clip the box to the image, or check the size that x and y were divided by",
    ),
    "too-many-boxes": ("warning", "raise max_number_of_boxes in train_input_reader"),
    "difficult-flags-unused": ("note", "for Pascal VOC scores, write one integer per box"),
    "mask-missing": ("error", _ONE_MASK_EACH),
    "mask-surplus": ("error", _ONE_MASK_EACH),
    "mask-type-mismatch": ("error", "write every record's masks as the reader's mask_type says"),
    "mask-undecodable": ("error", "write each mask again, as a PNG with one channel"),
    "mask-wrong-size": ("error", "draw each mask on a canvas the size of the whole stored image"),
    "mask-transposed": ("error", "write masks row by row, as height x width"),
    "mask-empty": ("error", "draw that outline again, or remove the object"),
    "mask-too-thin": ("warning", "draw that outline wider, or remove the object"),
    "mask-wrong-channel": ("error", "harness repair moves the pixels into one grey channel"),
    "mask-outside-box": ("error", "write the masks in the boxes' order, or correct that outline"),
    "keypoint-missing": ("error", _ALL_KEYPOINTS),
    "keypoint-count-mismatch": ("error", _ALL_KEYPOINTS),
    "keypoint-lists-ragged": ("error", _ALL_KEYPOINTS),
    "keypoint-not-normalized": ("error", "divide x by the image's width and y by its height"),
    "keypoint-transposed": ("error", "write x to image/object/keypoint/x, and y to y"),
    "keypoint-placeholder": ("warning", "write visibility 0 for a keypoint that is unlabelled"),
    "keypoint-outside-box": ("warning", "write the keypoints box by box, in the boxes' order"),
    "keypoint-out-of-range": (
        "warning",
        "write visibility 0 for it, or check the size that x and y were divided by",
    ),
    "keypoint-visibility-unused": ("warning", "write a 0, 1 or 2 for each keypoint of each box"),
    "label-missing": ("error", "write image/object/class/text, and set label_map_path"),
    "label-out-of-range": ("error", "number the classes from 1 to num_classes"),
    "label-unknown-text": ("error", "correct the text, or add the class to the label map"),
    "label-id-mismatch": ("warning", "check that the records were made with this label map"),
    "record-changed": ("error", "find what writes to the file; resume to use the record as it is"),
    "input-blank": (
        "warning",
        "check the image, and that stage's settings; harness replay draws it",
    ),
    "loss-not-finite": ("error", "check its box weights and sizes with harness show"),
    "step-failed": ("error", "check its image and boxes with harness show"),
}

_SIGNATURES = {
    rb"version https://git-lfs": "a Git LFS pointer",
    rb"(?i)(\xef\xbb\xbf)?\s*<(!doctype html|html|head|body)": "an HTML page",
    rb"(\xef\xbb\xbf)?\s*<(\?xml|svg|annotation)": "an XML document",
    rb"\xff\xd8\xff": "a JPEG image",
    rb"\x89PNG": "a PNG image",
    rb"II[*+]\0|MM\0[*+]": "a TIFF image",
    rb"(?s)....ftypavi[fs]": "an AVIF image",
    rb"(?s)....ftyp(hei[cx]|mif1)": "a HEIC image",
    rb"\0\0\0\x0cjP  ": "a JPEG 2000 image",
    rb"\xff\x4f\xff\x51": "a JPEG 2000 image",
    rb"P[1-6f]\s+(#|\d+\s+\d)": "a PGM, PPM or PBM image",
    rb"PK\x03\x04": "a zip archive",
    rb"%PDF": "a PDF document",
    rb"\0\x05\x16\x07": "a macOS '._' metadata file",
    rb"/9j/|iVBORw0KGgo|data:image/": "an image in base64 text",
    rb"[\t\n\r -~]+\Z": "plain text",
}


class Fault(NamedTuple):
    code: str
    message: str

    @property
    def severity(self) -> Severity:
        return _KINDS[self.code][0]

    @property
    def remedy(self) -> str:
        return _KINDS[self.code][1]


def errors_among(faults: Iterable[Fault]) -> list[Fault]:
    return [fault for fault in faults if fault.severity == "error"]


def identify(data: bytes) -> str | None:
    start = data[:256]
    return next((name for pattern, name in _SIGNATURES.items() if re.match(pattern, start)), None)
