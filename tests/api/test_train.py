"""harness.train and harness.evaluate, as a script or a notebook calls them."""

import gc
import signal
import subprocess
import sys
from pathlib import Path

import pytest

import harness
from harness.api import arguments
from harness.config.document import parse
from harness.evaluation.metrics.names import MAP
from harness.records.dataset import Dataset
from harness.rules import engine
from harness.runs.checkpoints import checkpoints_in
from tests.api.support import Recorder, process_state
from tests.model_blocks import QUICKEST
from tests.support import ROOT, codes, one_box


def data_sets_held(project):
    gc.collect()
    datasets = (each for each in gc.get_objects() if type(each) is Dataset)
    return [each for each in datasets if each.files[0].path.startswith(str(project.folder))]


@pytest.mark.parametrize(
    ("keywords", "words"),
    [
        ({"gpus": -1}, "gpus must be a whole number"),
        ({"gpus": True}, "gpus must be a whole number"),
        ({"steps": "500"}, "steps must be a whole number"),
        ({"log_every": 0}, "log_every must be"),
        ({"max_bad_fraction": float("nan")}, "max_bad_fraction must be"),
        ({"precision": "half"}, "'bfloat16'"),
        ({"model_dir": ""}, "model_dir must be a path"),
        ({"set": {"train_config.batchsize": 2}}, "did you mean batch_size"),
        ({"set": {"train_config.batch_size": None}}, "a value in set"),
        ({"set": 7}, "set must be a dict"),
        ({"dry_run": "false"}, "True or False"),
        ({"no_patch": "no"}, "True or False"),
        ({"reporter": print}, "harness.Reporter"),
        ({"gpus": 0, "require_gpus": True}, "asks for the CPU"),
    ],
)
def test_a_wrong_argument_is_a_harness_error(project, keywords, words):
    with pytest.raises(harness.HarnessError, match=words) as raised:
        harness.train(project.config, **{"model_dir": project.run_folder} | keywords)
    assert codes(raised.value.findings) == ["wrong-call"]
    assert not project.run_folder.exists()


def test_a_mistake_says_where_why_and_what_to_do_and_changes_nothing(project):
    before = process_state()
    with pytest.raises(harness.HarnessError) as raised:
        harness.train(project.config, model_dir=project.run_folder, gpus=3, no_patch=True)
    assert codes(raised.value.findings) == ["batch-not-divisible"]
    assert all(words in str(raised.value) for words in ("small.config:49", "3 replicas", "fix: "))
    assert process_state() == before


def test_what_the_system_refuses_is_a_harness_error(project):
    with pytest.raises(harness.HarnessError, match=r"small\.config/run"):
        harness.train(project.config, model_dir=project.config / "run")


def test_set_takes_python_values_and_only_the_reporter_is_written_to(project, capsys):
    odd = project.write_train({5: one_box(5, text=["?"])}).rename(project.folder / "a, [b].record")
    values = {
        "train_config.batch_size": 2,
        "train_config.optimizer.use_moving_average": False,
        "train_config.fine_tune_checkpoint": "",
        "train_input_reader.tf_record_input_reader.input_path": [odd],
        "train_config.data_augmentation_options": ["{ random_horizontal_flip {} }"],
    }
    heard = Recorder()
    run = harness.train(project.config, set=values, dry_run=True, reporter=heard)
    assert (run.step, run.metrics, codes(run.findings)) == (0, {}, ["label-unknown-text"])
    assert any(line.startswith("batch    global 2 ") for line in heard.lines)
    assert tuple(capsys.readouterr()) == ("", "")


@pytest.mark.parametrize(
    "names", [["a", "b"], ["a", Path("train.record")], ["a\tb", 'c "d"', "C:\\data\\train", "é"]]
)
def test_a_list_in_set_keeps_each_name(project, names):
    field = "train_input_reader.tf_record_input_reader.input_path"
    config = parse(engine.load(project.config, arguments.overrides({field: names}))).message
    assert config.train_input_reader.tf_record_input_reader.input_path == list(map(str, names))


def test_evaluate_needs_a_checkpoint(project):
    with pytest.raises(harness.HarnessError, match="--model_dir, --checkpoint or --model"):
        harness.evaluate(pipeline=project.config)
    with pytest.raises(harness.HarnessError, match="there is no checkpoint here"):
        harness.evaluate(project.folder)


def test_importing_harness_loads_nothing_heavy():
    code = "import sys, harness; harness.HarnessError; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True, cwd=ROOT).split()
    assert not {"tensorflow", "numpy", "IPython"} & set(loaded)
    assert all(callable(getattr(harness, name)) for name in harness.__all__)


@pytest.mark.tensorflow
def test_an_interrupt_saves_and_the_next_call_goes_on_with_other_replicas(project):
    class Interrupting(Recorder):
        def info(self, *lines):
            if any(line.startswith("step 2/") for line in lines):
                signal.raise_signal(signal.SIGINT)

    project.rewrite(QUICKEST)
    project.write_train({5: one_box(5, text=["?"])})
    before, call = process_state(), {"model_dir": project.run_folder, "steps": 4, "log_every": 1}
    call["checkpoint_every_n"] = 2  # Otherwise step 3 may be under way, and is then saved too.
    with pytest.raises(KeyboardInterrupt):
        harness.train(project.config, **call, reporter=Interrupting())
    assert [prefix.name for prefix in checkpoints_in(project.run_folder)] == ["ckpt-2"]
    assert process_state() == before

    run = harness.train(project.config, **call, gpus=2, reporter=harness.Reporter())
    assert (run.step, run.model_dir, list(project.losses())) == (
        4,
        project.run_folder,
        [1, 2, 3, 4],
    )
    assert {"label-unknown-text", "gpus-missing"} <= set(codes(run.findings))
    assert MAP in repr(run)
    assert run.metrics == project.log("metrics")[-1]["metrics"]

    scored = harness.evaluate(model_dir=project.run_folder, reporter=harness.Reporter())
    assert scored.metrics == pytest.approx(run.metrics)
    assert repr(scored).startswith("Scored 6 images")
    assert MAP in repr(scored)
    assert process_state() == before
    assert not data_sets_held(project)
