"""What a CenterNet's variables show of its config."""

from collections.abc import Iterator

from harness.config import messages
from harness.models.weights.naming import (
    ArchitectureNames,
    ClassAxis,
    InferredFields,
    VariableShapes,
    differences,
)

_CENTRES = "head/object_center/0/layer_{}"


class CenterNetNames(ArchitectureNames):
    mark = r"(head/object_center|upsampling|deconvolution|hourglass)/.*"

    def predictor_changes(self, stored: VariableShapes, own: VariableShapes) -> Iterator[str]:
        yield from differences(_marks, stored, own)
        if stored.filters(_CENTRES.format(0)) and _tasks(stored) != _tasks(own):
            tasks = " and ".join(f'"{name}" of {count}' for name, count in _tasks(stored).items())
            yield (
                f"give each keypoint_estimation_task its task_name and keypoints: {tasks}"
                if tasks
                else "remove each keypoint_estimation_task"
            )

    def class_axes(self, model: messages.DetectionModel, layers: set[str]) -> dict[str, ClassAxis]:
        heads = {layer.rpartition("/")[0] for layer in layers if "/object_center/" in layer}
        depth = sum(layer.startswith("head/object_center/0/") for layer in layers)
        axis = ClassAxis(model.center_net.num_classes)
        return {f"{head}/layer_{depth - 1}": axis for head in heads}


NAMES = CenterNetNames()


def _channels(layout: VariableShapes, head: str) -> int | None:
    return layout.filters(head.format(layout.count(head) - 1))


def _marks(layout: VariableShapes) -> InferredFields:
    if not (count := layout.count(_CENTRES)):
        return {}
    hidden = [_CENTRES.format(number) for number in range(count - 1)]
    is_separable = bool(layout.shape(f"{hidden[0]}/pointwise_kernel")) if hidden else None
    return {
        "num_classes": _channels(layout, _CENTRES),
        "center_net's use_depthwise": is_separable,
        "center_head_params.num_filters": [layout.filters(layer) for layer in hidden],
        "center_head_params.kernel_sizes": [layout.kernel_size(layer) for layer in hidden],
    }


def _tasks(layout: VariableShapes) -> dict[str, int | None]:
    """Returns the number of keypoints of each task."""
    ending = "/keypoint/heatmap/0/layer_0/bias"
    heads = sorted(name.removesuffix(ending) for name in layout.names(f"head/.+{ending}"))
    return {
        head.removeprefix("head/"): _channels(layout, head + "/keypoint/heatmap/0/layer_{}")
        for head in heads
    }
