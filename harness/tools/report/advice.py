"""What to do next: the three steps that may gain most, each with its evidence and a command."""

from collections.abc import Callable, Iterator
from typing import TypeAlias

import numpy as np

from harness.config.schema import active
from harness.evaluation.analysis.errors import DEFAULT_SCORE, MISSED, at_score
from harness.specs.architectures import architecture_of
from harness.specs.resizers import Resizer, Size, build_resizer
from harness.specs.tiles import Tiling
from harness.text import plural
from harness.tools.report.analysis import Analysis
from harness.tools.report.commands import (
    export_command,
    larger_run_command,
    longer_run_command,
    suppression_command,
)
from harness.tools.report.result import NextStep, RunReport

# A rough guess at the mAP to be gained, which only ranks the steps.
Candidates: TypeAlias = Iterator[tuple[float, NextStep]]
Adviser: TypeAlias = Callable[[RunReport, Analysis], Candidates]

_MOST, _FEWEST = 3, 2
_NOTICEABLE = 0.01  # of mAP
_ENOUGH_FOR_SCRATCH = 20_000  # training images
_OVERFIT_GAP = 0.1
_SMALL_SIDE = 20  # pixels, as the model sees them
_FEW_OBJECTS = 10
_FEW_IMAGES = 100
_HOLD_OUT = (
    "Give harness pack --eval_fraction 0.2 and a new --out, give harness init those records, "
    "and train in a new folder."
)
_LARGER = "Train a new run from these weights, with a larger image_resizer."


def next_steps(run: RunReport) -> list[NextStep]:
    if not (found := run.analysis):
        return [step for _, step in (*_unfinished(run, None), *_unscored(run))]
    candidates = [each for adviser in _ADVISERS for each in adviser(run, found)]
    steps = [step for _, step in sorted(candidates, key=lambda each: -each[0])][:_MOST]
    return steps + list(_last_resorts(run, found))[: max(0, _FEWEST - len(steps))]


def _unscored(run: RunReport) -> Candidates:
    if run.config.eval_input_reader:
        evidence = "The records that the run was scored on are no longer where its config says."
        path = "eval_input_reader.tf_record_input_reader.input_path"
        yield 1, NextStep("Name the evaluation records", evidence, f"Add --set {path}=FILE.")
    else:
        evidence = "The config has no eval_input_reader, so nothing shows how good the model is."
        yield 1, NextStep("Hold out some images", evidence, _HOLD_OUT)


def _no_held_out(run: RunReport, _found: Analysis) -> Candidates:
    if run.on_training_images:
        evidence = "It was scored on images that it trained on, so the scores are too high."
        yield 3, NextStep("Hold out some images", evidence, _HOLD_OUT)


def _diagnosed(run: RunReport, _found: Analysis) -> Candidates:
    for finding in run.diagnosis:
        fixes = [detail for detail in finding.details if detail.startswith(("fix: ", "or: "))]
        reasons = [finding.message, *(d for d in finding.details if d not in fixes)]
        action = ", ".join(fixes).removeprefix("fix: ").replace("or: ", "or ")
        sentence = f"{action[:1].upper()}{action[1:]}."
        yield 2, NextStep("Find out why it detects so little", f"{'; '.join(reasons)}.", sentence)


def _unfinished(run: RunReport, _found: Analysis | None) -> Candidates:
    total, curve = run.config.train_config.num_steps, run.curves.map
    is_improving = not curve or run.step == curve[-1][0]
    has_stopped_early = run.config.harness.HasField("early_stopping") and not is_improving
    if run.last_step < total and run.curves.training_loss and not has_stopped_early:
        evidence = f"Its newest checkpoint is at step {run.last_step:,} of {total:,}."
        action = "If it is not still running, repeat its train command, which resumes it."
        yield 1 - run.last_step / total, NextStep("Let the run finish", evidence, action)


