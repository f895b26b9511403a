"""What `harness explain` says of the findings of training."""

RUN = {
    "wrong-call": """An argument of a Python call is wrong, or does not go with another.

Keywords have the names of the command's flags, and take the same values. The command line says the
same, and exits 2.""",
    "gpus-missing": """There are fewer GPUs than the run asks for.

On a machine with none, it is a warning, and the run rehearses on logical CPU replicas. If NVIDIA
hardware is there and TensorFlow does not see it, the run stops and names the likely cause.""",
    "devices-fixed": """TensorFlow has started in this process with fewer devices than a run needs.

It fixes them at its first operation. Either the process has hidden GPUs or split the CPU already,
or the run has several workers, which must join up first. Restart Python, or the kernel.""",
    "keras-mismatch": """tf-keras is missing, or is not the release for the installed TensorFlow.

The two must agree in their first two numbers, such as 2.21. The finding gives the command.""",
    "tensorflow-broken": """TensorFlow, tf-keras or TensorBoard cannot be imported.

It is missing or damaged, or another package does not suit it: TensorFlow 2.22.1 fails with NumPy
2.6. `python -c "import tensorflow, tf_keras"` shows the whole error. `lint`, `scan`, `pack` and
`repair` work without it.""",
    "gpu-unsupported": """A card does not go with the driver, cuDNN or this build of TensorFlow.

It follows from version numbers, so it only warns, and a trial on the card comes next. CUDA 12 needs
driver 525. cuDNN 9.11 dropped the V100 and older cards. The RTX 50 series needs CUDA 12.8.""",
    "gpu-failed": """A GPU raised an error from CUDA or cuDNN, or got a trial computation wrong.

The finding gives the error and its usual remedy. `harness doctor` tries each card again, and
`TF_CPP_MIN_LOG_LEVEL=0` shows TensorFlow's own log.""",
    "all-reduce-failed": """The GPUs failed a trial exchange of gradients, through NCCL on Linux.

If it raised an error or gave a wrong sum, the run goes on, and sums the gradients on one GPU, which
is slower. If it hung, or plain copies fail too, the run stops. Common causes are too little shared
memory in a container, and an IOMMU or ACS that breaks peer-to-peer copies; for those, try
`NCCL_P2P_DISABLE=1`. `NCCL_DEBUG=WARN` shows NCCL's own log.""",
    "memory-too-small": """`harness doctor` expects a replica to need more memory than it has.

The need is estimated from the step's graph, or shown by a trial step on the GPUs. A run would halve
its micro-batch until it fits, if it can. The finding gives a `micro_batch_size` to start from.""",
    "input-too-slow": """`harness doctor` found that the input is slower than the steps.

The devices would wait for it. Images are decoded and augmented on the CPU, so more cores help, and
so do smaller stored images.""",
    "bad-record": """A record is bad, and `--on_bad_record fail` was given.

The finding before it names the record and the cause. Mend it, or leave the flag out to skip it.""",
    "too-many-bad-records": """More training records are bad than `--max_bad_fraction` allows.

So many usually share one cause. Any steps done are saved first, so the same command with a higher
fraction goes on from there.""",
    "loss-not-finite": """A loss, a gradient or batch norm's statistics became NaN or infinite.

It never reaches the weights. The batch is run again, example by example. Records that are to blame
are named and skipped from then on. If all are, or it keeps happening, training has diverged: the
run stops, and a checkpoint whose outputs are not finite is renamed `diverged-*`. Lower the rate,
lengthen the warm-up, or clip the gradients.""",
    "record-changed": """A record's image or labels are not what they were earlier in the run.

Something has written to the file, or the storage is at fault. The record is skipped. After a resume
it is used as it is now, with a warning. From `Sentinel`, an array differs from its last visit.""",
    "input-blank": """An example reaches the model as one flat colour, or without any of its boxes.

The finding names the stage: decode, an augmentation, or resize. The example still trains. A crop
may do this by chance, so crops are reported only when their rate is high or jumps between epochs.
From `Sentinel`, all of an array's values are equal.""",
    "input-not-finite": """An array given to `Sentinel` holds NaN or infinity.

Look for a division by 0, or a missing value, in the loader.""",
    "input-stalled": """A step has waited a long time for its input.

The finding lists the records that it is waiting for. A network mount that hangs is the usual cause.
The run goes on waiting, and Ctrl-C saves it. `--stall_warning` sets the time.""",
    "step-not-reached": """`harness replay` was given a step that the run has not logged or saved.

`harness batches` lists the records of steps to come.""",
    "cluster-invalid": """TF_CONFIG, or Slurm's variables, do not describe a set of workers.

It needs `chief` or `worker` tasks, each with its own `host:port`, and no parameter server.""",
    "workers-disagree": """The workers differ in their config, data, seed, devices or checkpoint.

They would silently train different models. Give each the same command and data, and a run folder
that all of them can read.""",
    "worker-lost": """Another worker has died, or cannot be reached.

Start every worker again with the same command. The run goes on from its last checkpoint.""",
    "remote-unavailable": """A bucket cannot be read or written.

`gs://` needs the `gcs` extra, and credentials. During a run it warns, and is tried again.""",
    "out-of-memory": """A step, or a command, needed more memory than there is.

A run halves the micro-batch and tries the same batch again, with a warning. It stops at one
image, or at once with several workers or synchronised batch norm. Then lower the image
size, or set `micro_batch_size`. Outside a step, free some memory or raise its limit.""",
    "xla-unsuited": """`--xla` would not help this run, or cannot compile it.

XLA compiles the step for each shape of input, so images of any size keep it compiling. It is slow
on a CPU, and cannot compile batch norm that is synchronised between replicas.""",
    "step-failed": """TensorFlow raised an error during a step.

The batch is run again, example by example, and records that are to blame are named and skipped. If
all are, the run stops. `TF_CPP_MIN_LOG_LEVEL=0` shows more.""",
    "checkpoint-mismatch": """A checkpoint lacks some of the model's variables, or has other shapes.

Nothing is left at random silently. The checkpoint must be of the same feature extractor. With other
classes or anchors, use `fine_tune_checkpoint_type: "detection"`, which omits the predictor.""",
    "pattern-matches-nothing": """A freezing pattern matches no variable, or all of them.

`freeze_variables` and `update_trainable_variables` hold regular expressions, matched from the start
of a variable's name: ours, or the one that it has on TensorFlow 1.""",
    "run-config-differs": """The config is not the one that the checkpoint was trained with.

A resume follows a change that leaves the weights their meaning, with a note. It refuses another
network, other classes or another kind of optimizer, and any change to a run with no steps left; the
finding gives the command that goes on. `eval`, `report`, `export` and `load` take the model block
and class names from the checkpoint, and list what differs.""",
    "run-data-differs": """The records or their labels have changed since training.

A resume goes on with them as they are now, but a finished run is refused, with the command that
goes on. Where earlier scores cannot be compared with new ones, `best/` is kept as `best.earlier-N`,
and starts again. `harness replay` stops, since it cannot rebuild a batch from other records.""",
    "run-folder-foreign": """The run folder was written by another tool, or by a later release.

Nothing in it is touched. Pass another `--model_dir`, and use its checkpoint as the
`fine_tune_checkpoint`.""",
    "run-folder-busy": """Another run is training in this folder.

Two would overwrite each other's checkpoints. Pass another `--model_dir`, or stop that run.""",
    "file-unwritable": """A file or folder cannot be written, or the system refused to open it.

The finding gives the system's reason, such as a full disk or too many open files, and what to do
about it. Checkpoints already saved are unharmed.""",
}
