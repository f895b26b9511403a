"""The SavedModel, which every export has."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np

from harness.exporting.checks import Written, differs
from harness.inference.manifest import SAVED_MODEL
from harness.inference.runtimes.saved_model import TILES_FILE, SavedModel

if TYPE_CHECKING:
    from harness.exporting.exporter import Exporter


def write(export: "Exporter") -> Iterator[Written]:
    from harness.exporting.exporter import save
    from harness.inference import serving

    export.log.reporter.info("Writing the SavedModel")
    options, tiling = export.plan.options, export.plan.tiling
    model, preprocessor, kind = export.model, export.preprocessor, options.input_type
    if tiling:
        export.log.reporter.info(f"It has {tiling} built in, and so only the main outputs")
        serve = serving.tiled_serving_function(model, preprocessor, tiling, kind)
    else:
        serve = serving.serving_function(
            model, preprocessor, kind, in_full=options.outputs == "all"
        )
    save(model, serve, export.folder / SAVED_MODEL)
    if tiling:
        (path := export.folder / SAVED_MODEL / TILES_FILE).parent.mkdir()
        path.write_text(tiling.to_json())
    exported = SavedModel(export.folder / SAVED_MODEL)
    for name, variable in serving.weights_of(export.model).items():
        if not np.array_equal(exported.loaded.weights[name], variable):
            raise differs(SAVED_MODEL, f"{name} has other values")
    verdict = export.checks.require_same(SAVED_MODEL, exported)
    is_exact = export.checks.is_exact(exported)
    yield Written(SAVED_MODEL, f"the weights are equal; {verdict}", exported, is_exact=is_exact)
