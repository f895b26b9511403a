"""Us beside the OD API and Model Garden, on the same work and cores, each in a fresh process."""

import contextlib
import json
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

from benchmarks.contender import Contender, Spent
from benchmarks.data import distinct, large_photographs, reading, with_ellipses, write_records
from benchmarks.measuring import BCCD, SHARED, Figures, Setting, compare, report
from harness.config.document import parse
from harness.config.paths import with_absolute_paths
from harness.rules import engine

Field = dict[str, Callable[[], Contender]]  # how to launch each, by name; ours first

_DRIVER = Path(__file__).with_name("od_api.py")
_ONEDNN = {"TF_ENABLE_ONEDNN_OPTS": "1"}
_SIDE, _BATCH = 256, 2  # for the two large models
_TURNS = 6  # for each repeat
_TURN_SECONDS = 3
_ANY_ANCHORS = "  # harness: ignore[anchors-miss-boxes]"


def _config(setting: Setting, base: Path, *overrides: str) -> Path:
    path = Path(_folder(setting), "pipeline.config")
    text = with_absolute_paths(parse(engine.load(base, overrides))).text
    # Stock anchors miss BCCD's platelets at this size, which does not matter to the speed.
    lines = (line + _ANY_ANCHORS * ("_anchor_generator {" in line) for line in text.splitlines())
    path.write_text("\n".join(lines))
    return path


def _stock_on_bccd(setting: Setting, name: str, model: str, *overrides: str) -> Path:
    reader = f"label_map_path: '{BCCD.with_name('label_map.pbtxt')}'"
    reader += f" tf_record_input_reader {{ input_path: '{BCCD.with_name('train.record')}' }}"
    return _config(
        setting,
        SHARED / "corpus" / "tf2" / f"{name}_640x640_coco17_tpu-8.config",
        f"model.{model}.num_classes=3",
        f"model.{model}.image_resizer.fixed_shape_resizer={{ height: {_SIDE} width: {_SIDE} }}",
        f"train_input_reader={{ {reader} }}",
        "eval_input_reader=[]",
        f"train_config.batch_size={_BATCH}",
        "train_config.fine_tune_checkpoint=''",
        "train_config.use_bfloat16=false",
        "train_config.optimizer.momentum_optimizer.learning_rate"
        "={ constant_learning_rate { learning_rate: 1e-9 } }",  # Random weights must not diverge.
        *overrides,
    )


def _folder(setting: Setting) -> str:
    return tempfile.mkdtemp(dir=setting.scratch)


def _ours(setting: Setting, config: Path, *flags: str) -> Field:
    """Each checkout, with no cached index."""

    def launch(checkout: str) -> Contender:
        words = "train", f"--pipeline={config}", f"--model_dir={_folder(setting)}", *flags
        environment = {"HARNESS_CACHE_DIR": _folder(setting), "PYTHONPATH": checkout}
        return Contender([sys.executable, "-m", "harness", *words], environment)

    return {name: partial(launch, checkout) for name, checkout in setting.checkouts.items()}


def _trainers(setting: Setting, config: Path, block: int, replicas: int = 1) -> Field:
    """Each logs every `block` steps, and has oneDNN on."""

    def theirs() -> Contender:
        words = "train", config, _folder(setting), block, replicas
        return Contender([setting.peer_python, _DRIVER, *words], _ONEDNN)

    flags = f"--log_every={block}", f"--gpus={replicas}"
    return _with_od_api(setting, _ours(setting, config, *flags), theirs)


def _with_od_api(setting: Setting, ours: Field, theirs: Callable[[], Contender]) -> Field:
    return ours | ({"OD API": theirs} if setting.peer_python else {})


