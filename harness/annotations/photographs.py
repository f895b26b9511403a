"""Telling a data set's photographs from the masks and previews that lie among them."""

import os
import re
from collections import defaultdict
from functools import cached_property
from pathlib import Path

import numpy as np
from PIL import Image

from harness.annotations.folders import (
    ANNOTATION_WORD,
    Folder,
    folded,
    holds_photographs,
    is_image,
    split_kind,
    telling_name,
    words_of,
)

MASK_WORD = re.compile(
    r".*masks?|trimaps?|panoptic|(stuff)?segm?s?|segmentation(s|(class|object).*)?|semantics?"
    r"|instances?|inst|gt(fine|coarse)?|ground|truth|groundtruth|mattes?|pixelmaps?|labelids"
)
# As in a_mask.png, a_seg_2.png and mask_a.png.
_MARK = r"(?:masks?|segm?|segmentation|gt|labels?|trimap|instances?|inst|matte)"
_MASK_NAME = re.compile(rf"(.+?)(?:[-_. ]{_MARK})+(?:[-_. ]?\d+)?|{_MARK}[-_. ](.+)")
_PREVIEW_WORD = r"previews?|thumb(?:nail)?s?|overlays?|viz|\w*visuali[sz](?:ations?|ed)"
PREVIEW_NAME = re.compile(rf"(.+)[-_. ](?:{_PREVIEW_WORD})")
# Folders of pictures with boxes drawn on them, and the folders under Ultralytics' runs/.
_DRAWN_FOLDER = re.compile(r"(.*_)?(with_?b?box(es)?|drawn|predictions)")
_RUN_FOLDERS = ("detect", "segment", "pose", "obb", "train", "val")
_NOT_MASKS_ALONE = (["mask"], ["ground"], ["truth"])  # A folder "mask" is often a class of faces.
_SAMPLED_FILES = 3
_MOST_COLOURS = 2**12
_FEW_VALUES = 32
_LEAST_FLAT = 0.75
_JPEG_NOISE = 24

_ImageGroup = tuple[str, str, bool]  # a folder, a suffix, and whether the files are named as masks


