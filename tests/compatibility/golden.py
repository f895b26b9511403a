"""The cases behind golden.json, and how each is measured.

The numbers are those of commit 4face22. Where a change is meant to alter some, record only those:

    python -m tests.compatibility.golden model/efficientdet inputs/resizer_
"""

import json
import os
import re
import shutil
import sys
import tempfile
import zlib
from pathlib import Path

import numpy as np
import tensorflow as tf

from tests.compatibility import internals
from tests.compatibility.support import unpack_format_1
from tests.model_blocks import FAMILIES, QUICKEST
from tests.support import SMALL_CONFIG, encode, record_bytes, run, with_image

GOLDEN = Path(__file__).with_name("golden.json")
SEED = 11
# Higher rates make so much of rounding that two CPUs disagree.
_RATE, _LOWER_RATES = 1e-4, {"plain_ssd": 1e-6, "faster_rcnn_fpn": 1e-6}
_RESIDUAL = re.compile(r"/conv\d_block\d_2_conv/|_project/")

MODELS = FAMILIES | {"fpn_ssd": "model.ssd.num_classes=3"}  # small.config's own

_WEIGHTED = (
    "train_input_reader.tf_record_input_reader.input_path=[train.record, eval.record]",
    "train_input_reader.sample_from_datasets_weights=[0.3, 0.7]",
)
_FREE_SIZE = "keep_aspect_ratio_resizer { min_dimension: 96 max_dimension: 120 }"
_BUCKETS = f"model.ssd.image_resizer={{ {_FREE_SIZE} }}", "harness.aspect_buckets=2"
ORDERS = {
    "shuffled": (),
    "unshuffled": ("train_input_reader.shuffle=false",),
    "buckets": _BUCKETS,
    "class_balanced": ("harness.class_balanced={ classes_per_batch: 2 examples_per_class: 2 }",),
    "weighted": _WEIGHTED,
    "repeat_factors": ("harness.repeat_factor_threshold=1",),
    "batch_schedule": ("harness.batch_schedule={ step: 3 batch_size: 6 }",),
}

_CROP = "min_object_covered: 0.3 min_area: 0.2 max_area: 0.8 overlap_thresh: 0.4"
AUGMENTATIONS = (
    "random_horizontal_flip {}",
    "random_vertical_flip {}",
    "random_rotation90 {}",
    "random_image_scale {}",
    "random_scale_crop_and_pad_to_square { output_size: 64 scale_min: 0.3 scale_max: 2 }",
    f"random_crop_image {{ {_CROP} random_coef: 0.2 }}",
    "random_crop_to_aspect_ratio { aspect_ratio: 2 }",
    "random_square_crop_by_scale { max_border: 16 }",
    "ssd_random_crop {}",
    "ssd_random_crop_fixed_aspect_ratio {}",
    "random_pad_image {}",
    "random_absolute_pad_image { max_height_padding: 9 max_width_padding: 30"
    " pad_color: [9, 0, 99] }",
    f"random_crop_pad_image {{ {_CROP} }}",
    "ssd_random_crop_pad {}",
    "random_adjust_brightness {}",
    "random_adjust_contrast {}",
    "random_adjust_hue {}",
    "random_adjust_saturation {}",
    "random_distort_color {}",
    "adjust_gamma { gamma: 0.7 gain: 1.1 }",
    "rgb_to_gray {}",
    "random_rgb_to_gray { probability: 0.5 }",
    "random_pixel_value_scale {}",
    "random_black_patches {}",
    "random_patch_gaussian { max_patch_size: 30 }",
    "random_jpeg_quality {}",
    "random_jitter_boxes { ratio: 0.3 }",
)
_PADDED = (
    "keep_aspect_ratio_resizer { min_dimension: 50 max_dimension: 60 pad_to_max_dimension: true"
)
RESIZERS = {
    "bilinear": "fixed_shape_resizer { height: 50 width: 70 }",
    "nearest": "fixed_shape_resizer { height: 50 width: 70 resize_method: NEAREST_NEIGHBOR }",
    "bicubic": "fixed_shape_resizer { height: 50 width: 70 resize_method: BICUBIC }",
    "area": "fixed_shape_resizer { height: 50 width: 70 resize_method: AREA }",
    "grey": "fixed_shape_resizer { height: 50 width: 70 convert_to_grayscale: true }",
    "keep_aspect_ratio": _FREE_SIZE,
    "padded": f"{_PADDED} per_channel_pad_value: [1, 0, -1] }}",
    "at_most": "conditional_shape_resizer { condition: GREATER size_threshold: 70 }",
    "at_least": "conditional_shape_resizer { condition: SMALLER size_threshold: 70 }",
    "pad_to_multiple": "pad_to_multiple_resizer { multiple: 24 }",
    "identity": "identity_resizer {}",
}


def _pipeline(resizer, *steps):
    options = ", ".join(f"{{ {step} }}" for step in steps)
    return (
        f"model.ssd.image_resizer={{ {resizer} }}",
        f"train_config.data_augmentation_options=[{options}]",
    )


_FLIP_AND_CROP = "random_horizontal_flip {}", "random_vertical_flip {}", "ssd_random_crop {}"
INPUTS = {
    **{step.split()[0]: _pipeline(RESIZERS["identity"], step) for step in AUGMENTATIONS},
    **{f"resizer_{name}": _pipeline(resizer) for name, resizer in RESIZERS.items()},
    # A crop takes another path before decoding than after, and each step has a seed of its own.
    "window_first": _pipeline(RESIZERS["padded"], *_FLIP_AND_CROP, "random_adjust_hue {}"),
    "colour_first": _pipeline(RESIZERS["padded"], "random_adjust_hue {}", *_FLIP_AND_CROP),
    "reduced_decoding": _pipeline("fixed_shape_resizer { height: 20 width: 20 }", *_FLIP_AND_CROP),
    "buckets": (*_pipeline(_FREE_SIZE, *_FLIP_AND_CROP), *_BUCKETS, "train_config.batch_size=2"),
    "faster_rcnn": (FAMILIES["faster_rcnn_fpn"],),  # It pads and then normalises.
}


