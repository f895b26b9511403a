"""Tiles before TensorFlow loads: the epoch, lint, init, scan, show and the flags."""

import json

import numpy as np
import pytest
from PIL import Image

import harness
from harness.boxes import to_pixels
from harness.config.document import parse
from harness.config.source import Source
from harness.planning.job import make_sampler
from harness.sampling.tiles import placed
from harness.specs.tiles import Tiling
from tests.rules.support import config_as_run
from tests.support import codes, grave, run, with_image
from tests.tiles import GREY, TILES, large_record, scattered, use_large

pytestmark = pytest.mark.quick

SIZE = 160, 220  # 3 x 5 tiles


def epoch_of(job, number=0, seed=0):
    sampler, count = make_sampler(job, seed), len(job.tiles)
    positions = range(number * count, (number + 1) * count)
    ids = [sampler.record_at(position, job.tiles.usable) for position in positions]
    return [(n, placed(job.tiles, n, seed, at)) for n, at in zip(ids, positions, strict=True)]


@pytest.mark.parametrize("format", ["JPEG", "PNG"])
def test_each_epoch_covers_every_pixel_with_other_tiles(project, format):
    use_large(project, format=format)
    job, epochs = project.job(TILES), []
    for number in range(3):
        seen = np.zeros((3, *SIZE), bool)
        for tile_id, view in (epoch := epoch_of(job, number)):
            if view.size == view.extent:
                view.of(seen[job.tiles.owners[tile_id]])[:] = True
        assert seen.all()
        epochs.append(sorted(epoch))
    assert epochs[0] != epochs[1]
    assert epoch_of(job) == epoch_of(project.job(TILES)) != epoch_of(job, seed=1)


def test_half_of_the_tiles_have_objects_where_few_would(project):
    use_large(project, (640, 640), objects=2)
    job = project.job(TILES)
    truths = [job.train_data.instances(n) for n in range(3)]
    shown = [view.objects(truths[job.tiles.owners[n]], (640, 640)) for n, view in epoch_of(job)]
    assert 0.45 < np.mean([len(objects) > 0 for objects in shown]) < 0.6


def test_no_moved_tile_has_more_objects_than_the_index_allows_for(project):
    use_large(project, objects=80)
    job = project.job(TILES)
    for tile_id, view in (pair for number in range(5) for pair in epoch_of(job, number)):
        shown = view.objects(job.train_data.instances(job.tiles.owners[tile_id]), SIZE)
        assert len(shown) <= job.tiles.records["box_count"][tile_id] < 40


def test_images_that_are_decoded_whole_give_several_tiles_in_a_row(project):
    use_large(project, count=64)
    job = project.job(TILES)
    owners = job.tiles.owners[[n for n, _ in epoch_of(job)]]
    assert len(set(owners[:150])) <= 16 and len(set(owners)) == 64


def test_an_object_larger_than_a_tile_is_taught_on_the_overview(project):
    boxes = [(10, 10, 150, 200), (0, 0, 8, 8)]
    project.write_train({0: large_record(SIZE, boxes)}, 1)
    tiles = project.job(TILES).tiles
    assert tiles.view(len(tiles) - 1).size == (46, 64)
    shown = tiles.instances(len(tiles) - 1).boxes
    assert to_pixels(shown, SIZE).round().tolist() == [[*boxes[0]]]


def test_the_overview_teaches_no_visible_object_as_background(project):
    size = 100, 100  # Its overview has two thirds of that size.
    project.write_train({0: large_record(size, scattered(size, 9, 14))}, 1)
    tiles = project.job(TILES).tiles
    assert str(tiles.view(4)) == "the overview" and len(tiles.instances(4)) == 9
    corners = np.random.RandomState(0).randint(0, 80, (120, 2))
    project.write_train({0: large_record(size, np.hstack([corners, corners + 16]))}, 1)
    assert len(project.job(TILES).tiles) == 4


def test_the_queries_need_only_be_enough_for_a_tile(project):
    use_large(project, (400, 400), objects=400)
    resizer = "image_resizer { fixed_shape_resizer { height: 64 width: 64 } }"
    extractor = 'feature_extractor { type: "detr_resnet50" }'
    model = f"model={{ detr {{ num_classes: 3 {resizer} {extractor} }} }}"
    assert "too-few-queries" in codes(project.lint(model, read_data=True))
    assert "too-few-queries" not in codes(project.lint(model, TILES, read_data=True))


@pytest.mark.parametrize(
    "setting",
    [
        "harness.class_balanced={ classes_per_batch: 2 examples_per_class: 2 }",
        "harness.repeat_factor_threshold=0.9",
        "train_input_reader.sample_from_datasets_weights=[1]",
    ],
)
def test_the_other_samplers_draw_tiles(project, setting):
    use_large(project)
    ids = {tile_id for tile_id, _ in epoch_of(project.job(TILES, setting))}
    assert len(ids) > 20 and max(ids) >= 32


def test_a_bad_record_keeps_no_tile(project):
    use_large(project)
    project.write_train({0: with_image(b"no image"), 1: large_record(SIZE, scattered(SIZE, 9))}, 2)
    job = project.job(TILES)
    assert {job.tiles.owners[n] for n, _ in epoch_of(job)} == {1}


