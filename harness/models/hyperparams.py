"""From a `conv_hyperparams` block to the style of a group of layers."""

import functools
from collections.abc import Callable
from typing import Any

import tensorflow as tf
from tf_keras import initializers, regularizers

from harness.config import messages
from harness.config.schema import active, chosen, enum_name
from harness.models.layers import BatchNorm, ConvStyle
from harness.specs.backbones import Extractor

_ACTIVATIONS = {"NONE": tf.identity, "RELU": tf.nn.relu, "RELU_6": tf.nn.relu6, "SWISH": tf.nn.silu}


def conv_style(config: messages.Hyperparams, extractor: Extractor) -> ConvStyle:
    norm, kind = None, chosen(config)
    if kind:
        block = active(config)
        is_synchronised = kind == "sync_batch_norm"
        norm = BatchNorm(block.decay, block.epsilon, block.center, block.scale, is_synchronised)
    return ConvStyle(
        activation=_ACTIVATIONS[enum_name(config, "activation")],
        initializer=_initializer(config.initializer),
        regularizer=_regularizer(config.regularizer),
        batch_norm=norm,
        use_bias=config.force_use_bias or not (norm and norm.center),
        reaches_pointwise=extractor.tf1,
    )


def _regularizer(config: messages.Regularizer) -> Any:
    kind = chosen(config)
    if kind == "l1_regularizer":
        return regularizers.L1(config.l1_regularizer.weight)
    # The config's weight is on half the sum of squares, and Keras's on all of it.
    return regularizers.L2(config.l2_regularizer.weight / 2) if kind else None


def _initializer(config: messages.Initializer) -> Callable[..., Any]:
    kind = chosen(config)
    if kind is None:
        return ConvStyle.initializer
    settings = getattr(config, kind)
    if kind == "variance_scaling_initializer":
        return functools.partial(
            initializers.VarianceScaling,
            scale=settings.factor,
            mode=enum_name(settings, "mode").lower(),
            distribution="uniform" if settings.uniform else "truncated_normal",
        )
    is_truncated = kind == "truncated_normal_initializer"
    normal = initializers.TruncatedNormal if is_truncated else initializers.RandomNormal
    return functools.partial(normal, mean=settings.mean, stddev=settings.stddev)
