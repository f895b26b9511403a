"""The layouts, weights and inputs that both sides draw alike, so that only results are stored."""

import zlib

import numpy as np

CLASSES = ("disc", "square", "triangle")
# Not square, and wide enough that the outermost cells of the finest map are no proposals.
SIZE = 160, 416

_B0 = {
    "stem_channels": [3, 16, 16],
    "stage_in_channels": [16, 64, 256, 512],
    "stage_mid_channels": [16, 32, 64, 128],
    "stage_out_channels": [64, 256, 512, 1024],
    "stage_num_blocks": [1, 1, 2, 1],
    "stage_numb_of_layers": [3, 3, 3, 3],
    "use_learnable_affine_block": True,
}
_B2 = {
    "stem_channels": [3, 24, 32],
    "stage_in_channels": [32, 96, 384, 768],
    "stage_mid_channels": [32, 64, 128, 256],
    "stage_out_channels": [96, 384, 768, 1536],
    "stage_num_blocks": [1, 1, 3, 1],
    "stage_numb_of_layers": [4, 4, 4, 4],
    "use_learnable_affine_block": True,
}
_B4 = {"stage_out_channels": [128, 512, 1024, 2048]}
_TINY = {
    "stem_channels": [3, 8, 8],
    "stage_in_channels": [8, 16, 32, 48],
    "stage_mid_channels": [8, 16, 16, 16],
    "stage_out_channels": [16, 32, 48, 48],
    "stage_num_blocks": [1, 1, 1, 1],
    "stage_numb_of_layers": [1, 1, 1, 1],
    "use_learnable_affine_block": True,
}


def _layout(backbone, levels, width, **fields):
    widths = backbone["stage_out_channels"]
    outputs = {"hidden_sizes": widths, "out_indices": [2, 3, 4][-levels:]}
    return {
        "backbone_config": {"model_type": "hgnet_v2", **backbone, **outputs},
        "encoder_in_channels": widths[-levels:],
        "feat_strides": [8, 16, 32][-levels:],
        "num_feature_levels": levels,
        "encode_proj_layers": [levels - 1],
        "decoder_in_channels": [width] * levels,
        "decoder_n_points": [3, 6, 3] if levels == 3 else [6, 6],
        "encoder_hidden_dim": width,
        "encoder_ffn_dim": 4 * width,
        "d_model": width,
        "decoder_ffn_dim": 4 * width,
        "id2label": dict(enumerate(CLASSES)),
    } | fields


# The arguments of DFineConfig. All but the last are those of the published models.
LAYOUTS = {
    "nano": _layout(_B0, 2, 128, decoder_layers=3, depth_mult=0.5, hidden_expansion=0.34),
    "small": _layout(_B0, 3, 256, decoder_layers=3, depth_mult=0.34, hidden_expansion=0.5),
    "medium": _layout(_B2, 3, 256, decoder_layers=4, depth_mult=0.67),
    "large": _layout(_B4, 3, 256),
    # As in the largest published model, its encoder is wider than its decoder.
    "tiny": _layout(
        _TINY, 3, 24, d_model=32, decoder_layers=2, depth_mult=0.34, hidden_expansion=0.67,
        encoder_attention_heads=2, decoder_attention_heads=2, encoder_ffn_dim=48,
        decoder_ffn_dim=64, decoder_n_points=[2, 2, 2], num_queries=20, num_denoising=8,
        max_num_bins=16, lqe_hidden_dim=16,
    ),
}  # fmt: skip

# For each image: classes from 0, and boxes as centre x, centre y, width and height.
OBJECTS = [
    ([0, 2, 2], [[0.3, 0.4, 0.2, 0.5], [0.7, 0.5, 0.5, 0.9], [0.34, 0.42, 0.22, 0.45]]),
    ([1], [[0.06, 0.9, 0.1, 0.15]]),
    ([], []),
]


def generator(name):
    return np.random.default_rng(zlib.crc32(name.encode()))


def weight(key, shape):
    """Draws a stored tensor, at a scale that keeps the signal alive through every layer."""
    key = key.removeprefix("model.decoder.") if "_embed." in key else key  # tied copies
    values = generator(key).standard_normal(shape, np.float32)
    if key.endswith(("decoder.up", "decoder.reg_scale")):  # not the config's, which do not count
        return np.full(shape, 0.6 if key.endswith("up") else 5, np.float32)
    if key.endswith("denoising_class_embed.weight"):
        values[-1] = 0
        return values
    if len(shape) > 1:
        gain = 1.3 if len(shape) == 4 else 1.0
        return values * np.float32(gain / np.sqrt(np.prod(shape[1:])))
    if key.endswith(("weight", "running_var", "lab.scale")):
        return 1 + np.tanh(values) / 10
    return values if "sampling_offsets" in key else values / 10


def images(count):
    """Returns [count, height, width, 3] from 0 to 1: blocks of colour, and noise."""
    draw = generator("images")
    blocks = draw.random((len(OBJECTS), SIZE[0] // 16, SIZE[1] // 16, 3), np.float32)
    noise = draw.random((len(OBJECTS), *SIZE, 3), np.float32)
    return (0.8 * blocks.repeat(16, 1).repeat(16, 2) + 0.2 * noise)[:count]


def noise(slots):
    """Returns [slots, images, 10]: whether to relabel, the label, four signs and four shifts."""
    return generator("noise").random((slots, len(OBJECTS), 10), np.float32)


def summary(key, gradient):
    """Returns a gradient's length, and its length along a direction that its key decides."""
    direction = generator(f"direction {key}").standard_normal(gradient.shape)
    return [np.linalg.norm(gradient), np.sum(gradient * direction)]
