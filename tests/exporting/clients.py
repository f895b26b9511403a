"""The clients of docs/reference/deploying.md, as they are there, and a stand-in for TF Serving."""

import base64
import contextlib
import http.server
import io
import json
import re
import shutil
import threading
from unittest import mock

import numpy as np

from harness.structures import Detections
from tests.support import ROOT


def client(heading):
    page = (ROOT / "docs/reference/deploying.md").read_text()
    section = page.split(f"\n## {heading}\n")[1].split("\n## ")[0]
    [code] = re.findall(r"```python\n(.*?)```", section, re.DOTALL)
    assert "harness" not in code
    return code


def beside(export, folder, *photos):
    """Lays a folder out as the clients expect."""
    (folder / "exported").unlink(missing_ok=True)
    (folder / "exported").symlink_to(export)
    for photo, name in zip(photos, ("photo.jpg", "other.jpg"), strict=False):
        shutil.copyfile(photo, folder / name)


def run_here(code):
    with contextlib.redirect_stdout(io.StringIO()) as out:
        exec(code, {})
    return out.getvalue()


def printed(text, names):
    """Each line is a class's name or id, a score and a box."""
    ids = {name: number for number, name in names.items()}
    rows = np.array([line.split() for line in text.splitlines()])
    classes = np.array([ids.get(word) or int(word) for word in rows[:, 0]])
    return Detections(boxes=np.float32(rows[:, 2:]), classes=classes, scores=np.float32(rows[:, 1]))


@contextlib.contextmanager
def serving(saved_model):
    """Answers as TF Serving's REST API does, and yields what to put for its address."""
    import tensorflow as tf

    model = tf.saved_model.load(str(saved_model))

    class Handler(http.server.BaseHTTPRequestHandler):
        log_message = mock.Mock()

        def do_POST(self):
            batch = json.loads(self.rfile.read(int(self.headers["Content-Length"])))["instances"]
            files = tf.constant([base64.b64decode(each["b64"]) for each in batch])
            outputs = model.signatures["serving_default"](input_tensor=files)
            rows = [
                {k: v[n].numpy().tolist() for k, v in outputs.items()} for n in range(len(batch))
            ]
            self.send_response(200)
            self.end_headers()
            self.wfile.write(json.dumps({"predictions": rows}).encode())

    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        try:
            yield f"127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


def serving_client(address):
    code = client("TF Serving")
    assert code.count("localhost:8501") == 1
    return code.replace("localhost:8501", address)
