"""Remote files, on fsspec's in-memory store."""

import json
import shutil
import signal
import threading
import time
import uuid
from pathlib import Path

import fsspec
import pytest
from fsspec.implementations.memory import MemoryFileSystem

from harness.findings.finding import HarnessError
from harness.findings.reporter import Reporter
from harness.runs.remote import Mirror, opened_folder
from harness.runtime import signals
from tests.support import codes, grave, one_box, run

STORE = fsspec.filesystem("memory")


@pytest.fixture
def bucket():
    return f"memory://{uuid.uuid4().hex}"


def test_remote_records_are_read_by_pattern_and_named_by_their_address(project, bucket):
    STORE.put_file(project.write_train({3: one_box(text=["?"])}), f"{bucket}/train-0.record")
    STORE.put_file(project.folder / "labels.pbtxt", f"{bucket}/labels.pbtxt")
    reader = "train_input_reader"
    paths = f"{reader}.tf_record_input_reader.input_path={bucket}/train-*.record"

    def findings():
        return grave(
            project.lint(paths, f"{reader}.label_map_path={bucket}/labels.pbtxt", read_data=True)
        )

    assert [(f.file, f.record) for f in findings()] == [(f"{bucket}/train-0.record", 3)]
    STORE.put_file(project.write_train(), f"{bucket}/train-0.record")
    assert findings() == []


@pytest.mark.parametrize(
    ("path", "words"), [("memory://absent/a", "no file"), ("nothing://a/b", "kind of address")]
)
def test_a_remote_path_that_leads_nowhere(project, path, words):
    found = grave(project.lint(f"train_input_reader.label_map_path={path}"))
    assert (codes(found), words in found[0].message) == (["path-not-found"], True)


class LikeS3(MemoryFileSystem):
    """As in s3fs, making a folder creates its bucket, and a write to no bucket fails."""

    protocol, cachable = "s3", False

    @classmethod
    def _strip_protocol(cls, path):
        return path.removeprefix("s3://")

    def makedirs(self, path, exist_ok=False):
        self.buckets.add(path.partition("/")[0])

    def pipe_file(self, path, value, **options):
        if path.partition("/")[0] not in self.buckets:
            raise FileNotFoundError("The specified bucket does not exist")
        super().pipe_file(path, value, **options)

    def put_file(self, local, path):
        self.pipe_file(path, Path(local).read_bytes())


def test_a_mistyped_bucket_is_named_and_never_created(project, monkeypatch):
    for name, value in {"buckets": {"runs"}, "store": {}, "pseudo_dirs": [""]}.items():
        monkeypatch.setattr(LikeS3, name, value, raising=False)
    monkeypatch.setattr("fsspec.core.url_to_fs", lambda url: (LikeS3(), url.removeprefix("s3://")))
    outcome = run("train", "--pipeline", project.config, "--model_dir=s3://rnus/a")
    assert (outcome.code, "no bucket named rnus" in outcome.err) == (1, True)
    with opened_folder("s3://runs/a", writes=True) as folder:
        (folder.path / "run.json").write_text("{}")
    assert (LikeS3.buckets, list(LikeS3.store)) == ({"runs"}, ["runs/a/run.json"])


def test_an_address_on_a_disk_gets_its_folders(tmp_path):
    with opened_folder(f"file://{tmp_path}/new/run", writes=True) as folder:
        (folder.path / "best").mkdir()
        (folder.path / "best/best.json").write_text("{}")
    assert (tmp_path / "new/run/best/best.json").read_text() == "{}"


def test_the_bucket_follows_the_local_copy(bucket):
    first = Mirror(bucket)
    first.claim()
    (first.path / "best").mkdir()
    for name in ("ckpt-1.index", "best/ckpt-1.index", "metrics.jsonl"):
        (first.path / name).write_text("one")
    first.push()
    (first.path / "ckpt-1.index").unlink()
    (first.path / "metrics.jsonl").write_text("one, two")
    first.release()

    second = Mirror(bucket)
    second.claim()
    files = {path.name: path.read_text() for path in second.path.rglob("*") if path.is_file()}
    assert files == {"ckpt-1.index": "one", "metrics.jsonl": "one, two"}
    assert not (second.path / "ckpt-1.index").exists()


def test_two_runs_cannot_share_a_remote_folder(bucket, tmp_path, monkeypatch):
    first = Mirror(bucket)
    first.claim()
    with pytest.raises(HarnessError, match="another run, on this machine"):
        Mirror(bucket).claim()
    monkeypatch.setenv("HARNESS_CACHE_DIR", str(tmp_path))  # as on another machine
    with pytest.raises(HarnessError, match="another run, on"):
        Mirror(bucket).claim()

    lease = json.loads(STORE.cat_file(f"{bucket}/.lease"))
    STORE.pipe_file(f"{bucket}/.lease", json.dumps(lease | {"time": 0}).encode())
    Mirror(bucket).claim()
    with pytest.raises(HarnessError, match="taken this folder over"):
        first.push()


def test_a_checkpoint_that_a_killed_run_never_pushed_is_kept(bucket):
    first = Mirror(bucket)
    first.claim()
    (first.path / "ckpt-9.index").write_text("only here")
    first._lock.release()  # as the system does after a kill
    Mirror(bucket).claim()
    assert [p.read_text() for p in first.path.parent.glob(f"{first.path.name}*/ckpt-9.index")] == [
        "only here"
    ]


def claimed_with_best(bucket):
    mirror = Mirror(bucket)
    mirror.claim()
    (mirror.path / "best").mkdir()
    for name in ("run.json", "ckpt-2.index", "best/ckpt-1.index"):
        (mirror.path / name).write_text("old")
    mirror.push()
    return mirror


