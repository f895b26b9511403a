"""Detectors, built field by field from the config."""

from harness.runtime.versions import check_keras

check_keras()  # Here, because every path to importing tf_keras comes through this package.
