"""Opens what formats 1 and 2 stored: provenance, run.json, best/, the BiFPN and fingerprints."""

import contextlib
import json
import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from harness.config.checkpoint_kinds import PROGRESS_KEY, PROVENANCE_KEY, checkpoint_keys
from harness.config.overrides import apply_override
from harness.config.paths import resolve
from harness.config.source import Source
from harness.findings.finding import HarnessError
from harness.records.dataset import Dataset
from harness.records.fingerprints import digest_of, unordered_digest
from harness.records.index import NO_TEXT, join_indexes
from harness.records.overlap import EvalDataset
from harness.runs.checkpoints import (
    choose_checkpoint,
    read_best,
    run_folder_of,
    step_of,
    write_score,
)
from harness.runs.journal import moment_before
from harness.runs.label_maps import label_map_fields

OLD_BIFPN = "bifpn_skips_equal_widths"  # its field in the harness block
_OLD_DETECTION_LIMIT = 100
_BACKBONE_LEVEL = re.compile(r"node_\d+/1_(?:dn|up)_lvl_([2-5])/")
_CONVOLVED_LEVEL = re.compile(r"/input_0_up_lvl_(\d+)/1x1_pre_sample/")


def provenance_in_folder(checkpoint: Path) -> tuple[str, dict[str, str], str]:
    """Returns the config, label maps and data fingerprint of a checkpoint that holds none."""
    folder, step = run_folder_of(checkpoint), step_of(checkpoint)
    record = json.loads((folder / "run.json").read_bytes())
    # The history also knows of steps that were taken again, after a damaged checkpoint.
    if moment := moment_before(folder, step):
        source = moment.source
    elif earlier := _version_at(folder / "pipeline.config", step):
        source = Source.read(earlier)
    else:
        source = Source.of(record["config_text"])
    texts = {}
    for field in label_map_fields(source):
        path = Path(next(iter(resolve(field).files), field.value))  # Format 1 kept no copy.
        if name := record.get("label_maps", {}).get(field.value):
            copy = folder / Path(name).name
            path = _version_at(copy, step) or copy
        with contextlib.suppress(HarnessError):
            texts[field.path] = Source.read(path).text
    return source.text, texts, record.get("data_fingerprint", "")


def _version_at(path: Path, step: int) -> Path | None:
    """Returns the NAME.until-STEP file of this step, if the file has changed since."""
    pattern = rf"{re.escape(path.stem)}\.until-(\d+){re.escape(path.suffix)}"
    matches = (re.fullmatch(pattern, other.name) for other in path.parent.iterdir())
    later = [(int(match[1]), match[0]) for match in matches if match and int(match[1]) >= step]
    return path.with_name(min(later)[1]) if later else None


def upgraded_record(record: dict[str, Any], train_data: Dataset, version: int) -> dict[str, Any]:
    """Returns a finished run's run.json in today's format, still describing what was trained."""
    if has_content(train_data, record.get("data_fingerprint", "")):
        record = record | {"data_fingerprint": train_data.fingerprint}
    return record | {"format_version": version}


def upgrade_best(run_folder: Path, eval_data: Dataset) -> None:
    """Rewrites an earlier format's fingerprint while it still matches, as new shards may not."""
    best = read_best(run_folder)
    if not best or PROVENANCE_KEY in checkpoint_keys(choose_checkpoint(run_folder)[0]):
        return
    # Formats 1 and 2 counted 100 detections at most, so such a score is lower than today's.
    is_capped = eval_data.records["box_count"].max(initial=0) > _OLD_DETECTION_LIMIT
    if is_capped or has_content(eval_data, best.data_fingerprint):
        fingerprint = "" if is_capped else eval_data.fingerprint
        write_score(run_folder / "best", replace(best, data_fingerprint=fingerprint))


def with_old_bifpn(source: Source, prefixes: Sequence[str]) -> Source:
    """Makes the config build the earlier BiFPN, if any of these checkpoints holds it."""
    if any(lacks_input_convolutions(checkpoint_keys(prefix)) for prefix in prefixes):
        return apply_override(source, f"harness.{OLD_BIFPN}=true")
    return source


def lacks_input_convolutions(keys: Sequence[str]) -> bool:
    """Returns whether, in this checkpoint of ours, a backbone map joins the BiFPN as it is.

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