def _from_scratch(run: RunReport, found: Analysis) -> Candidates:
    if run.config.train_config.fine_tune_checkpoint or not found.training:
        return
    if (images := int(found.training.dataset.usable.sum())) < _ENOUGH_FOR_SCRATCH:
        evidence = (
            f"It reached mAP {found.map:.2f} from random weights, with only "
            f"{plural(images, 'image')} to learn everything from."
        )
        action = "Write a config with harness init --pretrained, or set a fine_tune_checkpoint."
        yield (1 - found.map) / 3, NextStep("Start from pretrained weights", evidence, action)


def _length(run: RunReport, found: Analysis) -> Candidates:
    curve = run.curves.map
    if len(curve) < 2 or run.last_step < run.config.train_config.num_steps:
        return
    (last_step, last), (peak_step, peak) = curve[-1], max(curve, key=lambda point: point[1])
    earlier = [point for point in curve if point[0] <= 0.75 * last_step] or curve[:1]
    step, before = max(earlier, key=lambda point: point[1])
    if peak - last >= 2 * _NOTICEABLE:
        evidence = f"mAP fell from {peak:.3f} at step {peak_step:,} to {last:.3f} at the end."
        action = "Use best/, as export does. Next time, train for fewer steps or at a lower rate."
        yield peak - last, NextStep("Stop sooner", evidence, action)
    elif last - before >= 1.5 * _NOTICEABLE:
        evidence = (
            f"mAP was still rising: {before:.3f} at step {step:,}, and {last:.3f} at the end."
        )
        steps = 2 * run.last_step
        action = f"Train a new run from these weights, with a schedule of {steps:,} steps."
        yield (
            min(last - before, (1 - found.map) / 4),
            NextStep("Train for longer", evidence, action, longer_run_command(run, steps)),
        )


def _overfit(run: RunReport, found: Analysis) -> Candidates:
    gap = (found.training_map or 0) - found.map
    if gap >= _OVERFIT_GAP and not run.on_training_images:
        evidence = (
            f"mAP is {found.training_map:.2f} on training images, and {found.map:.2f} on others."
        )
        action = (
            "Label more images, varied as the held-out ones are, or add data_augmentation_options "
            "such as ssd_random_crop and random_distort_color."
        )
        yield gap / 3, NextStep("Give it more to learn from", evidence, action)


def _labels(_run: RunReport, found: Analysis) -> Candidates:
    if not (doubts := found.doubts):
        return
    held_out = sum(doubt.split is found.evaluation for doubt in doubts)
    first = doubts[0]
    name = first.place.filename or f"{first.place.split} record {first.place.record}"
    evidence = (
        f"The model doubts {plural(held_out, 'evaluation label')} and "
        f"{plural(len(doubts) - held_out, 'training label')}. In {name}, {first.message}."
    )
    action = "--html shows each one, and --to writes them for a labelling tool. Fix the wrong ones."
    splits = filter(None, (found.evaluation, found.training))
    objects = sum(len(image.truth) for split in splits for image in split.images.values())
    yield 2 * len(doubts) / max(objects, 1), NextStep("Check the labels", evidence, action)


def _mix_ups(_run: RunReport, found: Analysis) -> Candidates:
    if (cost := found.errors["wrong_class"]) >= _NOTICEABLE and found.mix_ups:
        true, detected, count = found.mix_ups[0]
        first, second = found.names[true], found.names[detected]
        evidence = (
            f'Wrong classes cost {cost:.3f} of mAP@.50. The most common is "{first}" taken for '
            f'"{second}", {count:,} of {plural(found.classes[true - 1].objects, "time")}.'
        )
        action = "Label more of both, and check that they are labelled consistently, or merge them."
        yield cost, NextStep(f'Help it tell "{first}" from "{second}"', evidence, action)


