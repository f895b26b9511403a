"""The adapter for Model Garden's backbones. No other module may import that library.

A variable is named by its key in Model Garden's checkpoints, since Keras's own names are numbers
that depend on what was built before.
"""

import contextlib
import zlib
from collections import deque
from collections.abc import Iterator
from dataclasses import replace

import tensorflow as tf
import tf_keras
from tf_keras import initializers, mixed_precision, regularizers

from harness.findings.finding import stop
from harness.models.backbones import Backbone, BackboneOptions
from harness.models.layers import BatchNorm, ConvStyle, Layer, Mode
from harness.specs.model_garden import INSTALL, NETWORKS


def build(options: BackboneOptions) -> Backbone:
    store, style = options.store, _style(options)
    is_live = not store.options.freeze_batch_norm
    if is_live and style.batch_norm:
        store.live_batch_norms.append(style.batch_norm)
    parts: dict[int, tf_keras.Model] = {}

    def level(number: int) -> Layer:
        def call(features: tf.Tensor, mode: Mode) -> tf.Tensor:
            if not parts:  # The first call is when the image's channels are known.
                parts.update(_by_level(options, style, features.shape[-1]))
            return parts[number](features, training=mode.training and is_live)

        return call

    return {number: level(number) for number in options.extractor.backbone.widths}


def _style(options: BackboneOptions) -> ConvStyle:
    """Returns its style. The config gives only weight decay, initializer and batch norm's decay."""
    spec = options.extractor.backbone
    own = ConvStyle(initializer=initializers.VarianceScaling, regularizer=regularizers.L2(2e-5))
    style = options.override or own
    decay = style.batch_norm.momentum if style.batch_norm else spec.batch_norm_decay
    norm = BatchNorm(decay, NETWORKS[spec.variant].epsilon, synchronized=options.synchronized)
    return replace(style, batch_norm=norm)


def _by_level(
    options: BackboneOptions, style: ConvStyle, channels: int
) -> dict[int, tf_keras.Model]:
    """Cuts the network at each level. What follows the last is a classifier's, and is dropped."""
    store, parts = options.store, {}
    with _policy(store.options.policy):
        network = _network(options.extractor.backbone.variant, style, channels)
        start = network.input
        for level in options.extractor.backbone.widths:
            parts[level] = tf_keras.Model(start, start := network.output[str(level)])
    names = {variable.ref(): name for name, variable in _checkpoint_keys(network)}
    for part in parts.values():
        variables = {names[variable.ref()]: variable for variable in part.weights}
        store.adopt(part, variables)
        for name, kernel in variables.items():
            if kernel.shape.rank > 1:  # Model Garden takes no seed.
                seed = zlib.crc32(f"{store.options.seed} {name}".encode()) >> 1
                kernel.assign(style.initializer(seed=seed)(kernel.shape))
    return parts


def _network(name: str, style: ConvStyle, channels: int) -> tf_keras.Model:
    try:
        from official.vision.configs import backbones, common
        from official.vision.modeling.backbones import factory
    except ImportError as error:
        message = f"{name} needs Model Garden, which cannot be imported"
        raise stop("model-garden-backbone", message, str(error), f"fix: {INSTALL}") from None
    network, norm = NETWORKS[name], style.batch_norm
    assert norm
    return factory.build_backbone(
        tf_keras.layers.InputSpec(shape=[None, None, None, channels]),
        backbones.Backbone({"type": network.kind, network.kind: dict(network.settings)}),
        common.NormActivation(
            activation=network.activation,
            use_sync_bn=norm.synchronized,
            norm_momentum=norm.momentum,
            norm_epsilon=norm.epsilon,
        ),
        style.regularizer,
    )


def _checkpoint_keys(network: tf_keras.Model) -> Iterator[tuple[str, tf.Variable]]:
    """Returns each variable with its shortest path, as a checkpoint finds it."""
    queue, seen = deque([("backbone", network)]), {id(network)}
    while queue:
        path, owner = queue.popleft()
        if isinstance(owner, tf.Variable):
            yield path, owner
            continue
        for name, child in tf.train.TrackableView.children(owner).items():
            if id(child) not in seen:
                seen.add(id(child))
                queue.append((f"{path}/{name}", child))


@contextlib.contextmanager
def _policy(name: str) -> Iterator[None]:
    """Sets Keras's global precision policy, which is the only one that its layers follow."""
    before = mixed_precision.global_policy()
    mixed_precision.set_global_policy(name)
    try:
        yield
    finally:
        mixed_precision.set_global_policy(before)
