"""Any set of polygons, as each tool exports it: as their boxes, or with `outlines`."""

import csv
import json
from typing import NamedTuple
from xml.sax.saxutils import escape, quoteattr


class Picture(NamedTuple):
    stem: str  # with its folders
    width: int
    height: int
    objects: list  # each a class, and a list of (x, y)

    def boxes(self):
        for name, points in self.objects:
            xs, ys = zip(*points, strict=True)
            yield name, points, (min(xs), min(ys), max(xs), max(ys))


def put(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


def classes_of(pictures):
    names = sorted({name for picture in pictures for name, _ in picture.objects})
    return {name: number for number, name in enumerate(names)}


def voc(root, pictures, outlines=False):
    for p in pictures:
        text = f"<annotation><filename>{p.stem.rpartition('/')[2]}.jpg</filename>\n"
        text += "<source><annotation>PASCAL VOC2007</annotation></source>\n"
        text += f"<size><width>{p.width}</width><height>{p.height}</height></size>\n"
        for name, points, box in p.boxes():
            text += f"<object><name>{escape(name)}</name><pose>Unspecified</pose><bndbox>"
            text += "<xmin>{}</xmin><ymin>{}</ymin><xmax>{}</xmax><ymax>{}</ymax>".format(*box)
            tags = (f"<x{n}>{x}</x{n}><y{n}>{y}</y{n}>" for n, (x, y) in enumerate(points, 1))
            text += f"</bndbox>{f'<polygon>{chr(10).join(tags)}</polygon>' * outlines}</object>\n"
        put(root / f"annotations/{p.stem}.xml", text + "</annotation>\n")


def coco(root, pictures, outlines=False):
    ids, annotations = classes_of(pictures), []
    for n, p in enumerate(pictures):
        for name, points, (x0, y0, x1, y1) in p.boxes():
            fields = {
                "image_id": n,
                "category_id": ids[name] + 1,
                "bbox": [x0, y0, x1 - x0, y1 - y0],
            }
            annotations.append(
                fields | {"segmentation": [[v for point in points for v in point]] * outlines}
            )
    images = [
        {"id": n, "file_name": f"D:\\set\\{p.stem}.jpg", "width": p.width, "height": p.height}
        for n, p in enumerate(pictures)
    ]
    categories = [{"id": n + 1, "name": name} for name, n in ids.items()]
    data = {"images": images, "annotations": annotations, "categories": categories}
    put(root / "coco.json", json.dumps(data, ensure_ascii=False))


def yolo(root, pictures, outlines=False):
    ids = classes_of(pictures)
    put(root / "data.yaml", f"names: {json.dumps(list(ids), ensure_ascii=False)}")
    for p in pictures:
        lines = []
        for name, points, (x0, y0, x1, y1) in p.boxes():
            pairs = points if outlines else [((x0 + x1) / 2, (y0 + y1) / 2), (x1 - x0, y1 - y0)]
            lines.append(
                f"{ids[name]}" + "".join(f" {x / p.width} {y / p.height}" for x, y in pairs)
            )
        put(root / f"labels/{p.stem}.txt", "\n".join(lines))


def table(root, pictures, outlines=False):
    root.mkdir(parents=True, exist_ok=True)
    with open(root / "boxes.csv", "w", newline="", encoding="utf-8") as file:
        rows = csv.writer(file)
        rows.writerow(["filename", "class", "xmin", "ymin", "xmax", "ymax"])
        for p in pictures:
            boxes = [[name, *box] for name, _, box in p.boxes()]
            rows.writerows([f"{p.stem}.jpg", *row] for row in boxes or [[]])


def cvat(root, pictures, outlines=False):
    labels = "".join(f"<label><name>{escape(n)}</name></label>" for n in classes_of(pictures))
    lines = [
        f"<annotations><version>1.1</version><meta><job><labels>{labels}</labels></job></meta>"
    ]
    for n, p in enumerate(pictures):
        lines.append(f'<image id="{n}" name="{p.stem}.jpg" width="{p.width}" height="{p.height}">')
        for name, points, box in p.boxes():
            shape = 'box xtl="{}" ytl="{}" xbr="{}" ybr="{}"'.format(*box)
            if outlines:
                shape = 'polygon points="{}"'.format(";".join(f"{x},{y}" for x, y in points))
            lines.append(f'<{shape} label={quoteattr(name)} occluded="0" source="manual"/>')
        lines.append("</image>")
    put(root / "annotations.xml", "\n".join([*lines, "</annotations>"]))


def labelme(root, pictures, outlines=False):
    for p in pictures:
        shapes = [
            {"label": name, "points": points if outlines else [box[2:], box[:2]], "group_id": None}
            | {"shape_type": "polygon" if outlines else "rectangle", "flags": {}}
            for name, points, box in p.boxes()
        ]
        data = {"version": "5.5.0", "shapes": shapes, "imagePath": f"{p.stem.split('/')[-1]}.jpg"}
        data |= {"imageData": None, "imageHeight": p.height, "imageWidth": p.width}
        put(root / f"annotations/{p.stem}.json", json.dumps(data, indent=2, ensure_ascii=False))


def label_studio(root, pictures, outlines=False):
    tasks = []
    for p in pictures:
        across, down, results = 100 / p.width, 100 / p.height, []
        kind = "polygonlabels" if outlines else "rectanglelabels"
        for n, (name, points, (x0, y0, x1, y1)) in enumerate(p.boxes()):
            value = {"x": x0 * across, "y": y0 * down, "rotation": 0}
            value |= {"width": (x1 - x0) * across, "height": (y1 - y0) * down}
            value = {"points": [[x * across, y * down] for x, y in points]} if outlines else value
            size = {"original_width": p.width, "original_height": p.height}
            results.append({"id": f"r{n}", "type": kind, "value": value | {kind: [name]}} | size)
        image = f"/data/local-files/?d=set/{p.stem}.jpg"
        tasks.append({"annotations": [{"result": results}], "data": {"image": image}})
    put(root / "project-1.json", json.dumps(tasks, ensure_ascii=False))


def kitti(root, pictures, outlines=False):
    for p in pictures:
        line = "{} 0.00 0 0.00 {:.2f} {:.2f} {:.2f} {:.2f} 0 0 0 0 0 0 0\n"
        text = "".join(line.format(name, *box) for name, _, box in p.boxes())
        put(root / f"label_2/{p.stem}.txt", text)


WRITERS = {
    "voc": voc,
    "coco": coco,
    "yolo": yolo,
    "csv": table,
    "cvat": cvat,
    "labelme": labelme,
    "label_studio": label_studio,
    "kitti": kitti,
}
WITH_OUTLINES = [name for name in WRITERS if name not in ("csv", "kitti")]
