"""This process's place among a run's workers, from TF_CONFIG or from Slurm."""

import json
import re
from collections.abc import Mapping
from dataclasses import dataclass

from harness.findings.finding import HarnessError, stop

_EXAMPLE = '{"cluster": {"worker": ["a:2222", "b:2222"]}, "task": {"type": "worker", "index": 0}}'
_SLURM_PORTS = range(20000, 30000, 16)  # Jobs that share a node must not share ports.


@dataclass(frozen=True)
class SlurmNodes:
    names: str  # compressed, as in node[01-04]
    tasks: tuple[int, ...]  # on each node
    first_port: int
    local_rank: int = 0  # this task's number on its node
    sharing_tasks: int = 1  # how many of this node's tasks are shown the same GPUs


@dataclass(frozen=True)
class Cluster:
    """Rank 0 is the chief, which alone writes to the run folder."""

    workers: int = 1
    rank: int = 0
    addresses: tuple[str, ...] = ()
    slurm: SlurmNodes | None = None  # in place of the addresses

    @property
    def is_chief(self) -> bool:
        return self.rank == 0


def find_cluster(environment: Mapping[str, str]) -> Cluster:
    if text := environment.get("TF_CONFIG", "").strip():
        return _from_tf_config(text)
    if environment.get("SLURM_STEP_NUM_TASKS", "1") != "1":
        return _from_slurm(environment)
    return Cluster()


def _from_tf_config(text: str) -> Cluster:
    try:
        config = json.loads(text)
        jobs = {name: _listed(tasks) for name, tasks in config.get("cluster", {}).items() if tasks}
        if not jobs:
            return Cluster()
        task = config["task"]["type"], int(config["task"].get("index", 0))
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise _invalid(f"TF_CONFIG cannot be read ({type(error).__name__}: {error})") from None
    if task[0] == "evaluator":
        raise _invalid("an evaluator does not train: run harness eval --watch in its place")
    if "ps" in jobs:
        raise _invalid("TF_CONFIG lists parameter servers, which mirrored replicas do not use")
    places = {
        (name, number): address
        for name in ("chief", "master", "worker")
        for number, address in enumerate(jobs.get(name, ()))
    }
    addresses = tuple(places.values())
    if task not in places:
        raise _invalid(f"this task is {task[0]} {task[1]}, which TF_CONFIG's cluster does not list")
    for address in addresses:
        if not re.fullmatch(r"\S+:\d{1,5}", str(address)) or addresses.count(address) > 1:
            raise _invalid(f"{address!r} in TF_CONFIG is not a host:port of one worker's own")
    return Cluster(len(places), list(places).index(task), addresses)


def _listed(tasks: object) -> list[str]:
    if not isinstance(tasks, list):
        raise TypeError("each job must be a list of addresses")
    return tasks


def _from_slurm(environment: Mapping[str, str]) -> Cluster:
    try:
        counts = re.findall(r"(\d+)(?:\(x(\d+)\))?", environment["SLURM_STEP_TASKS_PER_NODE"])
        tasks = tuple(int(count) for count, times in counts for _ in range(int(times or 1)))
        # Not SLURM_PROCID, which a cyclic distribution does not count node by node.
        node, local_rank = int(environment["SLURM_NODEID"]), int(environment["SLURM_LOCALID"])
        rank = sum(tasks[:node]) + local_rank
        sharing = 1 if _has_own_gpus(environment) else tasks[node]
        port = _SLURM_PORTS[int(environment["SLURM_JOB_ID"]) % len(_SLURM_PORTS)]
        nodes = SlurmNodes(environment["SLURM_STEP_NODELIST"], tasks, port, local_rank, sharing)
    except (LookupError, ValueError) as error:
        message = f"Slurm started several tasks, but its variables cannot be read: {error}"
        raise stop("cluster-invalid", message, "fix: start the run with srun") from None
    return Cluster(sum(tasks), rank, slurm=nodes)


def _has_own_gpus(environment: Mapping[str, str]) -> bool:
    """Returns whether Slurm, or a script around this one, has shown each task only its own."""
    shown = environment.get("CUDA_VISIBLE_DEVICES")
    if shown and shown.count(",") + 1 < int(environment.get("SLURM_GPUS_ON_NODE", 0)):
        return True
    binding = environment.get("SLURM_GPU_BIND", "") + environment.get("SLURM_TRES_BIND", "")
    if binding:
        return "none" not in binding
    for_each_task = environment.get("SLURM_TRES_PER_TASK", "")
    return "SLURM_GPUS_PER_TASK" in environment or "gpu" in for_each_task


def _invalid(message: str) -> HarnessError:
    return stop("cluster-invalid", message, f"fix: write it as {_EXAMPLE}", "or: unset TF_CONFIG")
