"""SAHI around one of our ONNX files. It runs in an interpreter that has SAHI and ONNX Runtime.

It reads a request in JSON from each line, and answers with the detections and the time taken.
"""

import json
import sys
import time
from typing import Any

import onnxruntime
from sahi.models.base import DetectionModel
from sahi.predict import get_sliced_prediction
from sahi.prediction import ObjectPrediction


class OnnxDetector(DetectionModel):
    def load_model(self) -> None:
        self.model = onnxruntime.InferenceSession(self.model_path)

    def perform_inference(self, image: Any) -> None:
        names = ["detection_boxes", "detection_scores", "detection_classes"]
        boxes, scores, classes = self.model.run(names, {"input_tensor": image[None]})
        height, width = image.shape[:2]
        boxes = boxes[0][:, [1, 0, 3, 2]] * [width, height, width, height]
        is_kept = scores[0] >= self.confidence_threshold
        self._original_predictions = boxes[is_kept], scores[0][is_kept], classes[0][is_kept]

    def _create_object_prediction_list_from_original_predictions(
        self, shift_amount_list: Any = None, full_shape_list: Any = None
    ) -> None:
        shift, shape = (
            each[0] if isinstance(each[0], list) else each
            for each in (shift_amount_list, full_shape_list)
        )
        rows = zip(*(column.tolist() for column in self._original_predictions), strict=True)
        self._object_prediction_list_per_image = [
            [
                ObjectPrediction(
                    box, int(n), str(n), score=score, shift_amount=shift, full_shape=shape
                )
                for box, score, n in rows
            ]
        ]


def main() -> None:
    model = OnnxDetector(sys.argv[1], device="cpu")
    for request in map(json.loads, sys.stdin):
        model.confidence_threshold = request["min_score"]
        height, width, overlap = request["tiles"]
        started = time.perf_counter(), time.process_time()
        result = get_sliced_prediction(
            request["image"], model, height, width, overlap, overlap, verbose=0
        )
        times = time.perf_counter() - started[0], time.process_time() - started[1]
        rows = [
            [*map(float, each.bbox.to_xyxy()), float(each.score.value), each.category.id]
            for each in result.object_prediction_list
        ]
        print(json.dumps({"times": times, "rows": rows}), flush=True)


if __name__ == "__main__":
    main()
