"""`harness doctor`'s estimate of memory, against the CPU allocator's peak over a short real run."""

import contextlib
import json
import subprocess
import sys
from pathlib import Path
from unittest import mock

from benchmarks.measuring import BCCD, ROOT, SHARED, Setting
from harness.api.arguments import overrides

_STOCK = SHARED / "corpus" / "tf2"
# A config, its architecture, the side of its images, and its batch size.
_MODELS = {
    "FPNLite": (BCCD, "ssd", 256, 8),
    "EfficientDet D0": (_STOCK / "ssd_efficientdet_d0_512x512_coco17_tpu-8.config", "ssd", 512, 2),
    "Faster R-CNN": (
        _STOCK / "faster_rcnn_resnet50_v1_640x640_coco17_tpu-8.config", "faster_rcnn", 384, 2
    ),
    "CenterNet": (
        _STOCK / "centernet_resnet101_v1_fpn_512x512_coco17_tpu-8.config", "center_net", 384, 2
    ),
}  # fmt: skip
_SCALES = [0.125, 0.25, 0.5, 1.0]


def doctor_memory(setting: Setting) -> None:
    for name in _MODELS:
        for layers in ("CPU", "GPU"):
            folder = setting.scratch / f"{name} {layers}"
            command = [sys.executable, "-m", __name__, name, layers, str(folder)]
            estimate, peak = json.loads(subprocess.check_output(command, cwd=ROOT))
            print(
                f"{name}, with the {layers}'s layers: estimated {estimate / 2**20:,.0f} MB, "
                f"measured {peak / 2**20:,.0f} MB; the ratio is {estimate / peak:.2f}",
                flush=True,
            )


def _overrides(architecture: str, side: int, batch_size: int) -> dict[str, object]:
    resizer = f"{{ fixed_shape_resizer {{ height: {side} width: {side} }} }}"
    # As many anchors as the stock ones, which lint refuses here for missing BCCD's platelets.
    grid = "model.faster_rcnn.first_stage_anchor_generator.grid_anchor_generator"
    return ({f"{grid}.scales": _SCALES} if architecture == "faster_rcnn" else {}) | {
        f"model.{architecture}.image_resizer": resizer,
        f"model.{architecture}.num_classes": 3,
        "train_config.batch_size": batch_size,
        "train_config.fine_tune_checkpoint": "",
        "train_config.use_bfloat16": False,
        "train_input_reader.label_map_path": BCCD.with_name("label_map.pbtxt"),
        "train_input_reader.tf_record_input_reader.input_path": [BCCD.with_name("train.record")],
        "eval_input_reader": [],
    }


def _measure(name: str, layers: str, folder: str) -> tuple[int, int]:
    """In a process of its own, as the allocator's peak is the process's."""
    from harness.cli.main import prepare_process

    prepare_process()
    import tensorflow as tf

    import harness
    from harness.models.ops import convolutions
    from harness.planning.train_plan import TrainOptions, plan_training
    from harness.rules import engine
    from harness.runs.folder import RunFolder
    from harness.runtime.devices import Devices
    from harness.training.sizing import footprint

    tf.get_logger().setLevel("ERROR")
    config, *shape = _MODELS[name]
    texts, silent = overrides(_overrides(*shape)), harness.Reporter()
    with contextlib.ExitStack() as stack:
        if layers == "GPU":
            stack.enter_context(mock.patch.object(convolutions, "is_pointwise", return_value=False))
        harness.train(config, model_dir=folder, gpus=0, steps=3, set=texts, reporter=silent)
    peak = tf.config.experimental.get_memory_info("CPU:0")["peak"]
    source, devices = engine.load(config, texts), Devices(1, on_gpu=False)
    plan = plan_training(source, TrainOptions(), devices, RunFolder(Path(folder, "none")), silent)
    return footprint(plan, "float32", for_gpu=layers == "GPU").peak_bytes, peak


if __name__ == "__main__":
    print(json.dumps(_measure(*sys.argv[1:])))
