"""What both sides of the comparison with transformers compute from. It needs only NumPy."""

import zlib

import numpy as np
from PIL import Image

PROJECTIONS = 3
# By image: its size without padding, its labels from 0, and its boxes as cx, cy, w and h.
TINY_BATCH = [
    ((100, 130), [0, 2, 2], [[0.3, 0.4, 0.2, 0.5], [0.6, 0.5, 0.5, 0.3], [0.5, 0.5, 0.4, 0.4]]),
    ((70, 96), [1], [[0.5, 0.6, 0.8, 0.7]]),
    ((40, 130), [], []),
]
PHOTOGRAPH_BATCH = [((300, 256), [1, 32], [[0.5, 0.52, 0.96, 0.94], [0.53, 0.74, 0.12, 0.2]])]


def noise(name, shape):
    """Numbers from -1 to 1, which follow from the name on any release of NumPy."""
    random = np.random.RandomState(zlib.crc32(name.encode()))
    return random.uniform(-1, 1, shape).astype("float32")


def tiny_weight(key, shape):
    values = noise(key, shape)
    if len(shape) > 1:
        return values if "embeddings" in key else values * np.float32(3 / np.prod(shape[1:])) ** 0.5
    return values / 4 + key.endswith(("weight", "running_var"))


def tiny_images():
    images = np.zeros((len(TINY_BATCH), *TINY_BATCH[0][0], 3), "float32")
    for number, ((height, width), *_) in enumerate(TINY_BATCH):
        images[number, :height, :width] = noise(f"image {number}", (height, width, 3))
    return images


def photograph(path):
    """Every second pixel of Matplotlib's photograph of Grace Hopper, scaled as for ImageNet."""
    pixels = np.array(Image.open(path))[None, ::2, ::2] / 255
    return ((pixels - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]).astype("float32")


def directions(key, shape):
    """A gradient is stored as its norm, and its products with these."""
    return [noise(f"{key} {number}", shape) for number in range(PROJECTIONS)]
