"""Evaluation images that are training images too. A score must leave them out, or say so."""

from functools import cached_property

import numpy as np
import numpy.typing as npt

from harness.records.dataset import Dataset

ImageDigests = npt.NDArray[np.uint64]  # of images' stored bytes, as in the index's `image_digest`

NO_IMAGES: ImageDigests = np.zeros(0, np.uint64)


def image_digests(dataset: Dataset) -> ImageDigests:
    """Returns the digest of each usable image, sorted and without repeats."""
    return np.unique(dataset.records["image_digest"][dataset.usable])


def training_twins(held_out: Dataset, train: Dataset) -> dict[int, int]:
    """Maps each evaluation record with a training image to the first training record with it."""
    ids = np.flatnonzero(train.usable)
    digests, firsts = np.unique(train.records["image_digest"][ids], return_index=True)
    shared = np.flatnonzero(_is_among(held_out, digests))
    twins = ids[firsts[np.searchsorted(digests, held_out.records["image_digest"][shared])]]
    return dict(zip(shared.tolist(), twins.tolist(), strict=True))


class EvalDataset(Dataset):
    """Evaluation's records. Those with a training image keep their ids, but are not `usable`.

    If that would leave no box to score, none is left out, and `on_training_images` is true.
    """

    def __init__(self, whole: Dataset, trained_on: ImageDigests) -> None:
        for name, value in vars(whole).items():  # An index can be large, so it is shared.
            if not isinstance(getattr(Dataset, name, None), cached_property):
                setattr(self, name, value)
        self.whole, self.trained_on = whole, trained_on
        is_trained_on = _is_among(whole, trained_on)
        rest = whole.usable & ~is_trained_on
        has_boxes = self.records["box_count"][rest].any()
        self.on_training_images = bool(is_trained_on.any() and not has_boxes)
        self.usable = whole.usable if self.on_training_images else rest
        self.usable.flags.writeable = False
        self._is_left_out = whole.usable & ~self.usable
        self.left_out = int(self._is_left_out.sum())

    def _contents(self) -> npt.NDArray[np.uint64]:
        """Omits the training images, so removing them from the files keeps the fingerprint."""
        return super()._contents()[~self._is_left_out]


def _is_among(dataset: Dataset, images: ImageDigests) -> npt.NDArray[np.bool_]:
    return np.isin(dataset.records["image_digest"], images) & dataset.usable
