"""Pretrained weights from the OD API's model zoo (zoo://) and the Hugging Face hub (hf://)."""

import difflib
import os
import re
from pathlib import Path

from harness.findings.finding import HarnessError, stop
from harness.findings.reporter import Reporter
from harness.findings.system import NO_ROOM
from harness.storage.cache import cache_folder

HUB_PATH = re.compile(r"hf://(?P<repository>[\w.-]+/[\w.-]+)(?:@(?P<revision>[\w./-]+))?")
ZOO_PATH = re.compile(r"zoo://(?P<name>\w[\w.-]{0,150})(?<!\.tar\.gz)", re.ASCII)
WEIGHTS_FILE = "model.safetensors"
ZOO_URL = "https://storage.googleapis.com/download.tensorflow.org/models/object_detection"

# The best known, for listing and for "did you mean". Any other archive's name works too.
ZOO_NAMES = (
    "ssd_mobilenet_v2_320x320_coco17_tpu-8",
    "ssd_mobilenet_v2_fpnlite_320x320_coco17_tpu-8",
    "ssd_mobilenet_v2_fpnlite_640x640_coco17_tpu-8",
    "ssd_mobilenet_v1_fpn_640x640_coco17_tpu-8",
    "ssd_resnet50_v1_fpn_640x640_coco17_tpu-8",
    "efficientdet_d0_coco17_tpu-32",
    "efficientdet_d1_coco17_tpu-32",
    "faster_rcnn_resnet50_v1_640x640_coco17_tpu-8",
    "ssd_mobilenet_v1_coco_2018_01_28",
    "ssd_mobilenet_v2_coco_2018_03_29",
    "ssdlite_mobilenet_v2_coco_2018_05_09",
    "ssd_inception_v2_coco_2018_01_28",
    "faster_rcnn_inception_v2_coco_2018_01_28",
)

# The zoo's folders, each with the names that are expected in it. TensorFlow 1's are at the top.
_ZOO_FOLDERS = {
    "tf2/20210210/": r"centernet_mobilenetv2.*",
    "tf2/20200713/": r"centernet_hg104_\d+x\d+_coco17.*",
    "tf2/20200711/": r".*_coco17_.*",
    "": r".*",
}
_ABSENT = (403, 404)  # A bucket that cannot be listed says 403 for a missing file.
_TIMEOUT_SECONDS = 60
_CHUNK_BYTES = 2**18


def is_download(source: str) -> bool:
    return bool(HUB_PATH.fullmatch(source) or ZOO_PATH.fullmatch(source))


def from_hub(source: str) -> str:
    """Downloads a safetensors file into the cache of the hub's client, and returns its path."""
    return str(_hub_file(source, WEIGHTS_FILE, is_needed=True))


def optional_from_hub(source: str, file: str) -> str | None:
    """Downloads another of a model's files. Returns None if the hub says that it has none."""
    return _hub_file(source, file, is_needed=False)


def _hub_file(source: str, file: str, *, is_needed: bool) -> str | None:
    from huggingface_hub import hf_hub_download
    from huggingface_hub.errors import EntryNotFoundError, LocalEntryNotFoundError

    match = HUB_PATH.fullmatch(source)
    assert match
    repository, revision = match["repository"], match["revision"]
    try:
        return str(hf_hub_download(repository, file, revision=revision))
    except Exception as error:  # The hub's client raises its own, its HTTP library's, and OSError.
        is_unreachable = isinstance(error, LocalEntryNotFoundError)
        if isinstance(error, EntryNotFoundError) and not (is_unreachable or is_needed):
            return None
        address = f"https://huggingface.co/{repository}/resolve/{revision or 'main'}/{file}"
        reason = re.split(r"\n|(?<=\.) Please", str(error).strip())[0]
        raise _unavailable(source, reason, "check the name and the network", address) from None


def from_zoo(source: str, reporter: Reporter) -> str:
    """Downloads and unpacks a checkpoint into the cache, once, and returns its prefix."""
    from harness.storage import archives  # Lint should start quickly.

    name = source.removeprefix("zoo://")
    folder = cache_folder() / "zoo" / name
    if not archives.prefix_in(folder):
        with archives.filling(folder) as partial:
            archive = partial.with_name("download.tar.gz")
            address = _download(name, archive, reporter)
            archives.unpack(archive, partial, shown_as=address)
    return str(archives.prefix_in(folder))


def zoo_addresses(name: str) -> list[str]:
    """Lists the addresses to try, the expected one first. A mirror may use only one folder."""
    root = (os.environ.get("HARNESS_ZOO_URL") or ZOO_URL).strip().rstrip("/")
    folders = sorted(_ZOO_FOLDERS, key=lambda folder: not re.fullmatch(_ZOO_FOLDERS[folder], name))
    return [f"{root}/{folder}{name}.tar.gz" for folder in folders]


def _download(name: str, target: Path, reporter: Reporter) -> str:
    """Saves the archive as `target`, and returns the address that had it."""
    import http.client
    import urllib.error

    source, addresses = f"zoo://{name}", zoo_addresses(name)
    if not re.match(r"https?://", addresses[0]):
        reason = "HARNESS_ZOO_URL does not start with http:// or https://"
        raise stop("path-not-found", f"cannot download {source}: {reason}", "fix: correct it")
    for address in addresses:
        try:
            _save(address, target, reporter)
            return address
        except (OSError, ValueError, http.client.HTTPException) as error:
            if isinstance(error, urllib.error.HTTPError) and error.code in _ABSENT:
                continue
            if getattr(error, "errno", None) in NO_ROOM:
                raise
            reason = str(getattr(error, "reason", error))
            remedy = "check the network, and run this again"
            raise _unavailable(source, reason, remedy, address) from None
    near = [] if name in ZOO_NAMES else difflib.get_close_matches(name, ZOO_NAMES, 1)
    remedy = f"did you mean zoo://{near[0]}?" if near else "check the name, and any HARNESS_ZOO_URL"
    raise _unavailable(source, "the server has no such archive", remedy, addresses[0])


def _save(address: str, target: Path, reporter: Reporter) -> None:
    import urllib.request

    with urllib.request.urlopen(address, timeout=_TIMEOUT_SECONDS) as response:
        size = response.length or 0
        reporter.info(f"Downloading {address}{f' ({size / 1e6:,.1f} MB)' if size else ''}")
        with open(target, "wb") as file, reporter.progress("Downloading", size) as advance:
            while chunk := response.read(_CHUNK_BYTES):
                advance(file.write(chunk))
            if file.tell() < size:
                raise ConnectionError(f"it broke off after {file.tell():,} of {size:,} bytes")


def _unavailable(source: str, reason: str, remedy: str, address: str) -> HarnessError:
    file = address.rpartition("/")[2]
    file = WEIGHTS_FILE if file.endswith(".json") else file  # which it must lie beside
    return stop(
        "path-not-found",
        f"cannot download {source}: {reason}",
        f"fix: {remedy}",
        f"or: download {address} elsewhere, and give the local file: "
        f'--pretrained {file} to init, or fine_tune_checkpoint: "{file}" in a config',
    )