def _race(setting: Setting, field: Field, last: int, what: str, *, to_exit: bool = False) -> None:
    """From launch to step `last`, in turns. With `to_exit`, ours is timed until it has exited."""

    def heat() -> dict[str, Figures]:
        with contextlib.ExitStack() as stack:
            entered = {name: stack.enter_context(launch()) for name, launch in field.items()}
            exiting = setting.checkouts if to_exit else ()
            goals = {each: None if name in exiting else last for name, each in entered.items()}
            while goals:
                goals = {c: goal for c, goal in goals.items() if not c.reaches(goal, _TURN_SECONDS)}
            return {
                name: {f"s {what}": each.seconds, f"peak MB {what}": each.peak_mb}
                for name, each in entered.items()
            }

    report([heat() for _ in range(setting.repeats)])


def _in_turns(
    setting: Setting, field: Field, block: int, figures: Callable[[Spent], Figures]
) -> None:
    """Of one block each, after two to warm up."""
    with contextlib.ExitStack() as stack:
        running = {name: stack.enter_context(launch()) for name, launch in field.items()}
        for contender in running.values():
            contender.run(2 * block)
        turns = {name: lambda c=each: figures(c.run(block)) for name, each in running.items()}
        compare(_TURNS * setting.repeats, turns)


def _steady(setting: Setting, field: Field, block: int) -> None:
    def figures(spent: Spent) -> Figures:
        return {"s a step": spent.seconds / block, "peak MB": spent.peak_mb}

    _in_turns(setting, field, block, figures)


def whole_run(setting: Setting) -> None:
    """Ours is timed to its exit, with its evaluations. The OD API's clock stops at step 300."""

    def theirs() -> Contender:
        flags = [f"--pipeline_config_path={BCCD}", f"--model_dir={_folder(setting)}"]
        command = [setting.peer_python, "-m", "object_detection.model_main_tf2", *flags]
        return Contender([*command, "--num_train_steps=300"], {})

    field = _with_od_api(setting, _ours(setting, BCCD, "--steps=300"), theirs)
    _race(setting, field, 300, "in 300 steps", to_exit=True)


def step(setting: Setting) -> None:
    _steady(setting, _trainers(setting, BCCD, block=4), block=4)


def launch(setting: Setting) -> None:
    for count in (1, 4):
        field = _trainers(setting, BCCD, block=1, replicas=count)
        _race(setting, field, 1, f"to step 1 on {count}")


def faster_rcnn(setting: Setting) -> None:
    config = _stock_on_bccd(
        setting,
        "faster_rcnn_resnet50_v1",
        "faster_rcnn",
        "model.faster_rcnn.second_stage_batch_size=16",
    )
    _steady(setting, _trainers(setting, config, block=2), block=2)


def mask_rcnn(setting: Setting) -> None:
    """That Faster R-CNN, with the mask head of the OD API's stock Mask R-CNN."""
    records = with_ellipses(BCCD.with_name("train.record"), setting.scratch / "masks.record")
    head = "model.faster_rcnn.second_stage_box_predictor.mask_rcnn_box_predictor"
    config = _stock_on_bccd(
        setting,
        "faster_rcnn_resnet50_v1",
        "faster_rcnn",
        "model.faster_rcnn.second_stage_batch_size=16",
        "model.faster_rcnn.number_of_stages=3",
        "model.faster_rcnn.resize_masks=false",
        "model.faster_rcnn.second_stage_mask_prediction_loss_weight=4",
        f"{head}.predict_instance_masks=true",
        *(f"{head}.mask_{side}=33" for side in ("height", "width")),
        f"{head}.mask_prediction_conv_depth=0",
        f"{head}.mask_prediction_num_conv_layers=4",
        f"{head}.conv_hyperparams={{ regularizer {{ l2_regularizer {{ weight: 0 }} }}"
        " initializer { truncated_normal_initializer { stddev: 0.01 } } }",
        f"train_input_reader.tf_record_input_reader.input_path={records}",
        "train_input_reader.load_instance_masks=true",
        "train_input_reader.mask_type=PNG_MASKS",
        "train_config.batch_size=1",
    )
    _steady(setting, _trainers(setting, config, block=1), block=1)


