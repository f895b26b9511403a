"""--epochs, --lr, --batch_size and --image_size, and the schedule of a run that goes on."""

import itertools

import pytest

from harness.api.train import check_options
from harness.config.document import parse
from harness.config.schedules import rate_in_run
from harness.config.schema import active
from harness.findings.reporter import SILENT
from harness.planning.length import Past, steps_for
from harness.planning.train_plan import plan_training
from harness.rules import engine
from harness.runs.folder import RunFolder
from harness.runs.journal import History, Progress
from harness.runs.provenance import Provenance
from harness.runtime.devices import Devices
from harness.specs.resizers import build_resizer
from tests.keypoints import CENTER_NET
from tests.model_blocks import FASTER_RCNN_C4
from tests.support import run

SCHEDULES = {
    "cosine": "cosine_decay_learning_rate { learning_rate_base: 0.04 warmup_learning_rate: 0.01"
    " warmup_steps: 600 hold_base_rate_steps: 600 total_steps: 6000 }",
    "manual": "manual_step_learning_rate { initial_learning_rate: 0.01 warmup: true schedule: ["
    "{ step: 600 learning_rate: 0.04 }, { step: 3000 learning_rate: 0.004 },"
    "{ step: 4800 learning_rate: 0.0004 }] }",
    "exponential": "exponential_decay_learning_rate { initial_learning_rate: 0.04 decay_steps: 600"
    " decay_factor: 0.5 burnin_steps: 600 burnin_learning_rate: 0.01 }",
}
EACH_SCHEDULE = pytest.mark.parametrize("kind", SCHEDULES)


def with_schedule(project, kind, optimizer="momentum_optimizer"):
    block = f"{{ {optimizer} {{ learning_rate {{ {SCHEDULES[kind]} }} }} }}"
    project.rewrite(f"train_config.optimizer={block}", "train_config.num_steps=6000")
    return parse(engine.load(project.config)).message


def planned(project, *overrides, steps=None, replicas=1, **options):
    source, folder = engine.load(project.config, overrides, steps), RunFolder(project.run_folder)
    devices = Devices(replicas, on_gpu=False)
    return plan_training(source, check_options(**options), devices, folder, SILENT).job.config


@pytest.fixture
def resume_at(project, monkeypatch):
    def resume(config, step):
        past = Past(config, step, step * config.train_config.batch_size, project.config.read_text())
        monkeypatch.setattr(Past, "of", lambda _folder: past)

    return resume


def rates(config, first=0):
    return [rate_in_run(config, step) for step in range(first, config.train_config.num_steps)]


@pytest.mark.parametrize(
    ("kind", "optimizer"),
    list(
        zip(SCHEDULES, ["adam_optimizer", "momentum_optimizer", "rms_prop_optimizer"], strict=True)
    ),
)
def test_the_schedule_keeps_its_shape_at_another_peak_and_length(project, kind, optimizer):
    written = with_schedule(project, kind, optimizer)
    config = planned(project, epochs=20, lr=0.002, batch_size=8)  # 24 records
    assert (config.train_config.num_steps, config.train_config.batch_size) == (60, 8)
    assert rates(config) == pytest.approx([rate / 20 for rate in rates(written)[::100]], rel=1e-4)
    assert max(rates(config)) == pytest.approx(0.002)


@EACH_SCHEDULE
def test_a_run_of_one_step_still_has_a_valid_schedule(project, kind):
    with_schedule(project, kind)
    [rate] = rates(planned(project, epochs=1, batch_size=24))
    assert rate >= 0.009


def test_epochs_follow_the_batch_that_is_really_used(project):
    config = planned(project, epochs=10, batch_size=5, replicas=4)
    size, steps = config.train_config.batch_size, config.train_config.num_steps
    assert size != 5
    assert (steps - 1) * size < 240 <= steps * size
    staged = planned(project, "harness.batch_schedule={ step: 6 batch_size: 8 }", epochs=3)
    assert staged.train_config.num_steps == 6 + 48 // 8


RESIZER = "model.ssd.image_resizer="
OBLONG = RESIZER + "{ keep_aspect_ratio_resizer { min_dimension: 64 max_dimension: 128 } }"


@pytest.mark.parametrize(
    ("override", "size", "expected"),
    [
        (RESIZER + "{ fixed_shape_resizer {} }", "64x96", (64, 96)),
        (RESIZER + "{ identity_resizer {} }", 96, (96, 96)),
        (RESIZER + "{ pad_to_multiple_resizer { multiple: 32 } }", (96, 64), (96, 64)),
        (OBLONG, 256, (128, 256)),
        (OBLONG, "96X256", (96, 192)),
        (FASTER_RCNN_C4, 160, (80, 160)),
        (CENTER_NET, "128", None),
    ],
    ids=lambda value: str(value)[-30:],
)
def test_every_resizer_takes_a_size(project, override, size, expected):
    resizer = build_resizer(active(planned(project, override, image_size=size).model).image_resizer)
    assert resizer.resized((100, 200)) == expected if expected else resizer.canvas == (128, 128)


