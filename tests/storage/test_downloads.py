"""zoo:// and .tar.gz, against a server on this machine."""

import http.server
import io
import os
import tarfile
import threading

import pytest

from harness import HarnessError, Reporter
from harness.config.paths import local_weights
from harness.storage import archives
from harness.storage.downloads import ZOO_URL, zoo_addresses
from tests.support import codes, grave

TF2 = "ssd_mobilenet_v2_320x320_coco17_tpu-8"
FILES = {
    "m/pipeline.config": b"model {}",
    "m/checkpoint/ckpt-9.index": b"old",
    "m/checkpoint/ckpt-10.index": b"index",
    "m/checkpoint/._ckpt-99.index": b"from macOS",
    "m/checkpoint/ckpt-10.data-00000-of-00001": os.urandom(600_000),
    "m/saved_model/variables/variables.index": b"exported",
}


def tar_gz(files, *members):
    data = io.BytesIO()
    with tarfile.open(fileobj=data, mode="w:gz", compresslevel=1) as tar:
        for member in members:
            tar.addfile(member)
        for name, content in files.items():
            member = tarfile.TarInfo(name)
            member.size = len(content)
            tar.addfile(member, io.BytesIO(content))
    return data.getvalue()


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("HARNESS_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def zoo(cache, monkeypatch):
    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            server.requests.append(self.path)
            if self.path not in server.files:
                return self.send_error(404)
            content = server.files[self.path]
            self.send_response(200)
            self.send_header("Content-Length", str(len(content)))
            self.end_headers()
            return self.wfile.write(content[: server.cut])

        def log_message(self, *_):
            pass

    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.files, server.requests, server.cut = {}, [], None
        monkeypatch.setenv("HARNESS_ZOO_URL", f"http://127.0.0.1:{server.server_port}/")
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


def files_in(folder):
    return sorted(path.name for path in folder.rglob("*") if path.is_file())


def failure(source):
    with pytest.raises(HarnessError) as raised:
        local_weights(str(source))
    return str(raised.value)


@pytest.mark.parametrize(
    ("name", "folder"),
    [
        (TF2, "tf2/20200711/"),
        ("centernet_hg104_512x512_coco17_tpu-8", "tf2/20200713/"),
        ("centernet_hg104_512x512_kpts_coco17_tpu-32", "tf2/20200711/"),
        ("ssd_mobilenet_v2_coco_2018_03_29", ""),
    ],
)
def test_each_name_has_its_folder(name, folder, monkeypatch):
    monkeypatch.delenv("HARNESS_ZOO_URL", raising=False)
    assert zoo_addresses(name)[0] == f"{ZOO_URL}/{folder}{name}.tar.gz"


@pytest.mark.parametrize("folder", ["/tf2/20200711/", "/"])
def test_it_is_downloaded_once_with_a_bar(zoo, cache, folder):
    class Bars(Reporter):
        def progress(self, label, total):
            totals.append(total)
            return super().progress(label, total)

    totals = []
    zoo.files[f"{folder}{TF2}.tar.gz"] = archive = tar_gz(FILES)
    prefix = local_weights(f"zoo://{TF2}", Bars())
    assert prefix == str(cache / "zoo" / TF2 / "m/checkpoint/ckpt-10")
    assert totals == [len(archive)]
    assert "variables.index" not in files_in(cache)
    zoo.requests.clear()
    assert (local_weights(f"zoo://{TF2}"), zoo.requests) == (prefix, [])


def test_a_broken_download_leaves_nothing_and_the_next_works(zoo, cache):
    whole = tar_gz(FILES)
    wrong_checksum = whole[:-8] + bytes(4) + whole[-4:]
    for content, cut, words in [
        (whole, 300_000, "broke off after 300,000"),
        (whole[:300_000], None, "is incomplete or damaged"),
        (wrong_checksum, None, "CRC"),
        (b"<html>Sign in to this network</html>", None, "is incomplete or damaged"),
        (tar_gz({"m/frozen.pb": b""}), None, "no checkpoint"),
    ]:
        zoo.files[f"/{TF2}.tar.gz"], zoo.cut = content, cut
        assert words in failure(f"zoo://{TF2}")
        assert list((cache / "zoo").iterdir()) == []
    zoo.files[f"/{TF2}.tar.gz"] = whole
    assert local_weights(f"zoo://{TF2}").endswith("ckpt-10")


def test_a_wrong_name_or_no_server_says_what_to_do(zoo):
    assert f"did you mean zoo://{TF2}?" in failure(f"zoo://{TF2[:-1]}")
    zoo.shutdown()
    zoo.server_close()
    assert f'fine_tune_checkpoint: "{TF2}.tar.gz"' in failure(f"zoo://{TF2}")


def test_an_archive_cannot_write_outside_its_folder(tmp_path, cache):
    outside, archive = tmp_path / "outside", tmp_path / "a.tar.gz"
    outside.mkdir()
    for name in ("../../../../outside/x.index", f"{outside}/x.index", "m\\..\\..\\x.index"):
        archive.write_bytes(tar_gz(FILES | {name: b"x"}))
        assert "outside its own folder" in failure(archive)
        assert files_in(cache) == []
    link = tarfile.TarInfo("m/link")
    link.type, link.linkname = tarfile.SYMTYPE, str(outside)
    archive.write_bytes(tar_gz(FILES | {"m/link/x.index": b"x"}, link))
    assert local_weights(str(archive)).endswith("ckpt-10")
    assert files_in(outside) == []


def test_an_archive_past_the_limit_is_refused(tmp_path, cache, monkeypatch):
    monkeypatch.setattr(archives, "MAX_UNPACKED_BYTES", 1000)
    (tmp_path / "a.tgz").write_bytes(tar_gz(FILES))
    assert "unpack it yourself" in failure(tmp_path / "a.tgz")


def test_a_replaced_archive_is_unpacked_again(tmp_path, cache):
    for step in (1, 22):
        (tmp_path / "a.tar.gz").write_bytes(tar_gz({f"model.ckpt-{step}.index": b"x" * step}))
        os.utime(tmp_path / "a.tar.gz", (step, step))
        assert local_weights(str(tmp_path / "a.tar.gz")).endswith(f"model.ckpt-{step}")


def test_lint_downloads_nothing_and_knows_the_type(project, zoo):
    def lint(source, kind="detection"):
        field = "train_config.fine_tune_checkpoint"
        return grave(project.lint(f"{field}={source}", f"{field}_type={kind}"))

    assert lint(f"zoo://{TF2}") == []
    assert codes(lint(f"zoo://{TF2}", "classification")) == ["checkpoint-type"]
    for wrong in (f"zoo://{TF2}.tar.gz", "zoo://../x", "zoo://"):
        assert "has no folder" in lint(wrong)[0].message
    assert zoo.requests == []
    (project.folder / "a.tar.gz").write_bytes(b"<html>")
    assert codes(lint("a.tar.gz")) == ["checkpoint-unreadable"]


@pytest.mark.parametrize("kinds", [("fp32", "uint8"), ("uint8",)])
def test_mobiledets_float_checkpoint_is_taken_before_its_quantized_one(tmp_path, cache, kinds):
    names = {"fp32": "m/fp32/model.ckpt.index", "uint8": "m/uint8/model.ckpt-400000.index"}
    (tmp_path / "a.tar.gz").write_bytes(tar_gz({names[kind]: b"x" for kind in kinds}))
    assert f"{local_weights(str(tmp_path / 'a.tar.gz'))}.index".endswith(names[kinds[0]])
