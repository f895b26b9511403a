"""model.stream, around a stand-in model whose one score is the image's brightness."""

import itertools
import json
import threading
import warnings
import weakref
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import harness
from harness.inference.runtimes import RUNTIMES
from harness.inference.runtimes.base import Parallel
from harness.inference.runtimes.saved_model import on_devices
from harness.structures import Detections
from tests.support import codes, encode, run


class Brightness:
    def __call__(self, pixels):
        scores = np.float32([pixels.mean() / 100])
        return Detections(boxes=np.float32([[0, 0, 1, 1]]), classes=np.int32([1]), scores=scores)


class InThreads(Brightness):
    def for_threads(self, _threads, _cores):
        def detect(pixels):
            assert threading.current_thread() is not threading.main_thread()
            return self(pixels)

        return detect


@pytest.fixture(params=[Brightness, InThreads])
def model(request, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("loky.cpu_count", lambda: 4)
    stand_in = replace(RUNTIMES[0], load=lambda *_: request.param())
    monkeypatch.setattr("harness.inference.loading.RUNTIMES", [stand_in])
    for folder in ("export/saved_model", "in"):
        Path(folder).mkdir(parents=True)
    Path("export/saved_model/saved_model.pb").touch()
    Path("export/label_map.pbtxt").write_text('item { id: 1 name: "cat" }')
    best = {"score": 0.45, "precision": 1, "recall": 1, "f1": 1}
    Path("export/export.json").write_text(json.dumps({"threshold": best}))
    return harness.load("export")


@pytest.mark.tensorflow
def test_tensorflow_takes_two_images_at_once_on_a_cpu_and_one_on_a_gpu(monkeypatch):
    pair, inside, crowds = threading.Barrier(2, timeout=30), set(), []

    def detect(number):
        inside.add(number)
        pair.wait()
        crowds.append(len(inside))
        pair.wait()
        inside.remove(number)

    monkeypatch.setattr("harness.runtime.tf_devices.use_devices", lambda gpus: None)
    monkeypatch.setattr("harness.runtime.tf_devices.visible_gpus", lambda: ["a card"])
    assert not isinstance(on_devices(lambda: detect, use_gpu=True), Parallel)
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(on_devices(lambda: detect, use_gpu=False).for_threads(4, 4), range(2 * 4)))
    assert max(crowds) == 2


def grey(level, size=(16, 16)):
    return np.full((*size, 3), level, np.uint8)


def level_of(found):
    return round(100 * found.scores[0])


@pytest.mark.parametrize("batch_size", [1, 3, 8])
def test_an_endless_camera_comes_in_order_and_in_constant_memory(model, batch_size):
    frame, taken, held = grey(0), [], []

    def camera():
        for level in itertools.count():
            frame[:] = level  # It writes over its one frame.
            taken.append(level)
            yield frame

    for n, found in enumerate(
        itertools.islice(model.stream(camera(), 0, batch_size=batch_size), 40)
    ):
        assert (level_of(found), len(taken)) == (n, n + batch_size)
        held.append(weakref.ref(found._pixels))
    assert not any(pixels() is not None for pixels in held[:20])


def test_a_folder_gives_every_good_image_and_then_names_the_bad(model):
    filters = list(warnings.filters)
    for n in range(20):
        Path(f"in/{n:02}.png").write_bytes(b"<html>" if n in (3, 9) else encode(grey(n)))
    seen = {}
    with pytest.raises(harness.HarnessError) as caught:
        seen.update((int(found.file.stem), level_of(found)) for found in model.stream("in", 0))
    assert seen == {n: n for n in range(20) if n not in (3, 9)}
    assert [finding.file for finding in caught.value.findings] == ["in/03.png", "in/09.png"]
    assert warnings.filters == filters


@pytest.mark.parametrize(("bad", "code"), [("gone.jpg", "path-not-found"), (7, "wrong-call")])
def test_in_an_iterable_a_mistake_raises_in_its_turn(model, bad, code):
    stream = model.stream([grey(1), grey(2), bad, grey(4)], 0)
    assert [level_of(next(stream)) for _ in range(2)] == [1, 2]
    with pytest.raises(harness.HarnessError) as caught:
        next(stream)
    assert codes(caught.value.findings) == [code]


def test_a_video_gives_each_frame_with_its_time(model):
    from tests.inference.test_videos import film

    film("a.mp4", [grey(10 * n) for n in range(10)])
    frames = list(model.stream("a.mp4", 0, batch_size=4))
    assert [(f.frame, round(f.seconds, 3)) for f in frames] == [(n, n / 10) for n in range(10)]
    np.testing.assert_allclose(list(map(level_of, frames)), range(0, 100, 10), atol=3)


def test_one_image_is_no_iterable_and_a_wrong_call_raises_at_once(model):
    assert [len(list(model.stream(each))) for each in (grey(1), np.stack([grey(1)] * 2))] == [1, 2]
    for source, options in (("gone", {}), (None, {}), ([], {"batch_size": 0})):
        with pytest.raises(harness.HarnessError):
            model.stream(source, **options)
    with pytest.raises(harness.HarnessError, match="no image file"):
        list(model.stream("in"))


def test_the_default_threshold_is_the_best_and_is_told(model, capsys):
    assert [len(found) for found in model([grey(40), grey(50)])] == [0, 1]
    assert (len(model(grey(40), 0.3)), model(grey(40)).min_score) == (1, 0.45)
    assert capsys.readouterr().err.count("from 0.45, its best threshold") == 1
    Path("a.png").write_bytes(encode(grey(40, (900, 1000))))
    outcome = run("predict", "--model=export", "a.png", "--format=json", "--out=out")
    results = json.loads(outcome.out)
    assert (results["min_score"], results["images"][0]["detections"]) == (0.45, [])
    assert "from 0.45, its best threshold" in outcome.err
    assert model("out/a.png").width == 1000