def _random(name):
    """NumPy keeps this stream the same in every release."""
    return np.random.RandomState(zlib.crc32(name.encode()))


def _project(folder):
    """On the stored records, since another Pillow might draw and encode them otherwise."""
    project = unpack_format_1(folder)
    shutil.copy(SMALL_CONFIG, project.config)
    shutil.rmtree(project.run_folder)
    return project


def order(folder, name):
    """Over two epochs. A record of the second file counts from 100."""
    project = _project(folder)
    settings = (f"--set={text}" for text in (QUICKEST, *ORDERS[name]))
    words = "--pipeline", project.config, "--steps=14", "--gpus=0", f"--seed={SEED}"
    outcome = run("batches", *words, *settings)
    assert outcome.code == 0, outcome.err
    return [
        [number + 100 * file.endswith("eval.record") for file, number in step["records"]]
        + step.get("canvas", [])
        for step in map(json.loads, outcome.out.splitlines())
    ]


def inputs(folder, name):
    """Sums with random signs, which any one pixel or box moves, and rounding does not."""
    project = _project(folder)
    noise = encode(_random("noise").randint(0, 256, (45, 61, 3)).astype(np.uint8))
    truth = {
        "ymin": [0.1, 0.5, 0.0],
        "xmin": [0.15, 0.6, 0.7],
        "ymax": [0.6, 0.95, 0.2],
        "xmax": [0.5, 0.9, 1.0],
        "text": ["circle", "square", "triangle"],
        "weight": [1.0, 0.5, 2.0],
    }
    images = noise, (folder / "photo.jpg").read_bytes()
    records = (with_image(image, n, **truth) for n, image in enumerate(images * 2))
    (folder / "train.record").write_bytes(record_bytes(records))
    overrides = QUICKEST, "train_config.batch_size=1", *INPUTS[name]
    loaded = list(internals.training_inputs(project, overrides, steps=12, seed=SEED))

    def sums(arrays):
        values = np.concatenate([np.ravel(array) for array in arrays])
        return (_random("signs").choice([-1.0, 1.0], (2, len(values))) @ values).round(6).tolist()

    exact = [(one.image.shape, one.true_size.tolist(), one.classes.tolist()) for one in loaded]
    return {
        "sizes_and_classes": zlib.crc32(json.dumps(exact).encode()),
        "pixels": sums(one.image for one in loaded),
        "boxes": sums(np.column_stack([one.boxes, one.weights]) for one in loaded),
    }


def model(folder, name):
    project = _project(folder)
    rate = "train_config.optimizer.momentum_optimizer.learning_rate.constant_learning_rate"
    setting = f"{rate}.learning_rate={_LOWER_RATES.get(name, _RATE)}"
    project.rewrite(MODELS[name], "eval_input_reader=[]", setting)
    outcome = project.train("--gpus=0", "--log_every=1", "--steps=3", f"--seed={SEED}")
    assert outcome.code == 0, outcome.err
    shapes = dict(tf.train.list_variables(str(project.run_folder / "ckpt-3")))
    _draw_weights(project.run_folder / "ckpt-3", folder / "ckpt-1")
    found = internals.detections(
        project, folder / "ckpt-1", _random("photo").rand(96, 128, 3) * 255
    )
    return {
        "checkpoint_layout": zlib.crc32(
            json.dumps(sorted(s for s in shapes.items() if not s[0].startswith("_"))).encode()
        ),
        "losses": list(project.losses().values()),
        "detections": np.float64(found[:5]).round(6).tolist(),
    }


def _draw_weights(source, target):
    """After three steps, all scores are so alike that rounding would choose the detections."""
    reader, tensors = tf.train.load_checkpoint(str(source)), {}
    for key, shape in reader.get_variable_to_shape_map().items():
        if not key.startswith("model/"):
            tensors[key] = reader.get_tensor(key)
            continue
        values = _random(key).uniform(-1, 1, shape)
        if key.endswith("kernel"):
            fan_in = np.prod(shape[:2] if "depthwise" in key.rpartition("/")[2] else shape[:-1])
            # A ResNet takes its pixels unscaled, and each residual block adds to the signal.
            gain = 0.01 if "/conv1_conv" in key else 0.5 if _RESIDUAL.search(key) else 2.45
            values *= gain / np.sqrt(fan_in)
        else:
            values = 0.1 * values + (not key.endswith(("bias", "beta", "moving_mean")))
        tensors[key] = np.float32(values)
    tf.raw_ops.SaveV2(
        prefix=str(target),
        tensor_names=list(tensors),
        shape_and_slices=[""] * len(tensors),
        tensors=list(map(tf.constant, tensors.values())),
    )


def record(wanted):
    golden = json.loads(GOLDEN.read_text()) if GOLDEN.exists() else {}
    for measure, names in {order: ORDERS, inputs: INPUTS, model: MODELS}.items():
        for name in names:
            if (key := f"{measure.__name__}/{name}").startswith(tuple(wanted)):
                with tempfile.TemporaryDirectory() as folder:
                    os.environ["HARNESS_CACHE_DIR"] = f"{folder}/cache"
                    golden[key] = measure(Path(folder), name)
    lines = (f"{json.dumps(key)}: {json.dumps(value)}" for key, value in sorted(golden.items()))
    GOLDEN.write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    record(sys.argv[1:])
