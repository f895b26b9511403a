"""Where a warm BCCD step spends its time, by kind of operation, from TensorFlow's profiler."""

import resource
import time
from collections import Counter

from benchmarks.parts import batches_of  # isort: skip

import tensorflow as tf
from tensorflow.tsl.profiler.protobuf.xplane_pb2 import XSpace

from benchmarks.data import job_for
from benchmarks.measuring import BCCD, Setting
from harness.runtime.tf_devices import use_devices
from harness.training.step import Learner

_SHOWN = 20


def kernels(setting: Setting) -> None:
    """Profiles on one thread, so that the operations' times add up to the step's."""
    tf.config.threading.set_inter_op_parallelism_threads(1)
    tf.config.threading.set_intra_op_parallelism_threads(1)
    use_devices(gpus=0, cpu_replicas=1)
    job = job_for(BCCD)
    learner = Learner(tf.distribute.MirroredStrategy(["CPU:0"]), job.config, seed=0)
    batches = learner.placed([next(batches_of(job)).batch])
    for _ in range(2):
        learner.step(batches).read()
    with tf.profiler.experimental.Profile(str(setting.scratch)):
        started, before = time.perf_counter(), resource.getrusage(resource.RUSAGE_SELF)
        for _ in range(setting.repeats):
            learner.step(batches).read()
        whole, after = time.perf_counter() - started, resource.getrusage(resource.RUSAGE_SELF)
    [path] = setting.scratch.glob("**/*.xplane.pb")
    spent = _seconds_by_kind(XSpace.FromString(path.read_bytes()))
    user, system = ((after[n] - before[n]) / setting.repeats for n in (0, 1))
    print(f"CPU seconds a step: {user:.3f} in the process, {system:.3f} in the system")
    print(f"in kernels: {spent.total() / whole:.1%} of the step")
    for kind, seconds in spent.most_common(_SHOWN):
        print(f"{seconds / whole:7.1%} {kind}")


def _seconds_by_kind(trace: XSpace) -> Counter[str]:
    """Sums the events named NODE:KIND. The others are the executor's own."""
    spent: Counter[str] = Counter()
    for plane in trace.planes:
        for event in (event for line in plane.lines for event in line.events):
            node, _, kind = plane.event_metadata[event.metadata_id].name.rpartition(":")
            if node and ":" not in node and kind.isidentifier():
                spent[kind] += event.duration_ps / 1e12
    return spent
