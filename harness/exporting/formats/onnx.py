"""model.onnx: standard ops only, with the SavedModel's names. ONNX Runtime alone runs it."""

import importlib.util
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from harness.config import messages
from harness.config.schema import active
from harness.exporting import resizing
from harness.exporting.checks import Written
from harness.exporting.plan import ExportOptions
from harness.findings.finding import Finding, HarnessError, stop
from harness.inference.choosing import PORTABLE_METHODS
from harness.inference.class_names import keypoint_names
from harness.inference.manifest import ONNX
from harness.inference.runtimes import onnx_metadata
from harness.inference.runtimes.onnx import INSTALL_ONNX, OnnxModel, reason_of
from harness.rules.context import Context
from harness.runtime.tf_logs import quietly

if TYPE_CHECKING:
    from harness.exporting.exporter import Exporter

_OPSET = 17
_PACKAGES = ("onnx", "onnxruntime", "tf2onnx")


def check(context: Context, _options: ExportOptions) -> list[Finding]:
    assert context.model, "check_model refuses a config without one"
    if missing := [name for name in _PACKAGES if not importlib.util.find_spec(name)]:
        message = f"--onnx needs the onnx extra, and this Python lacks {', '.join(missing)}"
        return list(stop("extra-missing", message, INSTALL_ONNX).findings)
    return resizing.method_differs(context.model / "image_resizer", "ONNX")


def write(export: "Exporter") -> Iterator[Written]:
    from harness.exporting.exporter import in_plain_ops, tiles_in_plain_ops

    export.log.reporter.info("Converting to ONNX")
    preprocessor, checks = export.plain_resizing()
    in_full = export.plan.options.outputs == "all"
    if tiling := export.plan.tiling:
        from harness.exporting.formats import onnx_tiles

        steps = tiles_in_plain_ops(export.model, preprocessor, tiling)
        model = onnx_tiles.tiled_model(steps, converted)
    else:
        model = converted(in_plain_ops(export.model, preprocessor, in_full=in_full))
    (path := export.folder / ONNX).write_bytes(model.SerializeToString())
    exported = OnnxModel(path)
    yield Written(ONNX, checks.require_same(ONNX, exported), exported)
    _describe(model, export)  # It has been scored now, so its threshold is known.
    path.write_bytes(model.SerializeToString())


def _describe(model: Any, export: "Exporter") -> None:
    config, is_own = export.plan.job.config, export.preprocessor.resizer.method in PORTABLE_METHODS
    is_own &= not export.plan.tiling  # The resizer is then not for the file's input.
    properties = onnx_metadata.properties(
        export.plan.class_names,
        keypoint_names(config),
        export.accuracy.thresholds.get(ONNX),
        active(config.model).image_resizer if is_own else messages.ImageResizer(),
        export.plan.tiling,
    )
    for key, value in properties.items():
        model.metadata_props.add(key=key, value=value)


def converted(function: Any, opset: int = _OPSET) -> Any:
    try:
        with quietly():
            import onnx
            import tf2onnx

            model, _ = tf2onnx.convert.from_function(function, function.input_signature, opset)
    except Exception as error:  # The converter raises all kinds.
        raise _not_supported(f"tf2onnx failed on this model: {reason_of(error)}") from None
    # It leaves an op that it cannot convert in place, under TensorFlow's name.
    if foreign := {n.op_type for n in model.graph.node if n.domain or not onnx.defs.has(n.op_type)}:
        raise _not_supported(
            f"ONNX has no standard op for this model's {', '.join(sorted(foreign))}"
        )
    del model.opset_import[1:]  # It also declares ai.onnx.ml, which some runtimes refuse.
    for node in model.graph.node:
        _use_standard_sampling({attribute.name: attribute for attribute in node.attribute})
    return model


def _use_standard_sampling(attributes: dict[str, Any]) -> None:
    """Replaces a resize mode that opset 13 removed by two that pick the same pixels."""
    mode = attributes.get("coordinate_transformation_mode")
    if mode and mode.s == b"tf_half_pixel_for_nn":
        mode.s, attributes["nearest_mode"].s = b"half_pixel", b"round_prefer_ceil"


def _not_supported(message: str) -> HarnessError:
    remedy = "fix: export without --onnx; TF_CPP_MIN_LOG_LEVEL=0 shows the converter's log"
    return stop("onnx-not-supported", message, remedy)
