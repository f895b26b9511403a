"""Remote files, on fsspec's in-memory store."""

import json
import shutil
import uuid

import fsspec
import pytest

from harness.findings.finding import HarnessError
from harness.runs.remote import Mirror
from tests.support import codes, grave, one_box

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