class Pictures:
    """Every image file under a folder. Names cast doubt on a file, and its pixels settle it.

    Files of one folder and suffix are judged together, so that few are opened.
    """

    def __init__(self, root: Folder) -> None:
        self._root = root
        self._groups: dict[_ImageGroup, list[Path]] = defaultdict(list)
        self._groups_by_stem: dict[str, set[_ImageGroup]] = defaultdict(set)
        self._verdicts: dict[_ImageGroup, bool] = {}
        shared: dict[_ImageGroup, _ImageGroup] = {}  # One tuple serves all its files.
        for path in filter(is_image, root.files):
            stem = folded(path.stem)
            group = shared.setdefault(group := _group_of(path), group)
            self._groups[group].append(path)
            self._groups_by_stem[stem].add(group)
        self.photographs: list[Path] = []
        self.masks: list[Path] = []
        self.previews: list[Path] = []
        # Only their pixels speak against these, so an annotation may name one in full.
        self.doubtful: set[Path] = set()
        # Only a folder's name speaks against these, so a path that leads to one is followed.
        self.named_aside: set[Path] = set()
        self._sort()

    def is_filed_as_photograph(self, path: Path) -> bool:
        """Tells whether it lies under a folder called images, or the like."""
        return any(map(holds_photographs, self._root.names_above(path)))

    def lies_among_annotations(self, path: Path) -> bool:
        return _is_among_annotations(self._root.names_above(path))

    def may_be_mask(self, path: Path) -> bool:
        """Tells whether its pixels are like a mask's, and its folder does not say otherwise."""
        return not self.is_filed_as_photograph(path) and self._are_masks(_group_of(path))

    def _sort(self) -> None:
        doubled = self._beside_another_suffix()
        kinds = {group: self._kind_by_folder(group) for group in self._groups}
        for group, paths in self._groups.items():
            is_named = group[2] and any(masked_stem(path) in self._groups_by_stem for path in paths)
            is_suspect = is_named or any(map(_may_hold_masks, self._folders(group)))
            if (is_suspect or group in doubled) and self._are_masks(group):
                self.masks += paths
                self.doubtful.update([] if is_suspect else paths)
            elif kinds[group] == "masks" and not self._are_photographs(paths, kinds):
                self.masks += paths
                self.named_aside.update(paths)
            elif kinds[group] == "previews":
                self.previews += paths
                self.named_aside.update(paths)
            elif self._are_copies_among_annotations(group):
                self.previews += paths
            else:
                for path in paths:
                    named = PREVIEW_NAME.fullmatch(folded(path.stem))
                    is_preview = named and named[1] in self._groups_by_stem
                    (self.previews if is_preview else self.photographs).append(path)
        order = {path: number for number, path in enumerate(self._root.files)}
        self.photographs.sort(key=order.__getitem__)

    def _beside_another_suffix(self) -> set[_ImageGroup]:
        """Finds the groups that have a photograph of another suffix, as a.png has in a.jpg."""
        doubled: set[_ImageGroup] = set()
        for groups in self._groups_by_stem.values():
            if len({group[1] for group in groups}) > 1:
                usual = {b for b in groups if any(map(holds_photographs, self._folders(b)))}
                # A drawing in images/ is not the mask of its coloured copy in some other folder.
                for doubted, others in ((usual, usual), (groups - usual, groups)):
                    real = {group[1] for group in others if not self._are_masks(group)}
                    doubled.update(group for group in doubted if real - {group[1]})
        return doubled

    def _folders(self, group: _ImageGroup) -> list[str]:
        return self._root.names_above(self._groups[group][0])

    def _are_masks(self, group: _ImageGroup) -> bool:
        if group not in self._verdicts:
            paths = self._groups[group]
            sampled = paths[:: -(-len(paths) // _SAMPLED_FILES)]
            self._verdicts[group] = 2 * sum(map(_looks_like_mask, sampled)) > len(sampled)
        return self._verdicts[group]

    def _are_photographs(self, paths: list[Path], kinds: dict[_ImageGroup, str]) -> bool:
        """Tells whether files in a folder like facemask/ have rich pixels and no other original."""
        homes = (self._groups_by_stem.get(masked_stem(path), ()) for path in paths)
        with_original = sum(any(not kinds[group] for group in groups) for groups in homes)
        return 2 * with_original < len(paths) and _has_many_colours(paths[0])

    def _kind_by_folder(self, group: _ImageGroup) -> str:
        """Returns "masks" or "previews" where a folder's name says so, whatever the pixels are."""
        folders, paths = self._folders(group), self._groups[group]
        for depth, folder in enumerate(folders):
            words = [word for word in words_of(telling_name(folder)) if not split_kind(word)]
            holds_a_set = any(map(holds_photographs, folders[depth + 1 :]))
            is_run = folder in _RUN_FOLDERS and folders[depth - 1 : depth] == ["runs"]
            if is_run or (words and re.fullmatch(_PREVIEW_WORD, words[-1])):
                kind = "previews"
            elif _DRAWN_FOLDER.fullmatch("_".join(words_of(folder))):
                kind = "" if holds_a_set else "previews"
            elif words and words not in _NOT_MASKS_ALONE and all(map(MASK_WORD.fullmatch, words)):
                kind = "" if holds_a_set else "masks"
            else:
                continue
            # A class of that name has annotations in such a folder too.
            if kind and not any((folder, folded(p.stem)) in self._annotated for p in paths):
                return kind
        return ""

    def _are_copies_among_annotations(self, group: _ImageGroup) -> bool:
        """Pictures right beside annotation files are not: those may be just what the files mean."""
        if not _is_among_annotations(self._folders(group)) or group[0] in self._with_other_files:
            return False
        return not self._outside.isdisjoint(folded(path.stem) for path in self._groups[group])

    @cached_property
    def _with_other_files(self) -> set[str]:
        return {os.path.dirname(path) for path in self._root.files if not is_image(path)}

    @cached_property
    def _annotated(self) -> set[tuple[str, str]]:
        """Returns the stem of each file that is no image, with each folder above it."""
        others = (path for path in self._root.files if not is_image(path))
        return {(f, folded(path.stem)) for path in others for f in self._root.names_above(path)}

    @cached_property
    def _outside(self) -> set[str]:
        """Returns the stems in folders that are called folders of images."""
        return {
            folded(path.stem)
            for group, paths in self._groups.items()
            if any(map(holds_photographs, folders := self._folders(group)))
            and not any(map(_may_hold_masks, folders))
            for path in paths
        }


def _group_of(path: Path) -> _ImageGroup:
    return os.path.dirname(path), path.suffix.lower(), bool(_MASK_NAME.fullmatch(folded(path.stem)))


def _may_hold_masks(folder: str) -> bool:
    return any(MASK_WORD.fullmatch(w) or ANNOTATION_WORD.fullmatch(w) for w in words_of(folder))


def _is_among_annotations(folders: list[str]) -> bool:
    for folder in reversed(folders):
        if holds_photographs(folder):
            return False
        if ANNOTATION_WORD.fullmatch(folder):
            return True
    return False


def masked_stem(mask: Path) -> str:
    """Returns the stem of the image that a mask is named after: "a" for a_mask.png."""
    named = _MASK_NAME.fullmatch(stem := folded(mask.stem))
    return named[1] or named[2] if named else stem


def is_mask_file(path: Path) -> bool:
    """Judges a file outside the data set's folder, which has no others to be judged with."""
    is_named = _MASK_NAME.fullmatch(folded(path.stem)) or _may_hold_masks(folded(path.parent.name))
    return bool(is_named) and _looks_like_mask(path)


def _has_many_colours(path: Path) -> bool:
    try:
        with Image.open(path) as image:
            return image.format == "JPEG" or image.convert("RGB").getcolors() is None
    except Exception:  # as in _looks_like_mask
        return False


def _looks_like_mask(path: Path) -> bool:
    """Tells whether an image has flat areas of a few values: grey, indexed, or colours on black."""
    try:
        with Image.open(path) as image:
            if image.format == "JPEG":
                image.draft("RGB", (256, 256))
                grey = np.asarray(image.convert("L"))
                is_light = grey > 255 - _JPEG_NOISE
                return bool(is_light.any() and (is_light | (grey < _JPEG_NOISE)).mean() > 0.95)
            if len(image.getbands()) > 2:
                colours = image.convert("RGB").getcolors(_MOST_COLOURS) or []
                values = {tuple(np.ravel(colour)) for _, colour in colours}
                if (0, 0, 0) not in values and (not values or any(len({*v}) > 1 for v in values)):
                    return False
            pixels = np.atleast_3d(np.asarray(image))
    except Exception:  # Pillow's readers raise all kinds. Packing it will say what is wrong.
        return False
    is_flat = (pixels[1:, 1:] == pixels[:-1, :-1]).all(2)
    if not is_flat.size or is_flat.mean() < _LEAST_FLAT:
        return False
    # A scan of a small thing on black is flat too, but has many shades where it is not black.
    is_lit = pixels[1:, 1:].any(2)
    return bool(len(np.unique(pixels)) <= _FEW_VALUES or is_flat[is_lit].mean() >= 0.5)
