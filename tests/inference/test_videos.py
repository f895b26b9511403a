"""predict on videos, around a stand-in model whose one score is the frame's brightness."""

import itertools
import json
import signal
import sys
import tracemalloc
from dataclasses import replace
from fractions import Fraction
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from harness.inference.runtimes import RUNTIMES
from harness.structures import Detections
from tests.exporting.support import noise
from tests.support import SHARED, encode, needs_shared, run

av = pytest.importorskip("av", reason="the video extra is not installed")


def use(detect, monkeypatch):
    format = replace(RUNTIMES[0], load=lambda *_: detect)
    monkeypatch.setattr("harness.inference.loading.RUNTIMES", [format])


@pytest.fixture
def seen(monkeypatch):
    """The frames given to a model that finds whatever is bright."""
    frames = []

    def detect(pixels):
        frames.append(pixels)
        rows, columns = np.nonzero(pixels.mean(-1) > 150)
        box = np.float32([rows.min(), columns.min(), rows.max() + 1, columns.max() + 1])
        boxes = box[None] / np.float32(pixels.shape[:2] * 2)
        return Detections(boxes=boxes, classes=np.int32([1]), scores=np.float32([1]))

    use(detect, monkeypatch)
    return frames


@pytest.fixture(autouse=True)
def stand_in(tmp_path, monkeypatch):
    def detect(pixels):
        boxes, scores = np.float32([[0.5, 0.25, 0.75, 0.75]]), np.float32([pixels.mean() / 255])
        return Detections(boxes=boxes, classes=np.int32([1]), scores=scores)

    monkeypatch.chdir(tmp_path)
    use(detect, monkeypatch)
    Path("export/saved_model").mkdir(parents=True)
    Path("export/saved_model/saved_model.pb").touch()
    Path("export/label_map.pbtxt").write_text('item { id: 1 name: "cat" }')


def grey(level, height=96, width=128):
    return np.full((height, width, 3), level, np.uint8)


def film(
    name, frames, codec="mpeg4", ticks=None, turn=0, mirror=False, sound=0, tags=(), **options
):
    """Ten frames a second, unless `ticks` gives each one's tenth of a second."""
    with open(name, "wb") as file, av.open(file, "w", options=options) as container:
        stream = container.add_stream(codec, 10)
        stream.height, stream.width = frames[0].shape[:2]
        if turn or mirror:
            stream.set_display_rotation(turn, hflip=mirror)
        for tag, value in dict(tags).items():
            setattr(stream.codec_context, tag, value)
        if sound:
            voice = container.add_stream("pcm_s16le", 8000, layout="mono")
            for second in range(sound):
                silence = av.AudioFrame.from_ndarray(np.zeros((1, 8000), np.int16), layout="mono")
                silence.pts, silence.sample_rate = 8000 * second, 8000
                container.mux(voice.encode(silence))
        for tick, pixels in zip(ticks or range(len(frames)), frames, strict=True):
            frame = av.VideoFrame.from_ndarray(pixels, format="rgb24")
            frame.pts, frame.time_base = tick, Fraction(1, 10)
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return Path(name)


def watch(name):
    with av.open(name) as container:
        return [(f.time, f.to_ndarray(format="rgb24")) for f in container.decode(video=0)]


def predict(*words):
    return run("predict", "--model=export", *words)


def test_each_frame_has_its_detections_and_is_drawn_at_its_own_time():
    film("a:b.mp4", [grey(0), grey(102), grey(204)], ticks=[0, 1, 5])
    Path("photo.png").write_bytes(encode(grey(255)))
    outcome = predict("a:b.mp4", "photo.png", "--out=out", "--format=json")
    results = json.loads(outcome.out)
    assert (outcome.code, json.loads(Path("out/detections.json").read_text())) == (0, results)
    assert [image["file"] for image in results["images"]] == ["photo.png"]
    [video] = results["videos"]
    frames = video.pop("frames")
    assert video == {"file": "a:b.mp4", "width": 128, "height": 96, "video": "out/a:b.mp4"}
    assert [(each["frame"], each["seconds"]) for each in frames] == [(0, 0), (1, 0.1), (2, 0.5)]
    assert [[round(d["score"], 1) for d in f["detections"]] for f in frames] == [[], [0.4], [0.8]]
    assert frames[1]["detections"][0]["box"] == {"xmin": 32, "ymin": 48, "xmax": 96, "ymax": 72}
    times, drawn = zip(*watch("out/a:b.mp4"), strict=True)
    assert times == pytest.approx([0, 0.1, 0.5])
    assert [np.ptp(pixels[71, 64]) > 25 for pixels in drawn] == [False, True, True]
    assert abs(int(drawn[1][90, 5, 0]) - 102) < 6