def _rare_class(_run: RunReport, found: Analysis) -> Candidates:
    scored = [row for row in found.classes if row.ap is not None]
    usual = float(np.median([row.training_boxes or 0 for row in scored] or [0]))
    rare = [row for row in scored if (row.training_boxes or 0) < usual / 2]
    if weak := sorted((r for r in rare if (r.ap or 0) < 0.75 * found.map), key=lambda r: r.ap or 0):
        evidence = (
            f"Its AP is {weak[0].ap:.2f} against a mean of {found.map:.2f}, from "
            f"{plural(weak[0].training_boxes or 0, 'training box')} where the median class has "
            f"{usual:,.0f}."
        )
        evidence += (
            f" This is also true of {plural(len(weak) - 1, 'more class')}." if weak[1:] else ""
        )
        action = (
            "Add images of it. Until then, harness { repeat_factor_threshold: 0.1 } repeats them."
        )
        stake = sum(found.map - (row.ap or 0) for row in weak) / len(scored)
        yield stake, NextStep(f'Label more of "{weak[0].name}"', evidence, action)


def _resizer(run: RunReport) -> Resizer:
    return build_resizer(active(run.config.model).image_resizer)


def _seen(run: RunReport, size: Size) -> Size:
    """Returns the size of what the resizer gets from an image: a tile of it, or all."""
    tile = tiling.size if (tiling := Tiling.of(run.config)) else size
    return min(size[0], tile[0]), min(size[1], tile[1])


def _small_objects(run: RunReport, found: Analysis) -> Candidates:
    resizer, areas = _resizer(run), []
    for size, truth, _ in found.evaluation.images.values():
        pixels = np.prod(resizer.resized(seen := _seen(run, size))) * np.prod(np.divide(size, seen))
        areas.append((truth.boxes[:, 2:] - truth.boxes[:, :2]).prod(1) * pixels)
    is_object = found.judged.object_classes > 0
    is_small = np.concatenate(areas)[is_object] < _SMALL_SIDE**2
    is_found = found.judged.found_at[is_object] >= found.threshold.score
    if min(is_small.sum(), (~is_small).sum()) < _FEW_OBJECTS:
        return
    small, large = is_found[is_small].mean(), is_found[~is_small].mean()
    if small < 0.75 * large:
        evidence = (
            f"It finds {small:.0%} of the {is_small.sum():,} objects that are under {_SMALL_SIDE} "
            f"pixels after resizing, and {large:.0%} of the rest."
        )
        action = _LARGER
        if architecture_of(run.config.model).matching:
            action += " harness scan --pipeline shows whether the anchors reach them."
        yield (
            (large - small) * is_small.mean(),
            NextStep("Make small objects larger", evidence, action, larger_run_command(run)),
        )


def _loose_boxes(run: RunReport, found: Analysis) -> Candidates:
    gap, cost = found.map_50 - found.map, found.errors["poor_box"]
    if gap < 0.15 and cost < 5 * _NOTICEABLE:
        return
    evidence = f"mAP is {found.map_50:.2f} at IoU 0.5, and {found.map:.2f} over the stricter IoUs."
    if cost >= _NOTICEABLE:
        evidence += f" Boxes with an IoU under 0.5 cost {cost:.3f}."
    size = _seen(run, next(iter(found.evaluation.images.values())).size)
    height, width = _resizer(run).resized(size)
    action = "Check that the labels fit their objects tightly, and all in the same way."
    command = ""
    if height * width < 0.8 * size[0] * size[1]:
        evidence += f" The resizer shrinks {size[1]} x {size[0]} pixels to {width} x {height}."
        action, command = f"{action} {_LARGER}", larger_run_command(run)
    # Labels are themselves loose, so most of the gap stays whatever is done.
    yield gap / 8 + cost / 2, NextStep("Tighten the boxes", evidence, action, command)


