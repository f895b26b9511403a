"""The metrics' names, which are the OD API's, and how they are shown."""

Metrics = dict[str, float | None]  # None where there is no object to score

MAP = "DetectionBoxes_Precision/mAP"
PASCAL_MAP = "PascalBoxes_Precision/mAP@0.5IOU"
WEIGHTED_PASCAL_MAP = f"Weighted{PASCAL_MAP}"
TOTAL_LOSS = "Loss/total_loss"


def headline(metrics: Metrics) -> tuple[str, float | None]:
    """Returns the metric that picks the best checkpoint: COCO's mAP, or else Pascal's."""
    name = next((name for name in (MAP, PASCAL_MAP, WEIGHTED_PASCAL_MAP) if name in metrics), MAP)
    return name, metrics.get(name)


def metric_lines(metrics: Metrics) -> list[str]:
    width = max(map(len, metrics))
    return [
        f"{name:<{width}}  {_why_missing(name) if value is None else f'{value:.4f}'}"
        for name, value in metrics.items()
    ]


def _why_missing(name: str) -> str:
    if name.startswith("Loss/"):
        return "n/a: not finite"
    measure, _, class_name = name.partition("ByCategory/")
    size = "".join(f"{size} " for size in ("small", "medium", "large") if f"({size})" in measure)
    return f"n/a: no {size}objects{' of this class' if class_name else ''}"
