"""Tries `augment=` before a run, and compares it with the function that the run had.

A function cannot be stored, so a run remembers what it returned for a few records and seeds.
"""

import hashlib
import inspect
import itertools
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from harness.findings.finding import Finding, WrongArgument, stop
from harness.findings.reporter import Reporter
from harness.planning.job import Job
from harness.planning.own_augment import Augment, OwnAugment, Pixels, seed_at
from harness.planning.train_plan import TrainPlan
from harness.records.dataset import Dataset
from harness.runs.checkpoints import step_of
from harness.runs.journal import moment_before
from harness.structures import Instances

_RECORDS, _SEEDS = 3, 10
NO_CHANGE = "lambda image, objects, seed: (image, objects)"


def with_augment(plan: TrainPlan, function: Augment | None, reporter: Reporter) -> TrainPlan:
    """Returns the plan with the function in its job. Stops if a resume has lost its function."""
    job = tried(plan.job, function)
    findings = list(_differences(plan, job.augment.identity if job.augment else {}))
    if job.augment and not job.augment.identity["results"]:
        findings.append(
            Finding(
                code="augment-not-repeatable",
                severity="warning",
                message="the augment function gave two results for one image and seed",
                details=(
                    "the run goes on, but a resume sees other pixels, and no step can be replayed",
                    "fix: take all of its random numbers from the seed that it is given",
                ),
            )
        )
    if findings:
        reporter.findings(findings)
    return replace(plan, job=job, findings=[*plan.findings, *findings])


def tried(job: Job, function: Augment | None) -> Job:
    """Returns the job with the function, which has been called twice on each of a few inputs."""
    if function is None:
        return job
    _require_three_arguments(function)
    augment = OwnAugment(function, job.examples, job.class_names.keys())
    inputs, results, is_repeatable = hashlib.sha256(), hashlib.sha256(), True
    for number, sample in enumerate(itertools.islice(_samples(job.examples), _RECORDS)):
        inputs.update(_digest(*sample[1:]))
        seeds = [seed_at(number, position) for position in range(_SEEDS)]
        first, again = ([_digest(*augment(*sample, seed)) for seed in seeds] for _ in range(2))
        results.update(b"".join(first))
        is_repeatable &= first == again
    identity = {
        "name": getattr(function, "__name__", type(function).__name__),
        "inputs": inputs.hexdigest()[:16],
        "results": results.hexdigest()[:16] if is_repeatable else "",
    }
    return replace(job, augment=replace(augment, identity=identity))


def is_same(old: dict[str, str], new: dict[str, str]) -> bool:
    """Compares two functions by their results or, where those cannot tell, by their names."""
    if not (old and new):
        return old == new
    can_tell = old["inputs"] == new["inputs"] and (old["results"] or new["results"])
    return old["results"] == new["results"] if can_tell else old["name"] == new["name"]


def _require_three_arguments(function: Any) -> None:
    try:
        inspect.signature(function).bind("image", "objects", "seed")
    except TypeError:
        wanted = "a function of (image, objects, seed) that returns (image, objects)"
        raise WrongArgument("augment", f"must be {wanted}, not {function!r}") from None
    except ValueError:  # A compiled function may have no signature, and its first call will tell.
        pass


def _samples(dataset: Dataset) -> Iterator[tuple[int, Pixels, Instances]]:
    """Yields sound records with objects, in an order that shards and shuffles do not change."""
    ids = np.flatnonzero(dataset.usable & (dataset.records["box_count"] > 0))
    for record_id in ids[np.argsort(dataset.records["image_digest"][ids], kind="stable")].tolist():
        if any(fault.severity == "error" for fault in dataset.diagnose(record_id)):
            continue  # Training will name it.
        instances = dataset.instances(record_id)
        if dataset.mask_kind:
            instances = replace(instances, masks=np.array(list(dataset.masks(record_id))) > 0)
        yield record_id, dataset.pixels(record_id), instances.unpadded()


def _digest(image: Pixels, instances: Instances) -> bytes:
    digest = hashlib.sha256(str(image.shape).encode())
    for values in (image, *instances.columns().values()):
        digest.update(values.tobytes())
    return digest.digest()


def _differences(plan: TrainPlan, new: dict[str, str]) -> Iterator[Finding]:
    folder = plan.folder
    step = step_of(folder.latest_checkpoint) if folder.latest_checkpoint else 0
    if not (moment := moment_before(folder.path, step)):
        return
    old, is_finished = moment.progress.augment, folder.is_finished(plan.job.config)
    if is_same(old, new) or (is_finished and not new):
        return
    if not new:
        raise stop(
            "augment-differs",
            f"this run trains with the augment function {old['name']}, and none was given",
            "fix: resume it from Python, with harness.train(..., augment=) and that function",
            f"or: to go on without it, pass augment={NO_CHANGE}",
            file=folder.name,
        )
    before = f"gives other results than {old['name']} gave" if old else "was not used"
    change = f"the augment function {new['name']} {before} up to step {step}"
    if is_finished:
        message = "this run has ended, so no step would use the function"
        remedy = "fix: pass more steps, or another model_dir"
        raise stop("augment-differs", message, change, remedy, file=folder.name)
    yield Finding(
        code="augment-differs",
        severity="warning",
        message=change,
        file=folder.name,
        details=("the run goes on with it, so its batches are not those of an unbroken run",),
        step=step,
    )
