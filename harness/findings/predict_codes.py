"""What `harness explain` says of the findings of prediction."""

PREDICT = {
    "video-undecodable": """A video cannot be read, or breaks before its end.

The frames before the break keep their detections, and are in the drawn video. The other inputs are
still done.""",
    "predict-unfinished": """`harness predict` was stopped early, or is still running.

Its JSON is whole, and has every image and frame that was done. Give it the other inputs with
another `--out`, or all of them again with `--overwrite`.""",
    "videos-passed-over": """A folder holds videos, and only its images are read.

One video can take longer than all of the images, so `harness predict` runs only those named.""",
    "threshold-unknown": """`--min_score best` was given, and the model has no threshold recorded.

Export records the score with the highest F1 on the evaluation records. An export made without them,
by an earlier release or by the OD API has none, and nor has a file taken out of its folder.""",
    "prediction-failed": """The model raised an error on one image.

The other images are still done. A model whose resizer leaves sizes free can run out of memory on a
large image; scale that image down.""",
}
