"""Checkpoints with random weights, and exports of them."""

import json

import numpy as np

from tests.support import Project, run

PADDED = """model.ssd.image_resizer={
  keep_aspect_ratio_resizer { min_dimension: 64 max_dimension: 64 pad_to_max_dimension: true }
}"""
AVERAGED = "eval_config.use_moving_averages=true"


def sets(*overrides):
    return [word for override in overrides for word in ("--set", override)]


def settled_model(config):
    """Its batch norms have seen an image. With none, every score would be nearly the same."""
    import tensorflow as tf

    from harness.models.build import build_model
    from harness.models.layers import Mode

    model = build_model(config)
    if hasattr(model, "anchors"):
        grey = "convert_to_grayscale: true" in str(config)
        images = tf.random.stateless_uniform([4, 64, 64, 1 if grey else 3], [0, 0], -1, 1)
        for _ in range(6):
            model.predict(images, Mode(training=True, seed=tf.constant([0, 0], tf.int64)))
    return model


def write_checkpoint(prefix, tensors, *, timm=False):
    import tensorflow as tf

    from harness.config.checkpoint_kinds import PROGRESS_KEY, TIMM_KEY

    named = {f"model/{name}": value for name, value in tensors.items()}
    named |= {PROGRESS_KEY: "{}"} | ({TIMM_KEY: True} if timm else {})
    prefix.parent.mkdir(parents=True, exist_ok=True)
    tf.raw_ops.SaveV2(
        prefix=str(prefix),
        tensor_names=list(named),
        shape_and_slices=[""] * len(named),
        tensors=list(map(tf.convert_to_tensor, named.values())),
    )
    return prefix


def empty_checkpoint(prefix):
    """Enough for all that happens before TensorFlow loads."""
    prefix.parent.mkdir(parents=True, exist_ok=True)
    prefix.with_name(f"{prefix.name}.index").touch()
    return prefix


def export_random(folder, overrides, *words, records=True):
    project = Project(folder)
    model = settled_model(project.job(*overrides).config)
    prefix = write_checkpoint(folder / "ckpt-1", model.variables(), timm=model.timm)
    for record in () if records else folder.glob("*.record"):
        record.unlink()
    source = "--pipeline", project.config, "--checkpoint", prefix, *sets(*overrides)
    return run("export", *source, "--out", folder / "export", *words)


def predicted(model, *words):
    outcome = run("predict", "--model", model, "--format=json", "--min_score=0", *words)
    assert outcome.code == 0, outcome.err
    return json.loads(outcome.out)["images"]


def noise(height, width):
    return np.random.RandomState(0).randint(0, 256, (height, width, 3)).astype(np.uint8)


def tflite_ops(path):
    """Each op's name, with the type of its first output."""
    from ai_edge_litert import schema_py_generated as schema

    ops, types = (
        {v: k for k, v in vars(kind).items() if isinstance(v, int)}
        for kind in (schema.BuiltinOperator, schema.TensorType)
    )
    model = schema.Model.GetRootAs(path.read_bytes())
    graph = model.Subgraphs(0)
    return {
        (
            ops[model.OperatorCodes(node.OpcodeIndex()).BuiltinCode()],
            types[graph.Tensors(node.Outputs(0)).Type()],
        )
        for node in map(graph.Operators, range(graph.OperatorsLength()))
    }
