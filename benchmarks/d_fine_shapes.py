"""Trains a tiny D-FINE on drawn shapes, from random weights, here and in transformers.

    python -m benchmarks.d_fine_shapes OUT [PYTHON_WITH_TRANSFORMERS]

Each takes a few CPU minutes. The tests keep a copy of OUT/transformers.
"""

import json
import subprocess
import sys
from pathlib import Path

import harness
from benchmarks.measuring import ROOT
from tests.reference.d_fine import shapes

_CONFIG = """
model { d_fine {
  num_classes: 3
  image_resizer { fixed_shape_resizer { height: 128 width: 128 } }
  feature_extractor {
    type: "d_fine_hgnet_v2_b0"
    stem_widths: [8, 8]
    stage { inner_width: 8 width: 16 num_layers: 1 }
    stage { inner_width: 16 width: 32 num_layers: 1 }
    stage { inner_width: 16 width: 48 num_layers: 1 kernel_size: 5 light: true }
    stage { inner_width: 16 width: 48 num_layers: 1 kernel_size: 5 light: true }
  }
  encoder { hidden_size: 24 num_heads: 2 feed_forward_size: 48 fusion_size: 8 fusion_blocks: 1 }
  decoder {
    hidden_size: 32 num_layers: 2 num_heads: 2 feed_forward_size: 64 num_points: [2, 2, 2]
    num_bins: 16 quality_size: 16
  }
  num_queries: 20
  denoising { num_queries: 8 }
} }
train_config {
  batch_size: 8
  num_steps: 1500
  gradient_clipping_by_norm: 0.1
  optimizer {
    use_moving_average: false
    adam_optimizer { learning_rate { cosine_decay_learning_rate {
      learning_rate_base: 0.003 warmup_learning_rate: 0.0001 warmup_steps: 75 total_steps: 1500
    } } }
  }
}
train_input_reader {
  label_map_path: "label_map.pbtxt" tf_record_input_reader { input_path: "train.record" }
}
eval_input_reader {
  label_map_path: "label_map.pbtxt" tf_record_input_reader { input_path: "test.record" }
}
harness { weight_decay: 0.0001 }
"""


def main(out: Path, peer_python: str = "") -> None:
    for name, count in (("train", 1000), ("test", 60)):
        harness.pack(shapes.write_shapes(out / name, count), out=out / f"{name}.record")
    test, saved, found = out / "test", out / "transformers", {}
    if peer_python:
        command = [peer_python, "-m", "benchmarks.d_fine_peer", "learn", out, saved]
        subprocess.run(command, cwd=ROOT, check=True)
        found["trained and run by transformers"] = json.loads((out / "found.json").read_text())
        found["the same, run here"] = shapes.detections_of(saved, test)
    (out / "shapes.config").write_text(_CONFIG)
    harness.train(out / "shapes.config", model_dir=out / "run")
    found["trained and run here"] = shapes.detections_of(out / "run", test)
    for name, detections in found.items():
        print("{}: mAP {:.4f}, mAP@.50 {:.4f}".format(name, *shapes.score(detections, test)))


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve(), *sys.argv[2:])
