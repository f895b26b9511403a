"""What one replica's step would do on a GPU, counted on a machine with none. Nothing is run.

For other configs: python -m benchmarks.audit CONFIG...
"""

import gc
import re
import sys
from pathlib import Path
from unittest import mock

import benchmarks.parts  # noqa: F401  # isort: skip

import tensorflow as tf

from benchmarks.measuring import SHARED, Setting
from benchmarks.placer import place, without_xla_kernel
from harness.config.document import parse
from harness.config.schema import active
from harness.inputs.preprocess import Batch, Preprocessor
from harness.models.build import build_model
from harness.rules import engine
from harness.runtime.devices import Devices
from harness.runtime.strategy import make_strategy
from harness.training import step

# A stock config, and its batch on one of four GPUs.
MODELS = {
    "fpnlite": ("tf2/ssd_mobilenet_v2_fpnlite_320x320_coco17_tpu-8.config", 32),
    "miner": ("tf1/ssd_mobilenet_v2_coco.config", 6),
    "efficientdet": ("tf2/ssd_efficientdet_d0_512x512_coco17_tpu-8.config", 32),
    "frcnn": ("tf2/faster_rcnn_resnet50_v1_640x640_coco17_tpu-8.config", 16),
}
_BOXES, _SMALL_SIDE = 32, 128


def audit(_setting: Setting) -> None:
    for name, (path, size) in MODELS.items():
        print(name, flush=True)
        count(SHARED / "corpus" / path, size)
        gc.collect()


def count(path: Path, size: int) -> None:
    config = parse(engine.load(path, ['train_config.fine_tune_checkpoint=""'])).message
    # Without the layers that only a CPU trains with.
    with mock.patch.object(step, "build_model", lambda *args, **_: build_model(*args)):
        learner = step.Learner(make_strategy(Devices(1, on_gpu=False)), config, seed=0)
    gradients = learner.traced_gradients(_spec(config, size, boxes=None))
    placed = place(gradients)
    print(f"  launches {placed.launches.total()}, copies to the host {placed.to_host.total()}")
    print(f"  copies {dict(placed.to_host)}, waits {dict(placed.waits)}")
    print(f"  no GPU kernel {list(placed.no_kernel)}, none in XLA {without_xla_kernel(gradients)}")

    resizer = active(config.model).image_resizer.fixed_shape_resizer
    resizer.height = resizer.width = _SMALL_SIDE  # Lowering takes far longer at the stock size.
    spec = _spec(config, 2, _BOXES)
    gradients = learner.traced_gradients(spec)
    batch = tf.nest.map_structure(lambda each: tf.zeros(each.shape, each.dtype), spec)
    compiled = tf.function(lambda *inputs: gradients(*inputs), jit_compile=True, autograph=False)
    try:
        text = compiled.experimental_get_compiler_ir(batch, tf.zeros([2], tf.int64), tf.ones([]))()
        dynamic, loops = len(re.findall(r"\[[\d,]*<=", text)), text.count(" while(")
        print(f"  lowers to HLO, with {dynamic} dynamic shapes and {loops} loops", flush=True)
    except (ValueError, tf.errors.OpError) as error:
        print(f"  does NOT lower to HLO: {' '.join(str(error).split())[:400]}", flush=True)


def _spec(config: object, size: int, boxes: int | None) -> Batch:
    spec = Preprocessor.for_config(config, training=True).batch_spec
    images = tf.TensorSpec([size, *spec.images.shape[1:]])
    instances = spec.instances.map(lambda s: tf.TensorSpec([size, boxes, *s.shape[2:]], s.dtype))
    return Batch(images, tf.TensorSpec([size, 2], tf.int32), instances)


if __name__ == "__main__":
    for argument in sys.argv[1:]:
        print(argument, flush=True)
        count(Path(argument), 8)
