"""Makes the manual's pictures from the demo's drawn shapes. It needs Chromium on the PATH.

    python docs/pictures/make.py WORK_FOLDER

The demo trains in WORK_FOLDER, unless it has already finished there.
"""

import io
import os
import random
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from PIL import Image
from rich.console import Console

import harness
from harness.records.example import IMAGE_KEY
from harness.reporters.terminal import styled
from harness.tools.demo.data import draw_example

PICTURES = Path(__file__).resolve().parent
RUN = Path("runs/demo")
DATA = RUN / "data"
TILE, GAP = 256, 6
CLASS_KEY = "image/object/class/text"
CHROMIUM_FLAGS = (
    "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking "
    "--disable-component-update --disable-sync --hide-scrollbars"
)
TERMINAL = "margin: 14px; font: 14px/1.4 'DejaVu Sans Mono', monospace; white-space: pre-wrap"


def run(command: str, *, folder: Path = Path(), exit_code: int = 0) -> str:
    """Runs a command, and returns its standard output."""
    words = [sys.executable, "-m", "harness", *command.split()]
    done = subprocess.run(words, cwd=folder, stdout=subprocess.PIPE, text=True)
    if done.returncode != exit_code:
        sys.exit(f"harness {command} exited with {done.returncode}, not {exit_code}")
    return done.stdout


def save(picture: Image.Image, name: str) -> None:
    """Saves with a small palette, which keeps the repository small."""
    picture.convert("RGB").quantize(128).save(PICTURES / name, optimize=True)


def screenshot(page: str, width: int, height: int) -> Image.Image:
    chromium = shutil.which("chromium") or sys.exit("chromium is not on the PATH")
    with tempfile.TemporaryDirectory() as scratch:
        words = [chromium, *CHROMIUM_FLAGS.split(), f"--user-data-dir={scratch}"]
        words += [f"--screenshot={scratch}/page.png", f"--window-size={width},{height}"]
        if hasattr(os, "geteuid") and os.geteuid() == 0:
            words.append("--no-sandbox")  # Chromium does not start as root without it.
        subprocess.run([*words, Path(page).resolve().as_uri()], check=True, capture_output=True)
        return Image.open(f"{scratch}/page.png").copy()


def draw_finding() -> None:
    """Shows one of lint's findings in the terminal's colours."""
    findings = run("lint shapes.config --gpus 3", folder=DATA, exit_code=1).split("\n\n")
    [finding] = [text for text in findings if text.startswith("error[batch-not-divisible]")]
    console = Console(record=True, width=200)
    for line in ["$ harness lint shapes.config --gpus 3", *finding.splitlines()]:
        console.print(styled(line))
    page = f'<body style="background: #f6f8fa"><pre style="{TERMINAL}">{{code}}</pre>'
    Path("finding.html").write_text(console.export_html(code_format=page, inline_styles=True))
    save(screenshot("finding.html", 800, 500).crop((0, 0, 800, 166)), "finding.png")


def draw_detections() -> None:
    """Runs the demo's model on new square images with several shapes, and sets them in a row."""
    model, seeded = harness.load(RUN), random.Random(0)
    sheet = Image.new("RGB", (4 * (TILE + GAP) - GAP, TILE), "white")
    for left in range(0, sheet.width, TILE + GAP):
        example = draw_example(seeded, "new.jpg")
        while example["image/width"] != example["image/height"] or len(example[CLASS_KEY]) < 3:
            example = draw_example(seeded, "new.jpg")
        image = Image.open(io.BytesIO(example[IMAGE_KEY][0])).resize((TILE, TILE))
        sheet.paste(model(image, min_score=0.5).draw(), (left, 0))
    save(sheet, "detections.png")


def main(work: Path) -> None:
    work.mkdir(parents=True, exist_ok=True)
    os.chdir(work)
    if not (RUN / "detections.png").exists():
        run("demo")
    draw_finding()
    draw_detections()
    run("scan --pipeline shapes.config --html scan.html --overwrite", folder=DATA, exit_code=1)
    save(screenshot(f"{DATA}/scan.html", 1100, 846), "scan.png")
    run(f"report {RUN} --html report.html --overwrite")
    save(screenshot("report.html", 1200, 1130), "report.png")


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    main(Path(sys.argv[1]))
