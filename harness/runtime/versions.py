"""Checking that tf-keras suits TensorFlow, before importing it can end in a traceback."""

from importlib import metadata

from harness.findings.finding import stop

_TENSORFLOWS = ("tensorflow", "tensorflow-cpu", "tf-nightly")
_KERASES = ("tf-keras", "tf-keras-nightly")


def check_keras() -> None:
    tensorflow, keras = _version(_TENSORFLOWS), _version(_KERASES)
    if tensorflow is None or (keras and _release(keras) == _release(tensorflow)):
        return
    found = f"tf-keras is {keras}" if keras else "tf-keras is not installed"
    raise stop(
        "keras-mismatch",
        f"TensorFlow is {tensorflow}, but {found}",
        "models are built on tf-keras, and each of its releases is for one release of TensorFlow",
        f"fix: pip install --no-deps 'tf-keras=={_release(tensorflow)}.*'",
    )


def _version(distributions: tuple[str, ...]) -> str | None:
    for name in distributions:
        try:
            return metadata.version(name)
        except metadata.PackageNotFoundError:
            continue
    return None


def _release(version: str) -> str:
    return ".".join(version.split(".")[:2])
