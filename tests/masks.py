"""Drawn shapes with their masks, and a Mask R-CNN to train on them."""

import numpy as np
from PIL import Image, ImageDraw

from harness.records.example import CORNER_KEYS, TEXT_KEY
from harness.records.masks import MASK_KEY
from tests.support import encode, example


def masks_of(features):
    """The shapes that `example` drew, as [object, y, x] of 0 and 1."""
    size = features["image/width"][0], features["image/height"][0]
    masks = []
    for text, *box in zip(features[TEXT_KEY], *(features[k] for k in CORNER_KEYS), strict=True):
        top, left, bottom, right = np.round(np.array(box) * np.tile(size[::-1], 2)).tolist()
        pen = ImageDraw.Draw(mask := Image.new("L", size))
        if text == "triangle":
            pen.polygon([(left, bottom), (right, bottom), ((left + right) / 2, top)], 1)
        else:
            (pen.ellipse if text == "circle" else pen.rectangle)((left, top, right, bottom), 1)
        masks.append(np.asarray(mask))
    return np.array(masks)


def with_masks(features, masks=None, *, numerical=False):
    masks = masks_of(features) if masks is None else masks
    if numerical:
        return features | {MASK_KEY: np.float32(masks).ravel().tolist()}
    return features | {MASK_KEY: [m if isinstance(m, bytes) else encode(m) for m in masks]}


def several(width, height):
    """A record of this size with three objects or more."""
    return next(
        features
        for features in map(example, range(100))
        if len(features[TEXT_KEY]) > 2
        and features["image/width"] + features["image/height"] == [width, height]
    )


def _damaged(mask):
    data = encode(mask)
    return data[:50] + bytes(10) + data[60:]


def _first(change):
    return lambda masks: [change(masks[0]), *masks[1:]]


# A code, the image's width and height, and what is done to its masks.
SPOILED = [
    ("mask-missing", (128, 96), lambda masks: masks[1:]),
    ("mask-missing", (128, 96), lambda masks: []),
    ("mask-missing", (128, 96), _first(lambda mask: b"")),
    ("mask-surplus", (128, 96), lambda masks: [*masks, masks[0]]),
    ("mask-undecodable", (128, 96), _first(lambda mask: encode(mask, "JPEG"))),
    ("mask-undecodable", (128, 96), _first(lambda mask: encode(mask)[:20])),
    ("mask-undecodable", (128, 96), _first(lambda mask: encode(mask)[:-30])),
    ("mask-undecodable", (128, 96), _first(_damaged)),
    ("mask-wrong-size", (128, 96), _first(lambda mask: mask[::2, ::2])),
    ("mask-transposed", (128, 96), _first(np.transpose)),
    ("mask-transposed", (128, 128), lambda masks: masks.transpose(0, 2, 1)),
    ("mask-empty", (128, 96), _first(np.zeros_like)),
    ("mask-wrong-channel", (128, 96), _first(lambda mask: np.dstack([0 * mask, 255 * mask]))),
    ("mask-wrong-channel", (128, 96), _first(lambda mask: np.dstack([mask | 255] * 3 + [mask]))),
    ("mask-wrong-channel", (128, 96), _first(lambda mask: mask.astype(np.uint16))),
    ("mask-outside-box", (128, 96), lambda masks: np.roll(masks, 1, 0)),
    ("mask-outside-box", (128, 96), _first(lambda mask: 1 - mask)),
]


def spoiled(size, change):
    features = several(*size)
    return with_masks(features, change(masks_of(features)))


_STYLE = """
  regularizer { l2_regularizer { weight: 1e-5 } }
  initializer { variance_scaling_initializer {} }
"""
HEAD = "model.faster_rcnn.second_stage_box_predictor.mask_rcnn_box_predictor"
# As values for --set.
MASK_RCNN = (
    f"""model={{ faster_rcnn {{
      num_classes: 3 number_of_stages: 3
      image_resizer {{ keep_aspect_ratio_resizer {{
        min_dimension: 128 max_dimension: 128 pad_to_max_dimension: true
      }} }}
      feature_extractor {{ type: "faster_rcnn_resnet18_keras" }}
      first_stage_anchor_generator {{
        grid_anchor_generator {{ scales: [0.1, 0.17] aspect_ratios: 1 }}
      }}
      first_stage_box_predictor_conv_hyperparams {{
        initializer {{ truncated_normal_initializer {{ stddev: 0.01 }} }}
      }}
      first_stage_box_predictor_depth: 64 first_stage_minibatch_size: 64
      first_stage_max_proposals: 16 clip_anchors_to_image: true
      second_stage_batch_size: 8 second_stage_balance_fraction: 0.5
      initial_crop_size: 6 maxpool_kernel_size: 1 maxpool_stride: 1
      second_stage_box_predictor {{ mask_rcnn_box_predictor {{
        predict_instance_masks: true mask_prediction_conv_depth: 32
        mask_height: 21 mask_width: 21 mask_prediction_num_conv_layers: 3
        conv_hyperparams {{ {_STYLE} }}
      }} }}
      second_stage_post_processing {{
        score_converter: SOFTMAX batch_non_max_suppression {{ max_total_detections: 8 }}
      }}
    }} }}""",
    "eval_config.metrics_set=['coco_detection_metrics', 'coco_mask_metrics']",
    *(
        f"{reader}_input_reader.{setting}"
        for reader in ("train", "eval")
        for setting in ("load_instance_masks=true", "mask_type=PNG_MASKS")
    ),
)


def use_masks(project, replaced=None, count=8, **options):
    """Makes it a Mask R-CNN's project, with these training records replaced."""
    project.rewrite(*MASK_RCNN)
    sound = {number: with_masks(example(number), **options) for number in range(count)}
    project.write_train(sound | (replaced or {}), count)
    project.write_eval({n: with_masks(example(1000 + n), **options) for n in range(3)}, 3)
    return project
