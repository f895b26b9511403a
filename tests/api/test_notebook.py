"""The example notebook, and an interrupt, in one real kernel."""

import base64
import io
import os
import re
import threading
from types import SimpleNamespace

import nbformat
import pytest
from jupyter_client import KernelManager
from nbclient import NotebookClient
from PIL import Image

from harness.runs.checkpoints import checkpoints_in, step_of
from tests.support import ROOT, Project, slow

NOTEBOOK = ROOT / "examples/quickstart.ipynb"
FEW_STEPS = "import harness\nIMAGES, STEPS = 20, 10"
# Without it, ipykernel shows what C++ writes, as it does for users.
UNDER_PYTEST = "PYTEST_CURRENT_TEST"


@pytest.fixture(scope="module")
def kernel(tmp_path_factory):
    """It has run the notebook. `run` adds a cell, and gives that cell's outputs."""
    folder = tmp_path_factory.mktemp("notebook")
    notebook = nbformat.read(NOTEBOOK, as_version=4)
    [settings] = [cell for cell in notebook.cells if "parameters" in cell.metadata.get("tags", ())]
    settings.source = FEW_STEPS
    environment = {
        name: value
        for name, value in os.environ.items()
        if name != UNDER_PYTEST and not name.startswith("TF_")
    }
    environment |= {"CUDA_VISIBLE_DEVICES": "", "IPYTHONDIR": str(folder / "ipython")}
    client = NotebookClient(notebook, allow_errors=True)

    def run(source):
        notebook.cells.append(cell := nbformat.v4.new_code_cell(source))
        return client.execute_cell(cell, len(notebook.cells) - 1).outputs

    client.km = KernelManager(kernel_name="python3")
    with client.setup_kernel(cwd=str(folder), env=environment, cleanup_kc=True):
        cells = [client.execute_cell(cell, n) for n, cell in enumerate(notebook.cells)]
        outputs = [output for cell in cells for output in cell.get("outputs", ())]
        yield SimpleNamespace(
            folder=folder, outputs=outputs, run=run, interrupt=client.km.interrupt_kernel
        )


def shown(outputs, kind):
    return [output.data[kind] for output in outputs if kind in output.get("data", ())]


def printed(outputs, stream="stdout"):
    return "".join(output.text for output in outputs if output.get("name") == stream)


def errors(outputs):
    return ["\n".join(output.traceback) for output in outputs if output.output_type == "error"]


def test_it_is_stored_without_outputs():
    assert not any(cell.get("outputs") for cell in nbformat.read(NOTEBOOK, as_version=4).cells)


def test_it_runs_with_no_error_and_no_noise(kernel):
    assert (errors(kernel.outputs), printed(kernel.outputs, "stderr")) == ([], "")
    assert "Wrote shapes_export" in printed(kernel.outputs)
    outputs = kernel.run("exported.files, list(exported.checks)")
    assert re.search(r"'label_map.pbtxt'.*\['saved_model'\]", shown(outputs, "text/plain")[0], re.S)


def test_progress_findings_and_detections_are_displayed(kernel):
    bars = shown(kernel.outputs, "text/html")
    assert any('<progress value="10" max="10">' in bar and "loss" in bar for bar in bars)
    assert re.search(r"\033\[1;33mwarning\[box-", printed(kernel.outputs))
    assert any(
        "error[" in text and "batch_size" in text for text in shown(kernel.outputs, "text/plain")
    )
    picture = Image.open(io.BytesIO(base64.b64decode(shown(kernel.outputs, "image/png")[-1])))
    assert picture.size == (320, 320)


def test_silencing_tensorflow_leaves_the_notebooks_output_as_it_was(kernel):
    outputs = kernel.run("""
import os, time
from harness.runtime.tf_logs import quietly
print("before")
with quietly():
    print("noise"), print("noise", file=sys.stderr), os.write(2, b"noise")
print("after")
os.write(2, b"from C\\n"), time.sleep(0.5)
""")
    assert (printed(outputs), printed(outputs, "stderr")) == ("before\nafter\n", "from C\n")


def test_a_mistake_shows_its_findings_and_none_of_our_frames(kernel):
    [error] = errors(kernel.run("model('gone.jpg')"))
    assert re.search(r"error\[path-not-found\].*gone.jpg.*fix: ", error, re.S)
    assert ".py" not in error


@slow
def test_an_interrupt_saves_a_checkpoint_and_the_next_call_resumes(kernel):
    (kernel.folder / "small").mkdir()
    project, has_ended = Project(kernel.folder / "small"), threading.Event()

    def interrupt_after_a_step():
        while not has_ended.wait(0.05):
            if project.losses():
                kernel.interrupt()
                return

    train = "harness.train('small/small.config', model_dir='small/run', gpus=2, log_every=1, %s)"
    threading.Thread(target=interrupt_after_a_step, daemon=True).start()
    outputs = kernel.run(train % "steps=1000")
    has_ended.set()
    assert [output.ename for output in outputs if "ename" in output] == ["KeyboardInterrupt"]
    [step] = map(step_of, checkpoints_in(project.run_folder))
    assert step == max(project.losses())

    outputs += kernel.run(train % f"steps={step + 1}")
    assert f"resuming at step {step}" in printed(outputs)
    assert (max(project.losses()), printed(outputs, "stderr")) == (step + 1, "")
    # The model was loaded before the CPU was split into those two replicas.
    same = kernel.run(
        "model(picture, 0.3).boxes.tolist() == found.boxes.tolist(), len(model(picture, 0)) > 0"
    )
    assert shown(same, "text/plain") == ["(True, True)"]
