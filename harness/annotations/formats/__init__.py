"""The formats that can be read, and those that can be written. Each is a module, and a row."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Literal, NamedTuple

from harness.annotations.formats import (
    coco,
    cvat,
    kitti,
    label_studio,
    labelme,
    png_masks,
    table,
    voc,
    yolo,
)
from harness.annotations.formats.coco_writer import CocoWriter
from harness.annotations.formats.cvat_writer import CvatWriter
from harness.annotations.formats.label_studio_writer import LabelStudioWriter
from harness.annotations.formats.labelme_writer import LabelMeWriter
from harness.annotations.formats.table_writer import TableWriter
from harness.annotations.formats.voc_writer import VocWriter
from harness.annotations.formats.yolo_writer import YoloWriter
from harness.annotations.request import Request
from harness.annotations.samples import AnnotationSet
from harness.annotations.writing.items import Writer
from harness.annotations.writing.own_ids import restore_names

FormatName = Literal[
    "voc", "coco", "yolo", "csv", "cvat", "labelme", "label_studio", "kitti", "png_masks"
]


class AnnotationFormat(NamedTuple):
    """A format's row. Callers read it by name, so an optional field can be added at its end."""

    title: str
    suffixes: tuple[str, ...]
    looks_like: Callable[[str], bool]  # given the start of a file
    read_as_written: Callable[[Sequence[Path], Request], AnnotationSet]
    is_one_file: bool = False  # A file is a whole data set, so its reader is given only one.
    folders_first: bool = False  # A folder defines a split before a list of its name does.

    def read(self, files: Sequence[Path], request: Request) -> AnnotationSet:
        annotations = self.read_as_written(files, request)
        for writer in WRITERS.values():
            if writer.title == self.title:
                restore_names(annotations, request, writer.spelled)
        return annotations


WRITERS: dict[str, type[Writer]] = {
    "coco": CocoWriter,
    "voc": VocWriter,
    "yolo": YoloWriter,
    "csv": TableWriter,
    "cvat": CvatWriter,
    "labelme": LabelMeWriter,
    "label_studio": LabelStudioWriter,
}


# Of several in one folder, the first is read.
FORMATS: dict[FormatName, AnnotationFormat] = {
    "voc": AnnotationFormat("Pascal VOC", (".xml",), voc.looks_like, voc.read),
    "coco": AnnotationFormat("COCO JSON", (".json",), coco.looks_like, coco.read, is_one_file=True),
    "yolo": AnnotationFormat(
        "YOLO text", (".txt", ".yaml", ".yml"), yolo.looks_like, yolo.read, folders_first=True
    ),
    "csv": AnnotationFormat(
        "CSV", (".csv", ".tsv"), table.looks_like, table.read, is_one_file=True
    ),
    "cvat": AnnotationFormat("CVAT XML", (".xml",), cvat.looks_like, cvat.read, is_one_file=True),
    "labelme": AnnotationFormat("LabelMe JSON", (".json",), labelme.looks_like, labelme.read),
    "label_studio": AnnotationFormat(
        "Label Studio JSON",
        (".json",),
        label_studio.looks_like,
        label_studio.read,
        is_one_file=True,
    ),
    "kitti": AnnotationFormat("KITTI", (".txt",), kitti.looks_like, kitti.read),
    # Masks lie beside other annotations too, so they are the source only where nothing else is.
    "png_masks": AnnotationFormat("PNG masks", png_masks.SUFFIXES, lambda _: False, png_masks.read),
}
