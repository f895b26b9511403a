"""Estimating a run without training it: its memory from a trace, and its speed from a few steps.

Operations are taken in the order that they were traced, and a tensor lives until its last use. It
knows nothing of any model. It leaves out what a kernel, a loop or a branch borrows while it runs.
"""

import contextlib
import copy
import math
import time
from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Any

import tensorflow as tf

from harness.config.schema import chosen
from harness.findings.finding import Finding, stop
from harness.findings.reporter import FindingLog
from harness.findings.system import gpu_advice
from harness.inputs.preprocess import Preprocessor
from harness.inputs.skips import Skips
from harness.models import shapes
from harness.planning.forecast import Footprint, Speeds, tensor_too_large
from harness.planning.train_plan import TrainPlan
from harness.runs.journal import Progress
from harness.runtime import process
from harness.runtime.devices import Devices
from harness.runtime.tf_compat import assume_whole_batches
from harness.runtime.tf_devices import MOST_TUNED_SIZES, device_names, untuned_convolutions
from harness.runtime.tf_logs import cause_of, is_out_of_memory
from harness.sampling.batch_sizes import stretches
from harness.sampling.canvases import enclosing
from harness.specs.augmentations import AUGMENTATIONS
from harness.training import failures
from harness.training.feed import Feed
from harness.training.step import Learner

# Their output is their input's memory.
_VIEWS = {
    "Bitcast", "EnsureShape", "ExpandDims", "Identity", "IdentityN", "Reshape", "Squeeze",
    "StopGradient",
}  # fmt: skip
# They write over an input of their output's size, if nothing else needs it.
_IN_PLACE = {
    "Abs", "AddN", "AddV2", "BiasAdd", "Exp", "Log", "Log1p", "Maximum", "Minimum", "Mul", "Neg",
    "Pow", "RealDiv", "Relu", "Relu6", "Relu6Grad", "ReluGrad", "SelectV2", "Sigmoid",
    "SigmoidGrad", "Square", "Sub",
}  # fmt: skip
_READ_ONLY_SHAPES = {"Rank", "Shape", "ShapeN", "Size"}
_HELD_ELSEWHERE = {"Placeholder", "ReadVariableOp"}
_BATCHES_HELD = 4  # the last step's, the one in use, and two that are fetched ahead
_FEWEST_PIXELS_TO_TRACE = 2**20  # on a CPU, where a large tensor does no harm
_WARM_STEPS, _TIMED_STEPS, _TIMED_FETCHES, _TIMED_SECONDS = 2, 3, 8, 2.0


def peak_bytes(graph: tf.Graph) -> int:
    """Returns a concrete function's peak memory, without its arguments and the variables."""
    operations = _needed(graph)
    sizes = _sizes(operations)
    owner: dict[str, str] = {}  # the tensor whose memory each one is
    last_use: dict[str, int] = {}
    for number, op in enumerate(operations):
        for place, output in enumerate(op.outputs):
            is_view = op.type in _VIEWS
            owner[output.name] = owner[op.inputs[place].name] if is_view else output.name
            last_use[owner[output.name]] = number
        if op.type not in _READ_ONLY_SHAPES:
            last_use |= {owner[tensor.name]: number for tensor in op.inputs}
    last_use |= {owner[tensor.name]: len(operations) for tensor in graph.outputs}

    live: dict[str, int] = {}
    held = peak = 0
    for number, op in enumerate(operations):
        if op.type not in _VIEWS | _HELD_ELSEWHERE:
            made = {output.name: sizes[output.name] for output in op.outputs}
            live |= made
            held += sum(made.values())
        touched = {owner[tensor.name] for tensor in (*op.inputs, *op.outputs)}
        freed = [live.pop(name) for name in touched if name in live and last_use[name] <= number]
        size = sizes[op.outputs[0].name] if op.type in _IN_PLACE else 0
        peak = max(peak, held - (size if size in freed else 0))
        held -= sum(freed)
    return peak