def center_net(setting: Setting) -> None:
    """The OD API's stock one on a ResNet-50 FPN, with its augmentations and without keypoints."""
    reader = f"label_map_path: '{BCCD.with_name('label_map.pbtxt')}'"
    reader += f" tf_record_input_reader {{ input_path: '{BCCD.with_name('train.record')}' }}"
    resizer = "model.center_net.image_resizer.keep_aspect_ratio_resizer"
    config = _config(
        setting,
        SHARED / "corpus" / "tf2" / "centernet_resnet101_v1_fpn_512x512_coco17_tpu-8.config",
        "model.center_net.num_classes=3",
        "model.center_net.feature_extractor.type=resnet_v1_50_fpn",
        *(f"{resizer}.{end}_dimension={_SIDE}" for end in ("min", "max")),
        f"train_input_reader={{ {reader} }}",
        "eval_input_reader=[]",
        f"train_config.batch_size={_BATCH}",
        "train_config.fine_tune_checkpoint=''",
    )
    _steady(setting, _trainers(setting, config, block=1), block=1)


def retinanet(setting: Setting) -> None:
    """Both have a ResNet-50, levels 3 to 7 at depth 256, four convolutions a head and 6 anchors."""
    config = _stock_on_bccd(setting, "ssd_resnet50_v1_fpn", "ssd")
    data = {"input_path": str(BCCD.with_name("train.record")), "global_batch_size": _BATCH}
    data |= {"dtype": "float32", "shuffle_buffer_size": 100}
    model = {"num_classes": 4, "input_size": [_SIDE, _SIDE, 3], "anchor": {"num_scales": 2}}
    loops = dict.fromkeys(("steps_per_loop", "summary_interval"), 2)
    overrides = {
        "task": {"init_checkpoint": "", "annotation_file": "", "model": model, "train_data": data},
        "trainer": loops | {"train_steps": 1000},
        "runtime": {"mixed_precision_dtype": "float32"},  # Its bfloat16 would crawl on a CPU.
    }

    def theirs() -> Contender:
        flags = ["--experiment=retinanet_resnetfpn_coco", "--mode=train"]
        flags += [f"--model_dir={_folder(setting)}", f"--params_override={json.dumps(overrides)}"]
        return Contender([sys.executable, "-m", "official.vision.train", *flags], _ONEDNN)

    ours = _ours(setting, config, "--log_every=2")
    _steady(setting, ours | {"Model Garden": theirs}, block=2)


def memory(setting: Setting) -> None:
    """2,000 records of 2 MB each."""
    records = write_records(setting.scratch / "large.record", distinct(large_photographs(4), 2000))
    print(f"{records.stat().st_size / 2e9:.2f} MB a record")
    field = _trainers(setting, _config(setting, BCCD, reading(records)), block=5)
    _race(setting, field, 10, "in 10 steps")


def input(setting: Setting) -> None:
    """After the first epoch, in which we also decode every image whole."""
    records = write_records(setting.scratch / "large.record", distinct(large_photographs(8), 32))
    large = _config(setting, BCCD, reading(records), "train_input_reader.shuffle_buffer_size=32")
    _input(setting, "BCCD", BCCD, block=80)
    _input(setting, "12 megapixels", large, block=2)


def _input(setting: Setting, name: str, config: Path, block: int) -> None:
    def figures(spent: Spent) -> Figures:
        return {f"{name}, CPU ms a batch": 1000 * spent.cpu_seconds / block}

    command = [sys.executable, "-m", "benchmarks.parts", config, block]
    ours = {
        contender: partial(Contender, command, {"PYTHONPATH": checkout})
        for contender, checkout in setting.checkouts.items()
    }
    theirs = partial(Contender, [setting.peer_python, _DRIVER, "input", config, block], {})
    _in_turns(setting, _with_od_api(setting, ours, theirs), block, figures)