def test_the_text_sums_a_video_up():
    lines = predict(film("a.avi", [grey(0), grey(200), grey(200)])).out.splitlines()
    assert lines == ["a.avi: 3 frames", "  cat  in 2 frames, up to 1 at once"]


def test_a_phones_video_is_turned_upright_and_odd_sides_are_written():
    stored = grey(0, 33, 65)
    stored[:, :32] = 255
    film("a.mov", [stored] * 2, turn=-90)
    [video] = json.loads(predict("a.mov", "--out=out", "--format=json", "--min_score=1").out)[
        "videos"
    ]
    assert (video["height"], video["width"]) == (65, 33)
    drawn = watch("out/a.mov.mp4")[0][1]
    assert (drawn.shape, drawn[:28].min() > 200, drawn[38:].max() < 50) == ((66, 34, 3), True, True)


SQUARE = [12, 14, 53, 55]


def with_square():
    pixels = grey(20)
    pixels[14:55, 12:53] = 240
    return pixels


def assert_finds_the_square(name, frames):
    outcome = predict(name, "--out=out", "--format=json")
    assert outcome.code == 0, outcome.err
    [video] = json.loads(outcome.out)["videos"]
    boxes = [list(frame["detections"][0]["box"].values()) for frame in video["frames"]]
    assert (video["width"], video["height"], len(boxes)) == (128, 96, frames)
    np.testing.assert_allclose(boxes, [SQUARE] * frames, atol=1.01)
    assert [pixels.shape for _, pixels in watch(video["video"])] == [(96, 128, 3)] * frames
    return [frame["seconds"] for frame in video["frames"]]


@needs_shared
@pytest.mark.parametrize("name", ["plain.mp4", "mirror.mp4", "sar.mp4", "resize.ts"])
def test_the_shared_videos_give_the_same_boxes(seen, name):
    path = SHARED / "cases/misread-video-forms" / name
    assert_finds_the_square(path, 10 if name == "resize.ts" else 5)


@pytest.mark.parametrize("mirror", [False, True])
@pytest.mark.parametrize("quarters", range(4))
def test_every_turn_and_mirror_is_undone(seen, quarters, mirror):
    stored = np.rot90(with_square()[:, :: -1 if mirror else 1], -quarters).copy()
    assert_finds_the_square(film("a.mp4", [stored] * 2, turn=90 * quarters, mirror=mirror), 2)


@pytest.mark.parametrize(("name", "turn"), [("a.mp4", 0), ("a.mkv", 0), ("a.mov", 90)])
@pytest.mark.parametrize("stretch", [Fraction(2), Fraction(8, 9)])
def test_pixels_that_are_not_square_are_made_so(seen, name, turn, stretch):
    image = Image.fromarray(with_square()).rotate(-turn, expand=True)
    stored = np.asarray(image.resize((int(image.width / stretch), image.height)))
    tags = {"sample_aspect_ratio": stretch}
    assert_finds_the_square(film(name, [stored] * 2, turn=turn, tags=tags), 2)


def test_a_stream_that_changes_size_keeps_one_size_and_one_clock(seen):
    sizes = (128, 96), (256, 192), (128, 192)
    parts = [np.asarray(Image.fromarray(with_square()).resize(size)) for size in sizes]
    data = [film("part.ts", [part] * 3, "h264").read_bytes() for part in parts]
    Path("a.ts").write_bytes(b"".join(data))
    assert assert_finds_the_square("a.ts", 9) == pytest.approx(np.arange(9) / 10)
    assert [pixels.shape[1::-1] for pixels in seen[::3]] == list(sizes)


def test_hdr_is_converted_to_ordinary_colours(seen):
    """In PQ, 58% of the signal is ordinary white, and 41% is middle grey."""
    stored = grey(148)
    stored[48:] = 104
    tags = {"color_trc": 16, "color_primaries": 9}
    assert predict(film("a.mp4", [stored], "h264", tags=tags)).code == 0
    np.testing.assert_allclose(seen[0][[10, 80], 64], [[255] * 3, [128] * 3], atol=6)