def _needed(graph: tf.Graph) -> list[tf.Operation]:
    """Returns the operations that will run: those that lead to an output or a side effect."""
    needed = {tensor.op for tensor in graph.outputs} | set(graph.control_outputs)
    waiting = list(needed)
    while waiting:
        op = waiting.pop()
        new = {*(tensor.op for tensor in op.inputs), *op.control_inputs} - needed
        needed |= new
        waiting += new
    return [op for op in graph.get_operations() if op in needed]


def _sizes(operations: list[tf.Operation]) -> dict[str, int]:
    """Returns each tensor's bytes. An unknown length counts as all that a `Where` could select."""
    sizes, open_lengths = dict[str, int](), dict[str, int]()
    for op in operations:
        length = max((open_lengths.get(tensor.name, 1) for tensor in op.inputs), default=1)
        if op.type == "Where":
            length = sizes[op.inputs[0].name] // op.inputs[0].dtype.size
        for output in op.outputs:
            count = math.prod(side for side in output.shape or () if side is not None)
            if not output.shape.is_fully_defined():
                open_lengths[output.name] = length
                count *= length
            is_numbers = output.dtype.is_numeric or output.dtype.is_bool
            sizes[output.name] = count * output.dtype.size if is_numbers else 0
    return sizes


def micro_batch_size(plan: TrainPlan, *, for_gpu: bool) -> tuple[int, list[Finding]]:
    """Returns the config's micro-batch or, with a warning, one that a GPU's kernels can count.

    A CPU follows suit, so that a rehearsal does the same arithmetic. 0 is the whole batch.
    """
    config = plan.job.config
    asked, whole = config.harness.micro_batch_size, _largest_load(plan)
    load = whole._replace(images=_largest_piece(plan, asked))
    if not for_gpu and load.images * math.prod(load.canvas) < _FEWEST_PIXELS_TO_TRACE:
        return asked, []
    largest = shapes.largest_tensor(shapes.traced(config, load, training=True))
    if largest <= shapes.MOST_ELEMENTS:
        return asked, []
    size = _largest_piece(plan, shapes.images_within_limit(load.images, largest))
    is_enough = largest * size <= shapes.MOST_ELEMENTS * load.images
    return size, [tensor_too_large(largest, load.images, size, is_enough=is_enough)]


