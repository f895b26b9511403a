"""Stops `pip install .` where pip would replace a TensorFlow that we can work with.

A marker cannot ask what is installed. A build can, because pip runs it in the target's interpreter.
"""

import os
import site
import sys
from importlib import metadata

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

RELEASES = ("2.20", "2.21", "2.22")


class KeepTensorFlow(BuildHookInterface):
    def initialize(self, version, build_data):
        if os.environ.get("HARNESS_SKIP_TENSORFLOW_CHECK"):
            return
        declared = {need.name: need for need in self.metadata.core.dependencies_complex.values()}
        brings_garden = declared["tf-models-official"].marker.evaluate()
        own = installed_release("tensorflow")
        if cause := why_replaced(own, installed_release("tf_keras"), brings_garden):
            sys.exit(
                f"error: pip would replace your TensorFlow {own}, because {cause}\n"
                "   = fix: to keep it, run this in a clone: python launch/install.py\n"
                "   = or: to go ahead, set HARNESS_SKIP_TENSORFLOW_CHECK=1"
            )


def why_replaced(tensorflow, keras, brings_garden):
    if tensorflow not in RELEASES:
        return None
    if brings_garden:
        return None if tensorflow == "2.20" else "tf-models-official asks for 2.20"
    if tensorflow in (keras, RELEASES[-1]):
        return None
    return f"the newest tf-keras asks for {RELEASES[-1]}"


def installed_release(name):
    folders = site.getsitepackages()  # pip has taken these off sys.path for the build.
    if sys.prefix == sys.base_prefix:
        folders.insert(0, site.getusersitepackages())
    found = next(iter(metadata.distributions(name=name, path=folders)), None)
    return found and ".".join(found.version.split(".")[:2])
