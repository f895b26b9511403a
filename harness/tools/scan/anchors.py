"""What a scan says of how well the anchors fit the boxes."""

import numpy as np

from harness.rules.anchor_fit import Coverage, Floats, coverage, place_boxes

__all__ = ["Coverage", "Floats", "coverage", "describe_coverage", "place_boxes"]


def describe_coverage(found: Coverage) -> str:
    unmatched = found.unmatched
    text = (
        f"{unmatched.mean():.1%} of the training boxes ({unmatched.sum():,} of {len(unmatched):,}) "
        f"match no anchor at IoU {found.threshold:.2g}."
    )
    if not unmatched.any():
        return text
    fate = "Each gets only its nearest anchor" if found.is_forced else "They are not learned"
    side = np.median(found.placed.sides[unmatched])
    return f"{text} {fate}. Their median size is {side:.0f} pixels after resizing."