def _largest_piece(plan: TrainPlan, most: int) -> int:
    """Returns the most images that a step takes at a time, as it cuts each batch evenly."""
    sizes = (each.batch_size // plan.devices.all_replicas for each in stretches(plan.job.config))
    return max(math.ceil(size / math.ceil(size / (most or size))) for size in sizes)


def _largest_load(plan: TrainPlan) -> shapes.Load:
    """Returns a replica's largest batch. For free sizes, it follows the records as stored."""
    images, data, buckets = _largest_piece(plan, 0), plan.job.examples, plan.job.buckets
    if not buckets:
        canvases = list(shapes.canvases_of(data, Preprocessor.for_config(plan.job.config)))
    elif images > 1:
        canvases = [enclosing(buckets.canvases)]  # of an epoch's leftovers
    else:
        canvases = buckets.canvases
    return shapes.Load(images, max(canvases, key=math.prod), shapes.most_boxes(data))


def suit_convolutions(plan: TrainPlan) -> None:
    """Turns cuDNN's tuning off for this call if the steps on GPUs would have many image sizes.

    Padding them to a few would change what the model learns.
    """
    config = plan.job.config
    preprocessor = Preprocessor.for_config(config)
    if not plan.devices.on_gpu or plan.job.buckets or preprocessor.resizer.canvas:
        return
    steps = config.train_config.data_augmentation_options
    are_kept = not plan.job.augment and all(
        AUGMENTATIONS[str(chosen(step))].keeps_size for step in steps
    )
    if not are_kept or len(shapes.canvases_of(plan.job.examples, preprocessor)) > MOST_TUNED_SIZES:
        process.apply(untuned_convolutions)


def footprint(
    plan: TrainPlan, precision: str, *, for_gpu: bool, log: FindingLog | None = None
) -> Footprint:
    """Estimates a replica's memory. It makes variables on the CPU, and no batch or activation."""
    config = plan.job.config
    # Only a step for the CPU without XLA has layers of its own.
    learner = Learner(_one_cpu(), config, plan.seed, precision, xla=for_gpu)
    if plan.options.xla and log:
        log.keep(failures.xla_findings(plan, learner))
    most, findings = micro_batch_size(plan, for_gpu=for_gpu)
    if log:
        log.keep(findings)
    whole, at_a_time = _largest_load(plan), _largest_piece(plan, most)
    preprocessor = Preprocessor.for_config(config, training=True)
    graph = learner.traced_gradients(whole._replace(images=at_a_time).spec(preprocessor)).graph

    weights, optimizer = learner.model.variables().values(), learner.optimizer.variables
    gradient = _bytes(learner.trained.values())
    # The update holds the gradient, its sum, and the state that a bad step goes back to.
    step = max(peak_bytes(graph), 2 * gradient + _bytes(optimizer))
    return Footprint(
        parameters=sum(weight.shape.num_elements() for weight in learner.model.trainable_variables),
        batch_size=whole.images,
        at_a_time=at_a_time,
        canvas=whole.canvas,
        variable_bytes=_bytes([*weights, *optimizer]),
        input_bytes=_BATCHES_HELD * _bytes(tf.nest.flatten(whole.spec(preprocessor))),
        step_bytes=step + (gradient if at_a_time < whole.images else 0),
        largest_tensor=shapes.largest_tensor(graph),
    )


def _one_cpu() -> tf.distribute.Strategy:
    """Returns a strategy for one CPU. `make_strategy` would also hide the process's GPUs."""
    strategy = tf.distribute.MirroredStrategy(device_names("CPU", 1))
    assume_whole_batches(strategy)
    return strategy


def _bytes(tensors: Iterable[Any]) -> int:
    return sum(tensor.shape.num_elements() * tensor.dtype.size for tensor in tensors)


def speeds(
    plan: TrainPlan,
    precision: str,
    strategy: tf.distribute.Strategy,
    most_on_cpu: int,
    at_a_time: int = 0,
) -> Speeds | None:
    """Times steps and input; None if memory runs out. A CPU takes at most `most_on_cpu` images."""
    config, devices = copy.deepcopy(plan.job.config), plan.devices
    suit_convolutions(plan)
    start = Progress(seed=plan.seed, data_fingerprint="", batch_sizes=stretches(config))
    size = max(stretch.batch_size for stretch in start.batch_sizes)
    if not devices.on_gpu:
        size = min(size // devices.replicas, most_on_cpu)
        devices, strategy = Devices(1, on_gpu=False), _one_cpu()
    config.train_config.batch_size = size
    config.harness.ClearField("batch_schedule")
    learner = Learner(strategy, config, plan.seed, precision, xla=plan.options.xla)
    skips = Skips(plan.train_data, FindingLog())
    feed = Feed(replace(plan.job, config=config), devices, start, skips, place=learner.placed)

    def step() -> None:
        # At the learner's first rate of 0, so that nothing diverges.
        learner.step(batches, 0, at_a_time or config.harness.micro_batch_size).read()

    try:
        batches = feed.load(0, 0).batches
        steps = calls_a_second(step, _TIMED_STEPS)
    except tf.errors.OpError as error:
        if is_out_of_memory(error):
            return None
        remedy = f"fix: {gpu_advice(error.message) or 'train names any record that is to blame'}"
        raise stop("step-failed", f"a trial step failed: {cause_of(error)}", remedy) from None
    with contextlib.closing(feed.fetches(0, 0)) as fetches:
        fetched = calls_a_second(lambda: next(fetches), _TIMED_FETCHES)
    return Speeds(steps * size, fetched * size, size, devices.on_gpu)


def calls_a_second(call: Callable[[], object], fewest: int) -> float:
    for _ in range(_WARM_STEPS):
        call()
    calls, started = 0, time.perf_counter()
    while calls < fewest or time.perf_counter() - started < _TIMED_SECONDS:
        call()
        calls += 1
    return calls / (time.perf_counter() - started)
