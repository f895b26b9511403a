"""A whole set in a folder: built out of sight, and put in place when it is complete."""

import contextlib
import os
import shutil
from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path

from harness.annotations.classes import label_map_text
from harness.annotations.formats import WRITERS
from harness.annotations.suggestions import suggested
from harness.annotations.writing.file_names import FileNames
from harness.annotations.writing.items import (
    LabelledImage,
    LabelledObject,
    Writer,
    WrittenClass,
    cropped,
)
from harness.annotations.writing.origins import write_origins
from harness.annotations.writing.own_ids import OWN_IDS_NAME, review_line
from harness.config.label_map import LabelMap
from harness.findings.finding import Finding, Severity, stop
from harness.storage.files import require_free, staging
from harness.text import plural

NOTHING = "nothing"  # the class of a suggestion that there is no object

_LISTING = ".written"  # Its lines are the files that --overwrite may remove.
_OTHER_FORMAT = "fix: if you need them, write coco"


class SetWriter:
    """Takes images one by one, and keeps only their names."""

    def __init__(self, writer: Writer, out: Path, marked: dict[int, int]) -> None:
        self._writer, self._out, self._marked = writer, out, marked
        self._names = FileNames()
        self._lost: Counter[str] = Counter()
        self._changes: Counter[str] = Counter()
        self._renamed: list[tuple[str, str]] = []
        self.images = self.boxes = self.suggestions = self.masks = self.keypoints = 0
        self.origins: dict[str, str] = {}
        self.findings: list[Finding] = []  # complete once the set is in place

    def add(self, image: LabelledImage, origin: Path | None = None) -> Path:
        """Writes an image and its annotations, and returns where the image will be."""
        name = self._names.take(image.name, image.data)
        if name != image.name:
            self._renamed.append((image.name, name))
        objects = [self._fitted(item) for item in image.objects]
        self._writer.path(f"{self._writer.image_folder}/{name}").write_bytes(image.data)
        self._changes.update(self._writer.add(image._replace(name=name, objects=objects)) or ())
        earlier = Path(os.path.abspath(origin)).as_posix() if origin else image.name
        self.origins[f"{self._writer.image_folder}/{name}"] = earlier.replace("\\", "/")
        self.images += 1
        return self._out / self._writer.image_folder / name

    def _fitted(self, item: LabelledObject) -> LabelledObject:
        """Counts what an object has and the format lacks, and marks a suggestion's class."""
        if item.is_suggestion:
            self.suggestions += 1
            return LabelledObject(self._marked[item.class_id], item.box)
        if item.mask:
            rows, columns = item.mask.window
            item = item._replace(
                mask=cropped(item.mask.pixels, int(rows.start), int(columns.start))
            )
            self._changes["a mask with no pixel is left out, and its box kept"] += not item.mask
        has = Counter(
            mask=int(item.mask is not None),
            keypoint=len(item.keypoints),
            score=int(item.score is not None),
            flag=len(item.flags()),
            area=int(bool(item.area)),
        )
        lost = Counter({what: has[what] for what in self._writer.lacks})
        self._lost += lost
        self.boxes += 1
        self.masks += (has - lost)["mask"]
        self.keypoints += (has - lost)["keypoint"]
        return item._replace(mask=None) if lost["mask"] else item

    def close(self) -> None:
        self._writer.finish()
        title = self._writer.title
        for what, count in sorted(self._lost.items()):
            noun = "crowd, difficult or truncated flag" if what == "flag" else what
            severity: Severity = "note" if what in ("score", "area") else "warning"
            message = f"{title} has no place for {plural(count, noun)} of this set"
            self.say(severity, "format-lacks", message, _OTHER_FORMAT)
        for change, count in (+self._changes).items():
            self.say("warning", "format-lacks", f"{change} ({plural(count, 'object')})")
        if self._renamed:
            pairs = [f'"{given}" is {name}' for given, name in self._renamed]
            message = f"{plural(len(pairs), 'image')} got another file name, as a name must be "
            message += "safe, used once, and without folders"
            more = [f"and {len(pairs) - 3:,} more"] if pairs[3:] else []
            self.say("note", "name-changed", message, *pairs[:3], *more)

    def say(self, severity: Severity, code: str, message: str, *details: str) -> None:
        self.findings.append(
            Finding(
                code=code, severity=severity, message=message, file=str(self._out), details=details
            )
        )

    def summary(self) -> list[str]:
        if not self.images:
            return [f"Nothing was written to {self._out}."]
        counts = {"mask": self.masks, "keypoint": self.keypoints, "suggestion": self.suggestions}
        parts = [plural(self.images, "image"), plural(self.boxes, "box")]
        parts += [plural(count, what) for what, count in counts.items() if count]
        wrote = f"Wrote {self._out} as {self._writer.title}: {', '.join(parts)}"
        return [wrote, *filter(None, [self._writer.how_to_open])]

    @property
    def pack_flags(self) -> list[str]:
        """Lists the flags that `harness pack` needs to read all of it."""
        return ["--masks"] * bool(self.masks) + ["--keypoints"] * bool(self.keypoints)


