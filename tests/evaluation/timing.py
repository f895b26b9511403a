"""Times scoring at COCO's size: python -m tests.evaluation.timing CLASSES"""

import resource
import sys
import time

from harness.evaluation.analysis.confusion import count_confusion
from harness.evaluation.metrics.coco import CocoScorer
from harness.evaluation.metrics.pascal import pascal_metrics, precision_recall, rank
from tests.evaluation.support import random_images


def main(classes):
    images = list(random_images(5000, classes, 100))
    names = {number: str(number) for number in range(1, classes + 1)}
    parts = {
        "COCO": lambda: CocoScorer(classes, images).metrics(),
        "Pascal": lambda: pascal_metrics(rank(images, crowds=False), names),
        "curves": lambda: precision_recall(rank(images, crowds=True), names),
        "confusion": lambda: count_confusion(images, 0.5),
    }
    for name, part in parts.items():
        started = time.process_time()
        part()
        print(f"{name}: {time.process_time() - started:.1f} s")
    print(f"peak memory: {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024} MiB")


if __name__ == "__main__":
    main(int(sys.argv[1]))