def test_batches_lists_each_tile(project):
    use_large(project)
    outcome = run("batches", "--pipeline", project.config, "--set", TILES, "--steps", 1)
    views = [view for _, view in epoch_of(project.job(TILES))[:4]]
    assert json.loads(outcome.out)["tiles"] == [[*view.start, *view.extent] for view in views]


@pytest.mark.parametrize(
    ("block", "code"),
    [
        ("height: 64 width: 64 overlap: 0.25", None),
        ("height: 64 width: 64 overlap: 0.1", "tile-overlap-small"),
        ("height: 100 width: 100 overlap: 0.25", "tile-shrunk"),
        ("height: 64", "value-out-of-range"),
        ("height: 64 width: 64 overlap: 20", "value-out-of-range"),
    ],
)
def test_lint_checks_the_block(project, block, code):
    use_large(project)
    found = codes(grave(project.lint(f"harness.tiles={{ {block} }}", read_data=True)))
    assert [each for each in found if each != "anchors-miss-boxes"] == [code] * bool(code)


def test_lint_refuses_too_many_tiles(project):
    use_large(project, (1200, 1200), count=1)
    found = project.lint("harness.tiles={ height: 32 width: 32 overlap: 0.75 }", read_data=True)
    assert "too-many-tiles" in codes(found)


def test_the_limits_on_boxes_are_each_tiles(project):
    use_large(project, (400, 400), objects=400)
    limits = {"boxes-capped", "detections-capped"}
    assert limits <= set(codes(project.lint(read_data=True)))
    assert not limits & set(codes(project.lint(TILES, read_data=True)))
    limit = config_as_run(project, TILES, "train_input_reader.max_number_of_boxes=5")
    assert 9 <= limit.train_input_reader.max_number_of_boxes < 40


def tiling_from_init(project, size, side, *words):
    records = [large_record(size, scattered(size, 60, side), 0, "JPEG")]
    path, out = project.write_train(dict(enumerate(records)), 1), project.folder / "new.config"
    labels = "--label_map", project.folder / "labels.pbtxt"
    outcome = run("init", path, *labels, "--out", out, "--epochs", 1, *words)
    assert outcome.code == 0 and "warning[til" not in outcome.err, outcome.err
    config = parse(Source.read(out)).message
    resizer, train = config.model.ssd.image_resizer.fixed_shape_resizer, config.train_config
    return Tiling.of(config), (resizer.height, resizer.width), train.num_steps * train.batch_size


@pytest.mark.parametrize(
    ("size", "side", "words", "tiling", "input"),
    [
        ((1500, 2000), 30, (), Tiling(384, 384, 0.2), (384, 384)),
        ((1500, 2000), 10, (), Tiling(192, 192, 0.2), (384, 384)),
        ((250, 8000), 30, (), Tiling(256, 384, 0.2), (256, 384)),
        ((1500, 2000), 30, ("--image_size", 256), Tiling(256, 256, 0.2), (256, 256)),
    ],
)
def test_init_writes_tiles_for_small_objects(project, size, side, words, tiling, input):
    *chosen, examples = tiling_from_init(project, size, side, *words)
    assert chosen == [tiling, input]
    assert examples >= tiling.count(size)


@pytest.mark.parametrize(("size", "side"), [((1500, 2000), 150), ((600, 800), 14)])
def test_init_writes_none_for_large_objects_or_small_images(project, size, side):
    assert tiling_from_init(project, size, side)[0] is None


def test_init_can_be_told_to_keep_images_whole(project):
    assert tiling_from_init(project, (1300, 1300), 28, "--no_tiles")[0] is None


def test_scan_judges_the_anchors_on_the_tiles(project):
    size = 300, 300
    project.write_train({0: large_record(size, scattered(size, 120, 16))}, 1)
    whole = run("scan", "--pipeline", project.config)
    page = project.folder / "scan.html"
    tiled = run("scan", "--pipeline", project.config, "--set", TILES, "--html", page)
    assert "100.0% of the training boxes" in whole.out and "too-many-boxes" in whole.out
    assert "100.0% of the training boxes" not in tiled.out and "too-many-boxes" not in tiled.out
    assert "in the tile at x" in page.read_text()


def test_show_draws_a_tile(project):
    project.write_train({0: large_record(SIZE, [(100, 160, 150, 200)])}, 1)
    out = project.folder / "tile.png"
    words = "show", project.folder / "train.record", "--record", 0, "--pipeline", project.config
    words += "--set", TILES, "--out", out, "--overwrite"
    assert "the tile at x 0 to 64, y 0 to 64" in run(*words, "--tile", 0).err
    assert (np.asarray(Image.open(out)) == GREY).all()
    assert run(*words, "--tile", 14).code == 0
    assert (np.asarray(Image.open(out)) == (255, 0, 0)).all(-1).mean() > 0.3
    assert "from 0 to 15" in run(*words, "--tile", 16).err


@pytest.mark.parametrize(
    "options", [{"tile": 8}, {"tile": "wide"}, {"tile": 64, "tile_overlap": 0.9}]
)
def test_a_wrong_tile_is_refused(tmp_path, options):
    with pytest.raises(Exception, match=r"tile.* must be"):
        harness.load(tmp_path, **options)
