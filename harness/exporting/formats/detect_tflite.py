"""detect.tflite: the layouts of the OD API's two TFLite exporters, which existing apps load."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

from harness.config.schema import active
from harness.exporting import resizing
from harness.exporting.checks import Written, differs
from harness.exporting.formats.tflite import (
    USE_ONNX,
    about_tiles,
    kind_of,
    missing_runtime,
    with_tiling,
)
from harness.exporting.plan import ExportOptions
from harness.findings.finding import Finding
from harness.inference.class_names import as_lines
from harness.inference.manifest import DETECT, DETECT_INT8, LABELS
from harness.inference.runtimes.base import Detect, Loading, network_input
from harness.inference.runtimes.tflite import AppModel, LiteFile
from harness.inference.runtimes.tflite_metadata import PIXELS, SIGNED, Normalisation, describe
from harness.rules.context import Context
from harness.specs.architectures import ARCHITECTURES, architecture_of, architecture_to_build
from harness.specs.resizers import FixedShape, build_resizer

if TYPE_CHECKING:
    from harness.exporting.exporter import Exporter
    from harness.exporting.formats.tflite_layouts import LiteGraph

MAX_DETECTIONS = 10  # Apps of both generations allocate this many rows.


def check(context: Context, options: ExportOptions) -> list[Finding]:
    model, layout = context.model, options.tflite_layout
    assert model, "check_model refuses a config without one"
    architecture = architecture_to_build(context.root.value)
    field = model / "image_resizer"
    resizer, scale = build_resizer(field.value), architecture.pixel_scale
    if layout not in architecture.tflite_layouts:
        able = [each.title for each in ARCHITECTURES.values() if layout in each.tflite_layouts]
        message = (
            f"the OD API's {layout} layout holds {' and '.join(able)} models only, "
            f"and this is {kind_of(architecture)}"
        )
        others = [f"--tflite_layout {other}" for other in architecture.tflite_layouts]
        plain = "leave out --tflite_layout" if architecture.exports_to_tflite else USE_ONNX
        remedy = f"fix: use {others[0]}" if others else f"fix: {plain}"
        return [model.finding("error", "tflite-not-supported", message, remedy)]
    if not isinstance(resizer, FixedShape):
        message = "apps stretch each image to the input's size, so this needs fixed_shape_resizer"
        remedy = f"fix: add {resizing.fixed_size_flags(context, model.value)}"
        cost = "images of another shape than that are stretched, so export scores the result"
        return [field.finding("error", "tflite-not-supported", message, remedy, cost)]
    if resizer.grayscale and len(Normalisation.of(scale.mean, scale.std).mean) > 1:
        message = (
            "this backbone normalises each colour on its own, which a grey input cannot repeat"
        )
        remedy = "fix: export without --tflite_layout; model.tflite takes RGB, and converts it"
        return [field.finding("error", "tflite-not-supported", message, remedy)]
    return missing_runtime(model)


def write(export: "Exporter") -> Iterator[Written]:
    from harness.exporting.exporter import save
    from harness.exporting.formats.tflite_converter import to_float, to_int8

    plan, log, network = export.plan, export.log, _network(export)
    log.reporter.info(f"Converting to TFLite, in the {plan.options.tflite_layout} layout")
    # TF1's Android demo adds 1 to each class. Scripts for the Raspberry Pi drop the line.
    labels = _labels(export, background=plan.options.tflite_layout == "tf1")
    (export.folder / LABELS).write_bytes(labels.encode())
    checks, scaling = export.checks_against(network.expected), network.normalisation
    source = export.scratch / "app"
    save(export.model, network.function(scaling), source)
    full = _finish(export, network, DETECT, to_float(source), scaling)
    log.report(about_tiles(export))
    rows = plan.options.max_detections
    yield Written(DETECT, checks.require_same(DETECT, full), full, rows=rows)
    if scaling != SIGNED:
        log.report([_unusual_input(scaling)])
    if (calibration := plan.calibration) is None:
        return

    log.reporter.info(f"Calibrating int8 on {calibration.origin}")
    if len(scaling.mean) > 1:  # A uint8 input has one scale for all colours.
        scaling, source = PIXELS, export.scratch / "app_from_pixels"
        save(export.model, network.function(scaling), source)
    _, height, width, channels = network.shape
    size = height, width
    content = to_int8(
        source,
        lambda: (scaling(network_input(p, size, channels)) for p, _ in calibration),
        from_the_input=True,
    )
    int8 = _finish(export, network, DETECT_INT8, content, scaling)
    yield Written(
        DETECT_INT8, checks.compare_int8(DETECT_INT8, int8, log.report), int8, is_int8=True
    )


def _network(export: "Exporter") -> "LiteGraph":
    from harness.exporting.formats.tflite_layouts import AnchoredLiteGraph, LiteGraph

    options, model = export.plan.options, export.plan.job.config.model
    network = LiteGraph(
        model=export.model, preprocessor=export.bilinear, max_detections=options.max_detections
    )
    if not architecture_of(model).matching:
        return network
    return AnchoredLiteGraph(**vars(network), num_classes=active(model).num_classes)


def _finish(
    export: "Exporter", network: "LiteGraph", name: str, content: bytes, scaling: Normalisation
) -> Detect:
    """Lays the converter's file out, writes it, and opens it as any other file is opened."""
    from harness.exporting.formats.tflite_layouts import EditedModel, layout_of

    draft, is_quantized = EditedModel(with_tiling(content, export)), name == DETECT_INT8
    if op := network.postprocess_op():
        draft.end_in_postprocess_op(*op)
    if is_quantized:
        draft.take_uint8(scaling)
    layout = layout_of(str(export.plan.options.tflite_layout), len(draft.outputs))
    order = list(layout.outputs)
    description = describe(scaling, order, channels=network.shape[3], is_quantized=is_quantized)
    (path := export.folder / name).write_bytes(draft.finished(layout, description, _labels(export)))

    model = AppModel(LiteFile(path), Loading(use_gpu=False, report=lambda _notes: None))
    found = [(output, details["name"]) for output, details in model.outputs.items()]
    if found != list(layout.outputs.items()):
        raise differs(name, f"its outputs are {found}, which is not the order that apps read")
    return export.tiled(model)


def _labels(export: "Exporter", *, background: bool = False) -> str:
    num_classes = active(export.plan.job.config.model).num_classes
    return as_lines(export.plan.class_names, num_classes, background=background)


def _unusual_input(scaling: Normalisation) -> Finding:
    return Finding(
        code="tflite-input-unusual",
        severity="note",
        message=f"{DETECT} takes {scaling}, as the OD API's file of this model does",
        details=(
            f"most apps feed a float model {SIGNED}; the Task Library reads the right values",
            "fix: set the app's mean and std, or use --tflite int8, which takes plain pixels",
        ),
    )
