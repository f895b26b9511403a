"""The distribution strategy over the chosen devices, and short trials of them before a run."""

import atexit
import functools
import os
import sys
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Future, wait

import numpy as np
import tensorflow as tf

from harness.findings.finding import Finding, HarnessError, ReportFindings, stop
from harness.findings.reporter import FindingLog, Reporter
from harness.findings.system import SEE_DOCTOR, gpu_advice
from harness.runtime import process, signals, tf_compat
from harness.runtime.all_reduce import all_reduce
from harness.runtime.cluster import Cluster
from harness.runtime.devices import Devices, find_hardware, unseen_gpus
from harness.runtime.signals import Interrupted
from harness.runtime.tf_devices import (
    already_started,
    cards_for,
    cuda_libraries,
    device_names,
    use_devices,
)
from harness.runtime.tf_logs import cause_of, is_out_of_memory
from harness.runtime.versions import mismatches

_SUMMED = 2**20  # numbers, as NCCL sends a few by another route than a gradient
TRIAL_SECONDS = 120
_WORKERS_TRIAL_SECONDS = 600  # Another may still be compiling its kernels.
_BROKEN_PEERS = "the usual cause is an IOMMU or ACS that breaks peer-to-peer copies between cards"


class TrialFailed(Exception):
    """A trial gave a wrong result."""


class TrialStuck(Exception):
    """A trial has not ended in time, and still holds its devices."""


def try_kernels(names: Sequence[str], foreseen: Sequence[Finding] = ()) -> None:
    """Tests each device, with no time limit, since the driver may be compiling kernels for it.

    A `foreseen` mismatch of versions gives a surer remedy than CUDA's error does.
    """
    for name in names:
        try:
            _run_in_thread(functools.partial(_compute_on, name))
        except tf.errors.OpError as error:
            remedy = gpu_advice(error.message)
            if foreseen and not is_out_of_memory(error):
                remedy = "; and ".join(f.details[-1].removeprefix("fix: ") for f in foreseen)
            raise _failed(name, cause_of(error), remedy) from None
        except TrialFailed as error:
            raise _failed(name, str(error), "test the card, or use another") from None


def _compute_on(name: str) -> None:
    """Runs cuDNN, cuBLAS and TensorFlow's own kernels, on numbers that TF32 holds exactly."""
    with tf.device(name), tf.GradientTape() as tape:
        kernel = tf.ones([2, 2, 4, 4])
        tape.watch(kernel)
        rows = tf.reshape(tf.nn.conv2d(tf.ones([1, 3, 3, 4]), kernel, 1, "VALID"), [4, 4])
        total = tf.reduce_sum(tf.matmul(rows, tf.eye(4)) * tf.sigmoid(tf.zeros([4])))
    found = float(total), float(tf.reduce_sum(tape.gradient(total, kernel)))
    if not np.allclose(found, 128):
        raise TrialFailed(f"a convolution and its gradient add up to {found}, and should be 128")


def _failed(name: str, cause: str, remedy: str | None) -> HarnessError:
    return stop(
        "gpu-failed",
        f"{name.rpartition('device:')[2]} failed a trial computation: {cause}",
        f"fix: {remedy or SEE_DOCTOR}",
        "or: leave it out with CUDA_VISIBLE_DEVICES, or pass --gpus 0 to train on the CPU",
    )


