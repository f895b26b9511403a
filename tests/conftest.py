import compileall
import gc

import pytest
from hypothesis import HealthCheck, settings

from harness.cli.main import prepare_process
from harness.runtime import devices as hardware
from tests.support import ROOT, Project

prepare_process()

QUICK_FOLDERS = ("runtime", "config", "findings", "records", "rules", "runs", "sampling", "specs")

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=60,
    suppress_health_check=[HealthCheck.too_slow, HealthCheck.function_scoped_fixture],
)
settings.load_profile("seeded")


def pytest_configure(config):
    """Compiles the package, since many tests start it, and Python may be told to cache nothing."""
    if not hasattr(config, "workerinput"):
        compileall.compile_dir(ROOT / "harness", quiet=1)


@pytest.fixture(scope="module", autouse=True)
def short_collections():
    """TensorFlow keeps millions of objects, which each run's collection would go through again."""
    yield
    gc.collect()
    gc.freeze()


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        is_heavy = any(map(item.get_closest_marker, ("tensorflow", "slow")))
        if item.path.parent.name in QUICK_FOLDERS and not is_heavy:
            item.add_marker(pytest.mark.quick)


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup(item):
    if item.get_closest_marker("tensorflow"):
        import tensorflow as tf

        from harness.runtime.tf_devices import use_devices

        use_devices(gpus=0, cpu_replicas=4)
        tf.config.list_logical_devices()  # which fixes them for the whole process


@pytest.fixture(scope="session", autouse=True)
def isolated(tmp_path_factory):
    """A cache of its own, no GPU and no cluster, whatever machine the tests run on."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("HARNESS_CACHE_DIR", str(tmp_path_factory.mktemp("cache")))
        for name in ("TF_CONFIG", "SLURM_STEP_NUM_TASKS"):
            patch.delenv(name, raising=False)
        for command in ("train", "doctor"):
            patch.setattr(f"harness.api.{command}.find_hardware", hardware.Hardware)
        yield


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path)
