"""Running a TensorFlow model in a process whose other work sets TensorFlow up in its own way."""

from collections.abc import Callable

from harness.deploy.signature import Detect
from harness.images.drawing import Pixels
from harness.runtime import process
from harness.runtime.tf_devices import use_devices
from harness.structures import Detections


def on_devices(load: Callable[[], Detect], use_gpu: bool) -> Detect:
    """The model outlives the call that loads it, so each image borrows the process again."""
    use_devices(gpus=int(use_gpu))
    loaded = load()

    def detect(pixels: Pixels) -> Detections:
        with process.borrowed():
            use_devices(gpus=int(use_gpu))
            return loaded(pixels)

    return detect
