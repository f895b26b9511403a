"""model.tflite: built-in ops only, with the SavedModel's input and its four main outputs."""

import importlib.util
from collections.abc import Iterator
from typing import TYPE_CHECKING

from harness.config.document import Field
from harness.exporting import resizing
from harness.exporting.checks import Written
from harness.exporting.plan import ExportOptions
from harness.findings.finding import Finding
from harness.inference.manifest import TFLITE, TFLITE_INT8, TILES
from harness.inference.runtimes.tflite import LiteFile, LiteModel
from harness.rules.context import Context
from harness.specs.architectures import ARCHITECTURES, architecture_of
from harness.specs.architectures.base import Architecture
from harness.specs.resizers import Size, build_resizer

if TYPE_CHECKING:
    from harness.exporting.exporter import Exporter

USE_ONNX = "use --onnx in place of the --tflite flags, or leave them out for the SavedModel alone"


def check(context: Context, _options: ExportOptions) -> list[Finding]:
    model = context.model
    assert model, "check_model refuses a config without one"
    if not (architecture := architecture_of(context.root.value.model)).exports_to_tflite:
        titles = " and ".join(
            each.title for each in ARCHITECTURES.values() if each.exports_to_tflite
        )
        message = f"--tflite writes {titles} models only, and this is {kind_of(architecture)}"
        return [model.finding("error", "tflite-not-supported", message, f"fix: {USE_ONNX}")]
    field = model / "image_resizer"
    if not build_resizer(field.value).canvas:
        message = "a TFLite network has one input size, and this resizer leaves the size free"
        remedy = f"fix: add {resizing.fixed_size_flags(context, model.value)}"
        return [field.finding("error", "tflite-not-supported", message, remedy, f"or: {USE_ONNX}")]
    return missing_runtime(model) or resizing.method_differs(field, "TFLite")


def kind_of(architecture: Architecture) -> str:
    """Names the model as its users do."""
    return "a Mask R-CNN" if architecture.predicts_masks else f"a {architecture.title}"


def write(export: "Exporter") -> Iterator[Written]:
    from harness.exporting.exporter import in_plain_ops, save
    from harness.exporting.formats.tflite_converter import to_float, to_int8

    preprocessor, checks = export.plain_resizing()
    log, source = export.log, export.scratch / "lite"
    log.reporter.info("Converting to TFLite")
    save(export.model, in_plain_ops(export.model, preprocessor), source)
    path, canvas = export.folder / TFLITE, preprocessor.resizer.canvas
    path.write_bytes(_with_default_size(with_tiling(to_float(source), export), canvas))
    full = export.tiled(LiteModel(LiteFile(path)))
    log.report(about_tiles(export))
    yield Written(path.name, checks.require_same(path.name, full), full)
    if (calibration := export.plan.calibration) is not None:
        log.reporter.info(f"Calibrating int8 on {calibration.origin}")
        content = to_int8(source, lambda: (pixels[None] for pixels, _ in calibration))
        path = export.folder / TFLITE_INT8
        path.write_bytes(_with_default_size(with_tiling(content, export), canvas))
        int8 = export.tiled(LiteModel(LiteFile(path)))
        verdict = checks.compare_int8(path.name, int8, log.report)
        yield Written(path.name, verdict, int8, is_int8=True)


def with_tiling(content: bytes, export: "Exporter") -> bytes:
    """Records the tiling in the file, so that it is not lost when the file is copied alone."""
    from harness.exporting.formats.tflite_layouts import EditedModel

    tiling = export.plan.tiling
    return EditedModel(content).packed(TILES, tiling.to_json().encode()) if tiling else content


def about_tiles(export: "Exporter") -> list[Finding]:
    """Says what an app must do, if the model has tiles."""
    if not (tiling := export.plan.tiling):
        return []
    note = Finding(
        code="tflite-takes-tiles",
        severity="note",
        message="a TFLite file detects in one tile, and would miss small objects in a whole image",
        details=(
            f"fix: have the app cut each image into {tiling}, and merge their detections",
            "docs/reference/tiles.md gives the steps, which harness predict takes by itself",
        ),
    )
    return [note]


def _with_default_size(content: bytes, canvas: Size | None) -> bytes:
    """Sets the input's default size, which apps scale images to. A free side would read as 1."""
    from harness.runtime.tf_compat import lite_schema

    patched = bytearray(content)
    graph = lite_schema().Model.GetRootAs(patched).Subgraphs(0)
    graph.Tensors(graph.Inputs(0)).ShapeAsNumpy()[1:3] = canvas
    return bytes(patched)


def missing_runtime(model: Field) -> list[Finding]:
    if importlib.util.find_spec("ai_edge_litert"):
        return []
    message = "LiteRT is not installed, so a TFLite model could not be checked"
    remedy = "fix: pip install ai-edge-litert, or export on Linux or macOS"
    return [model.finding("error", "tflite-not-supported", message, remedy)]
