"""The distribution strategy over the chosen devices, on one machine or several."""

import sys

import tensorflow as tf

from harness.findings.finding import Finding, ReportFindings, stop
from harness.findings.log import FindingLog
from harness.findings.reporter import Reporter
from harness.runtime import signals, tf_compat
from harness.runtime.cluster import Cluster
from harness.runtime.devices import Devices, find_hardware, unseen_gpus
from harness.runtime.tf_devices import already_started, device_names, use_devices
from harness.runtime.tf_logs import cause_of


def make_strategy(devices: Devices, log: FindingLog | None = None) -> tf.distribute.Strategy:
    strategy = _mirrored(devices, log or FindingLog())
    tf_compat.assume_whole_batches(strategy)
    return strategy


def _mirrored(devices: Devices, log: FindingLog) -> tf.distribute.Strategy:
    count, has_peers = devices.replicas, devices.cluster.workers > 1
    if not devices.on_gpu:
        use_devices(gpus=0, cpu_replicas=count, for_good=has_peers)
    elif (seen := len(tf.config.list_physical_devices("GPU"))) < count:
        raise unseen_gpus(find_hardware(), count, seen, cuda_build=tf.test.is_built_with_cuda())
    else:
        use_devices(gpus=count, for_good=has_peers)
    if has_peers:
        return _across_workers(devices.cluster, count if devices.on_gpu else 0, log.reporter)
    names = device_names("GPU" if devices.on_gpu else "CPU", count)
    return mirrored_with(names, all_reduce_for(devices, sys.platform), log.report)


def mirrored_with(
    names: list[str], all_reduce: tf.distribute.CrossDeviceOps, report: ReportFindings
) -> tf.distribute.Strategy:
    """If `all_reduce` fails a trial on these devices, they add up by plain copies."""
    strategy = tf.distribute.MirroredStrategy(names, all_reduce)
    if isinstance(all_reduce, tf.distribute.ReductionToOneDevice):
        return strategy

    def add_up() -> tf.Tensor:
        return tf.distribute.get_replica_context().all_reduce("SUM", tf.random.uniform([2]))

    try:
        tf.function(lambda: strategy.run(add_up), autograph=False)()
    except tf.errors.OpError as error:
        details = (
            "gradients are summed on one device, which gives the same model more slowly",
            "fix: run it with NCCL_DEBUG=WARN to see why; in Docker, try --shm-size=1g",
        )
        message = f"the GPUs cannot exchange gradients directly: {cause_of(error)}"
        warning = Finding(
            code="all-reduce-failed", severity="warning", message=message, details=details
        )
        report([warning])
        return tf.distribute.MirroredStrategy(names, tf.distribute.ReductionToOneDevice())
    return strategy


def all_reduce_for(devices: Devices, platform: str) -> tf.distribute.CrossDeviceOps:
    if not devices.on_gpu or devices.replicas == 1:
        return tf.distribute.ReductionToOneDevice()
    if platform == "linux":
        return tf.distribute.NcclAllReduce()
    return tf.distribute.HierarchicalCopyAllReduce()  # NCCL exists on Linux only.


def addresses_of(cluster: Cluster) -> list[str]:
    """TensorFlow's own Slurm resolver sorts the names, and so puts node10 before node9."""
    if not (nodes := cluster.slurm):
        return list(cluster.addresses)
    hosts = zip(tf_compat.slurm_hosts(nodes.names), nodes.tasks, strict=True)
    return [f"{host}:{nodes.first_port + task}" for host, tasks in hosts for task in range(tasks)]


def _across_workers(cluster: Cluster, gpus: int, reporter: Reporter) -> tf.distribute.Strategy:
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
            return tf.distribute.MultiWorkerMirroredStrategy(resolver, options)
    except RuntimeError as error:
        raise already_started(f"this process cannot become a worker: {error}") from None
    except tf.errors.OpError as error:
        raise stop(
            "worker-lost",
            f"the workers could not join up: {cause_of(error)}",
            f"fix: check that the port of {addresses[cluster.rank]} is free and open to the others",
        ) from None
