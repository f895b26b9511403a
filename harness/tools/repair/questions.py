"""What repair cannot settle by itself, with a command for each answer."""

import shlex
from collections.abc import Iterator, Sequence

from harness.findings.finding import Finding
from harness.findings.render import plural
from harness.tools.repair.copies import Repaired


def about_ids(file: str, highest: int, command: Sequence[str]) -> Finding:
    return Finding(
        code="label-out-of-range",
        severity="error",
        message=f"class ids run from 0 to {highest}, so all may be off by one; nothing was written",
        file=file,
        details=(
            "a copy without the records of id 0 would look sound, and train the wrong names",
            f"fix: if they are, run: {_answer(command, '--shift_class_ids', '1')}",
            f"or: to set those records aside, run: {_answer(command, '--shift_class_ids', '0')}",
        ),
    )


def about_copy(result: Repaired, command: Sequence[str]) -> Iterator[Finding]:
    again = [*command, "--overwrite"]
    if count := result.remaining["image-size-mismatch"]:
        yield Finding(
            code="image-size-mismatch",
            severity="error",
            message=f"the declared size is wrong in {plural(count, 'record')}, and was left so",
            file=result.path,
            details=(
                "it is the only sign that the boxes may be wrong; look at them with harness show",
                "fix: if they sit right, the images were resized after labelling; run: "
                + _answer(again, "--drawn_size", "declared"),
                "or: if not, they were drawn at the real size and divided by the declared; run: "
                + _answer(again, "--drawn_size", "real"),
            ),
        )
    if count := sum(change.code == "image-exif-ambiguous" for change in result.changes):
        yield Finding(
            code="image-exif-ambiguous",
            severity="warning",
            message=f"set aside {plural(count, 'record')} that may be labelled as stored or turned",
            file=result.path,
            details=(
                "fix: if the annotation tool showed the photographs upright, as most do, run: "
                + _answer(again, "--drawn_as", "turned"),
                f"or: if it showed them as stored, run: {_answer(again, '--drawn_as', 'stored')}",
            ),
        )


def _answer(command: Sequence[str], flag: str, value: str) -> str:
    return shlex.join([*command, flag, value])
