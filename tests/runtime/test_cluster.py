import json

import pytest

from harness.findings.finding import HarnessError
from harness.runtime.cluster import Cluster, find_cluster

TWO = {"worker": ["a:1", "b:1"]}


def from_config(cluster, kind="worker", index=0):
    config = {"cluster": cluster, "task": {"type": kind, "index": index}}
    return find_cluster({"TF_CONFIG": json.dumps(config)})


@pytest.mark.parametrize(
    "environment", [{}, {"TF_CONFIG": "{}"}, {"TF_CONFIG": ""}, {"SLURM_NTASKS": "4"}]
)
def test_one_machine(environment):
    assert find_cluster(environment) == Cluster()


def test_the_chief_comes_first_and_an_evaluator_is_no_worker():
    cluster = from_config(TWO | {"chief": ["c:1"], "evaluator": ["e:1"]}, index=1)
    assert cluster == Cluster(3, 2, ("c:1", "a:1", "b:1"))


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ((TWO, "worker", 2), "does not list"),
        ((TWO, "evaluator"), "eval --watch"),
        ((TWO | {"ps": ["p:1"]},), "parameter servers"),
        (({"worker": ["a", "b"]},), "host:port"),
        (({"worker": ["a:1", "a:1"]},), "host:port"),
        (({"worker": "a:1,b:1"},), "list of addresses"),
        (([1],), "cannot be read"),
    ],
)
def test_a_cluster_that_cannot_work(arguments, words):
    with pytest.raises(HarnessError, match=words):
        from_config(*arguments)


def test_the_batch_is_checked_against_every_workers_replicas(project, monkeypatch):
    cluster = {"worker": ["a:1", "b:1", "c:1"]}
    monkeypatch.setenv("TF_CONFIG", json.dumps({"cluster": cluster, "task": {"type": "worker"}}))
    assert "3 replicas x" in project.train("--dry_run", "--num_workers=3").out
    assert project.train("--dry_run", "--no_patch").code == 1
    assert project.train("--dry_run", "--num_workers=2").code == 2
