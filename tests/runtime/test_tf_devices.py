import contextlib
import os
import subprocess
import sys

import pytest
import tensorflow as tf

from harness.findings.finding import HarnessError
from harness.runtime import process
from harness.runtime.cluster import Cluster
from harness.runtime.devices import Devices
from harness.runtime.strategy import make_strategy
from harness.runtime.tf_devices import use_devices
from tests.support import ROOT

pytestmark = pytest.mark.tensorflow

NOTEBOOK = """
import sys
import tensorflow as tf

tf.ones([2]) + 1
theirs = tf.keras.Sequential([tf.keras.Input([2]), tf.keras.layers.Dense(1)])
sys.modules["official"] = None  # Importing it now fails.

from harness.runtime.devices import Devices
from harness.runtime import process
from harness.training.optimizer import Optimizer
from harness.runtime.strategy import make_strategy
from tests.support import small_config

config = small_config("train_config.optimizer.use_moving_average=true").train_config.optimizer
for replicas in (1, 4, 2, 8):
    with process.borrowed():
        strategy = make_strategy(Devices(replicas, on_gpu=False))
        with strategy.scope():
            weight = tf.Variable([0.0])
            optimizer = Optimizer(config, {"w": weight})
        total = lambda: tf.distribute.get_replica_context().all_reduce("SUM", tf.ones([1]))
        optimizer.set_rate(1.0)
        update = lambda: strategy.run(lambda: optimizer.apply(total()))
        tf.function(lambda: [update(), optimizer.copy_to_model()], autograph=False)()
        print(round(-weight.values[0].numpy().item()), len(tf.config.list_logical_devices("CPU")))

assert tf.keras.__version__.startswith("3.")
theirs.compile("sgd", "mse")
theirs.fit(tf.ones([2, 2]), tf.ones([2, 1]), verbose=0)
"""


@pytest.fixture
def notebook(monkeypatch):
    monkeypatch.setattr(process, "_is_owned", False)


@pytest.fixture
def four_gpus(monkeypatch):
    """Stands in for TensorFlow's list of them, and notes what is asked of it."""

    class Machine:
        def __init__(self):
            self.visible, self.growing, self.scopes = [0, 1, 2, 3], set(), []

        def set_visible(self, gpus, _kind):
            self.visible = gpus

        @contextlib.contextmanager
        def device(self, name):
            self.scopes.append(name)
            yield
            self.scopes.pop()

    machine = Machine()
    monkeypatch.setattr(tf.config, "get_visible_devices", lambda _kind: machine.visible)
    monkeypatch.setattr(tf.config, "set_visible_devices", machine.set_visible)
    monkeypatch.setattr(
        tf.config.experimental, "set_memory_growth", lambda gpu, _: machine.growing.add(gpu)
    )
    monkeypatch.setattr(tf, "device", machine.device)
    return machine


def test_replicas_can_change_in_a_process_that_has_run_tensorflow_and_keras_3():
    environment = {k: v for k, v in os.environ.items() if k != "TF_USE_LEGACY_KERAS"}
    command = [sys.executable, "-c", NOTEBOOK]
    ended = subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, text=True)
    assert ended.returncode == 0, ended.stderr
    assert ended.stdout.splitlines() == ["1 1", "4 16", "2 16", "8 16"]


@pytest.mark.parametrize(("gpus", "scope"), [(0, "CPU:0"), (1, None)])
def test_a_borrowed_process_keeps_its_gpus(notebook, four_gpus, gpus, scope):
    with process.borrowed():
        use_devices(gpus)
        assert four_gpus.scopes == [scope]
    assert (four_gpus.visible, four_gpus.scopes) == ([0, 1, 2, 3], [])
    assert four_gpus.growing == {0, 1, 2, 3}


def test_a_command_hides_the_gpus_that_it_does_not_use(four_gpus):
    with process.borrowed():
        use_devices(gpus=2)
    assert (four_gpus.visible, four_gpus.growing, four_gpus.scopes) == ([0, 1], {0, 1}, [])


@pytest.mark.parametrize("remapping", [None, True])
def test_options_are_put_back_even_after_an_error(notebook, remapping):
    def options():
        remapper = tf.config.optimizer.get_experimental_options().get("remapping")
        return tf.get_logger().level, remapper

    tf.get_logger().setLevel(10)
    tf.config.optimizer.set_experimental_options({"remapping": remapping})
    with pytest.raises(KeyboardInterrupt), process.borrowed():
        use_devices(gpus=0)
        assert options() == (40, False)
        raise KeyboardInterrupt
    assert options() == (10, remapping)


@pytest.mark.parametrize(
    "devices",
    [
        Devices(99, on_gpu=False),
        Devices(1, on_gpu=False, cluster=Cluster(2, 0, ("localhost:1", "localhost:2"))),
    ],
)
def test_what_a_started_tensorflow_cannot_do_is_a_finding(notebook, devices):
    with pytest.raises(HarnessError) as raised, process.borrowed():
        make_strategy(devices)
    [finding] = raised.value.findings
    assert finding.code == "devices-fixed"
    assert any("restart" in line for line in finding.details)
    assert make_strategy(Devices(2, on_gpu=False)).num_replicas_in_sync == 2


def test_a_worker_leaves_the_gpus_before_its_own_to_the_others(four_gpus):
    use_devices(gpus=2, for_good=True, first_gpu=2)
    assert four_gpus.visible == [2, 3]


def test_the_missed_library_is_loaded_before_tensorflow_looks_for_gpus(monkeypatch):
    calls = []
    monkeypatch.setattr("harness.runtime.versions.load_missed_library", lambda: calls.append(1))
    monkeypatch.setattr(tf.config, "get_visible_devices", lambda _kind: calls.append(2) or [])
    use_devices(gpus=0)
    assert calls[:2] == [1, 2]