def test_ctrl_c_keeps_the_frames_so_far(monkeypatch):
    count = itertools.count()

    def detect(_pixels):
        if next(count) == 5:
            signal.raise_signal(signal.SIGINT)
        return Detections(boxes=np.zeros((0, 4)), classes=np.int32([]), scores=np.float32([]))

    use(detect, monkeypatch)
    names = [film(name, [grey(0)] * 3) for name in ("a.mp4", "b.mp4")]
    assert predict(*names, "--out=out").code == 130
    videos = json.loads(Path("out/detections.json").read_text())["videos"]
    assert [(len(each["frames"]), len(watch(each["video"]))) for each in videos] == [(3, 3), (2, 2)]


def test_a_second_run_replaces_no_video_unasked():
    film("a.mp4", [grey(200)])
    Path("out").mkdir()
    mine = film("out/a.mp4", [grey(9)]).read_bytes()
    assert "output-exists" in predict("a.mp4", "--out=out").err
    assert "also an input" in predict("a.mp4", "--out=.", "--overwrite").err
    assert Path("out/a.mp4").read_bytes() == mine


def test_each_unreadable_video_is_named_and_the_rest_are_done():
    whole = film("whole.mp4", [noise(96, 128)] * 5).read_bytes()
    bad = {"empty.mp4": b"", "page.mp4": b"<html>" * 99, "cut.mp4": whole[: len(whole) // 2]}
    bad["list.mp4"] = b"ffconcat version 1.0\nfile whole.mp4\n"
    for name, data in bad.items():
        Path(name).write_bytes(data)
    outcome = predict(*bad, "whole.mp4", "--out=out", "--format=json")
    results = json.loads(outcome.out)
    named = [(finding["code"], finding["file"]) for finding in results["findings"]]
    assert (outcome.code, named) == (1, [("video-undecodable", name) for name in bad])
    assert [len(video["frames"]) for video in results["videos"]] == [5]
    assert {path.name for path in Path("out").iterdir()} == {"whole.mp4", "detections.json"}


@pytest.mark.parametrize("name", ["a.mkv", "a.avi", "a.mp4"])
def test_a_video_that_is_cut_short_is_an_error_and_keeps_the_frames_before(name):
    frames = [np.roll(noise(48, 64), 7 * n * n, 0) for n in range(60)]
    options = {"movflags": "faststart"} if name == "a.mp4" else {}
    assert predict(film(name, frames, **options)).code == 0
    whole = Path(name).read_bytes()
    Path(name).write_bytes(whole[: len(whole) // 2])
    outcome = predict(name, "--out=out", "--format=json")
    [video] = json.loads(outcome.out)["videos"]
    assert (outcome.code, "video-undecodable" in outcome.err) == (1, True)
    assert 5 < len(video["frames"]) == len(watch(video["video"])) < 60


def test_sound_may_outlast_the_pictures_and_does_not_hide_a_cut():
    assert predict(film("a.mkv", [grey(0)] * 5, sound=4)).code == 0
    whole = film("a.mkv", [grey(0)] * 60, sound=6).read_bytes()
    Path("a.mkv").write_bytes(whole[: len(whole) // 2])
    assert "its header says 6.0 s" in predict("a.mkv").err


def test_memory_does_not_grow_with_the_length():
    def peak(count):
        film("a.mp4", [grey(200, 16, 16)] * count)
        tracemalloc.start()
        try:
            assert predict("a.mp4", f"--out=out{count}").code == 0
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    peak(1)  # for the imports
    # A frame's JSON alone is 170 bytes.
    assert peak(200) - peak(50) < 150 * 120


def test_a_folder_says_that_its_videos_are_passed_over():
    Path("in").mkdir()
    Path("in/a.png").write_bytes(encode(grey(0)))
    film("in/b.mp4", [grey(0)])
    outcome = predict("in", "--format=json")
    assert (outcome.code, "videos" in json.loads(outcome.out)) == (0, False)
    assert "as in in/b.mp4" in outcome.err


def test_without_the_extra_it_says_how_to_install_it(monkeypatch):
    film("a.mp4", [grey(0)])
    monkeypatch.setitem(sys.modules, "av", None)
    outcome = predict("a.mp4", "--out=out")
    assert (outcome.code, "detection-harness[video]" in outcome.err) == (1, True)
    assert not Path("out").exists()