@contextlib.contextmanager
def writing_set(
    out: Path,
    format: str,
    label_map: LabelMap,
    *,
    inputs: Iterable[str | Path],
    overwrite: bool,
    are_predictions: bool = False,
    suggests: Collection[int] = (),
    reviewed: Collection[int] = (),
) -> Iterator[SetWriter]:
    """Gives a writer whose files reach `out` once the block ends without an error.

    For a review, `suggests` lists the class ids that suggestions will have, and `reviewed` those
    that have a box in its records.
    """
    inputs, kind = list(inputs), WRITERS[format]
    require_room(out, inputs, overwrite=overwrite)
    classes = _classes(label_map, kind, out)
    marked = {own: n for n, own in enumerate(sorted(suggests), label_map.highest_id + 1)}
    for own, number in marked.items():
        classes[number] = WrittenClass(suggested(classes[own].name if own else NOTHING), {})
    with staging(out) as hidden:
        with kind(hidden, classes, are_predictions=are_predictions) as writer:
            writer.start()
            yield (result := SetWriter(writer, out, marked))
            result.close()
            if label_map.names:
                first_line = review_line(reviewed) if suggests else ""
                writer.write(OWN_IDS_NAME, first_line + label_map_text(label_map))
        if not result.images:
            return
        others = _put_in_place(hidden, out, inputs, overwrite=overwrite)
        write_origins(out, result.origins)
    if changed := [name for name in label_map.names.values() if kind.spelled(name) != name]:
        message = (
            f"{kind.title} cannot hold every character of {plural(len(changed), 'class name')}"
        )
        message += f', so one is written as "{kind.spelled(changed[0])}"'
        result.say("note", "name-changed", message, "harness pack gives each its own name again")
    if others:
        message = f"it also has {plural(len(others), 'file')} from elsewhere, such as {min(others)}"
        remedy = "fix: harness pack reads the whole folder, so move any images and annotations away"
        result.say("warning", "output-mixed", message, remedy)


def require_room(out: Path, inputs: Iterable[str | Path], *, overwrite: bool) -> None:
    """Stops unless a set can be written to `out`. Two sets in one folder would be read as one."""
    if os.path.lexists(out) and not out.is_dir():
        message = "this is a file, and a folder's name is needed"
        raise stop("output-exists", message, "fix: write somewhere else", file=str(out))
    if not overwrite and _files_in(out):
        remedy = "fix: write somewhere else, or pass --overwrite"
        raise stop("output-exists", "this folder is not empty", remedy, file=str(out))
    require_free([out / name for name in _earlier_files(out)], inputs, overwrite=overwrite)


def _classes(label_map: LabelMap, kind: type[Writer], out: Path) -> dict[int, WrittenClass]:
    classes, owners = {}, dict[str, int]()
    for number, name in sorted(label_map.names.items()):
        if (first := owners.setdefault(kind.spelled(name), number)) != number:
            message = f'classes {first} and {number} would both be written as "{name}"'
            remedy = "fix: give each class its own name in the label map"
            raise stop("label-map-duplicate", message, remedy, file=str(out))
        points = sorted(label_map.keypoints.get(number, []))
        columns = {column: kind.spelled(point) for column, point in points}
        classes[number] = WrittenClass(kind.spelled(name), columns)
    return classes


def _files_in(folder: Path) -> set[str]:
    """Lists what is not hidden, by its path from the folder. A link is not followed."""
    found = set()
    for parent, folders, files in os.walk(folder):
        folders[:] = [name for name in folders if not name.startswith(".")]
        links = [name for name in folders if os.path.islink(os.path.join(parent, name))]
        above = Path(parent).relative_to(folder)
        found |= {(above / name).as_posix() for name in files + links if not name.startswith(".")}
    return found


def _earlier_files(out: Path) -> set[str]:
    if not (out / _LISTING).is_file():
        return set()
    return _files_in(out) & set((out / _LISTING).read_text("utf-8", "replace").split("\n"))


def _put_in_place(
    hidden: Path, out: Path, inputs: list[str | Path], *, overwrite: bool
) -> set[str]:
    """Moves the files in, removes the rest of an earlier set, and returns any other files."""
    require_room(out, inputs, overwrite=overwrite)  # Time has passed.
    new, earlier, present = _files_in(hidden), _earlier_files(out), _files_in(out)
    require_free((out / name for name in new), inputs, overwrite=overwrite)
    out.mkdir(parents=True, exist_ok=True)
    # If this is cut short, the listing still has every file of both sets.
    (out / _LISTING).write_text("\n".join(sorted(new | earlier)), "utf-8")
    for name in earlier - new:
        (out / name).unlink()
        with contextlib.suppress(OSError):  # Only the folders that are now empty go.
            for folder in Path(name).parents[:-1]:
                (out / folder).rmdir()
    for name in new:
        (out / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.move(hidden / name, out / name)
    (out / _LISTING).write_text("\n".join(sorted(new)), "utf-8")
    return present - new - earlier
