"""Making layers whose variables have stable names, and first values that follow from the seed."""

import functools
import zlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, TypeAlias

import tensorflow as tf
import tf_keras
from tf_keras import initializers, regularizers

from harness.config import messages
from harness.config.schema import active, chosen, enum_name
from harness.models.ops import convolutions
from harness.specs.backbones import Extractor

_ACTIVATIONS = {"NONE": tf.identity, "RELU": tf.nn.relu, "RELU_6": tf.nn.relu6, "SWISH": tf.nn.silu}
# Each kind of Keras's regularizers, and the attribute that holds its variable.
_REGULARIZED = {name: name for name in ("kernel", "bias", "gamma", "beta")}
_REGULARIZED |= {"depthwise": "depthwise_kernel", "pointwise": "pointwise_kernel"}


@dataclass(frozen=True)
class Mode:
    """One pass through a model. In training, all that is random follows from `seed`."""

    training: bool = False
    seed: Any = (0, 0)  # the run's seed, and the batch's position in the stream

    def seed_for(self, name: str) -> tf.Tensor:
        salt = tf.constant([zlib.crc32(name.encode()) >> 1 << 32, 0], tf.int64)
        return salt + tf.convert_to_tensor(self.seed, tf.int64)

    def uniform(self, name: str, shape: Any, dtype: tf.DType = tf.float32) -> tf.Tensor:
        """Returns the numbers of `stateless_uniform`, and the same ones under XLA."""
        shape = tf.concat([shape, [dtype.size // 4]], 0)
        # Naming the algorithm also keeps the seed on the device.
        words = tf.random.stateless_uniform(
            shape, self.seed_for(name), None, None, tf.uint32, alg="philox"
        )
        words = tf.cast(words, tf.int64)
        if dtype == tf.float64:
            return tf.cast(words[..., 0] % 2**20 * 2**32 + words[..., 1], dtype) / 2**52
        return tf.cast(words[..., 0] % 2**23, dtype) / 2**23


INFERENCE = Mode()

Layer: TypeAlias = Callable[[tf.Tensor, Mode], tf.Tensor]


@dataclass(frozen=True)
class BatchNorm:
    momentum: float
    epsilon: float
    center: bool = True
    scale: bool = True
    synchronized: bool = False


@dataclass(frozen=True)
class ConvStyle:
    """What a `conv_hyperparams` block decides. The defaults are those of a bare Keras layer."""

    activation: Callable[[tf.Tensor], tf.Tensor] = tf.identity
    initializer: Callable[..., Any] = tf_keras.initializers.GlorotUniform  # takes `seed`
    regularizer: Any = None
    batch_norm: BatchNorm | None = None
    use_bias: bool = True
    # In a separable layer, the OD API on TensorFlow 2 styles the depthwise kernel alone.
    reaches_pointwise: bool = False


def chain(*layers: Layer) -> Layer:
    def call(features: tf.Tensor, mode: Mode) -> tf.Tensor:
        for layer in layers:
            features = layer(features, mode)
        return features

    return call


def activation(style: ConvStyle) -> Layer:
    return lambda features, _mode: style.activation(features)


def max_pool(size: int, stride: int, padding: str = "SAME") -> Layer:
    return lambda features, _mode: tf.nn.max_pool2d(features, size, stride, padding)


def dropout(name: str, rate: float, *, whole_examples: bool = False) -> Layer:
    def call(features: tf.Tensor, mode: Mode) -> tf.Tensor:
        if not (mode.training and rate):
            return features
        shape = [tf.shape(features)[0], 1, 1, 1] if whole_examples else tf.shape(features)
        is_kept = mode.uniform(name, shape) >= rate
        return features * tf.cast(is_kept, features.dtype) / (1 - rate)

    return call


@dataclass(frozen=True)
class LayerOptions:
    seed: int = 0
    policy: str = "float32"  # or one of Keras's mixed ones
    trains_on_cpu: bool = False
    freeze_batch_norm: bool = False
    fixed_batch_norm: bool = False  # Then gamma and beta do not train either.
    folds_in_inference: bool = False  # batch norm into kernels: faster, and rounded differently
    explicit_padding: bool = False
    decays_weights: bool = True


class _FixedBatchNorm(tf_keras.layers.BatchNormalization):  # type: ignore[misc]
    """Keras's `trainable=False` leaves the variables marked as trainable, and this does not."""

    def add_weight(self, *arguments: Any, **options: Any) -> tf.Variable:
        return super().add_weight(*arguments, **options | {"trainable": False})


class LayerStore:
    """Makes and keeps the layers of one part of a model.

    A layer's name is the end of its name in the OD API, which is how its checkpoints are read.
    Checkpoints of our own use these names too, so they can never change.
    """

    def __init__(self, options: LayerOptions) -> None:
        self.options = options
        self._multiplies = options.trains_on_cpu and options.policy == "float32"
        self._layers: dict[str, tf_keras.layers.Layer] = {}
        self.live_batch_norms: list[BatchNorm] = []  # those that take a batch's statistics
        self._loose: dict[str, tf.Variable] = {}
        self._edges: dict[str, list[list[int]]] = {}  # the padding before each convolution
        self._adopted: list[tf_keras.layers.Layer] = []

    @property
    def variables(self) -> dict[str, tf.Variable]:
        """Returns the variables by name. A layer has none until it has been called once."""
        return self._loose | {
            f"{layer.name}/{variable.name.rpartition('/')[2].removesuffix(':0')}": variable
            for layer in self._layers.values()
            for variable in layer.weights
        }

    @property
    def compute_dtype(self) -> tf.DType:
        return tf.as_dtype(tf_keras.mixed_precision.Policy(self.options.policy).compute_dtype)

    def regularized(self) -> Iterator[tuple[tf.Variable, Any]]:
        """Yields each variable that has a regularizer, and that regularizer."""
        for outer in (*self._layers.values(), *self._adopted):
            for layer in (outer, *outer.submodules):
                for kind, attribute in _REGULARIZED.items():
                    regularizer = getattr(layer, f"{kind}_regularizer", None)
                    if regularizer and (variable := getattr(layer, attribute, None)) is not None:
                        yield variable, regularizer

    def conv(
        self,
        name: str,
        style: ConvStyle,
        filters: int,
        size: int | tuple[int, int],
        stride: int = 1,
        **options: Any,
    ) -> Layer:
        kernel = self._kernel("kernel", name, style)
        kind = tf_keras.layers.Conv2D
        plain = self._convolution(
            kind, name, style, size, stride, filters=filters, **kernel, **options
        )
        layer = self._layers[name]

        def call(features: tf.Tensor, mode: Mode) -> tf.Tensor:
            if mode.training and self._multiplies and convolutions.is_pointwise(layer):
                return convolutions.product(features, layer)
            if mode.training and convolutions.is_unsafe_to_train(features, layer):
                return convolutions.subsampled(features, layer)
            return plain(features, mode)

        return call

    def normalised_conv(
        self, name: str, norm_name: str, style: ConvStyle, *shape: int, **options: Any
    ) -> Layer:
        """Makes a `conv` followed by a `batch_norm`."""
        apart = chain(self.conv(name, style, *shape, **options), self.batch_norm(norm_name, style))
        conv, norm = self._layers[name], self._layers.get(norm_name)
        if not (norm and style.batch_norm):
            return apart
        is_fixed, edges = self.options.fixed_batch_norm, self._edges[name]
        folds = (is_fixed or self.options.folds_in_inference) and convolutions.can_fold(conv, norm)
        is_local = not (style.batch_norm.synchronized or self.options.freeze_batch_norm or is_fixed)
        is_product = self._multiplies and is_local and convolutions.is_pointwise(conv)

        def call(features: tf.Tensor, mode: Mode) -> tf.Tensor:
            if mode.training and convolutions.is_unsafe_to_train(features, conv):
                return apart(features, mode)
            if folds and norm.built and (is_fixed or not mode.training):
                return convolutions.folded(features, conv, norm, edges, multiplies=self._multiplies)
            if is_product and mode.training and convolutions.is_worth_folding(features, conv):
                return convolutions.normalised_product(features, conv, norm)
            return apart(features, mode)

        return call

    def depthwise(
        self, name: str, style: ConvStyle, size: int, stride: int = 1, **options: Any
    ) -> Layer:
        options |= self._kernel("depthwise", name, style)
        return self._convolution(
            tf_keras.layers.DepthwiseConv2D, name, style, size, stride, **options
        )

    def separable(
        self, name: str, style: ConvStyle, filters: int, size: int, stride: int = 1, **options: Any
    ) -> Layer:
        options |= self._kernel("depthwise", name, style)
        options |= self._kernel(
            "pointwise", name, style if style.reaches_pointwise else ConvStyle()
        )
        kind = tf_keras.layers.SeparableConv2D
        return self._convolution(kind, name, style, size, stride, filters=filters, **options)

    def transposed(
        self, name: str, style: ConvStyle, filters: int, size: int, stride: int
    ) -> Layer:
        kind, kernel = tf_keras.layers.Conv2DTranspose, self._kernel("kernel", name, style)
        return self._convolution(kind, name, style, size, stride, filters=filters, **kernel)

    def dense(self, name: str, style: ConvStyle, units: int, **options: Any) -> Layer:
        options |= self._kernel("kernel", name, style)
        layer = self._add(tf_keras.layers.Dense, name, units=units, **options)
        return lambda features, _mode: layer(features)

    def batch_norm(self, name: str, style: ConvStyle) -> Layer:
        if style.batch_norm is None:
            return chain()
        settings = vars(style.batch_norm)
        if style.batch_norm.synchronized and tf.distribute.get_strategy().num_replicas_in_sync == 1:
            # The same numbers, without a collective, which a nested function cannot hold.
            settings = settings | {"synchronized": False, "fused": False}
        is_fixed = self.options.fixed_batch_norm
        kind = _FixedBatchNorm if is_fixed else tf_keras.layers.BatchNormalization
        layer = self._add(kind, name, **settings)
        # Frozen, it uses its moving statistics, while gamma and beta still train.
        is_live = not (self.options.freeze_batch_norm or is_fixed)
        if is_live:
            self.live_batch_norms.append(style.batch_norm)

        def call(features: tf.Tensor, mode: Mode) -> tf.Tensor:
            training = mode.training and is_live
            if not (training and features.shape[1:-1].as_list() == [1, 1]):
                return layer(features, training=training)
            # cuDNN gives NaN for the variance of a single value, and 0 for that of two copies.
            count = tf.shape(features)[0]
            copies = tf.concat([features, features[: tf.maximum(2 - count, 0)]], 0)
            return layer(copies, training=True)[:count]

        return call

    def finish(self, name: str, style: ConvStyle) -> Layer:
        """Makes a batch norm of this name if the style has one, followed by the activation."""
        return chain(self.batch_norm(name, style), activation(style))

    def ones(self, name: str, shape: list[int]) -> tf.Variable:
        self._loose[name] = tf.Variable(tf.ones(shape))
        return self._loose[name]

    def variable(self, name: str, shape: list[int], initializer: Callable[..., Any]) -> tf.Variable:
        """Makes a variable now, in float32. `initializer` takes `seed`, as Keras's classes do."""
        assert name not in self._loose, f"two variables are named {name}"
        self._loose[name] = tf.Variable(initializer(seed=self._seed(name))(shape))
        return self._loose[name]

    def constant(self, name: str, values: list[float]) -> tf.Variable:
        """Makes a variable that never trains, and that stored weights can set."""
        self._loose[name] = tf.Variable(values, trainable=False)
        return self._loose[name]

    def adopt(self, network: tf_keras.Model, variables: dict[str, tf.Variable]) -> None:
        """Keeps a network that another library has built, with these names for its variables."""
        self._adopted.append(network)
        self._loose |= variables

    def _add(self, kind: Any, name: str, **options: Any) -> Any:
        assert name not in self._layers, f"two layers are named {name}"
        self._layers[name] = kind(name=name, dtype=self.options.policy, **options)
        return self._layers[name]

    def _seed(self, name: str) -> int:
        return zlib.crc32(f"{self.options.seed} {name}".encode()) >> 1

    def _kernel(self, kind: str, name: str, style: ConvStyle) -> dict[str, Any]:
        seed = self._seed(f"{name} {kind}")
        return {
            f"{kind}_initializer": style.initializer(seed=seed),
            f"{kind}_regularizer": style.regularizer if self.options.decays_weights else None,
        }

    def _convolution(
        self,
        kind: Any,
        name: str,
        style: ConvStyle,
        size: int | tuple[int, int],
        stride: int,
        bias: float = 0.0,
        pad_evenly: bool = False,
        padding: str = "SAME",
        **options: Any,
    ) -> Layer:
        # At stride 1, padding both sides alike is what "same" does.
        sides = (size, size) if isinstance(size, int) else size
        pads_first = (pad_evenly or self.options.explicit_padding) and min(max(sides), stride) > 1
        layer = self._add(
            kind,
            name,
            kernel_size=size,
            strides=stride,
            padding="valid" if pads_first else padding.lower(),
            use_bias=style.use_bias,
            bias_initializer=tf_keras.initializers.Constant(bias),
            **options,
        )
        edges = [[(side - 1) // 2, side // 2] for side in sides]
        self._edges[name] = edges if pads_first else []
        return lambda x, _: layer(tf.pad(x, [[0, 0], *edges, [0, 0]]) if pads_first else x)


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
