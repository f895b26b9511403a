"""D-FINE in transformers, for benchmarks/d_fine.py. It runs in a Python that has PyTorch.

learn DATA OUT     trains the tiny layout on DATA/train, and detects in DATA/test
serve LAYOUT OUT   saves random weights, and then does as each line of its input says

After each line, `serve` prints its CPU seconds.
"""

import json
import sys
import time
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from transformers import DFineConfig, DFineForObjectDetection, RTDetrImageProcessorPil

from tests.reference.d_fine import seeded

STEPS, BATCH, RATE = 1500, 8, 0.003


def built(layout, **fields):
    torch.manual_seed(0)
    config = DFineConfig(**seeded.LAYOUTS[layout] | fields, freeze_backbone_batch_norms=False)
    model = DFineForObjectDetection(config)
    return model, torch.optim.AdamW(model.parameters(), RATE, weight_decay=1e-4, fused=True)


def step(model, optimizer, pixels, labels):
    loss = model.train()(pixels, labels=labels).loss
    optimizer.zero_grad()
    loss.backward()
    torch.nn.utils.clip_grad_norm_(model.parameters(), 0.1)
    optimizer.step()
    return loss.item()


def read(folder, processor):
    """Returns a COCO folder's annotations, and its images and labels as the model takes them."""
    coco = json.loads((folder / "annotations.json").read_text())
    images = [Image.open(folder / image["file_name"]) for image in coco["images"]]
    objects = [
        {
            "image_id": image["id"],
            "annotations": [
                one | {"category_id": one["category_id"] - 1}
                for one in coco["annotations"]
                if one["image_id"] == image["id"]
            ],
        }
        for image in coco["images"]
    ]
    inputs = processor(images=images, annotations=objects, return_tensors="pt")
    return coco, inputs["pixel_values"], inputs["labels"]


def learn(data, out):
    processor = RTDetrImageProcessorPil(size={"height": 128, "width": 128})
    coco, pixels, labels = read(Path(data, "train"), processor)
    model, optimizer = built("tiny", id2label={c["id"] - 1: c["name"] for c in coco["categories"]})
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, RATE, STEPS, pct_start=0.05)
    for _ in range(STEPS):
        rows = torch.randint(len(labels), [BATCH])
        step(model, optimizer, pixels[rows], [labels[row] for row in rows])
        schedule.step()
    save_and_detect(model, processor, data, out)


def save_and_detect(model, processor, data, out):
    model.half().save_pretrained(out)  # so that it is small enough for the tests to keep
    processor.save_pretrained(out)
    coco, pixels, _ = read(Path(data, "test"), processor)
    with torch.no_grad():
        outputs = model.float().eval()(pixels)
    sizes = [(image["height"], image["width"]) for image in coco["images"]]
    found = processor.post_process_object_detection(outputs, 0.0, sizes)
    results = [
        {"image_id": image["id"], "category_id": label + 1, "score": score, "corners": box}
        for image, one in zip(coco["images"], found, strict=True)
        for label, score, box in zip(
            *(one[name].tolist() for name in ("labels", "scores", "boxes")), strict=True
        )
    ]
    Path(data, "found.json").write_text(json.dumps(results))


def serve(layout, out):
    model, optimizer = built(layout, id2label={n: f"class {n}" for n in range(80)})
    optimizer.param_groups[0]["lr"] = 1e-5
    model.save_pretrained(out)
    batch, processor = np.load(Path(out, "batch.npz")), RTDetrImageProcessorPil()
    pixels = torch.from_numpy(batch["images"]).permute(0, 3, 1, 2).contiguous()
    labels = [
        {"class_labels": torch.from_numpy(classes - 1).long(), "boxes": torch.from_numpy(boxes)}
        for classes, boxes in zip(batch["classes"], batch["centred"], strict=True)
    ]
    print(time.process_time(), flush=True)
    for line in sys.stdin:
        if line.strip() == "step":
            step(model, optimizer, pixels, labels)
        else:
            with torch.inference_mode():
                processor.post_process_object_detection(model.eval()(pixels[:1]), 0.0)
        print(time.process_time(), flush=True)


if __name__ == "__main__":
    {"learn": learn, "serve": serve}[sys.argv[1]](*sys.argv[2:])
