"""What `harness explain` says of the findings of exports."""

EXPORT = {
    "tflite-not-supported": """This model cannot be written as TFLite.

`--tflite` takes an SSD whose resizer gives every image one size, and needs the `ai-edge-litert`
package to check the result. `--tflite_layout` takes what the OD API's exporter of that generation
took, with `fixed_shape_resizer`. The SavedModel and `--onnx` have no such limits.""",
    "tflite-input-unusual": """`detect.tflite` takes other values than most apps feed a float model.

Its input is that of the OD API's file, which depends on the backbone. Most apps were written for a
MobileNet, and feed (pixel - 127.5) / 127.5. `detect_quant.tflite` always takes plain pixels.""",
    "onnx-not-supported": """This model cannot be written in ONNX's standard ops.

The finding names the op, or gives the converter's reason. Nothing was written.""",
    "onnx-resize-differs": """The ONNX model resizes in another way than the config says.

It resizes bilinearly for `BICUBIC` and `AREA`. To keep the config's method, resize each image to
the network's size before passing it.""",
    "extra-missing": """This needs packages that a plain install leaves out.

ONNX needs the `onnx` extra, and a video the `video` extra. The finding gives the command.""",
    "tflite-resize-differs": """The TFLite model resizes in another way than the config says.

TFLite has bilinear and nearest-neighbour resizing built in, so it uses the first for `BICUBIC` and
`AREA`. To keep the config's method, resize each image to the input's size before passing it.""",
    "calibration-missing": """There are no images to calibrate an int8 model on.

Its number ranges are measured on images like those that it will see: the training records, or
the files that `--calibration_images` names. No other export needs records.""",
    "export-loses-accuracy": """An exported file scores over a tenth less than its checkpoint.

Export measures the mAP of each file, and that of the checkpoint under the model block that it was
trained with, on the same evaluation images. The usual causes are another input size, int8, and too
few `--max_detections`. Nothing is written, unless `--accept_accuracy_loss` is given. A loss of 0.01
or less is taken as noise.""",
    "export-not-scored": """Export could not measure the accuracy of what it wrote.

It needs the records and the label map of `eval_input_reader`. Each file was only compared with the
checkpoint under the export's own config, which cannot show what a change to that config costs.""",
    "int8-loses-accuracy": """An int8 model that could not be scored disagrees with the checkpoint.

Without evaluation records they are compared on drawn patterns, which proves little, so it is
written all the same. With records, a loss is `export-loses-accuracy`.""",
    "label-count-differs": """A list of class names is longer or shorter than the model's classes.

A list gives names by the order of its lines, so it would mislabel every class after the line that
is missing or extra. It is not used. A list that `--label_map` names is an error. The number of
classes comes from a TFLite file's post-processing op, or else from the model's config.""",
    "export-differs": """The exported model does not give the checkpoint's detections.

Export runs what it wrote before it puts anything in `--out`, so nothing was written. This is a
fault in the conversion, and not in your files.""",
    "weights-not-finite": """A checkpoint holds NaN or infinite weights.

The run that saved it had diverged, and its export would detect nothing. Export an earlier
checkpoint with `--checkpoint`.""",
    "class-names-missing": """There is no label map, so classes go by number.

The detections are the same. `--label_map` gives export or predict the names.""",
    "export-unreadable": """`--model` is damaged, or is not a detector that can be run.

It takes a folder from `harness export` or from the OD API's exporter, the `saved_model` folder
inside one, a `.tflite` file from either, an `.onnx` file with the SavedModel's output names, or the
OD API's `frozen_inference_graph.pb`.""",
    "layout-assumed": """A TFLite file in one of the OD API's layouts does not say all of itself.

The note gives what was taken for its input and outputs. How a float input is normalised comes from
the file's metadata, else from the config, else it is taken to be a MobileNet's.""",
    "model-classes-differ": """An exported model's classes are not those of the config.

`harness eval --model` matches classes by id. Another name for an id is a warning, since it may be a
renaming. An id past `num_classes` is an error, and so is a name under another id, there or in
export's `--label_map`.""",
    "model-output-missing": """An exported model lacks the masks or keypoints that the config has.

Its boxes are scored all the same. The OD API leaves keypoints out of a TFLite file by default.""",
    "export-changed": """A model file is not the one that its export wrote.

`export.json` holds each file's SHA-256. A file with damaged weights still loads, and misdetects.
After an edit of your own, such as to its metadata, this does no harm.""",
}
