"""From each record's detections to an evaluation's result, whatever ran the model."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from harness.boxes import Floats
from harness.config import messages
from harness.config.schema import active
from harness.evaluation.analysis.confusion import count_confusion, draw_confusion
from harness.evaluation.analysis.diagnosis import Probe, diagnose
from harness.evaluation.analysis.errors import Judged, Threshold, best_threshold, judge
from harness.evaluation.metrics.coco import (
    Matches,
    class_metrics,
    match,
    match_masks,
    mean_over_classes,
    scores_by_class,
)
from harness.evaluation.metrics.keypoints import keypoint_metrics
from harness.evaluation.metrics.names import Metrics, metric_lines
from harness.evaluation.metrics.pascal import pascal_metrics, precision_recall, rank
from harness.evaluation.metrics.scored_image import ScoredImage
from harness.findings.finding import Finding
from harness.images.drawing import Pixels, beside_truth
from harness.planning.job import Job
from harness.rules.evaluation import COCO, COCO_MASKS, PASCAL, WEIGHTED_PASCAL, computed_sets
from harness.specs.architectures import architecture_of
from harness.specs.resizers import Resizer, build_resizer
from harness.specs.tiles import Tiling
from harness.text import plural, printable, short_path


def tag_names(names: dict[int, str], num_classes: int) -> dict[int, str]:
    """Class names that can end a tag: on one line, and no two alike."""
    texts = {class_id: printable(names[class_id]) for class_id in range(1, num_classes + 1)}
    uses = Counter(texts.values())
    return {n: text if text and uses[text] == 1 else f"{text} #{n}" for n, text in texts.items()}


def score(
    images: Sequence[ScoredImage],
    settings: messages.EvalConfig,
    names: dict[int, str],
    mask_matches: Sequence[Matches] = (),
) -> tuple[Metrics, Metrics]:
    """Returns the metrics that are asked for, and each class's COCO AP whether or not it is."""
    sets = computed_sets(settings)
    metrics: Metrics = {}
    per_class: Metrics = {}
    matched = {"Boxes": match(images) if COCO in sets else (), "Masks": mask_matches}
    for kind, matches in matched.items():
        if matches:
            by_class = scores_by_class(matches, len(names))
            own = class_metrics(by_class, names, every=settings.all_metrics_per_category)
            per_class |= _named_for(kind, own)
            metrics |= _named_for(kind, mean_over_classes(by_class))
            if settings.include_metrics_per_category or settings.all_metrics_per_category:
                metrics |= per_class
    for name in (PASCAL, WEIGHTED_PASCAL):
        if name in sets:
            metrics |= pascal_metrics(rank(images, crowds=False), names, weighted=name != PASCAL)
    return metrics, per_class


def _named_for(kind: str, metrics: Metrics) -> Metrics:
    return {name.replace("Boxes", kind, 1): value for name, value in metrics.items()}


@dataclass(frozen=True, repr=False)
class Evaluation:
    checkpoint: Path  # or the exported model
    metrics: Metrics
    images: int
    skipped: int
    pictures: list[Pixels]  # detections on the left, the ground truth on the right
    diagnosis: list[Finding] = field(default_factory=list)  # why the score is near 0, if it is
    findings: list[Finding] = field(default_factory=list)  # all that `harness.evaluate` reported
    per_class: Metrics = field(default_factory=dict)  # in `metrics` too, if the config asks
    curves: dict[str, Floats] = field(default_factory=dict)
    confusion: Pixels | None = None
    scored: dict[int, ScoredImage] = field(default_factory=dict)  # by the record's id
    threshold: Threshold | None = None  # the score with the highest F1
    left_out: int = 0  # evaluation images that are training images too
    on_training_images: bool = False  # They were scored, as nothing else was left to score.
    data_fingerprint: str = ""  # of the images and labels, less those left out

    @property
    def heading(self) -> str:
        notes = [f"{self.skipped:,} skipped"] if self.skipped else []
        if self.left_out:
            notes.append(f"{plural(self.left_out, 'training image')} left out")
        if self.on_training_images:
            notes.append("on training images, so the scores are too high")
        aside = f" ({'; '.join(notes)})" if notes else ""
        checkpoint = short_path(str(self.checkpoint))
        return f"Scored {plural(self.images, 'image')}{aside} with {checkpoint}"

    def __repr__(self) -> str:
        return "\n".join([self.heading, *metric_lines(self.metrics)])


def summarise(
    job: Job,
    checkpoint: Path,
    by_id: dict[int, ScoredImage],
    losses: Metrics,
    step: int = 0,
    probe: Probe = lambda: None,
) -> Evaluation:
    assert job.eval_data is not None
    settings, images = job.config.eval_config, list(by_id.values())
    names = tag_names(job.class_names, active(job.config.model).num_classes)
    metrics, per_class = score(images, settings, names, _mask_matches(job, by_id))
    metrics |= _keypoint_metrics(job, by_id) | losses
    threshold = settings.min_score_threshold
    return Evaluation(
        checkpoint,
        metrics,
        images=len(images),
        skipped=len(job.eval_data) - job.eval_data.left_out - len(images),
        pictures=[_picture(job, i, by_id[i]) for i in list(by_id)[: settings.num_visualizations]],
        diagnosis=diagnose(checkpoint, step, metrics, images, job.config.model, names, probe),
        per_class=per_class,
        curves=precision_recall(rank(images, crowds=True), names),
        confusion=draw_confusion(count_confusion(images, threshold), names, threshold),
        scored=by_id,
        threshold=best_threshold(Judged.joined(list(map(judge, images)))),
        left_out=job.eval_data.left_out,
        on_training_images=job.eval_data.on_training_images,
        data_fingerprint=job.eval_data.fingerprint,
    )


def _mask_matches(job: Job, by_id: dict[int, ScoredImage]) -> list[Matches]:
    dataset, resizer = job.eval_data, build_resizer(active(job.config.model).image_resizer)
    if not (dataset and dataset.mask_kind and COCO_MASKS in job.config.eval_config.metrics_set):
        return []
    if Tiling.of(job.config):  # The resizer never sees a whole image.
        resizer = Resizer()
    return [
        match_masks(image, dataset.masks(record_id), resizer)
        for record_id, image in by_id.items()
        if image.detections.masks is not None
    ]


def _keypoint_metrics(job: Job, by_id: dict[int, ScoredImage]) -> Metrics:
    dataset, metrics = job.eval_data, Metrics()
    if not (dataset and all(image.detections.keypoints is not None for image in by_id.values())):
        return metrics
    for points in architecture_of(job.config.model).keypoint_sets:
        for asked in job.config.eval_config.parameterized_metric:
            if asked.coco_keypoint_metrics.class_label in points.names:
                images = ((image, dataset.keypoints(i).areas) for i, image in by_id.items())
                metrics |= keypoint_metrics(images, points, asked.coco_keypoint_metrics)
    return metrics


def _picture(job: Job, record_id: int, image: ScoredImage) -> Pixels:
    assert job.eval_data is not None
    settings, pixels = job.config.eval_config, job.eval_data.pixels(record_id)
    limits = settings.min_score_threshold, settings.max_num_boxes_to_visualize
    truth = job.eval_data.truth(record_id)
    edges = [(edge.start, edge.end) for edge in settings.keypoint_edge]
    return beside_truth(pixels, image.detections, truth, job.class_names, *limits, edges)
