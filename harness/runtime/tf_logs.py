"""TensorFlow's own words: silencing what it prints from C++, and reading its errors."""

import contextlib
import io
import logging
import os
import re
import sys
import warnings
from collections.abc import Iterator
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import tensorflow as tf


@contextlib.contextmanager
def quietly() -> Iterator[None]:
    """Unless the user has asked for TensorFlow's own log."""
    if os.environ.get("TF_CPP_MIN_LOG_LEVEL") == "0":
        yield
        return
    sys.stdout.flush()
    sys.stderr.flush()
    with contextlib.ExitStack() as stack:
        nowhere = stack.enter_context(open(os.devnull, "wb"))
        for descriptor in (1, 2):
            saved = os.dup(descriptor)
            stack.callback(os.close, saved)
            stack.callback(os.dup2, saved, descriptor)
            os.dup2(nowhere.fileno(), descriptor)
        # A notebook's streams do not go through the descriptors.
        stack.enter_context(contextlib.redirect_stdout(io.StringIO()))
        stack.enter_context(contextlib.redirect_stderr(io.StringIO()))
        stack.enter_context(warnings.catch_warnings())
        warnings.simplefilter("ignore")
        stack.callback(logging.disable, logging.root.manager.disable)
        logging.disable(logging.WARNING)
        yield


def cause_of(error: "tf.errors.OpError") -> str:
    """The line of a TensorFlow error that says what happened, without the graph's stack."""
    lines = [line.strip() for line in error.message.splitlines()]
    noise = re.compile(r"\[\[|\d+ (successful|derived)|Registered |device=|$")
    cause = next((line for line in reversed(lines) if not noise.match(line)), "unknown")
    return re.sub(r"\{\{.*?\}\} ?| ?\[Op:.*", "", cause)
