"""Stored weights, found by our variables' names: TensorFlow checkpoints, and safetensors."""

import contextlib
import re
from collections.abc import Iterable, Iterator
from typing import Any

import tensorflow as tf
from tensorboard.compat.proto.trackable_object_graph_pb2 import TrackableObjectGraph

from harness.config.checkpoint_kinds import (
    OBJECT_GRAPH_KEY,
    PROGRESS_KEY,
    PROVENANCE_KEY,
    TF1_KEY,
    TIMM_KEY,
    TRAINED_IMAGES_KEY,
)
from harness.config.paths import local_weights
from harness.findings.finding import stop
from harness.models.weights.naming import (
    ArchitectureNames,
    VariableShapes,
    backbone_names,
    tf1_name,
    timm_key,
)
from harness.models.weights.tf2_keys import names_by_key
from harness.specs.backbones import Extractor
from harness.specs.published import Published
from harness.storage.files import without_wildcards

MODEL_PREFIX = "model/"
AVERAGE_SUFFIX = "/average"

# Keras numbers these layers by how many it has made before, so their place is what names them.
# A mask head's go by their place too, as they do on TensorFlow 1.
_UNNAMED_LAYERS = ("dense/", "freezable_batch_norm/", "dense_1/", "MaskConv")
_GARDEN_KEY = re.compile(r"(backbone/[^.]+)/\.ATTRIBUTES/VARIABLE_VALUE")


class StoredWeights:
    """One of our checkpoints, one from the OD API on TensorFlow 1 or 2, or Model Garden's."""

    def __init__(self, prefix: str, extractor: Extractor) -> None:
        self.source = prefix
        self._extractor = extractor
        self._links = contextlib.ExitStack()  # They must last as long as the reader.
        with self._reading():
            readable = self._links.enter_context(without_wildcards(prefix))
            self._reader = tf.train.load_checkpoint(readable)
            self._shapes: dict[str, list[int]] = self._reader.get_variable_to_shape_map()
        for key in self._shapes.keys() & {PROVENANCE_KEY, TRAINED_IMAGES_KEY}:
            self.read(key)  # Without TensorFlow, a damaged one reads as missing.
        self.is_ours = PROGRESS_KEY in self._shapes
        self.is_timm = TIMM_KEY in self._shapes
        self.is_tf1 = not self.is_ours and OBJECT_GRAPH_KEY not in self._shapes
        self.is_tf1_network = self.is_tf1 or TF1_KEY in self._shapes
        if self.is_ours:
            self._keys = {key.removeprefix(MODEL_PREFIX): key for key in self._shapes}
        else:
            # Sorted, so that SecondStage's copy of a layer wins over FirstStage's unused one.
            named = (
                ((key, key) for key in sorted(self._shapes)) if self.is_tf1 else self._keras_names()
            )
            self._keys = _by_every_ending(named)

    def key_of(self, name: str) -> str | None:
        if self.is_tf1:
            plain = name.removesuffix(AVERAGE_SUFFIX)
            suffix = "" if plain == name else "/ExponentialMovingAverage"
            name = tf1_name(plain, self._extractor) + suffix
            if name not in self._keys:
                backbone = backbone_names(self._extractor.backbone.family)
                name = name.replace(*backbone.tf1_classifier_rename)
        return self._keys.get(name)

    def use_averages(self) -> None:
        """Makes each variable's name lead to its moving average, where it has one."""
        self._keys = {n: self._keys.get(n + AVERAGE_SUFFIX, key) for n, key in self._keys.items()}

    def matching(self, pattern: str) -> list[tuple[str, str]]:
        """Returns names as the writer had them, less any leading scopes, each with its key."""
        return [entry for entry in self._keys.items() if re.fullmatch(pattern, entry[0])]

    @property
    def layout(self) -> VariableShapes:
        return VariableShapes(
            lambda name: self.shape(key) if (key := self.key_of(name)) else [],
            lambda pattern: [name for name, _ in self.matching(pattern)],
        )

    def shape(self, key: str) -> list[int]:
        return self._shapes[key]

    def read(self, key: str) -> Any:
        with self._reading():
            return self._reader.get_tensor(key)

    def _keras_names(self) -> Iterator[tuple[str, str]]:
        graph = TrackableObjectGraph.FromString(self.read(OBJECT_GRAPH_KEY))
        written = {
            attribute.checkpoint_key: attribute.full_name
            for node in graph.nodes
            for attribute in node.attributes
            if "/" in attribute.full_name
        }
        # Of two keys with one name, the later wins. A written name may be only Keras's number.
        derived = [(name, key) for key, name in names_by_key(self._shapes).items()]
        yield from derived
        yield from (
            (match[1], match[0]) for match in map(_GARDEN_KEY.fullmatch, self._shapes) if match
        )
        yield from ((name, key) for key, name in written.items())
        for name, key in derived:
            if key not in written or name.startswith(_UNNAMED_LAYERS):
                yield name, key

    @contextlib.contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            yield
        except (tf.errors.OpError, ValueError, RuntimeError, IndexError) as error:
            raise stop(
                "checkpoint-unreadable",
                "this checkpoint is damaged or incomplete",
                str(error).splitlines()[0],
                "fix: copy its files again, or remove them all to use an earlier one",
                file=self.source,
            ) from None


