"""Records of one object, whose image has an EXIF turn."""

import numpy as np

from tests.keypoints import with_keypoints
from tests.masks import with_masks
from tests.records.photo_forms import GREY, STORING, UPRIGHT, tagged
from tests.support import one_box

MASK = np.uint8(GREY > 100)
MASK[8:12, 16:20] = 0
BOX = [8 / 48, 16 / 64, 24 / 48, 40 / 64]
POINT = [10.5 / 48, 30.5 / 64]


def turned_record(orientation, drawn_as, format="PNG", *, numerical=False):
    """It declares the size of the picture that it was labelled on."""
    marks = MASK.copy()
    marks[10, 30] = 2
    marks = np.ascontiguousarray(STORING[orientation](marks) if drawn_as == "stored" else marks)
    (height, width), (ys, xs) = marks.shape, np.nonzero(marks)
    features = one_box(
        encoded=[tagged(UPRIGHT, orientation, format)],
        height=[height],
        width=[width],
        label=[1],
        ymin=[int(ys.min()) / height],
        xmin=[int(xs.min()) / width],
        ymax=[int(ys.max() + 1) / height],
        xmax=[int(xs.max() + 1) / width],
    )
    point = (np.argwhere(marks == 2) + 0.5) / marks.shape
    return with_keypoints(with_masks(features, marks[None], numerical=numerical), point)
