"""The tiles that training loads: their pixels, objects, masks and keypoints, and bad records."""

import contextlib
import itertools

import numpy as np
import pytest
from PIL import Image

from harness.boxes import to_pixels
from harness.findings.reporter import FindingLog
from harness.inputs.preprocess import Preprocessor
from harness.inputs.skips import Skips
from harness.planning.augment_trial import tried
from harness.records.dataset import Dataset
from harness.records.example import IMAGE_KEY
from harness.runs.journal import Progress
from harness.runtime.devices import Devices
from harness.sampling.batch_sizes import stretches
from harness.tools.demo.data import damaged_inside
from harness.training.feed import Feed
from tests.keypoints import COUNT, use_keypoints, with_keypoints
from tests.masks import use_masks, with_masks
from tests.support import encode
from tests.tiles import GREY, TILES, large_record, painted, scattered, use_large

pytestmark = pytest.mark.tensorflow

SIZE = 160, 220
FLIP = "train_config.data_augmentation_options=[{ random_horizontal_flip {} }]"


def feed_of(job):
    start = Progress(seed=3, data_fingerprint="", batch_sizes=stretches(job.config))
    return Feed(job, Devices(1, on_gpu=False), start, Skips(job.train_data, FindingLog()))


def examples(job, steps, feed=None):
    """Each example's pixels, and its objects."""
    feed, preprocessor = feed or feed_of(job), Preprocessor.for_config(job.config)
    with contextlib.closing(feed.fetches(0, 0)) as fetches:
        for step, fetched in enumerate(itertools.islice(fetches, steps)):
            [batch] = feed.load(step, 4 * step, fetched.loaded).batches
            for row, image in enumerate(batch.images.numpy()):
                yield preprocessor.to_pixels(image), batch.instances.numpy()[row].unpadded()


def drawn_from(objects):
    """The channel that each pixel's label says is bright, or -1."""
    channels = np.full((64, 64), -1)
    for box, number in zip(objects.boxes, objects.classes, strict=True):
        top, left, bottom, right = to_pixels(box, (64, 64)).round().astype(int)
        channels[top:bottom, left:right] = number - 1
    return channels


def assert_labelled_exactly(found):
    """Every part of an object has its box, however little of it there is."""
    tiles = [(pixels, objects) for pixels, objects in found if len(objects)]
    assert len(tiles) > 30
    for pixels, objects in tiles:
        channels = np.where(pixels.max(-1) > 180, pixels.argmax(-1), -1)
        assert np.array_equal(channels, drawn_from(objects))


def test_a_tile_has_its_objects_and_a_sliver_is_left_out_of_the_loss(project, monkeypatch):
    use_large(project)
    decoded, decode = [], Dataset.sound_pixels
    monkeypatch.setattr(Dataset, "sound_pixels", lambda *a: decoded.append(a[1]) or decode(*a))
    found = list(examples(project.job(TILES, FLIP), 12))
    assert_labelled_exactly(found)
    boxes, weights = (
        np.concatenate([getattr(o, n) for _, o in found]) for n in ("boxes", "weights")
    )
    thinnest = np.round((boxes[:, 2:] - boxes[:, :2]).min(1) * 64)
    assert set(weights[thinnest < 3]) == {0} and set(weights[thinnest > 3]) == {1}
    assert sorted(decoded) == [0, 1, 2]


def test_a_sideways_jpeg_is_decoded_a_tile_at_a_time_and_a_bad_one_is_named(project):
    boxes, exif = scattered(SIZE, 30), Image.Exif()
    exif[0x0112] = 6
    stored = encode(np.rot90(painted(SIZE, boxes)), "JPEG", quality=100, subsampling=0, exif=exif)
    sound = large_record(SIZE, boxes) | {IMAGE_KEY: [stored]}
    sound |= {"image/height": [SIZE[0]], "image/width": [SIZE[1]]}
    bad = large_record(SIZE, boxes, 1, "JPEG")
    project.write_train({0: sound, 1: bad | damaged_inside(bad)}, 2)
    feed = feed_of(job := project.job(TILES))
    found = list(examples(job, 10, feed))
    assert_labelled_exactly(found)
    assert {n: fault.code for n, fault in feed.skips.skipped.items()} == {1: "image-undecodable"}
    again = feed.load(7, 28).batches[0].images.numpy()[0]  # as a resumed run would
    assert np.array_equal(Preprocessor.for_config(job.config).to_pixels(again), found[28][0])


def test_the_augment_function_is_given_tiles(project):
    use_large(project)
    sizes = set()

    def function(image, objects, seed):
        sizes.add(image.shape[:2])
        return image, objects

    assert_labelled_exactly(examples(tried(project.job(TILES), function), 12))
    assert sizes == {(64, 64), (46, 64)}


def test_masks_follow_the_tile_and_the_overview(project):
    boxes = [(10, 20, 130, 150), (140, 100, 152, 112), (40, 180, 52, 200)]
    masks = np.moveaxis(painted(SIZE, boxes) == 255, 2, 0).astype(np.uint8)
    use_masks(project, {0: with_masks(large_record(SIZE, boxes), masks)}, 1)
    side = "{ fixed_shape_resizer { height: 64 width: 64 resize_method: NEAREST_NEIGHBOR } }"
    job = project.job(TILES, FLIP, f"model.faster_rcnn.image_resizer={side}")
    found = list(examples(job, -(-len(job.tiles) // 4)))
    for pixels, objects in found:
        for mask, number in zip(objects.masks, objects.classes, strict=True):
            assert np.array_equal(mask > 0, pixels[..., number - 1] > 180)
    assert {n for _, objects in found for n in objects.classes} == {1, 2, 3}


def test_a_keypoint_outside_the_tile_is_missing(project):
    boxes = scattered(SIZE, 30)
    points = np.repeat(((boxes[:, :2] + 0.5) / SIZE)[:, None], COUNT, 1)  # each one's first pixel
    use_keypoints(project, {0: with_keypoints(large_record(SIZE, boxes), points)}, 1)
    missing = []
    for pixels, objects in examples(project.job(TILES), 4):
        assert objects.weights.all()  # CenterNet would teach a sliver of weight 0 as background.
        for point, box in zip(objects.keypoints[:, 0], objects.boxes, strict=True):
            missing.append(np.isnan(point).any())
            is_cut = box[:2].min() == 0
            assert is_cut if missing[-1] else np.allclose(point - box[:2], 0.5 / 64, atol=1e-5)
            assert missing[-1] or pixels[tuple((point * 64).astype(int))].max() > GREY + 50
    assert 0 < np.mean(missing) < 0.5
