"""What a format's reader is given."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from harness.annotations.finder import ImageFinder
from harness.annotations.folders import Folder
from harness.annotations.outlines import Outlines, Shape
from harness.annotations.remarks import KEYPOINTS, OUTLINES
from harness.annotations.samples import Keypoint, Object, Sample
from harness.config.label_map import LabelMap


@dataclass
class Request:
    path: Path  # the file or folder that the user named
    root: Folder  # the whole data set, of which that may be a part
    images: ImageFinder
    label_map: LabelMap | None
    scratch: Path  # a folder that lasts as long as the pack
    outlines: Outlines | None  # None, unless masks are wanted
    wants_keypoints: bool
    is_other_split: bool = False  # Then only its images and classes matter.

    def add(
        self,
        sample: Sample,
        item: Object,
        shapes: Sequence[Shape] = (),
        keypoints: Sequence[Keypoint] = (),
    ) -> None:
        """Gives the sample an object, with its outline and keypoints if they are wanted."""
        if shapes and self.outlines:
            item = item._replace(outline=self.outlines.put(shapes))
        elif shapes:
            sample.remarks.add(item.place, OUTLINES)
        if keypoints and self.wants_keypoints:
            name, count = Counter(point.name for point in keypoints).most_common(1)[0]
            if count > 1:
                message = f'this "{item.name}" has {count} keypoints named "{name}"'
                sample.findings.append(item.place.invalid(message, "give each its own name"))
            item = item._replace(keypoints=tuple(keypoints))
        elif keypoints:
            sample.remarks.add(item.place, KEYPOINTS, len(keypoints))
        sample.objects.append(item)

    def keypoint_names(self, class_name: str, count: int) -> list[str]:
        """Names keypoints that the source only numbers, from the label map if its count fits."""
        label_map = self.label_map
        known = label_map.keypoints.get(label_map.ids.get(class_name, 0), []) if label_map else []
        if len(known) == count:
            return [name for _, name in sorted(known)]
        return [str(number) for number in range(count)]