def try_all_reduce(strategy: tf.distribute.Strategy, seconds: float) -> None:
    """Raises TensorFlow's error, `TrialFailed` or `TrialStuck`.

    Between cards with broken peer-to-peer copies, an all-reduce hangs or gives nonsense, and raises
    nothing.
    """
    count, pattern = strategy.num_replicas_in_sync, np.arange(_SUMMED, dtype=np.float32) % 7 + 1

    def add_up(values: tf.Tensor) -> tf.Tensor:
        context = tf.distribute.get_replica_context()
        own = values * tf.cast(context.replica_id_in_sync_group + 1, tf.float32)
        return all_reduce("SUM", own)

    def trial() -> None:
        on_all = tf.function(lambda values: strategy.run(add_up, (values,)), autograph=False)
        for each in strategy.experimental_local_results(on_all(pattern)):
            if not np.array_equal(each, pattern * (count * (count + 1) // 2)):
                raise TrialFailed("a trial sum came back wrong")

    _run_in_thread(trial, seconds)


def _run_in_thread(work: Callable[[], None], seconds: float | None = None) -> None:
    """Runs `work` in a thread, since no signal handler can run while this one is in TensorFlow."""
    future: Future[None] = Future()

    def serve() -> None:
        try:
            work()
            future.set_result(None)
        except BaseException as error:  # It is raised again in the thread that waits.
            future.set_exception(error)

    threading.Thread(target=serve, daemon=True).start()
    try:
        if not wait([future], seconds).done:
            raise TrialStuck(f"a trial sum has not come back after {seconds:g} s")
    except (TrialStuck, Interrupted) as error:
        if not process.is_borrowed():  # An orderly exit would wait for the devices too.
            code = error.exit_code if isinstance(error, Interrupted) else 1
            atexit.register(lambda: future.done() or os._exit(code))
        raise
    future.result()


def make_strategy(devices: Devices, log: FindingLog | None = None) -> tf.distribute.Strategy:
    strategy = _mirrored(devices, log or FindingLog())
    tf_compat.assume_whole_batches(strategy)
    return strategy


def _mirrored(devices: Devices, log: FindingLog) -> tf.distribute.Strategy:
    count, has_peers = devices.replicas, devices.cluster.workers > 1
    foreseen = mismatches(cards_for(devices), cuda_libraries()) if devices.on_gpu else []
    if devices.on_gpu:
        log.report(foreseen)
        needed, seen = devices.first_gpu + count, len(tf.config.list_physical_devices("GPU"))
        if seen < needed:
            cuda_build = tf.test.is_built_with_cuda()
            raise unseen_gpus(find_hardware(), needed, seen, cuda_build=cuda_build)
        use_devices(gpus=count, for_good=has_peers, first_gpu=devices.first_gpu)
    else:
        use_devices(gpus=0, cpu_replicas=count, for_good=has_peers)
    if has_peers:
        gpus = count if devices.on_gpu else 0
        return _across_workers(devices.cluster, gpus, log.reporter, foreseen)
    if not devices.on_gpu:
        names = device_names("CPU", count)
        return tf.distribute.MirroredStrategy(names, all_reduce_for(devices, sys.platform))
    names = device_names("GPU", count)
    try_kernels(names, foreseen)
    return mirrored_with(names, all_reduce_for(devices, sys.platform), log.report)


def mirrored_with(
    names: list[str], route: tf.distribute.CrossDeviceOps, report: ReportFindings
) -> tf.distribute.Strategy:
    """Returns a strategy that sums by `route`, or with plain copies if that fails a trial."""
    by_copies = tf.distribute.MirroredStrategy(names, tf.distribute.ReductionToOneDevice())
    if len(names) == 1:
        return by_copies
    try:
        try_all_reduce(by_copies, TRIAL_SECONDS)  # Any run copies its first weights this way.
    except (tf.errors.OpError, TrialFailed, TrialStuck) as error:
        raise stop(
            "all-reduce-failed",
            f"the GPUs cannot copy to each other: {_cause(error)}",
            _BROKEN_PEERS,
            "fix: turn off ACS in the BIOS, and turn off the IOMMU or boot with iommu=pt",
            "or: give each GPU a process: NCCL_P2P_DISABLE=1 launch/workers N FLAG...",
            "or: pass --gpus 1",
        ) from None
    strategy = tf.distribute.MirroredStrategy(names, route)
    try:
        try_all_reduce(strategy, TRIAL_SECONDS)
    except TrialStuck as error:  # Its kernels hold the GPUs, so there is no going on.
        raise _no_exchange("GPUs", error) from None
    except (tf.errors.OpError, TrialFailed) as error:
        details = (
            "gradients are summed on one device, which gives the same model more slowly",
            "fix: run it with NCCL_DEBUG=WARN to see why; in Docker, try --shm-size=1g",
            *(["or: set NCCL_P2P_DISABLE=1"] if isinstance(error, TrialFailed) else []),
        )
        message = f"the GPUs cannot exchange gradients directly: {_cause(error)}"
        warning = Finding(
            code="all-reduce-failed", severity="warning", message=message, details=details
        )
        report([warning])
        return by_copies
    return strategy


def _cause(error: Exception) -> str:
    return cause_of(error) if isinstance(error, tf.errors.OpError) else str(error)


def _no_exchange(who: str, error: Exception, *remedies: str) -> HarnessError:
    return stop(
        "all-reduce-failed",
        f"the {who} cannot exchange gradients: {_cause(error)}",
        _BROKEN_PEERS,
        "fix: set NCCL_P2P_DISABLE=1; NCCL_DEBUG=WARN shows NCCL's own log",
        *remedies,
    )


def all_reduce_for(devices: Devices, platform: str) -> tf.distribute.CrossDeviceOps:
    if not devices.on_gpu or devices.replicas == 1:
        return tf.distribute.ReductionToOneDevice()
    if platform == "linux":
        return tf.distribute.NcclAllReduce()
    return tf.distribute.HierarchicalCopyAllReduce()  # NCCL exists on Linux only.


def addresses_of(cluster: Cluster) -> list[str]:
    """Returns the workers' addresses. TensorFlow's Slurm resolver puts node10 before node9."""
    if not (nodes := cluster.slurm):
        return list(cluster.addresses)
    hosts = zip(tf_compat.slurm_hosts(nodes.names), nodes.tasks, strict=True)
    return [f"{host}:{nodes.first_port + task}" for host, tasks in hosts for task in range(tasks)]


def _across_workers(
    cluster: Cluster, gpus: int, reporter: Reporter, foreseen: Sequence[Finding]
) -> tf.distribute.Strategy:
    addresses = addresses_of(cluster)
    resolver = tf.distribute.cluster_resolver.SimpleClusterResolver(
        tf.train.ClusterSpec({"worker": addresses}),
        task_type="worker",
        task_id=cluster.rank,
        num_accelerators={"GPU": gpus},
        rpc_layer="grpc",
    )
    kinds = tf.distribute.experimental.CommunicationImplementation
    kind = kinds.NCCL if gpus else kinds.RING
    options = tf.distribute.experimental.CommunicationOptions(implementation=kind)
    reporter.info(f"Waiting for all {cluster.workers} workers to start: {', '.join(addresses)}")
    try:
        with signals.fatal():
            strategy = tf.distribute.MultiWorkerMirroredStrategy(resolver, options)
    except RuntimeError as error:
        raise already_started(f"this process cannot become a worker: {error}") from None
    except tf.errors.OpError as error:
        raise stop(
            "worker-lost",
            f"the workers could not connect: {cause_of(error)}",
            f"fix: check that the port of {addresses[cluster.rank]} is free and open to the others",
        ) from None
    if gpus:
        try_kernels(strategy.extended.worker_devices, foreseen)
    try:
        try_all_reduce(strategy, _WORKERS_TRIAL_SECONDS)
    except (TrialFailed, TrialStuck) as error:
        remedy = "or: between machines, name the network to use in NCCL_SOCKET_IFNAME"
        raise _no_exchange("workers", error, remedy) from None
    except tf.errors.OpError as error:
        raise stop(
            "worker-lost",
            f"the workers could not exchange a trial sum: {cause_of(error)}",
            "fix: see the other workers' logs, and check that each has GPUs of its own",
        ) from None
    return strategy