def test_a_square_crop_follows_the_size(project):
    crop = "random_scale_crop_and_pad_to_square { output_size: 64 }"
    steps = f"{{ random_horizontal_flip {{}} }}, {{ {crop} }}"
    config = planned(project, f"train_config.data_augmentation_options=[{steps}]", image_size=128)
    assert active(config.train_config.data_augmentation_options[1]).output_size == 128


@pytest.mark.parametrize("sizes", [(24, 24), (12, 12), (48, 12)])
def test_past_epochs_count_by_the_records_of_their_time(project, monkeypatch, sizes):
    """Two epochs were trained at batch 4, each on a set of its own size. Today's set has 24."""
    project.run_folder.mkdir()
    source, step = engine.load(project.config), 0
    for size in sizes:
        progress = Progress(seed=0, data_fingerprint="", step=step, examples=4 * step)
        History(project.run_folder, progress, source, 1, size)
        step += size // 4
    monkeypatch.setattr(RunFolder, "latest_checkpoint", project.run_folder / f"ckpt-{step}")
    monkeypatch.setattr(RunFolder, "provenance", Provenance(source.text, {}, ""))
    past = Past.of(RunFolder(project.run_folder))
    assert steps_for(parse(source).message, 3, 24, past) == step + 6


def test_the_flags_are_shown_in_the_patch(project):
    outcome = project.train("--dry_run", "--epochs=2", "--lr=3e-3", "--image-size=96")
    added = [line for line in outcome.out.splitlines() if line.startswith("+ ")]
    for words in ("height: 96 width: 96", "num_steps: 12", "learning_rate: 0.003"):
        assert any(words in line for line in added)


@pytest.mark.parametrize(
    "words",
    [
        "--epochs=0",
        "--epochs=2 --steps=3",
        "--lr=0",
        "--lr=nan",
        "--batch_size=1.5",
        "--batch_size=2 --set=train_config.batch_size=8",
        "--image_size=64x",
        "--image_size=0",
    ],
)
def test_a_wrong_flag_is_named(project, words):
    outcome = project.train(*words.split())
    assert (outcome.code, words.partition("=")[0] in outcome.err) == (2, True)
    assert not project.run_folder.exists()


@EACH_SCHEDULE
@pytest.mark.parametrize("epochs", [55, 100, 500])
def test_more_epochs_rise_gently_and_decay_again(project, resume_at, kind, epochs):
    with_schedule(project, kind)
    first = planned(project, epochs=50)
    resume_at(first, 300)
    assert planned(project, epochs=50) == first
    longer = planned(project, epochs=epochs)
    assert rates(longer)[:300] == rates(first)
    later = rates(longer, 300)
    assert len(later) == 6 * (epochs - 50)
    assert 0.004 <= max(later) <= 0.02
    assert sum(later) / len(later) > 0.002
    assert 0 < later[-1] < 0.01 * max(later)
    assert all(b - a < 0.003 for a, b in itertools.pairwise(rates(longer, 299)))
    for step in (301, 6 * epochs):
        resume_at(longer, step)
        assert planned(project, epochs=epochs) == longer
    third = planned(project, epochs=epochs + 50, lr=0.03)
    assert max(rates(third, 6 * epochs)) == pytest.approx(0.03)
    resume_at(third, 6 * epochs + 1)
    assert planned(project, epochs=epochs + 50, lr=0.03) == third


@EACH_SCHEDULE
def test_the_configs_own_length_does_not_jump_back_into_its_schedule(project, resume_at, kind):
    with_schedule(project, kind)
    resume_at(planned(project, epochs=50), 300)
    longer = planned(project)
    assert rates(longer, 300)[0] < 0.001
    resume_at(longer, 400)
    assert planned(project) == longer


@EACH_SCHEDULE
def test_a_short_trial_goes_on_with_the_configs_schedule(project, resume_at, kind):
    written = with_schedule(project, kind)
    resume_at(planned(project, steps=100), 100)
    assert rates(planned(project)) == rates(written)


def test_the_first_command_finds_a_longer_run_unchanged(project, resume_at):
    resume_at(with_schedule(project, "cosine"), 6000)
    longer = planned(project, epochs=1100)
    resume_at(longer, 6600)
    again = planned(project)
    assert again.train_config.num_steps == 6000
    again.train_config.num_steps = 6600
    assert again == longer


def test_init_builds_its_config_around_the_flags(project):
    words = "--epochs=7", "--lr=0.003", "--batch_size=6", "--image_size=128x160"
    files = project.folder / "train.record", "--label_map", project.folder / "labels.pbtxt"
    outcome = run("init", *files, *words, "--out", project.folder / "new.config")
    assert "160 x 128 pixels, batch 6, 28 steps" in outcome.out, outcome.err
    config = parse(engine.load(project.folder / "new.config")).message
    assert build_resizer(config.model.ssd.image_resizer).canvas == (128, 160)
    assert (max(rates(config)), len(rates(config))) == (pytest.approx(0.003), 28)
