"""What `harness explain` says of the findings of `harness pack`."""

_TEXTS: dict[str, tuple[str, str]] = {
    "class-names-alike": (
        "Two class names are so alike that they may be one class or two.",
        "Nothing is written. If they are one class, spell it one way. If they are two, give a "
        "label map that lists both. Names that can only be the same are joined, with a note.",
    ),
    "split-changed": (
        "Images of the earlier training records are now held out for evaluation.",
        "It happens when --seed or --eval_fraction changes, or the earlier split had copies of one "
        "image on both sides. A model that trained on the earlier records has seen these images, "
        "so train a new one.",
    ),
    "source-not-recognized": (
        "harness pack cannot tell which annotations to read.",
        "Nothing is written. It reads Pascal VOC, COCO, YOLO, CSV, CVAT, LabelMe, Label Studio, "
        "KITTI and PNG masks, and names the export to choose for many others. Where a folder holds "
        "several sets, name one file or use --split.",
    ),
    "split-not-found": (
        "The annotations define no split of the name given to --split.",
        "Nothing is written. Use one of the names listed, or let --eval_fraction make a split.",
    ),
    "splits-overlap": (
        "Two splits of the annotations have the same image file.",
        "A model would be scored on images that it trained on, so its scores would be too high. "
        "Keep each image in one split. trainval may share with train and with val.",
    ),
    "annotation-too-large": (
        "An annotation file is over 2,048 MB, or nested over 100 levels deep.",
        "It is refused before it can use up the memory. For YAML the limit is 16 MB. Export a "
        "larger set in parts, and pack each with the same label map.",
    ),
    "annotation-unused": (
        "The annotations hold something that does not go into the records.",
        "It may be a column, an attribute, a shape with no box, or an image in no split. Check "
        "that you do not need it. --masks packs outlines, and --keypoints keypoints.",
    ),
    "annotation-inconsistent": (
        "Two parts of the annotations disagree.",
        "The finding says which is followed. If it is the wrong one, boxes or classes are wrong, "
        "so correct it and pack again.",
    ),
    "annotation-invalid": (
        "An annotation file, or a line of it, cannot be read with certainty.",
        "A guess could put boxes in the wrong place, so harness pack writes nothing. Correct "
        "the line, or leave its image out with --on_bad_record skip.",
    ),
    "annotation-assumed": (
        "harness pack had to choose how to read something, and says what it chose.",
        "A wrong choice would give wrong boxes or names. Check the result with harness show, "
        "and correct the annotations if it is not what you meant.",
    ),
    "image-not-annotated": (
        "Some images have no annotations.",
        "With YOLO text they are packed as background, as YOLO does. With other formats they "
        "are left out. Annotate any that hold objects.",
    ),
}

EXPLANATIONS = {code: "\n\n".join(texts) for code, texts in _TEXTS.items()}
