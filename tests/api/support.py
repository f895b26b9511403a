import gc
import logging
import os
import signal
import sys

import harness


class Recorder(harness.Reporter):
    def __init__(self):
        self.lines = []

    def info(self, *lines):
        self.lines += lines

    result = info


def process_state():
    handlers = [signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)]
    logger = logging.getLogger("harness")
    log = list(logger.handlers), logger.propagate, logger.level
    return dict(os.environ), handlers, gc.get_threshold(), sys.unraisablehook, log
