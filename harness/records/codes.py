"""What `harness explain` says about each code of the records, and of scan, repair and pack."""

_SKIPPED = "Training skips the record."
_SKIPPED_FOR_MASKS = "Training a model of masks skips the record."
_SKIPPED_FOR_KEYPOINTS = "Training a model of keypoints skips the record."

# By code: a summary, then what it costs and what to do.
_TEXTS: dict[str, tuple[str, str]] = {
    "file-empty": (
        "A record file holds no bytes.",
        "The script that wrote it found no images, or did not close its writer. A run refuses "
        "to start. Write the file again, or leave it out of input_path.",
    ),
    "file-not-tfrecord": (
        "A file that should hold records holds something else.",
        "It is often a Git LFS pointer, an archive or an annotation file. A run refuses to "
        "start. Run git lfs pull, correct the path, or make records with harness pack.",
    ),
    "file-changed": (
        "A record file was rewritten or removed while it was being read.",
        "Boxes could be paired with the wrong images, so the command stops. Once the file is "
        "complete again, run the same command.",
    ),
    "record-corrupt": (
        "A record fails its checksum, or claims a length over 1 GiB.",
        f"The file was damaged on disk or on its way here. {_SKIPPED} Reading goes on at the "
        "next intact record. Copy or write the file again, or remove the damaged records with "
        "harness repair.",
    ),
    "record-truncated": (
        "A record ends before its stated length.",
        f"A copy was cut short, or the writer was not closed. {_SKIPPED} Any records that "
        "should have followed are lost. Copy or write the file again.",
    ),
    "record-not-example": (
        "A record is not a tf.train.Example.",
        f"{_SKIPPED} Write each record as a serialised tf.train.Example, or make the records "
        "with harness pack.",
    ),
    "record-unusable": (
        "A record passes every check, and still fails to load.",
        f"{_SKIPPED} The message gives TensorFlow's reason. Look at the record with harness "
        "show, and fix or remove it.",
    ),
    "feature-wrong-type": (
        "A feature is stored as the wrong kind of list.",
        f"{_SKIPPED} Coordinates are floats, class ids are integers, and the image is one "
        "string of bytes. Correct the converter; harness repair converts numbers.",
    ),
    "image-missing": (
        "A record has no image bytes, or an annotation names an image that cannot be found.",
        "Nothing can be learned from it, so it is skipped. Store the image file's bytes in "
        "image/encoded, or give harness pack the images' folder with --images.",
    ),
    "image-undecodable": (
        "An image is damaged, cut short, or not a JPEG, PNG, GIF, BMP or WebP.",
        f"{_SKIPPED} The OD API would stop here. Replace or remove the image. harness repair "
        "converts other formats, such as TIFF, and removes the rest.",
    ),
    "image-damaged": (
        "A JPEG decodes, but part of its data is corrupt.",
        "It trains, with grey or scrambled areas where objects may be marked. Look at it with "
        "harness show, and replace or remove it.",
    ),
    "image-too-large": (
        "An image is over 200 megapixels.",
        f"Decoding it could exhaust memory, so it is refused from its header. {_SKIPPED} "
        "Scale it down, or cut it into parts.",
    ),
    "image-converted": (
        "An image is not stored as an 8-bit RGB JPEG or PNG.",
        "It trains as 8-bit RGB: alpha is dropped, grey is repeated, 16 bits are scaled by the "
        "depth in use, and a GIF gives its first frame. "
        "Nothing needs to be done. For tools that would stop on it, use harness repair.",
    ),
    "image-exif-rotation": (
        "An image carries an EXIF tag that makes viewers turn or mirror it.",
        "It trains upright, as harness predict reads it; the OD API uses it as stored. If the "
        "record declares the turned size, its labels were drawn upright and stay. If it declares "
        "the stored size, they turn with the image. Look with harness show. If they are wrong, "
        "give harness repair --drawn_as turned.",
    ),
    "image-exif-ambiguous": (
        "An image has an EXIF rotation, and its record does not show which way it was labelled.",
        "No size is declared, both pictures have that size, or the boxes contradict it. A wrong "
        f"guess would misplace every box. {_SKIPPED} Give harness repair --drawn_as turned if "
        "the annotation tool showed the photograph upright, as most do, or else --drawn_as stored.",
    ),
    "image-blank": (
        "Every pixel of an image has the same colour.",
        "It trains, and any box on it teaches the model noise. A failed download or export is "
        "the usual cause. Replace or remove it.",
    ),
    "difficult-flags-unused": (
        "A record's `image/object/difficult` is not a 0 or 1 for each box.",
        "The record is used, and none of its boxes counts as difficult. Only Pascal VOC scores "
        "depend on that.",
    ),
    "image-duplicate": (
        "The same image bytes are in more than one record.",
        "Each copy trains. If each copy has only some boxes, each teaches the other's objects "
        "as background. Keep one copy, with all of its boxes.",
    ),
    "image-in-train-and-eval": (
        "An evaluation image is also a training image.",
        "Its score would be higher than the model gets on new images, so scores leave it out. If "
        "no box would be left, every image is scored, and each score is labelled as one on "
        "training images. Remove it from one side. "
        "harness pack --eval_fraction keeps copies of an image together.",
    ),
    "image-size-mismatch": (
        "An image's declared width and height are not its real ones.",
        "It trains at its real size, which is right if it was resized after labelling. If its "
        "boxes were drawn at the real size and divided by the declared one, they sit in the wrong "
        "place. Look with harness show, and give harness repair --drawn_size declared or real.",
    ),
    "box-lists-ragged": (
        "A record's lists under image/object/ differ in length.",
        f"Coordinates and classes cannot be paired. {_SKIPPED} Write one value per box in "
        "every list.",
    ),
    "box-not-finite": (
        "A box has a coordinate or weight that is not a usable number.",
        f"It would make the loss NaN. {_SKIPPED} Look for a division by a width or height of 0.",
    ),
    "box-not-normalized": (
        "A box lies far outside the image, most often because it is in pixels.",
        f"{_SKIPPED} Divide x by the image's width and y by its height, or let harness repair "
        "do it.",
    ),
    "box-inverted": (
        "A box ends before it starts.",
        f"{_SKIPPED} In a few records, the box was drawn backwards. In many, the converter "
        "mixed up columns or wrote a width for xmax. harness scan names the likely mistake, and "
        "harness repair fixes it if only one explanation fits.",
    ),
    "box-empty": (
        "A box has no area inside the image.",
        "The record trains without it. An accidental click in the annotation tool is the usual "
        "cause. Remove the box or draw it again; harness repair removes it.",
    ),
    "box-out-of-range": (
        "A box reaches past the edge of the image.",
        "It trains clipped, which is harmless for a few pixels. If many boxes do it, check "
        "the size that they were divided by.",
    ),
    "too-many-boxes": (
        "An image has more boxes than training keeps.",
        "The objects beyond the limit would be taught as background, so train and lint --data "
        "--fix raise it. The limit is max_number_of_boxes in train_input_reader; the field of "
        "that name in train_config does not count.",
    ),
    "mask-missing": (
        "A record has fewer masks than boxes, or none.",
        f"Masks and boxes cannot be paired. {_SKIPPED_FOR_MASKS} Write one mask per box in "
        "image/object/mask, in the boxes' order, or make the records with harness pack --masks.",
    ),
    "mask-surplus": (
        "A record has more masks than boxes.",
        f"Masks and boxes cannot be paired. {_SKIPPED_FOR_MASKS} Usually the converter left out "
        "a box and kept its mask, or wrote each part of an outline as a mask of its own.",
    ),
    "mask-type-mismatch": (
        "A record's masks are not stored as the reader's mask_type says.",
        f"{_SKIPPED_FOR_MASKS} The default is NUMERICAL_MASKS, and most converters write "
        "PNG_MASKS. Where all of a reader's records agree, lint --data --fix and train set it.",
    ),
    "mask-undecodable": (
        "A mask is damaged, cut short, or neither a PNG nor a list of floats.",
        f"{_SKIPPED_FOR_MASKS} Write it again as a PNG with one channel. Do not use a JPEG, as "
        "its noise would count as inside.",
    ),
    "mask-wrong-size": (
        "A mask is not the size of its image.",
        f"{_SKIPPED_FOR_MASKS} A mask covers the whole image, not only its box. If the images "
        "were resized, resize the masks with them.",
    ),
    "mask-transposed": (
        "A mask has its x and y swapped.",
        f"{_SKIPPED_FOR_MASKS} The converter gave width for height, or read a run-length code "
        "row by row, where COCO's goes column by column.",
    ),
    "mask-empty": (
        "A mask has no pixel above 0.",
        f"It would teach the model that the object has no pixels. {_SKIPPED_FOR_MASKS} Draw the "
        "outline again, or remove the object.",
    ),
    "mask-too-thin": (
        "A mask has no pixel above 0, and its box is at most four pixels wide or high.",
        "The outline is most likely under a pixel wide. The record trains, with that mask empty.",
    ),
    "mask-wrong-channel": (
        "A mask is in a PNG's alpha channel, or in values that are 0 as 8-bit grey.",
        "Training reads a mask as 8-bit grey, as the OD API does, and a 1 in a 16-bit or a colour "
        f"PNG is then 0. {_SKIPPED_FOR_MASKS} harness repair moves them to where they are read.",
    ),
    "masks-fill-boxes": (
        "Every mask is its box, filled in.",
        "The objects were labelled with boxes, and an export made outlines of those. A model of "
        "masks would learn rectangles, and score well on them. That is right only if the objects "
        "are upright rectangles. A scan checks up to 300 records, spread over the files.",
    ),
    "mask-outside-box": (
        "More than half of a mask lies over two pixels outside its box.",
        f"It is most likely another object's. {_SKIPPED_FOR_MASKS} Write the masks in the boxes' "
        "order, with 0 for the background. Look with harness show.",
    ),
    "keypoint-missing": (
        "A record has boxes, and no keypoints.",
        f"{_SKIPPED_FOR_KEYPOINTS} Every box needs num_keypoints of them, whatever its class. "
        "Write visibility 0 for those that it lacks, as harness pack --keypoints does.",
    ),
    "keypoint-count-mismatch": (
        "A record's boxes do not each have the reader's num_keypoints.",
        f"{_SKIPPED_FOR_KEYPOINTS} All classes share one range of keypoints, and every box has "
        "all of them. If the records agree with each other, correct num_keypoints.",
    ),
    "keypoint-lists-ragged": (
        "A record's keypoints cannot be divided among its boxes.",
        f"{_SKIPPED_FOR_KEYPOINTS} Write x and y as floats, box after box. Usually the converter "
        "left out the unlabelled points, or those of a class that has none.",
    ),
    "keypoint-not-normalized": (
        "A keypoint lies far outside 0 to 1.",
        f"{_SKIPPED_FOR_KEYPOINTS} Keypoints are fractions of the image, and these are probably "
        "pixels. If the number stands for an unlabelled point, write visibility 0 for it.",
    ),
    "keypoint-transposed": (
        "A record's keypoints have their x and y swapped.",
        "Most lie well outside their boxes, and all fit when they are swapped. "
        f"{_SKIPPED_FOR_KEYPOINTS} Look with harness show.",
    ),
    "keypoint-placeholder": (
        "A keypoint lies at the image's corner, far from its box.",
        "COCO writes 0, 0 for a point that is unlabelled. Without a visibility of 0, the OD API "
        "would teach the model to put it there. Here it counts as unlabelled. The record trains.",
    ),
    "keypoint-outside-box": (
        "Most of a box's keypoints lie outside it, by over a quarter of its side.",
        "They are probably another object's, or fractions of the box and not of the image. The "
        "record trains as it is. Look with harness show.",
    ),
    "keypoint-out-of-range": (
        "A labelled keypoint lies outside the image.",
        "The record trains as it is, and a crop drops that point. Many such records mean that "
        "the keypoints were divided by the wrong size.",
    ),
    "keypoint-visibility-unused": (
        "A record's visibility list is not one number for each keypoint.",
        "As in the OD API, it is not read, so every keypoint that is not NaN counts as labelled.",
    ),
    "label-missing": (
        "A box has no class id, and no text that can be looked up.",
        f"{_SKIPPED} Write image/object/class/text and set label_map_path, or write "
        "image/object/class/label.",
    ),
    "label-out-of-range": (
        "A box's class id is below 1 or above num_classes.",
        f"{_SKIPPED} If the ids start at 0, every other class is learned under the wrong name "
        "too. Number the classes from 1, as in the label map, or give harness repair "
        "--shift_class_ids 1.",
    ),
    "label-unknown-text": (
        "A box's class text is not in the label map.",
        f"{_SKIPPED} The OD API would drop the box silently. Correct the text, or add the "
        "class. harness repair fixes differences of letter case and spacing.",
    ),
    "label-id-mismatch": (
        "A box's class id and its class text name different classes.",
        "The text is used, as in the OD API. Check that the records were made with this label "
        "map. harness repair rewrites the ids.",
    ),
    "output-exists": (
        "A file that the command would write is already there.",
        "Nothing is written, so nothing is lost. Choose another name, or pass --overwrite. A "
        "command's own input is never replaced.",
    ),
    "worker-stopped": (
        "A process that was checking images died.",
        "The system most likely ran out of memory. The command stops and writes nothing. Run "
        "it again with a lower --workers.",
    ),
}

EXPLANATIONS: dict[str, str] = {code: "\n\n".join(texts) for code, texts in _TEXTS.items()}
