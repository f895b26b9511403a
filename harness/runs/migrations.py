"""What is needed only to open runs that earlier releases stored."""

import re
from collections.abc import Sequence

import numpy as np

from harness.config.checkpoint_kinds import PROGRESS_KEY
from harness.records.dataset import Dataset
from harness.records.fingerprints import digest_of, unordered_digest
from harness.records.index import NO_TEXT, join_indexes
from harness.records.overlap import EvalDataset

_BACKBONE_LEVEL = re.compile(r"node_\d+/1_(?:dn|up)_lvl_([2-5])/")
_CONVOLVED_LEVEL = re.compile(r"/input_0_up_lvl_(\d+)/1x1_pre_sample/")


def lacks_input_convolutions(keys: Sequence[str]) -> bool:
    """Whether this is a checkpoint of ours in which a backbone map joins the BiFPN as it is.

    Earlier releases built that where a map was as wide as `num_filters`.
    """
    used, convolved = (
        {match[1] for key in keys if (match := pattern.search(key))}
        for pattern in (_BACKBONE_LEVEL, _CONVOLVED_LEVEL)
    )
    return PROGRESS_KEY in keys and bool(used - convolved)


def has_content(dataset: Dataset, fingerprint: str) -> bool:
    """Tells whether a stored `fingerprint`, of any format, is of these records.

    Those of formats 1 and 2 cover neither masks nor keypoints, and leave no evaluation image out.
    """
    if fingerprint == dataset.fingerprint:
        return True
    return not (isinstance(dataset, EvalDataset) and dataset.left_out) and (
        fingerprint == unordered_digest(dataset.box_contents())
        or has_order(dataset, fingerprint)
        or fingerprint == _format_1_unsharded(dataset, round_robin=True)
    )


def has_order(dataset: Dataset, fingerprint: str) -> bool:
    """Tells whether a stored `order_fingerprint`, or format 1's only one, is of these records."""
    records = dataset.as_stored("records")[:: dataset.keep_every]
    return (
        fingerprint == dataset.order_fingerprint
        or fingerprint == digest_of(dataset.box_contents())
        or fingerprint == digest_of(records, dataset.as_stored("boxes"), dataset.box_classes)
        or fingerprint == _format_1_unsharded(dataset, round_robin=False)
    )


def _format_1_unsharded(dataset: Dataset, *, round_robin: bool) -> str:
    """Returns format 1's fingerprint of the one file that was split into these shards.

    It covered each record's offset, and numbered class texts as they first came up in the file.
    """
    indexes = [file.index for file in dataset.files]
    joined = join_indexes(indexes)
    order = np.arange(len(joined.records))
    if round_robin:
        turns = np.concatenate([np.arange(len(index.records)) for index in indexes])
        order = np.argsort(turns, kind="stable")
    records, counts = joined.records[order], joined.records["box_count"]
    records["offset"] = np.cumsum(records["size"]) - records["size"]
    shifts = np.cumsum(counts)[order] - np.cumsum(counts[order])
    rows = np.arange(len(joined.boxes)) + np.repeat(shifts, counts[order])
    boxes = joined.boxes[rows]
    has_text = boxes["text"] != NO_TEXT
    _, firsts, texts = np.unique(boxes["text"][has_text], return_index=True, return_inverse=True)
    boxes["text"][has_text] = np.argsort(np.argsort(firsts))[texts]
    return digest_of(records[:: dataset.keep_every], boxes, dataset.box_classes[rows])
