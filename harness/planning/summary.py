"""What a run is about to do, in a few lines."""

import math

from harness.config import messages
from harness.config.schedules import describe_extension, describe_rates, sampled_rates
from harness.config.schema import active, chosen
from harness.planning.job import Job
from harness.planning.train_plan import TrainPlan
from harness.records.dataset import Dataset
from harness.records.overlap import EvalDataset
from harness.runs.folder import RunFolder
from harness.runtime.devices import Devices
from harness.sampling.batch_sizes import examples_in_run
from harness.specs.resizers import build_resizer
from harness.text import plural, short_path

Hyperparameters = dict[str, str | int | float]

# Allowances, not measurements: they only tell a run of minutes from one of hours.
_GPU_PIXELS_A_SECOND, _CPU_PIXELS_A_SECOND, _LEAST_STEP_SECONDS = 4e7, 2e6, 0.1
_FREE_SIZE = 600, 800
_LONG_SECONDS, _REPAYING_SECONDS = 3600, 1200
_TUNING_ADVICE = "--tune takes a few minutes to find the fastest precision, with or without XLA"


def describe_plan(plan: TrainPlan) -> list[str]:
    """Returns the plan's summary. It comes after the findings, so that it stays on the screen."""
    job, devices, folder = plan.job, plan.devices, plan.folder
    model, train = active(job.config.model), job.config.train_config
    size = _image_size(job)
    rows = {
        "model": f"{model.feature_extractor.type}, {plural(model.num_classes, 'class')}, {size}",
        "weights": _first_weights(train, folder),
        "devices": str(devices),
        "batch": _batches(job.config, devices.all_replicas),
        "length": _length(job.config, len(job.examples)),
        "rate": _rates(train) + describe_extension(job.config),
        "train": _contents(plan.train_data),
        "eval": _eval_contents(job.eval_data),
        "folder": folder.name,
    }
    if job.tiles:
        rows["tiles"] = f"an epoch is {len(job.tiles):,} {job.tiles.tiling}"
    if reduced := int(job.is_reduced.sum()):
        rows["decoding"] = (
            f"{plural(reduced, 'large training JPEG')} at a reduced scale, which is faster and "
            "smoother; --set harness.full_size_decoding=true turns that off"
        )
    if _is_untuned(plan) and _looks_long(plan):
        rows["speed"] = f"the run may take over an hour; {_TUNING_ADVICE}"
    return [f"{name:<8} {text}" for name, text in rows.items()]


def repays_tuning(config: messages.Pipeline) -> bool:
    """Returns whether the run is long enough to repay tuning, even on a GPU."""
    return _rough_seconds(config, Devices(1, on_gpu=True)) > _REPAYING_SECONDS


def late_tuning_advice(plan: TrainPlan, seconds_left: float) -> list[str]:
    """Returns a line that suggests tuning, if the run proves long and its plan did not say so."""
    if seconds_left > _LONG_SECONDS and _is_untuned(plan) and not _looks_long(plan):
        return [f"note: over an hour is left; stop with Ctrl-C, and resume: {_TUNING_ADVICE}"]
    return []


def _is_untuned(plan: TrainPlan) -> bool:
    """Returns whether the user has left the question open, in the flags and in the config."""
    is_chosen = plan.options.precision or plan.options.xla or plan.options.tune
    return not (is_chosen or plan.job.config.harness.HasField("tune"))


def _looks_long(plan: TrainPlan) -> bool:
    config = plan.job.config
    is_over = plan.folder.is_finished(config)
    return not is_over and _rough_seconds(config, plan.devices) > _LONG_SECONDS


def _rough_seconds(config: messages.Pipeline, devices: Devices) -> float:
    canvas = build_resizer(active(config.model).image_resizer).canvas or _FREE_SIZE
    pace = _GPU_PIXELS_A_SECOND * devices.all_replicas if devices.on_gpu else _CPU_PIXELS_A_SECOND
    by_pixels = examples_in_run(config) * math.prod(canvas) / pace
    return max(by_pixels, config.train_config.num_steps * _LEAST_STEP_SECONDS)


def hyperparameters(plan: TrainPlan) -> Hyperparameters:
    """Returns the settings that runs are most often compared by."""
    job = plan.job
    model, train = active(job.config.model), job.config.train_config
    kind = str(chosen(train.optimizer))
    schedule = getattr(train.optimizer, kind).learning_rate
    return {
        "feature_extractor": model.feature_extractor.type,
        "image_size": _image_size(job),
        "batch_size": train.batch_size,
        "num_steps": train.num_steps,
        "optimizer": kind,
        "schedule": str(chosen(schedule)),
        "peak_learning_rate": float(f"{max(sampled_rates(schedule, train.num_steps)):.3g}"),
        "augmentations": ", ".join(str(chosen(s)) for s in train.data_augmentation_options),
        "fine_tuned": str(bool(train.fine_tune_checkpoint)).lower(),
        "replicas": plan.devices.all_replicas,
        "seed": plan.seed,
    }


def _image_size(job: Job) -> str:
    if job.buckets:
        return "buckets of " + ", ".join("{} x {}".format(*each) for each in job.buckets.canvases)
    canvas = build_resizer(active(job.config.model).image_resizer).canvas
    return "{} x {}".format(*canvas) if canvas else "free size"


def _length(config: messages.Pipeline, records: int) -> str:
    if steps := config.train_config.num_steps:
        return f"{plural(steps, 'step')}, {examples_in_run(config) / records:,.1f} epochs"
    early = ", or by early stopping" if config.harness.HasField("early_stopping") else ""
    return f"no num_steps, so until stopped by Ctrl-C or SIGTERM, which save a checkpoint{early}"


def _batches(config: messages.Pipeline, replicas: int) -> str:
    size, settings = config.train_config.batch_size, config.harness
    parts = [f"global {size} = {plural(replicas, 'replica')} x {size // replicas} per replica"]
    parts += [f"{stage.batch_size} after step {stage.step}" for stage in settings.batch_schedule]
    if settings.micro_batch_size:
        parts.append(f"at most {settings.micro_batch_size} at a time")
    if settings.learning_rate_scaling:
        parts.append(f"the rate is scaled from a batch of {settings.base_batch_size or size}")
    return "; ".join(parts)


def _first_weights(train: messages.TrainConfig, folder: RunFolder) -> str:
    start = folder.latest_checkpoint or train.fine_tune_checkpoint
    return f"from {short_path(str(start))}" if start else "random"


def _rates(train: messages.TrainConfig) -> str:
    kind = str(chosen(train.optimizer))
    schedule = getattr(train.optimizer, kind).learning_rate
    return f"{describe_rates(schedule, train.num_steps)}, with {kind}"


def _eval_contents(dataset: EvalDataset | None) -> str:
    if not dataset:
        return "none: no eval_input_reader"
    text = _contents(dataset.whole)
    if dataset.on_training_images:
        return f"{text}; scores are on training images"
    if dataset.left_out:
        return f"{text}; scores leave out {plural(dataset.left_out, 'training image')}"
    return text


def _contents(dataset: Dataset) -> str:
    bad = int((~dataset.usable).sum())
    return (
        f"{plural(len(dataset), 'record')} in {plural(len(dataset.files), 'file')}, "
        f"{plural(dataset.box_count, 'box')}{f', {bad:,} to skip' if bad else ''}"
    )
