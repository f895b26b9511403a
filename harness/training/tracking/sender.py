"""The process that talks to the tracker. It reads lines of JSON, and answers how many are done.

The first line starts the run, the last ends it, and the others are lines of metrics.jsonl.
"""

import contextlib
import json
import os
import queue
import sys
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import Any, TextIO

from harness.storage.files import write_text
from harness.training.tracking.services import SERVICES, Point

_STATE = "tracking.json"
_MOST_AT_ONCE = 200  # lines
_LOSSES_KEPT = 1000  # far more lines than lie between two checkpoints
_LONGEST_ERROR = 300  # characters

Message = dict[str, Any]


def serve(inbox: "queue.SimpleQueue[Message]") -> Iterator[int]:
    """Sends what the tracked run does not have yet. Yields how many messages each round took."""
    start = inbox.get()
    name, folder = start["tracker"], Path(start["folder"])
    states = _read_states(folder) if start["step"] else {}
    state = states.get(name, {})
    service = SERVICES[name](state.get("id"), start["name"], start["settings"], start["step"])
    if service.id != state.get("id"):
        state = {"id": service.id, "sent": [0, False]}
    done = 1
    while True:
        write_text(folder / _STATE, json.dumps(states | {name: state}) + "\n")
        yield done
        messages = [inbox.get()]
        if "status" in messages[0]:
            config = json.loads((folder / "run.json").read_bytes())["config"]
            service.finish(messages[0]["status"], messages[0]["files"], str(folder / config))
            yield 1
            return
        while len(messages) < _MOST_AT_ONCE and not inbox.empty():
            messages.append(inbox.get())
        if new := list(_unsent(messages, state)):
            service.log([_point(line) for line in new])
        done = len(messages)


def _unsent(lines: list[Message], state: dict[str, Any]) -> Iterator[Message]:
    """Yields the lines to send, and notes them. A step that now has another loss is sent again."""
    losses = state.setdefault("losses", {})
    for line in lines:
        step = str(line["step"])
        is_changed = "loss" in line and losses.get(step, line["loss"]) != line["loss"]
        if is_changed or _place(line) > state["sent"]:
            state["sent"] = _place(line)
            if "loss" in line:
                losses[step] = line["loss"]
            yield line
    for step in list(losses)[:-_LOSSES_KEPT]:
        del losses[step]


def _read_states(folder: Path) -> dict[str, Any]:
    with contextlib.suppress(OSError, ValueError, TypeError):
        return dict(json.loads((folder / _STATE).read_bytes()))
    return {}


def _place(line: Message) -> list[int]:
    """Returns a line's place in the run. A step's evaluation comes after its losses."""
    return [line["step"], "metrics" in line]


def _point(line: Message) -> Point:
    values = line.get("metrics", line).items()
    numbers = {n: v for n, v in values if v is not None and n not in ("step", "time")}
    return Point(line["step"], line.get("time"), numbers)


def _listen(inbox: "queue.SimpleQueue[Message]") -> None:
    with contextlib.suppress(ValueError):
        for line in sys.stdin:
            inbox.put(json.loads(line))
    os._exit(1)  # The run has been killed, and a call that hangs must not outlive it.


def _answer(answers: TextIO, **answer: object) -> None:
    answers.write(json.dumps(answer) + "\n")
    answers.flush()


def main() -> None:
    answers = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # The libraries print.
    inbox: queue.SimpleQueue[Message] = queue.SimpleQueue()
    threading.Thread(target=_listen, args=(inbox,), daemon=True).start()
    try:
        for done in serve(inbox):
            _answer(answers, done=done)
    except Exception as error:
        cause = " ".join(f"{type(error).__name__}: {error}".split())
        _answer(answers, error=cause[:_LONGEST_ERROR])


if __name__ == "__main__":
    main()