def _by_every_ending(named_keys: Iterable[tuple[str, str]]) -> dict[str, str]:
    """Indexes keys by every ending of their names, since the scopes vary with model and writer."""
    keys, whole = {}, {}
    for name, key in named_keys:
        whole[name] = key
        steps = name.split("/")
        keys.update({"/".join(steps[start:]): key for start in range(len(steps) - 1)})
    # TensorFlow 1 calls the RPN's layer Conv, and the mask head's SecondStageBoxPredictor/Conv.
    return keys | {name: key for name, key in whole.items() if name.startswith("Conv/")}


class TimmWeights:
    def __init__(self, source: str) -> None:
        self.source = source
        self.tensors = _read(source)

    def key_of(self, name: str) -> str | None:
        return key if (key := timm_key(name)) in self.tensors else None

    def layout_for(self, model: VariableShapes) -> VariableShapes:
        """Returns its layout. It can list only those of its variables that the model has too."""
        return VariableShapes(
            lambda name: self.shape(key) if (key := self.key_of(name)) else [],
            lambda pattern: list(filter(self.key_of, model.names(pattern))),
        )

    def shape(self, key: str) -> list[int]:
        return list(self.read(key).shape)

    def read(self, key: str) -> Any:
        values = self.tensors[key].astype("float32", copy=False)
        return values.transpose(2, 3, 1, 0) if values.ndim == 4 else values

    def unused_layers(self, loaded: Iterable[str]) -> list[str]:
        """Returns the keys that were not loaded. Only they show that this is a deeper ResNet."""
        keys = (
            key for key in self.tensors if key.endswith(".weight") and not key.startswith("fc.")
        )
        return sorted(set(keys) - set(map(self.key_of, loaded)))


class TransformersWeights:
    """A detector that transformers saved. Its architecture says which key sets which variable."""

    def __init__(self, published: Published, names: ArchitectureNames, own: Iterable[str]) -> None:
        self.source, self.published, self._names = published.source, published, names
        self._tensors = _read(published.weights)
        self._keys = {
            name: [key for key in names.transformers_keys(name) if key in self._tensors]
            for name in own
        }

    def key_of(self, name: str) -> str | None:
        return name if self._keys.get(name) else None

    def shape(self, key: str) -> list[int]:
        return list(self.read(key).shape)

    def read(self, key: str) -> Any:
        values = self._tensors[self._keys[key][0]].astype("float32", copy=False)
        return self._names.from_transformers(key, values)

    def unused_keys(self) -> list[str]:
        """Returns the keys that set no variable, less those that the architecture knows of."""
        others = self._tensors.keys() - {key for keys in self._keys.values() for key in keys}
        return sorted(k for k in others if not re.fullmatch(self._names.transformers_extras, k))


def _read(source: str) -> dict[str, Any]:
    from safetensors import SafetensorError
    from safetensors.numpy import load_file

    try:
        return load_file(local_weights(source))
    except (SafetensorError, TypeError) as error:
        message = f"this safetensors file is incomplete or damaged: {error}"
        raise stop(
            "checkpoint-unreadable", message, "fix: download it again", file=source
        ) from None
