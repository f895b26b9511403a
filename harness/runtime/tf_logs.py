"""Silencing what TensorFlow prints from C++, and reading its errors."""

import contextlib
import io
import logging
import os
import re
import sys
import warnings
from typing import TYPE_CHECKING

from harness.findings.system import is_gpu_memory_short
from harness.runtime.process import SharedChange

if TYPE_CHECKING:
    import tensorflow as tf


def quietly() -> contextlib.AbstractContextManager[None]:
    """Silences all output in a block, unless the user has asked for TensorFlow's own log."""
    return contextlib.nullcontext() if os.environ.get("TF_CPP_MIN_LOG_LEVEL") == "0" else _silence


@SharedChange
def _silence(undo: contextlib.ExitStack) -> None:
    sys.stdout.flush()
    sys.stderr.flush()
    with open(os.devnull, "wb") as nowhere:
        for descriptor in (1, 2):
            saved = os.dup(descriptor)
            undo.callback(os.close, saved)
            undo.callback(os.dup2, saved, descriptor)
            os.dup2(nowhere.fileno(), descriptor)
    # A notebook's streams do not go through the descriptors.
    undo.enter_context(contextlib.redirect_stdout(io.StringIO()))
    undo.enter_context(contextlib.redirect_stderr(io.StringIO()))
    undo.enter_context(warnings.catch_warnings())
    warnings.simplefilter("ignore")
    undo.callback(logging.disable, logging.root.manager.disable)
    logging.disable(logging.WARNING)


def cause_of(error: "tf.errors.OpError") -> str:
    """Returns the line of a TensorFlow error that says what happened, without the graph's stack."""
    message = error.message.partition("Call arguments received by")[0]  # which Keras adds
    lines = [line.strip() for line in message.splitlines()]
    noise = re.compile(r"\[\[|\d+ (successful|derived)|Registered |device=|$")
    cause = next((line for line in reversed(lines) if not noise.match(line)), "unknown")
    return re.sub(r"\{\{.*?\}\} ?| ?\[Op:.*", "", cause)


def is_out_of_memory(error: "tf.errors.OpError") -> bool:
    import tensorflow as tf

    is_plain = isinstance(error, tf.errors.ResourceExhaustedError)
    return is_plain or is_gpu_memory_short(error.message)
