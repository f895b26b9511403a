"""What kind of checkpoint a prefix holds, from its keys, and the keys that mark our own."""

import enum
import re
from pathlib import Path

from harness.storage.checkpoint_table import read_keys

# In our own checkpoints. It sorts before every other key.
PROGRESS_KEY = "_harness/progress"
PROVENANCE_KEY = "_harness/provenance"
TRAINED_IMAGES_KEY = "_harness/trained_images"
TIMM_KEY = "_harness/timm"  # there if the backbone is timm's variant
TF1_KEY = "_harness/tf1"  # there if the feature extractor has a TensorFlow 1 name
OBJECT_GRAPH_KEY = "_CHECKPOINTABLE_OBJECT_GRAPH"


class Kind(enum.Enum):
    OURS = "a detector trained here"
    TF2_DETECTOR = "a TensorFlow 2 detector"
    TF1_DETECTOR = "a TensorFlow 1 detector"
    ZOO_DETECTOR = "a detector from the model zoo"
    PUBLISHED = "a detector that transformers saved"
    CLASSIFIER = "an image classifier"
    UNKNOWN = "of an unknown kind"


def checkpoint_kind(prefix: str | Path) -> Kind:
    """Tells a checkpoint's kind from its keys. Raises ValueError if the index is damaged."""
    keys = list(read_keys(prefix))
    if PROGRESS_KEY in keys:
        return Kind.OURS
    patterns = {
        Kind.TF2_DETECTOR: r"model/_feature_extractor",
        Kind.TF1_DETECTOR: r"(FirstStage)?FeatureExtractor/",
        Kind.CLASSIFIER: r"(feature_extractor|backbone)/"  # Keras's and Model Garden's
        r"|(Inception(Resnet)?V2|MobilenetV\d|resnet_v1_\d+)/",
    }
    found = (kind for kind, start in patterns.items() if any(re.match(start, key) for key in keys))
    return next(found, Kind.UNKNOWN)


def checkpoint_keys(prefix: str | Path) -> list[str]:
    """Returns a checkpoint's keys, or none if its index cannot be read."""
    try:
        return list(read_keys(prefix))
    except (ValueError, OSError):
        return []


def has_timm_backbone(prefix: str | Path) -> bool:
    return TIMM_KEY in checkpoint_keys(prefix)
