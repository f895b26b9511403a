"""What launch/ decides about a TensorFlow that is installed already."""

import runpy

import pytest

from tests.support import ROOT

DECLARED = [
    "numpy>=1.26",
    "setuptools<81",
    "tf-models-official==2.20.*; python_version < '3.13'",
    "gcsfs>=2024.2; extra == 'gcs'",
    "tensorflow[and-cuda]>=2.20; (sys_platform == 'linux') and extra == 'gpu'",
]


@pytest.fixture(scope="module")
def script():
    return runpy.run_path(ROOT / "launch/install.py")


@pytest.fixture(scope="module")
def hook():
    pytest.importorskip("hatchling")
    return runpy.run_path(ROOT / "launch/build_hook.py")


def test_the_script_pins_the_users_build_and_leaves_model_garden_out(script):
    assert script["requirements"](DECLARED, ["gcs"], "2.21.0+nv26.2") == [
        "tensorflow==2.21.0+nv26.2",
        "tf-keras==2.21.*",
        "numpy>=1.26",
        "gcsfs>=2024.2; python_version >= '3'",
    ]
    assert "setuptools<81" in script["requirements"](DECLARED, [], "2.20.0")


@pytest.mark.parametrize(
    ("tensorflow", "keras", "brings_garden", "is_refused"),
    [
        (None, None, True, False),
        ("2.19", "2.19", True, False),  # It has to go.
        ("2.20", None, True, False),
        ("2.22", "2.22", True, True),
        ("2.21", None, False, True),
        ("2.21", "2.21", False, False),
        ("2.22", None, False, False),
    ],
)
def test_pip_is_stopped_only_from_replacing_a_usable_tensorflow(
    hook, tensorflow, keras, brings_garden, is_refused
):
    assert bool(hook["why_replaced"](tensorflow, keras, brings_garden)) == is_refused


def test_all_three_files_accept_the_same_releases(script, hook):
    first, *_, last = script["RELEASES"]
    assert hook["RELEASES"] == script["RELEASES"]
    span = f">={first},<2.{int(last.split('.')[1]) + 1}"
    declared = (ROOT / "pyproject.toml").read_text()
    assert all(f'"{name}{span}"' in declared for name in ("tensorflow", "tf-keras", "tensorboard"))


def test_the_image_finds_the_driver_where_gke_mounts_it():
    lines = (ROOT / "launch/Dockerfile").read_text().splitlines()
    words = (word for line in lines if line.startswith("ENV ") for word in line.split()[1:])
    paths = {name: value.split(":") for name, value in (word.split("=") for word in words)}
    assert paths["LD_LIBRARY_PATH"] == ["/usr/local/nvidia/lib64"]
    assert paths["PATH"] == ["$PATH", "/usr/local/nvidia/bin"]
