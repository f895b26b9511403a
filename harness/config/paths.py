"""Finding the files that a config names."""

import glob
import os
import posixpath
import re
import time
from collections.abc import Iterator
from dataclasses import dataclass

from harness.config import messages
from harness.config.document import Document, Field
from harness.config.source import Source
from harness.config.syntax import quote
from harness.findings.finding import Edit, Finding, HarnessError
from harness.findings.reporter import SILENT, Reporter
from harness.storage.cache import per_call
from harness.storage.checkpoint_table import is_single_file, single_files_in
from harness.storage.downloads import (
    HUB_PATH,
    WEIGHTS_FILE,
    ZOO_PATH,
    from_hub,
    from_zoo,
    is_download,
)
from harness.storage.files import is_archive, is_remote

KEYPOINT_MAP = "keypoint_label_map_path"  # a field of the model
_REMEMBERED_SECONDS = 60  # Many rules ask for the same path, and each answer is a request.


@dataclass(frozen=True)
class Resolved:
    absolute: str  # the path or pattern, in a form that works from any directory
    files: tuple[str, ...]  # empty if nothing is there
    tried: tuple[str, ...]
    obstacle: Finding | None = None  # why a bucket could not be looked in


def resolve(field: Field) -> Resolved:
    """Tries a path from the working directory, as the OD API does, then the config's folder."""
    written = os.path.expanduser(field.value)
    if not written or "\0" in written:
        return Resolved(written, (), ())
    is_weights = field.name == "fine_tune_checkpoint"
    if is_weights and is_download(written):
        return Resolved(written, (written,), ())
    if is_remote(written):
        return _remote(written, field.name)
    suffix = ".index" if is_weights and not (is_safetensors(written) or is_archive(written)) else ""
    tried = []
    for base in _bases(field):
        path = _join(base, written)
        if os.path.isfile(path + suffix) or (is_weights and is_single_file(path)):
            return Resolved(path, (path,), ())
        if field.name == "input_path":
            pattern = _join(glob.escape(base), written)
            if matches := sorted(filter(os.path.isfile, glob.glob(pattern))):
                return Resolved(pattern, tuple(matches), ())
        tried.append(path)
    return Resolved(written, (), tuple(dict.fromkeys(tried)))


def local_weights(source: str, reporter: Reporter = SILENT) -> str:
    """Returns a `fine_tune_checkpoint`'s local path, after any download, copy or unpacking."""
    if HUB_PATH.fullmatch(source):
        return from_hub(source)
    if ZOO_PATH.fullmatch(source):
        return from_zoo(source, reporter)
    if is_remote(source):
        resolved = _remote(source, "fine_tune_checkpoint")
        if resolved.obstacle:
            raise HarnessError(resolved.obstacle)
        source = resolved.files[0] if resolved.files else source
    if is_archive(source) and os.path.isfile(source):
        from harness.storage import archives  # Lint should start quickly.

        return archives.unpacked(source)
    return source


def local_file(path: str) -> str:
    """Returns a label map's local path, which for a remote one is that of a copy."""
    return next(iter(_remote(path, "label_map_path").files), path) if is_remote(path) else path


def _remote(url: str, field_name: str) -> Resolved:
    return _look_up(url, field_name, time.monotonic() // _REMEMBERED_SECONDS)


@per_call
def _look_up(url: str, field_name: str, _period: float) -> Resolved:
    """Resolves a URL. Records keep their addresses for findings to name; the rest are copied."""
    from harness.storage import remote  # fsspec is slow to import.

    try:
        if field_name == "fine_tune_checkpoint":
            files = tuple(filter(None, [remote.local_checkpoint(url)]))
        else:
            files = remote.matching(url)
            files = files if field_name == "input_path" else tuple(map(remote.local_copy, files))
    except HarnessError as error:
        return Resolved(url, (), (), error.findings[0])
    return Resolved(url, files, (url,))


def meant_checkpoint(field: Field) -> str | None:
    """Returns the prefix to write, if the field names a checkpoint's folder or one of its files."""
    if not field.value or "\0" in field.value or resolve(field).files:
        return None
    stem = re.sub(r"\.(index|meta|data-\d+-of-\d+)$", "", field.value)
    for base in _bases(field):
        path = _join(base, os.path.expanduser(stem))
        if os.path.isfile(f"{path}.index"):
            return stem
        if os.path.isfile(os.path.join(path, WEIGHTS_FILE)):
            return posixpath.join(stem, WEIGHTS_FILE)
        for inner in ("", "checkpoint"):
            folder = os.path.join(path, inner)
            if names := glob.glob("*.index", root_dir=folder) or single_files_in(folder):
                newest = max(names, key=lambda name: list(map(int, re.findall(r"\d+", name))))
                return posixpath.join(stem, inner, newest.removesuffix(".index"))
    return None


def spellings(field: Field) -> list[str]:
    """Returns a path's standard form from each folder that it is tried from. It need not exist."""
    written = field.value.replace("\\", "/")
    if is_remote(written) or "\0" in written:
        return [written]
    if re.match(r"[A-Za-z]:/", written):  # Windows takes no notice of case.
        return [posixpath.normpath(written).casefold()]
    paths = (os.path.join(base, os.path.expanduser(written)) for base in _bases(field))
    return [os.path.realpath(path).replace(os.sep, "/") for path in paths]


def _bases(field: Field) -> list[str]:
    return list(dict.fromkeys([os.getcwd(), os.path.dirname(os.path.abspath(field.source.path))]))


def _join(base: str, path: str) -> str:
    joined = os.path.join(base, path)
    tidy = os.path.normpath(joined)
    # Tidying "link/.." would lead somewhere else than the system goes.
    return tidy if os.path.realpath(tidy) == os.path.realpath(joined) else joined


def reader_paths(reader: Field) -> list[Field]:
    return (reader / "tf_record_input_reader" / "input_path").items()


def record_files(reader: Field) -> list[str]:
    return [file for path in reader_paths(reader) for file in resolve(path).files]


def path_fields(root: Field) -> Iterator[Field]:
    checkpoint = root / "train_config" / "fine_tune_checkpoint"
    if checkpoint.value:
        yield checkpoint
    for reader in [root / "train_input_reader", *(root / "eval_input_reader").items()]:
        if (label_map := reader / "label_map_path").value:
            yield label_map
        yield from reader_paths(reader)
    model = (root / "model").choice()
    if model and hasattr(model.value, KEYPOINT_MAP) and (model / KEYPOINT_MAP).value:
        yield model / KEYPOINT_MAP


def with_absolute_paths(document: Document) -> Source:
    edits = [
        Edit(*field.nodes[-1].value_span, quote(absolute))
        for field in path_fields(document.root)
        if (absolute := resolve(field).absolute) != field.value
    ]
    return document.source.edited(edits)


def is_safetensors(path: str) -> bool:
    return bool(HUB_PATH.fullmatch(path)) or path.endswith(".safetensors")


def loads_predictor(train_config: messages.TrainConfig) -> bool:
    """Returns whether fine-tuning takes the checkpoint's predictor too."""
    kind = checkpoint_type(train_config) if train_config.fine_tune_checkpoint else None
    return kind == "full" or (
        kind == "detection" and train_config.load_all_detection_checkpoint_vars
    )


def checkpoint_type(train_config: messages.TrainConfig) -> str:
    fallback = "detection" if train_config.from_detection_checkpoint else "classification"
    stated = train_config.fine_tune_checkpoint_type or fallback
    return "detection" if stated == "fine_tune" else stated  # its older name, for CenterNet
