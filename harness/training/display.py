"""Progress: a bar on a terminal, and plain lines anywhere else."""

import datetime
import sys

from rich.progress import BarColumn, Progress, TextColumn

from harness.findings.terminal import console, say
from harness.training.timing import Pace


class Display:
    def __init__(self, steps_done: int, total: int | None, *, is_shown: bool = True) -> None:
        """`total` is None for a run that goes on until it is stopped."""
        self._total = total
        self._of_total = "" if total is None else f"/{total}"
        is_shown = is_shown and (total is None or steps_done < total)
        self._is_terminal = is_shown and sys.stderr.isatty() and console(sys.stderr).is_interactive
        self._bar = Progress(
            TextColumn("step {task.completed}" + self._of_total),
            BarColumn(bar_width=24),
            TextColumn("{task.description}", markup=False),
            console=console(sys.stderr),
            disable=not self._is_terminal,
            refresh_per_second=2,
            redirect_stdout=False,
            redirect_stderr=False,
        )
        self._task = self._bar.add_task("compiling the model", total=total, completed=steps_done)

    def __enter__(self) -> "Display":
        self._bar.start()
        return self

    def __exit__(self, *_error: object) -> None:
        if self._is_terminal:
            self._bar.stop()

    def update(self, step: int, loss: float, pace: Pace, *, is_logged: bool) -> None:
        status = f"loss {loss:.4f}"
        if pace.is_settled:
            status += f"  {pace.images_per_second:,.1f} images/s"
        if pace.is_settled and self._total is not None:
            left = datetime.timedelta(seconds=round((self._total - step) / pace.steps_per_second))
            status += f"  {left} left"
        if self._is_terminal:
            self._bar.update(self._task, completed=step, description=status)
        elif is_logged:
            say(f"step {step}{self._of_total}  {status}")
