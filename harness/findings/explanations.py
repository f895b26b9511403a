"""What `harness explain` says of each code that is neither a rule's nor a record's.

Each text is one sentence, a blank line, and the rest, with commands and flags in backticks.
"""

CONFIG_TEXT = {
    "file-unreadable": """The file cannot be read, or is not the kind of file that is needed.

A config or label map is protobuf text, of at most 16 MB. YAML, JSON, a saved web page and binary
files are refused. Check the path and the file's permissions.""",
    "encoding-guessed": """A config or label map is not UTF-8, and does not say what it is.

It is read as Windows-1252 where its bytes allow. A wrong guess corrupts the names and paths that
are not ASCII. `--fix` keeps the file's encoding; to be sure of it, save the file as UTF-8.""",
    "syntax-error": """The text is not protobuf text format, or a value has the wrong type.

Write `name: value`, `name: "text"` or `name { ... }`, and start comments with `#`. Lint continues
wherever it can guess the meaning, and `--fix` corrects `=` in place of `:`, a missing colon and
`//` comments.""",
    "curly-quote": """Text is in curly quotes.

Web pages and word processors turn straight quotes into curly ones, which a config cannot use.
`--fix` makes them straight.""",
    "path-backslash": """A path holds backslashes that do not separate its folders.

A single backslash starts an escape: `"data\\train.record"` parses, with a tab in it. Double
backslashes, as `config_util` writes them, work only on Windows. Forward slashes work on Windows
too, and `--fix` puts them in.""",
    "unknown-field": """The block has no field of this name.

It may be misspelled, belong in another block, or come from a fork. The finding gives the nearest
name or the right block.""",
    "field-removed": """The field is from an old release of the OD API.

`--fix` writes the field that replaced it, with the same meaning.""",
    "field-set-twice": """A field is given twice, and only the last value counts.

In a config this is a warning, and `--fix` removes the earlier value. In a label map it is an error,
because several classes in one `item` leave only the last; `--fix` gives each its own item.""",
    "oneof-set-twice": """A block holds two alternatives, and can hold only one.

The OD API keeps the last with no warning. Remove the resizer or optimizer that you do not want. Two
augmentations each need their own `data_augmentation_options`, which `--fix` gives them.""",
    "label-map-invalid": """The label map has no class, or a class with an id below 1.

Id 0 is reserved for the background, so such a class could never be learned. Number the classes from
1, in the records as well unless they hold class text.""",
    "label-map-duplicate": """A name has two ids, or an id has two names.

A name with two ids always means the larger, so the smaller gets no boxes. Two names with one id
train as one class, which is only a note because it is a common way to merge classes.""",
    "label-map-gaps": """Some ids below the highest have no class.

It does no harm, and COCO's own label map has gaps. `num_classes` must still be the highest id, not
the number of classes.""",
    "ignore-unknown": """An ignore comment names no known code, so it has no effect.

Write `# harness: ignore[code]`, with commas between several codes.""",
}
ANNOTATIONS = {
    "class-names-alike": """Two class names are so alike that they may be one class or two.

Nothing is written. If they are one class, join them with `--rename`. If they are two, give a label
map that lists both. Names that can only be the same are merged, with a note.""",
    "group-not-matched": """The pattern of `--group_by` finds nothing in an image's name.

Such an image gets its side by its own name, so its neighbours may be on the other side. If no name
matches, nothing is written. A pattern with a `/` in it is tried on the whole path.""",
    "split-changed": """Images of the earlier training records are now held out for evaluation.

This happens when `--seed` or `--eval_fraction` changes, or the earlier split had copies of one
image on both sides. A model that trained on the earlier records has seen these images, so train a
new one.""",
    "source-not-recognized": """`harness pack` cannot tell which annotations to read.

Nothing is written. It reads Pascal VOC, COCO, YOLO, CSV, CVAT, LabelMe, Label Studio, KITTI and PNG
masks, and names the export to choose for many others. Where a folder holds several sets, name one
file or use `--split`.""",
    "split-not-found": """The annotations define no split of the name given to `--split`.

Nothing is written. Use one of the names listed, or let `--eval_fraction` make a split.""",
    "splits-overlap": """Two splits of the annotations have the same image file.

A model would be scored on images that it trained on, so its scores would be too high. Keep each
image in one split. `trainval` may share images with `train` and `val`.""",
    "annotation-too-large": """An annotation file is over 2,048 MB, or nested over 100 levels deep.

It is refused before it can use up the memory. For YAML the limit is 16 MB. Export a larger set in
parts, and pack each with the same label map.""",
    "annotation-unused": """The annotations hold something that does not go into the records.

It may be a column, an attribute, a shape with no box, or an image in no split. Check that you do
not need it. `--masks` packs outlines, and `--keypoints` packs keypoints.""",
    "format-lacks": """The format that is written cannot hold something that the labels have.

The finding says what is left out or changed, and how often. `--to coco` holds the most: boxes,
masks, keypoints, flags and scores.""",
    "name-changed": """An image or a class is written under another name.

A file name must be safe on every system and used once, and some formats cannot hold every character
of a class name. `harness pack` gives a class its own name again, from `class_ids.pbtxt`.""",
    "output-mixed": """The folder that was written has other files too.

`--overwrite` removes only what an earlier call wrote there. `harness pack` reads the whole folder,
so move any other images and annotations away.""",
    "annotation-inconsistent": """Two parts of the annotations disagree.

The finding says which is followed. If it is the wrong one, boxes or classes are wrong, so correct
it and pack again.""",
    "annotation-invalid": """An annotation file, or a line of it, cannot be read with certainty.

A guess could put boxes in the wrong place, so `harness pack` writes nothing. Correct the line, or
leave its image out with `--on_bad_record skip`.""",
    "annotation-assumed": """`harness pack` had to choose how to read something.

The finding says what it chose. A wrong choice would give wrong boxes or names. Check the result
with `harness show`, and correct the annotations if it is not what you meant.""",
    "image-not-annotated": """Some images have no annotations.

With YOLO text they are packed as background, as YOLO does. With other formats they are left out.
Annotate any that show objects.""",
}
RUN = {
    "wrong-call": """An argument of a Python call is wrong, or cannot be combined with another.

Keywords have the names of the command's flags, and take the same values. The command line gives the
same message, and exits with code 2.""",
    "gpus-missing": """There are fewer GPUs than the run asks for.

On a machine with none, it is a warning, and the run simulates the replicas on the CPU. If NVIDIA
hardware is there and TensorFlow does not see it, the run stops and names the likely cause.""",
    "devices-fixed": """TensorFlow has started in this process with fewer devices than a run needs.

TensorFlow chooses its devices at its first operation, and cannot change them later. Either the
process has hidden GPUs or split the CPU already, or the run has several workers, which must connect
before that. Restart Python, or the kernel.""",
    "keras-mismatch": """tf-keras is missing, or is not the release for the installed TensorFlow.

The two must agree in their first two numbers, such as 2.21. The finding gives the command.""",
    "tensorflow-broken": """TensorFlow, tf-keras or TensorBoard cannot be imported.

It is missing or damaged, or another package is not compatible with it: TensorFlow 2.22.1 fails with
NumPy 2.6. `python -c "import tensorflow, tf_keras"` shows the whole error. `lint`, `scan`, `pack`
and `repair` work without it.""",
    "gpu-unsupported": """A card is not compatible with the driver, cuDNN or TensorFlow build.

This is judged from version numbers, so it is only a warning, and the card is tested next. CUDA 12
needs driver 525, and pip's TensorFlow needs 555 on an H100. cuDNN 9.11 dropped the V100 and older
cards. The B200 and the RTX 50 series need a TensorFlow that was built with CUDA 12.8 or later.""",
    "gpu-failed": """A GPU raised an error from CUDA or cuDNN, or got a trial computation wrong.

The finding gives the error and its usual fix. `harness doctor` tries each card again, and
`TF_CPP_MIN_LOG_LEVEL=0` shows TensorFlow's own log.""",
    "all-reduce-failed": """The GPUs failed a trial exchange of gradients, through NCCL on Linux.

If it raised an error or gave a wrong sum, the run continues, and sums the gradients on one GPU,
which is slower. If it hung, or plain copies fail too, the run stops. Common causes are too little
shared memory in a container, and an IOMMU or ACS that breaks peer-to-peer copies; for those, try
`NCCL_P2P_DISABLE=1`. `NCCL_DEBUG=WARN` shows NCCL's own log.""",
    "memory-too-small": """`harness doctor` expects a replica to need more memory than it has.

The need is estimated from the step's graph, or shown by a trial step on the GPUs. A run would halve
its micro-batch until it fits, if it can. The finding gives a `micro_batch_size` to start from.""",
    "tensor-too-large": """A step would make a tensor of about 2^31 elements or more.

Many GPU kernels count in 32 bits, and abort the process on such a tensor. So each replica processes
its batch in micro-batches that stay under the limit. Their gradients are summed, as if there were
more GPUs. A CPU does the same, so that a rehearsal matches the run.""",
    "input-too-slow": """`harness doctor` found that the input is slower than the steps.

The devices would wait for it. Images are decoded and augmented on the CPU, so more cores help, and
so do smaller stored images.""",
    "bad-record": """A record is bad, and `--on_bad_record fail` was given.

The finding before it names the record and the cause. Fix it, or leave the flag out to skip it.""",
    "too-many-bad-records": """More training records are bad than `--max_bad_fraction` allows.

When there are so many, they usually have one cause. The finished steps are saved first, so the same
command with a higher fraction continues from there.""",
    "loss-not-finite": """A loss, a gradient or batch norm's statistics became NaN or infinite.

It never reaches the weights. The batch is run again, example by example. The records that cause it
are named, and skipped from then on. If all of them cause it, or it keeps happening, training has
diverged: the run stops, and a checkpoint whose outputs are not finite is renamed `diverged-*`.
Lower the rate, lengthen the warm-up, or clip the gradients.""",
    "record-changed": """A record's image or labels are not what they were earlier in the run.

Something has written to the file, or the storage is faulty. The record is skipped. After a resume
it is used as it is now, with a warning. When `Sentinel` reports it, an array differs from its last
visit.""",
    "input-blank": """An example reaches the model as one flat colour, or without any of its boxes.

The finding names the stage: decode, an augmentation, or resize. The example still trains. A crop
may do this by chance, so crops are reported only when their rate is high or jumps between epochs.
When `Sentinel` reports it, all of an array's values are equal.""",
    "input-not-finite": """An array given to `Sentinel` holds NaN or infinity.

Look for a division by 0, or a missing value, in the loader.""",
    "input-stalled": """A step has waited a long time for its input.

The finding lists the records that it is waiting for. A network mount that hangs is the usual cause.
The run keeps waiting, and Ctrl-C saves it. `--stall_warning` sets the time.""",
    "step-not-reached": """`harness replay` was given a step that the run has not logged or saved.

`harness batches` lists the records of future steps.""",
    "augment-failed": """The function given as `augment=` raised, or its result cannot train.

The finding names the record and the seed. The run saves and stops, since the fault is the
function's and would come back. Correct it, and the same call goes on from that checkpoint.""",
    "augment-not-repeatable": """The function given as `augment=` does not follow its seed.

It gave two results for one image and seed. Training goes on, but a resumed run sees other pixels
than an unbroken one, and no step can be replayed. Seed each library that it uses, each time.""",
    "augment-differs": """The run had another `augment=` function than this call has.

A function cannot be stored, so each resume and each replay needs it again. The run remembers what
it returned for a few records and seeds. A resume without a function is refused, and one with
another function goes on after a warning. A replay needs the same one.""",
    "trial-failed": """One trial of a sweep ended without a score, and the sweep went on.

The finding gives the cause and the trial's log. A trial that a signal ended goes on when the same
command is run again. If no trial has a score, the sweep exits 1, and a second call tries all
of them again.""",
    "trial-patched": """A patch replaced a value that the sweep chose for a trial.

The trial trained with the patched value, which its `patch.diff` shows. Narrow the range, or pass
`--no_patch` to make such a trial fail.""",
    "sweep-differs": """The folder holds a sweep with another config, other records or other flags.

Its trials could not be compared with new ones. Only `--trials`, `--gpus` and `--no_prune` may
change between calls. Undo the change, or pass another `--out`.""",
    "cluster-invalid": """TF_CONFIG, or Slurm's variables, do not describe a set of workers.

It needs `chief` or `worker` tasks, each with its own `host:port`, and no parameter server.""",
    "workers-disagree": """The workers differ in their config, data, seed, devices or checkpoint.

They would silently train different models. Give each the same command and data, and a run folder
that all of them can read.""",
    "worker-lost": """Another worker has died, or cannot be reached.

Start every worker again with the same command. The run continues from its last checkpoint.""",
    "remote-unavailable": """A bucket cannot be read or written.

`gs://` needs the `gcs` extra, and credentials. During a run this is a warning, and the bucket is
tried again later.""",
    "out-of-memory": """A step, or a command, needed more memory than there is.

A run halves the micro-batch and tries the same batch again, with a warning. It stops at one image,
or at once with several workers or synchronised batch norm. Then lower the image size, or set
`micro_batch_size`. Outside a step, free some memory or raise its limit.""",
    "xla-unsuited": """`--xla` would not help this run, or cannot compile it.

XLA compiles the step for each shape of input, so images of any size keep it compiling. It is slow
on a CPU, and cannot compile batch norm that is synchronised between replicas.""",
    "self-test-failed": """A tiny model did not give the CPU's results on this machine's replicas.

A kernel, a driver or a card may compute wrongly, and a real run would then train badly with no
error. Try another driver, TensorFlow or card, and put the output of `harness doctor --self_test`
in a bug report.""",
    "precision-unsupported": """TensorFlow lacks a kernel that a model needs in this precision.

The self-test does not fail for it. Train in another precision, or let `--tune` choose one.""",
    "tuning-failed": """No setting both ran and agreed with the plain float32 step.

A run goes on as it would without tuning. If the plain step itself failed, the run names the cause.
`harness doctor --self_test` shows whether the machine is at fault.""",
    "step-failed": """TensorFlow raised an error during a step.

The batch is run again, example by example, and the records that cause the error are named and
skipped. If all of them cause it, the run stops. `TF_CPP_MIN_LOG_LEVEL=0` shows more.""",
    "checkpoint-mismatch": """A checkpoint lacks some of the model's variables, or has other shapes.

No variable is silently left with random values. The checkpoint must be of the same feature
extractor. With other classes or anchors, use `fine_tune_checkpoint_type: "detection"`, which omits
the predictor.""",
    "pattern-matches-nothing": """A freezing pattern matches no variable, or all of them.

`freeze_variables` and `update_trainable_variables` hold regular expressions, matched from the start
of a variable's name: ours, or the one that it has on TensorFlow 1.""",
    "run-config-differs": """The config is not the one that the checkpoint was trained with.

A resume accepts a change that keeps the meaning of the weights, and gives a note. It refuses
another network, other classes or another kind of optimizer, and any change to a run with no steps
left; the finding gives a command that continues training. `eval`, `report`, `export` and `load`
take the model block and class names from the checkpoint, and list what differs.""",
    "run-data-differs": """The records or their labels have changed since training.

A resume continues with them as they are now, but a finished run is refused, with a command that
continues training. When the evaluation records change, `best/` is scored again on them. Boxes of a
class that is newer than a checkpoint are left out of its scores. `harness replay` stops, since it
cannot rebuild a batch from other records.""",
    "run-folder-foreign": """The run folder was written by another tool, or by a later release.

Nothing in it is changed. Pass another `--model_dir`, and use its checkpoint as the
`fine_tune_checkpoint`.""",
    "tracker-failed": """The tracker of `--track` has failed, or does not answer.

Training goes on, and the run folder holds everything. Check `MLFLOW_TRACKING_URI`, or log in with
`wandb login`. The same command then sends what is missing, even if the run has finished.""",
    "run-folder-busy": """Another run is training in this folder.

Two runs would overwrite each other's checkpoints. Pass another `--model_dir`, or stop that run.""",
    "file-unwritable": """A file or folder cannot be written, or the system refused to open it.

The finding gives the system's reason, such as a full disk or too many open files, and what to do
about it. Checkpoints that are already saved are safe.""",
}
EVALUATION = {
    "map-near-zero": """The checkpoint scores almost zero.

The finding gives the likely cause, with the evidence for it: no detection passes `score_threshold`,
the boxes are right and their classes wrong, or batch norm's stored statistics lag behind the
weights. With none of these, and a finite loss, the model probably needs more training.""",
}
EXPORT = {
    "tflite-not-supported": """This model cannot be written as TFLite.

`--tflite` takes an SSD whose resizer gives every image one size, and needs the `ai-edge-litert`
package to check the result. `--tflite_layout` takes what the OD API's exporter of that version
took, with `fixed_shape_resizer`. The SavedModel and `--onnx` have no such limits.""",
    "tflite-input-unusual": """`detect.tflite` expects other input values than most apps give.

Its input is that of the OD API's file, which depends on the backbone. Most apps were written for a
MobileNet, and feed (pixel - 127.5) / 127.5. `detect_quant.tflite` always takes plain pixels.""",
    "tflite-takes-tiles": """The model has tiles, and its TFLite file detects in one tile.

The app must cut each image and merge the detections, as docs/reference/tiles.md describes.""",
    "onnx-not-supported": """This model cannot be written in ONNX's standard ops.

The finding names the op, or gives the converter's reason. Nothing was written.""",
    "onnx-resize-differs": """The ONNX model resizes differently from the config.

It resizes bilinearly for `BICUBIC` and `AREA`. To keep the config's method, resize each image to
the network's size before passing it.""",
    "extra-missing": """This needs packages that a plain install leaves out.

ONNX needs the `onnx` extra, a video the `video` extra, and a sweep the `sweep` extra. The finding
gives the command.""",
    "tflite-resize-differs": """The TFLite model resizes differently from the config.

TFLite has bilinear and nearest-neighbour resizing built in, so it uses the first for `BICUBIC` and
`AREA`. To keep the config's method, resize each image to the input's size before passing it.""",
    "calibration-missing": """There are no images to calibrate an int8 model on.

Its value ranges are measured on images like those that it will see: the training records, or the
files that `--calibration_images` names. No other export needs records.""",
    "export-loses-accuracy": """An exported file scores over a tenth less than its checkpoint.

Export measures the mAP of each file, and that of the checkpoint under the model block that it was
trained with, on the same evaluation images. The usual causes are another input size, int8, and too
few `--max_detections`. Nothing is written, unless `--accept_accuracy_loss` is given. A loss of 0.01
or less counts as noise.""",
    "export-not-scored": """Export could not measure the accuracy of what it wrote.

It needs the records and the label map of `eval_input_reader`. If the records are there and none of
their boxes can be used, nothing is written unless you pass `--accept_accuracy_loss`. After renaming
classes, name the new label map with `--label_map`. If the records are not there, this is a warning,
and each file is only compared with the checkpoint.""",
    "int8-loses-accuracy": """An int8 model that could not be scored disagrees with the checkpoint.

Without evaluation records they are compared on drawn patterns, which proves little, so the file is
still written. With records, a loss is `export-loses-accuracy`.""",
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
    "class-names-missing": """There is no label map, so classes are shown by number.

The detections are the same. `--label_map` gives export, predict or unpack the names. `predict --to`
stops without them, because annotations need them.""",
    "export-unreadable": """`--model` is damaged, or is not a detector that can be run.

It takes a folder from `harness export` or from the OD API's exporter, the `saved_model` folder
inside one, a `.tflite` file from either, an `.onnx` file with the SavedModel's output names, or the
OD API's `frozen_inference_graph.pb`.""",
    "layout-assumed": """A TFLite file in an OD API layout does not fully describe itself.

The note gives what was assumed about its input and outputs. How a float input is normalised comes
from the file's metadata, else from the config, else it is assumed to be a MobileNet's.""",
    "model-classes-differ": """An exported model's classes are not those of the config.

`harness eval --model` matches classes by id. Another name for an id is a warning, since it may be a
renaming. An id above `num_classes` is an error, and so is a name under another id, there or in
export's `--label_map`.""",
    "model-output-missing": """An exported model lacks the masks or keypoints that the config has.

Its boxes are still scored. The OD API leaves keypoints out of a TFLite file by default.""",
    "export-changed": """A model file is not the one that its export wrote.

`export.json` holds each file's SHA-256. A file with damaged weights still loads, and gives wrong
detections. After an edit of your own, such as to its metadata, this does no harm.""",
}
PREDICT = {
    "video-undecodable": """A video cannot be read, or is damaged before its end.

The frames before the damage keep their detections, and are in the drawn video. The other inputs are
still processed.""",
    "predict-unfinished": """`harness predict` was stopped early, or is still running.

Its JSON is valid, and has every image and frame that was processed. Give it the other inputs with
another `--out`, or all of them again with `--overwrite`.""",
    "videos-passed-over": """A folder holds videos, and only its images are read.

One video can take longer than all of the images, so `harness predict` reads only the videos that
you name.""",
    "threshold-unknown": """`--min_score best` was given, and the model has no threshold recorded.

Export records the score with the highest F1 on the evaluation records. An export made without them,
by an earlier release or by the OD API has none. Of the files taken out of its folder, only
`model.onnx` keeps its own. Without `--min_score`, such a model keeps scores from 0.3.""",
    "prediction-failed": """The model raised an error on one image.

The other images are still processed. A model whose resizer does not limit the size can run out of
memory on a large image; scale that image down.""",
}
