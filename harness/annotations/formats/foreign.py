"""Formats that are not read, but are known well enough to be named, with the way out."""

import re
from pathlib import Path
from typing import NamedTuple

from harness.findings.finding import HarnessError, stop

SUFFIXES = (".ndjson", ".jsonl", ".manifest", ".vott")  # besides those of the formats that are read

_ADD_HEADER = "add a first line that names the columns"
_CONVERT = "convert it to COCO JSON, or to CSV as filename,class,xmin,ymin,xmax,ymax"
_N = r"-?\d+(?:\.\d*)?"
_IMAGE = r"[^,\n]*\.(?:jpe?g|png|bmp|webp|tiff?|gif)"


class Foreign(NamedTuple):
    title: str
    pattern: str  # matches the start of a file
    remedy: str

    def refusal(self, path: Path) -> HarnessError:
        message = f"this format is not read: it is {self.title}"
        return stop("source-not-recognized", message, f"fix: {self.remedy}", file=str(path))


def _json(*keys: str) -> str:
    return r"[\[{]" + "".join(rf'(?=[\s\S]*"{key}"\s*:)' for key in keys)


_KNOWN = [
    Foreign(
        "CreateML JSON",
        r"(?=\[)" + _json("annotations?", "coordinates", "label"),
        "export the set as COCO JSON or Pascal VOC",
    ),
    Foreign(
        "Supervisely JSON",
        r'(?![\s\S]*"images"\s*:\s*\[)' + _json("classTitle"),
        "in Supervisely, use Export to COCO",
    ),
    Foreign(
        "VoTT JSON",
        _json("(?:asset|sourceConnection)", "(?:regions|securityToken)"),
        "in VoTT's export settings, choose Pascal VOC or CSV",
    ),
    Foreign(
        "VGG Image Annotator (VIA) JSON",
        _json("(?:shape_attributes|_via_settings|_via_img_metadata)"),
        "in VIA, choose Annotation, Export Annotations (COCO format)",
    ),
    Foreign(
        "VGG Image Annotator (VIA) CSV",
        r".*(?:region_shape_attributes|Exported using VGG Image Annotator)",
        "in VIA, choose Annotation, Export Annotations (COCO format)",
    ),
    Foreign(
        "Label Studio's JSON-MIN",
        r'(?![\s\S]*"result"\s*:)' + _json("original_width", "annotation_id"),
        "in Label Studio, export as JSON",
    ),
    Foreign(
        "Label Studio's CSV",
        r"(?=.*annotation_id)(?=.*lead_time)(?![\[{])",
        "in Label Studio, export as JSON",
    ),
    Foreign(
        "Datumaro JSON", _json("label_id", "items"), "export as COCO 1.0 or CVAT for images 1.1"
    ),
    Foreign("Labelbox JSON", _json("(?:data_row|DataRow ID)"), _CONVERT),
    Foreign("a SageMaker Ground Truth manifest", _json("source-ref"), _CONVERT),
    Foreign(
        "a list of detections in COCO's results format",
        r'(?=\[)(?![\s\S]*"(?:result|data)"\s*:)' + _json("image_id", "category_id"),
        'give the annotation file, which has "images", "annotations" and "categories"',
    ),
    Foreign("dlib's imglab XML", r"<(?=[\s\S]*dataset>)[\s\S]*<image file=", _CONVERT),
    Foreign("the LabelMe web tool's XML", r"<(?![\s\S]*<bndbox)[\s\S]*<pt>\s*<x>", _CONVERT),
    Foreign(
        "AutoML CSV (Vertex AI) with no header",
        rf"(?:[a-z]*,)?{_IMAGE},[^,\n]*,{_N},{_N},(?:{_N})?,(?:{_N})?,{_N},{_N},(?:{_N})?,",
        f'{_ADD_HEADER}: "split,filename,class,xmin,ymin,,,xmax,ymax,,", less any that it lacks',
    ),
    Foreign(
        "makesense.ai's CSV with no header",
        rf"[^,\n]+(?:,{_N}){{4}},{_IMAGE},\d+,\d+\s",
        f"{_ADD_HEADER}: class,bbox_x,bbox_y,bbox_width,bbox_height,filename,width,height",
    ),
    Foreign(
        "keras-retinanet's CSV with no header",
        rf"{_IMAGE}(?:,{_N}){{4}},[^,\n]+\n",
        f"{_ADD_HEADER}: filename,xmin,ymin,xmax,ymax,class",
    ),
    Foreign(
        "keras-yolo3's text, with a line for each image",
        rf"{_IMAGE} (?:{_N},){{4}}\d",
        "export the set as YOLO text with a file for each image, or as COCO JSON",
    ),
    Foreign(
        "DOTA / YOLOv5 OBB text, with four corners and then a class",
        rf"(?:(?:imagesource|gsd):.*\s+)*(?:{_N}[ \t]+){{8}}[^\W\d]\S*(?:[ \t]+\d)?\s",
        "export the set as YOLOv8 OBB or COCO JSON",
    ),
    Foreign(
        "the OIDv4 ToolKit's text, with a class name and four corners on each line",
        rf"[^\W\d][^\d\n,;:]*(?:[ \t]+{_N}){{4}}[ \t]*\n",
        "give Open Images' own *-annotations-bbox.csv, with --images and --on_bad_record skip",
    ),
    Foreign(
        "KITTI's tracking text, with a file for each video",
        rf"\d+ -?\d+ [^\W\d]\w*(?: {_N}){{14}}",
        "give KITTI's object labels, which have a file for each image",
    ),
    Foreign(
        "VisDrone or MOT text, in pixels",
        rf"(?=.*,\d\d)\d+(?:,{_N}){{7,9}},?\n",
        "convert it to YOLO text or COCO JSON",
    ),
]


def recognize(start: str) -> Foreign | None:
    start = f"{start.lstrip()}\n"
    return next((kind for kind in _KNOWN if re.match(kind.pattern, start, re.IGNORECASE)), None)