def _post_processing(run: RunReport, found: Analysis) -> Candidates:
    spec = architecture_of(run.config.model)
    block = getattr(spec.config, spec.post_processing_field or "", None)
    nms, missed = None, found.errors[MISSED]
    if block and block.HasField("batch_non_max_suppression"):  # A CenterNet may have none.
        nms = block.batch_non_max_suppression
    if nms and (cost := found.errors["duplicate"]) >= _NOTICEABLE and nms.iou_threshold > 0.4:
        evidence = f"Second boxes on one object cost {cost:.3f} of mAP@.50."
        lower = round(nms.iou_threshold - 0.15, 2)
        action = (
            f"Lower batch_non_max_suppression's iou_threshold from {nms.iou_threshold:.2g} to "
            f"{lower:g}. It needs no training."
        )
        command = suppression_command(run, iou_threshold=lower)
        yield cost, NextStep("Suppress more duplicates", evidence, action, command)
    if missed < _NOTICEABLE:
        return
    evidence = f"Objects with no detection near them cost {missed:.3f} of mAP@.50"
    fullest = max(len(image.truth) for image in found.evaluation.images.values())
    is_capped = not Tiling.of(run.config)  # The limit is then each tile's, which lint checks.
    if nms and is_capped and fullest > (limit := nms.max_total_detections):
        evidence += f", and one image has {fullest:,} objects where {limit:,} detections are kept."
        action = "Raise max_total_detections and max_detections_per_class. It needs no training."
        command = suppression_command(
            run, max_total_detections=2 * fullest, max_detections_per_class=2 * fullest
        )
        yield missed, NextStep("Keep more detections", evidence, action, command)
    elif nms and nms.score_threshold >= 0.05:
        evidence += f", and the model drops every score under {nms.score_threshold:.2g}."
        action = "Set score_threshold to 0.001, and filter when you use it. It needs no training."
        command = suppression_command(run, score_threshold=0.001)
        yield missed, NextStep("Keep unsure detections", evidence, action, command)
    else:
        action = "See what the worst images have in common, and label more like them."
        yield missed / 2, NextStep("Teach it what it misses", f"{evidence}.", action)


def _background(_run: RunReport, found: Analysis) -> Candidates:
    if (cost := found.errors["background"]) >= 2 * _NOTICEABLE:
        evidence = f"Detections where nothing is labelled cost {cost:.3f} of mAP@.50."
        action = (
            "If the worst images show real objects there, label them. If not, add images of such "
            "scenes, with no boxes."
        )
        yield cost, NextStep("Cut the false alarms", evidence, action)


def _threshold(_run: RunReport, found: Analysis) -> Candidates:
    best, usual = found.threshold, at_score(found.judged, DEFAULT_SCORE)
    if (gain := best.f1 - usual.f1) >= 2 * _NOTICEABLE:
        evidence = f"F1 is {best.f1:.2f} there, and {usual.f1:.2f} at the usual {usual.score}."
        action = "harness predict and harness.load use it by default. Set it in your own app too."
        yield gain / 2, NextStep(f"Use a threshold of {best.score:g}", evidence, action)


def _last_resorts(run: RunReport, found: Analysis) -> Iterator[NextStep]:
    kept, images = found.threshold, len(found.by_image)
    objects = sum(row.objects for row in found.classes)
    evidence = f"These scores come from {plural(objects, 'object')} in {plural(images, 'image')}."
    if images < _FEW_IMAGES:
        action = "Hold out more images before you trust a small difference between two runs."
        yield NextStep("Evaluate on more images", evidence, action)
    rates = (
        f"At a score of {kept.score:g}, {kept.precision:.0%} of its detections are right, and it "
        f"finds {kept.recall:.0%} of the objects."
    )
    action = "Export it, and give the export to harness predict."
    yield NextStep("Try it on new images", rates, action, export_command(run))
    action = "Score it once on images that chose neither the checkpoint nor the threshold."
    yield NextStep("Confirm the scores", evidence, action)


_ADVISERS: tuple[Adviser, ...] = (
    _no_held_out,
    _diagnosed,
    _unfinished,
    _from_scratch,
    _length,
    _overfit,
    _labels,
    _mix_ups,
    _rare_class,
    _small_objects,
    _loose_boxes,
    _post_processing,
    _background,
    _threshold,
)