def test_clearing_the_cache_during_a_run_does_not_empty_the_bucket(bucket):
    mirror = claimed_with_best(bucket)
    shutil.rmtree(mirror.path)
    with pytest.raises(HarnessError, match="has been removed"):
        mirror.release()
    assert STORE.exists(f"{bucket}/best/ckpt-1.index")


def test_a_best_that_never_reached_the_bucket_is_kept(bucket, monkeypatch):
    mirror = claimed_with_best(bucket)
    (mirror.path / "best/ckpt-2.index").write_text("better")
    with monkeypatch.context() as patch, pytest.raises(HarnessError):
        patch.setattr(type(STORE), "put_file", lambda *_: 1 / 0)
        mirror.release()
    again = Mirror(bucket)
    again.claim()
    again.release()
    assert mirror.path.with_suffix(".earlier-1").joinpath("best/ckpt-2.index").exists()


def test_the_old_best_goes_up_before_the_new_and_both_before_the_score(bucket, monkeypatch):
    mirror, sent = claimed_with_best(bucket), []
    (mirror.path / "best").rename(mirror.path / "best.earlier-1")
    (mirror.path / "best").mkdir()
    names = ["best/ckpt-1.data", "best/ckpt-1.index", "best/best.json", "metrics.jsonl"]
    for name in names:
        (mirror.path / name).write_text("newer")
    monkeypatch.setattr(type(STORE), "put_file", lambda _store, path, _to: sent.append(path))
    mirror.release()
    assert sent == [str(mirror.path / name) for name in ["best.earlier-1/ckpt-1.index", *names]]


def stored(bucket):
    names = (path.rpartition("/")[2] for path in STORE.find(bucket))
    return {name: STORE.cat_file(f"{bucket}/{name}").decode() for name in names if name != ".lease"}


def save(folder, step):
    """With one checkpoint kept."""
    old = list(folder.path.glob("ckpt-*"))
    for name in (f"ckpt-{step}.data", f"ckpt-{step}.index", "metrics.jsonl"):
        (folder.path / name).write_text(str(step))
    for file in old:
        file.unlink()
    folder.push()


def saved(step):
    return dict.fromkeys([f"ckpt-{step}.data", f"ckpt-{step}.index", "metrics.jsonl"], str(step))


def eventually(is_so):
    deadline = time.monotonic() + 60
    while not is_so():
        assert time.monotonic() < deadline
        time.sleep(0.005)


def before_each_upload(monkeypatch, act):
    put_file = type(STORE).put_file
    monkeypatch.setattr(type(STORE), "put_file", lambda *given: (act(), put_file(*given)))


def test_a_run_saves_and_prunes_during_an_upload_which_still_arrives_whole(bucket, monkeypatch):
    begun, allowed = threading.Semaphore(0), threading.Semaphore(0)
    before_each_upload(monkeypatch, lambda: (begun.release(), allowed.acquire(timeout=60)))
    with opened_folder(bucket, writes=True) as folder:
        save(folder, 1)
        assert begun.acquire(timeout=60)
        save(folder, 2)
        save(folder, 3)
        assert stored(bucket) == {}
        allowed.release(3)
        assert all(begun.acquire(timeout=60) for _ in range(3))  # The third is of the next push.
        assert stored(bucket) == saved(1)
        save(folder, 4)
        allowed.release(99)
    assert stored(bucket) == saved(4)
    assert not any(path.is_dir() for path in folder.path.parent.glob(f"{folder.path.name}*"))


def test_a_checkpoint_that_is_saved_while_the_changes_are_copied(bucket, monkeypatch):
    copy, steps = shutil.copyfile, [2]
    with opened_folder(bucket, writes=True) as folder:
        monkeypatch.setattr(
            shutil, "copyfile", lambda *both: (steps and save(folder, steps.pop()), copy(*both))
        )
        save(folder, 1)
        eventually(lambda: stored(bucket) == saved(2))
        folder.push(only_if_due=True)  # No failure waits to be raised.


def test_an_outage_is_a_warning_and_the_push_is_tried_again_unasked(bucket, monkeypatch):
    monkeypatch.setattr("harness.runs.remote._PUSH_SECONDS", 0.01)
    reporter, lines = Reporter(), []
    reporter.info = lambda *told: lines.extend(told)
    with opened_folder(bucket, reporter, writes=True) as folder:
        with monkeypatch.context() as outage:
            before_each_upload(outage, lambda: 1 / 0)
            save(folder, 1)
            eventually(lambda: folder.push(only_if_due=True) or lines)
        assert lines[0].startswith("warning[remote-unavailable]")
        eventually(lambda: stored(bucket) == saved(1))


def test_a_run_whose_folder_is_taken_over_stops(bucket):
    with pytest.raises(HarnessError, match="taken"), opened_folder(bucket, writes=True) as folder:
        STORE.pipe_file(f"{bucket}/.lease", b"{}")
        save(folder, 1)
        eventually(lambda: folder.push(only_if_due=True))
    assert stored(bucket) == {}


@pytest.mark.parametrize(("number", "arrives"), [(signal.SIGTERM, True), (signal.SIGINT, False)])
def test_only_a_second_ctrl_c_cuts_the_last_push_short(bucket, monkeypatch, number, arrives):
    before_each_upload(monkeypatch, lambda: signal.raise_signal(number))
    with pytest.raises(signals.Interrupted), opened_folder(bucket, writes=True) as folder:
        monkeypatch.setattr(folder, "push", lambda: None)
        save(folder, 1)
    assert (stored(bucket) == saved(1), folder.path.exists()) == (arrives, not arrives)
