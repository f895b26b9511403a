"""Telling, from a checkpoint's keys, which of two BiFPNs it holds."""

import re
from collections.abc import Sequence

from harness.config.checkpoint_kinds import PROGRESS_KEY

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
