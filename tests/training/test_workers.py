"""Two real worker processes, on loopback."""

import json
import signal

import numpy as np
import pytest
import tensorflow as tf

from harness.runs.checkpoints import checkpoints_in, step_of
from harness.runtime.cluster import find_cluster
from harness.runtime.strategy import addresses_of
from tests.support import one_box, slow, undecodable
from tests.training.support import quick_project, start_workers, wait_until

pytestmark = pytest.mark.tensorflow

FLAGS = "--steps=100000", "--checkpoint_every_n=4", "--max_bad_fraction=0.3", "--eval_every=0"
BAD = {n: undecodable(n) for n in (2, 9, 15)} | {n: one_box(n, weight=[3e38]) for n in (4, 7, 20)}


@pytest.fixture
def started():
    processes = []
    yield processes
    for process in processes:
        process.kill()
        process.wait()


@slow
def test_two_workers_train_as_two_replicas_do_through_a_kill_and_a_signal(tmp_path, started):
    together, local = quick_project(tmp_path / "workers"), quick_project(tmp_path / "local")
    together.write_train(BAD)
    local.write_train(BAD)

    chief, other = start_workers(together, 2, *FLAGS)
    started += chief, other
    wait_until(lambda: len(together.losses()) >= 6, chief, other)
    other.kill()
    assert "error[worker-lost]" in chief.communicate()[1]
    assert chief.returncode == 1

    reached = len(together.losses())
    chief, other = start_workers(together, 2, *FLAGS)
    started += chief, other
    wait_until(lambda: len(together.losses()) >= reached + 12, chief, other)
    other.send_signal(signal.SIGTERM)
    for process in chief, other:
        said = process.communicate()[1]
        assert process.returncode == 143
        assert "taken with 2 under way" in said and "refused" in said
    last = step_of(checkpoints_in(together.run_folder)[-1])
    assert last == max(together.losses())
    assert json.loads((together.run_folder / "run.json").read_text())["replicas"] == 2
    assert sorted(e["record"] for e in together.log("findings") if "record" in e) == sorted(BAD)

    assert local.train(*FLAGS, f"--steps={last}", "--gpus=2", "--log_every=1").code == 0
    assert together.losses() == pytest.approx(local.losses(), rel=1e-4)
    ours, theirs = (tf.train.load_checkpoint(str(p.run_folder)) for p in (together, local))
    for name in ours.get_variable_to_shape_map():
        if name not in ("_harness/progress", "_harness/provenance", "_harness/record_losses"):
            expected = theirs.get_tensor(name)
            np.testing.assert_allclose(ours.get_tensor(name), expected, 1e-4, 1e-6, err_msg=name)


def test_slurms_nodes_keep_their_order():
    names = [
        "STEP_NUM_TASKS",
        "STEP_TASKS_PER_NODE",
        "STEP_NODELIST",
        "NODEID",
        "LOCALID",
        "JOB_ID",
    ]
    values = "5", "2(x2),1", "node[9-10],gpu", "1", "1", "1"
    cluster = find_cluster({f"SLURM_{n}": value for n, value in zip(names, values, strict=True)})
    addresses = ["node9:20016", "node9:20017", "node10:20016", "node10:20017", "gpu:20016"]
    assert (addresses_of(cluster), cluster.rank, cluster.workers) == (addresses, 3, 5)
