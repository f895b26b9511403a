"""Stored weights that a model would leave out of the middle of their network.

A deeper network holds every variable of a shallower one, so no shape shows the difference. Only
what lies on the way to an output counts here. A checkpoint may well hold more besides: a
classifier, optimizer slots, or maps coarser than the model's last.
"""

import re

from harness.models.detector import Detector
from harness.models.weights.stored import StoredWeights

# By part, in our names and TensorFlow 1's. Its ResNets have their depth in every name.
_OPTIONAL_LAYERS = {
    "backbone": r"conv\d_block\d+_\d_conv|stack_\d/block_\d+/\w+",
    "neck": r"node_\d+/.+",
    # Every map's head has the same layers, so the first speaks for all.
    "predictor": r"(Box|Class)?PredictionTower/conv2d_\d+"
    r"|(SharedConvolutions|BoxPredictor|Convolutional\w+Head)_0/(Conv2d_\w+|\w+_depthwise)",
}
_KERNEL = r"(\w+_)?(kernel|weights)"


def surplus(stored: StoredWeights, model: Detector, parts: tuple[str, ...]) -> list[str]:
    """The stored names of what these parts of the model lack."""
    own = model.variables()
    used = set(map(stored.key_of, own))
    layers = "|".join(_OPTIONAL_LAYERS[part] for part in parts)
    found = {name for name, key in stored.matching(f"({layers})/{_KERNEL}") if key not in used}
    for part in parts:
        # Keras's own ResNet has biases, which the OD API leaves out as well.
        weights = ("gamma", "beta") if part == "backbone" else ("gamma", "beta", "bias")
        for layer in {name.rpartition("/")[0] for name in model.variables((part,))}:
            names = (f"{layer}/{weight}" for weight in weights)
            found.update(name for name in names if name not in own and stored.key_of(name))
    return sorted(found)


def depthwise_advice(stored: StoredWeights, model: Detector) -> str | None:
    """The zoo's ssd_mobilenet_v2 has depthwise extra maps, though its stock config has not."""
    depthwise = r".*_3x3_s2_\d+_depthwise.*"
    names = model.variables(("neck",))
    if model.extractor.neck != "extra_maps" or not (names and stored.matching(".*_3x3_s2_.*")):
        return None
    is_stored = bool(stored.matching(depthwise))
    if is_stored == any(re.fullmatch(depthwise, name) for name in names):
        return None
    return f"set use_depthwise: {str(is_stored).lower()} in feature_extractor"
