import itertools

import numpy as np
import pytest
import tensorflow as tf
from PIL import Image

from harness.findings.finding import HarnessError
from harness.findings.reporter import FindingLog
from harness.inputs.loading import Loader
from harness.inputs.preprocess import Preprocessor
from harness.inputs.skips import Skips
from harness.inputs.streams import TrainingBatches, evaluation_batches
from harness.sampling.shuffle import ShuffleSampler
from tests.support import (
    SHARED,
    encode,
    job_for,
    one_box,
    read_table,
    run,
    shared_cases,
    undecodable,
    with_image,
)

pytestmark = pytest.mark.tensorflow

AUGMENT = (
    "train_config.data_augmentation_options="
    "[{ random_horizontal_flip {} }, { random_crop_image { min_object_covered: 0 } }]"
)


class Stream:
    """The training input path, taken apart into examples."""

    def __init__(self, job, batch_size=4, start=0, augment=True):
        self.dataset, self.blanked_by = job.train_data, {}
        self.skips = Skips(self.dataset, FindingLog())
        self.preprocessor = Preprocessor.for_config(job.config)
        steps = job.config.train_config.data_augmentation_options if augment else ()
        self.loader = Loader(self.dataset, self.preprocessor, batch_size, steps, seed=3)
        sampler = ShuffleSampler(len(self.dataset), 3)
        batches = TrainingBatches(self.loader, sampler, self.skips)
        ahead = batches.stream(itertools.count(start, batch_size))
        self._batches = map(batches.passed, ahead, itertools.count(start, batch_size))

    @property
    def reported(self):
        return [(each.record_id, each.fault) for each in self.skips.sightings]

    def take(self, count):
        """Pairs of a record's id and its row of the batch."""
        rows = []
        for loaded in itertools.islice(self._batches, count // self.loader.batch_size):
            for row, record_id in enumerate(loaded.record_ids.numpy()):
                self.blanked_by[record_id] = loaded.blanked_by[row].numpy().tolist()
                one = tf.nest.map_structure(lambda t, row=row: t[row].numpy(), loaded.batch)
                rows.append((record_id, one))
        return rows


def signature(rows):
    return [
        (i, row.images.tobytes(), row.instances.boxes[row.instances.classes > 0].tobytes())
        for i, row in rows
    ]


@pytest.mark.parametrize(
    "row", shared_cases(lambda: read_table("faults/records/expected.tsv"), lambda row: row["file"])
)
def test_each_planted_record_fault(row):
    config, treatment = SHARED / "faults/tiny.config", row["training"]
    use_file = f"train_input_reader.tf_record_input_reader.input_path=records/{row['file']}"
    if treatment == "refused":
        outcome = run("train", "--pipeline", config, "--set", use_file, "--dry_run")
        assert (outcome.code, f"error[{row['code']}]" in outcome.err) == (1, True)
        return

    stream = Stream(job_for(config, use_file), augment=False)
    rows = stream.take(80)
    findings = [stream.dataset.finding(*entry) for entry in stream.dataset.faults + stream.reported]
    found = [(f.code, f.severity, str(f.record), str(f.offset)) for f in findings]
    expected = [tuple(row[key] for key in ("code", "severity", "record", "offset"))]
    if row["code"] == "image-blank":  # which a run finds at the model's door
        assert (found, stream.blanked_by[5]) == ([], [0, -1])
    else:
        assert found == (expected if row["code"] else [])
    skipped = {int(row["record"])} if treatment.startswith("skipped") else set()
    assert len(rows) == 80
    assert {record_id for record_id, _ in rows} == set(range(40)) - skipped
    if not skipped:
        check_treatment(stream, dict(rows)[5], treatment)


def check_treatment(stream, example, treatment):
    stored = Image.fromarray(stream.dataset.pixels(5))
    seen = stream.preprocessor.to_pixels(example.images)
    assert np.abs(seen - np.float32(stored.resize((64, 64)))).mean() < 8
    boxes = example.instances.boxes[example.instances.classes > 0]
    assert (boxes[:, 2:] > boxes[:, :2]).all()
    if treatment == "trains, box clipped":
        assert boxes.min() == 0 or boxes.max() == 1
    elif treatment == "trains with max_number_of_boxes of them":
        assert len(boxes) == 100 < len(stream.dataset.instances(5).boxes)
    elif treatment == "trains, text wins":
        index = stream.dataset.files[0].index
        assert (
            example.instances.classes[0]
            != index.boxes["label"][index.records["box_count"][:5].sum()]
        )


def test_odd_formats_reach_the_model_as_the_same_rgb(project):
    ramp = np.tile(np.arange(64, dtype=np.uint8) * 4, (64, 1))
    grey, colour = Image.fromarray(ramp), Image.fromarray(np.dstack([ramp, ramp.T, 255 - ramp]))
    files = [
        (colour, encode(colour.convert("RGBA"))),
        (colour, encode(colour.convert("CMYK"), "JPEG", quality=98)),
        (colour, encode(colour, "WEBP", lossless=True)),
        (colour, encode(colour, "BMP")),
        (grey, encode(grey, "JPEG", quality=98)),
        (grey, encode(grey.convert("P"))),
        (grey, encode(grey.convert("LA"))),
        (grey, encode(ramp.astype(np.uint16) * 257)),
        (grey, encode(grey, "GIF", save_all=True, append_images=[grey.rotate(90)])),
    ]
    project.write_train({n: with_image(data) for n, (_, data) in enumerate(files)}, len(files))
    stream = Stream(project.job(), batch_size=len(files))
    for record_id, row in stream.take(len(files)):
        expected = np.float32(files[record_id][0].convert("RGB"))
        assert np.abs(stream.preprocessor.to_pixels(row.images) - expected).max() <= 4, record_id
    assert stream.reported == []


def test_the_stream_depends_on_nothing_but_seed_and_position(project):
    project.write_train({n: undecodable(n) for n in (2, 3, 11)})
    discovering = Stream(project.job(AUGMENT))
    expected = signature(discovering.take(48))
    assert sorted(record_id for record_id, _ in discovering.reported) == [2, 3, 11]

    knowing = Stream(project.job(AUGMENT), batch_size=3, start=18)
    knowing.skips.restore(discovering.skips.state(), step=0)
    assert signature(knowing.take(30)) == expected[18:]
    assert knowing.reported == []


def test_boxes_are_in_the_padded_frame(project):
    wide = np.random.RandomState(0).randint(0, 255, (20, 80, 3), np.uint8)
    project.write_train({0: with_image(encode(wide), weight=[0.5])}, count=1)
    resizer = "{ min_dimension: 64 max_dimension: 64 pad_to_max_dimension: true }"
    job = project.job(f"model.ssd.image_resizer.keep_aspect_ratio_resizer={resizer}")
    [(_, row)] = Stream(job, batch_size=1).take(1)
    assert row.true_sizes.tolist() == [16, 64]
    assert row.instances.boxes.tolist() == [[0.0625, 0.125, 0.1875, 0.5]]
    assert (row.instances.classes.tolist(), row.instances.weights.tolist()) == ([2], [0.5])


def test_a_batch_of_nothing_but_background(project):
    empty = {key: [] for key in ("xmin", "xmax", "ymin", "ymax", "text")}
    project.write_train({0: one_box(**empty)}, count=2)
    rows = dict(Stream(project.job(AUGMENT), batch_size=1).take(2))
    assert rows[0].instances.classes.tolist() == [0]


@pytest.mark.parametrize(
    ("step", "stages"),
    [
        ("random_vertical_flip {}", [-1, -1]),
        ("random_pixel_value_scale { minval: 0 maxval: 0 }", [2, -1]),
        ("random_crop_image { min_object_covered: 0 max_area: 0.11 overlap_thresh: 1 }", [-1, 2]),
    ],
)
def test_the_stage_that_blanks_an_example_is_found(project, step, stages):
    speck = np.zeros((640, 640, 3), np.uint8)
    speck[3, 3] = 255  # which the resizer's samples miss
    noise = np.random.RandomState(0).randint(0, 255, (32, 32, 3), np.uint8)
    images = noise, speck * 0, speck
    project.write_train({n: with_image(encode(image)) for n, image in enumerate(images)}, 3)
    steps = f"[{{ random_horizontal_flip {{}} }}, {{ {step} }}, {{ random_horizontal_flip {{}} }}]"
    stream = Stream(project.job(f"train_config.data_augmentation_options={steps}"), batch_size=3)
    stream.take(3)
    assert (stream.blanked_by[0], stream.blanked_by[1][0]) == (stages, 0)
    if "flip" in step:
        assert stream.blanked_by[2] == [4, -1]


def test_a_file_of_nothing_but_bad_images_ends_and_does_not_hang(project):
    project.write_train({n: undecodable(n) for n in range(6)}, count=6)
    with pytest.raises(HarnessError, match="none of the 6 records"):
        Stream(project.job()).take(4)


@pytest.mark.parametrize("change", ["removed", "rewritten"])
def test_a_file_that_changes_under_the_run_is_named(project, change):
    stream = Stream(project.job())
    stream.take(4)
    path = project.write_train(count=30)
    if change == "removed":
        path.unlink()
    with pytest.raises(HarnessError) as raised:
        stream.take(4)
    assert [(f.code, f.file) for f in raised.value.findings] == [("file-changed", str(path))]


def test_evaluation_leaves_bad_records_out_and_replaces_none(project):
    bad = {1: one_box(text=["?"]), 2: undecodable(2), 3: undecodable(3), 4: undecodable(4)}
    project.write_eval(bad, count=8)
    job = project.job()
    skips = Skips(job.eval_data, FindingLog())
    loader = Loader(job.eval_data, Preprocessor.for_config(job.config), batch_size=2)
    batches = evaluation_batches(loader, skips)
    assert [loaded.record_ids.numpy().tolist() for loaded in batches] == [[0], [5, 6], [7]]
    assert [each.record_id for each in skips.sightings] == [2, 3, 4]


@pytest.mark.parametrize(
    "step",
    [
        "ssd_random_crop_fixed_aspect_ratio",
        "random_square_crop_by_scale",
        "random_scale_crop_and_pad_to_square",
    ],
)
def test_steps_that_lint_trusts_to_give_one_size_do(project, step):
    job = project.job(
        "model.ssd.image_resizer.keep_aspect_ratio_resizer={ min_dimension: 64 max_dimension: 96 }",
        f"train_config.data_augmentation_options={{ {step} {{}} }}",
    )
    assert {tuple(row.true_sizes) for _, row in Stream(job).take(48)} == {(64, 64)}
