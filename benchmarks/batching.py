"""Class-balanced input against a plain shuffle and `filter`; buckets against padding; planning."""

import itertools
from collections.abc import Callable, Iterator
from pathlib import Path

from benchmarks.parts import batches_of  # isort: skip

import numpy as np
import tensorflow as tf

from benchmarks import data
from benchmarks.measuring import ROOT, Setting, in_turn, seconds
from harness import ClassBalancedSampler
from harness.planning.job import Job
from harness.records.example import IMAGE_KEY, LABEL_KEY
from harness.runtime.devices import Devices
from harness.runtime.strategy import make_strategy
from harness.sampling.batch_sizes import Stretch
from harness.sampling.buckets import BucketSampler
from harness.sampling.shuffle import ShuffleSampler
from harness.training.step import Learner


def job_for(records: Path, *overrides: str) -> Job:
    plain = "eval_input_reader=[]", "train_config.data_augmentation_options=[]"
    config = ROOT / "configs" / "fpnlite_192_cpu.config"
    return data.job_for(config, data.reading(records), *plain, *overrides)


def one_filter_a_class(records: Path, classes: int) -> Iterator[tf.Tensor]:
    """The usual tf.data recipe: a filtered data set for each class, and a choice among them."""
    features = {
        IMAGE_KEY: tf.io.FixedLenFeature([], tf.string),
        LABEL_KEY: tf.io.FixedLenFeature([], tf.int64),
    }
    parsed = tf.data.TFRecordDataset(str(records)).map(
        lambda r: tf.io.parse_single_example(r, features)
    )

    def four_of(label: tf.Tensor) -> tf.data.Dataset:
        return parsed.filter(lambda example: example[LABEL_KEY] == label).repeat().take(4)

    chosen = tf.data.Dataset.range(1, classes + 1).shuffle(classes, seed=0).repeat()
    examples = chosen.interleave(four_of, block_length=4, num_parallel_calls=tf.data.AUTOTUNE)
    images = examples.map(lambda e: tf.image.resize(tf.io.decode_jpeg(e[IMAGE_KEY]), [128, 64]))
    return iter(images.batch(48))


def balanced(setting: Setting) -> None:
    """751 classes in 12,937 images of 128 x 64, at 12 x 4."""
    random, records = np.random.RandomState(0), setting.scratch / "people.record"
    labels = random.permutation(
        [*np.repeat(range(1, 752), 4), *random.randint(1, 752, 12_937 - 4 * 751)]
    )
    data.write_records(records, data.smooth_jpegs([(128, 64)] * len(labels)), labels.tolist())
    resizer = "model.ssd.image_resizer.fixed_shape_resizer={ height: 128 width: 64 }"
    common = resizer, "model.ssd.num_classes=751", "train_config.batch_size=48"
    balance = "harness.class_balanced={ classes_per_batch: 12 examples_per_class: 4 }"
    streams = batches_of(job_for(records, *common)), batches_of(job_for(records, *common, balance))
    plain, ours = (
        48 * 60 / t
        for t in in_turn(
            setting.repeats, *(lambda s=s: list(itertools.islice(s, 60)) for s in streams)
        )
    )
    filtered = one_filter_a_class(records, 751)
    [taken] = in_turn(setting.repeats, lambda: next(filtered))
    print(f"images/s: shuffle {plain:.0f}, filter {48 / taken:.1f}", end=", ")
    print(f"class-balanced {ours:.0f}, which is {ours / plain:.2f} times the shuffle")


def buckets(setting: Setting) -> None:
    """Portrait and landscape photographs of 4:3 and 3:2, at 600/1024 and a batch of 2."""
    records = setting.scratch / "photographs.record"
    sizes = [(480, 640), (640, 480), (427, 640), (640, 427)] * 12
    data.write_records(records, data.smooth_jpegs(sizes))
    resizer = "model.ssd.image_resizer.keep_aspect_ratio_resizer"
    common = f"{resizer}={{ min_dimension: 600 max_dimension: 1024 }}", "train_config.batch_size=2"
    strategy = make_strategy(Devices(1, on_gpu=False))

    def trainer(remedy: str) -> Callable[[], object]:
        job = job_for(records, *common, remedy)
        learner, stream = Learner(strategy, job.config, seed=0), batches_of(job)
        return lambda: [learner.update(learner.attempt([next(stream).batch])) for _ in range(6)]

    padded, bucketed = in_turn(
        setting.repeats,
        trainer(f"{resizer}.pad_to_max_dimension=true"),
        trainer("harness.aspect_buckets=4"),
    )
    print(f"seconds a step: padded {padded / 6:.2f}, buckets {bucketed / 6:.2f}", end=", ")
    print(f"which is {padded / bucketed:.2f} times as fast")


def planning(_setting: Setting) -> None:
    """An epoch of ten million records, up to its first batch."""
    count, random = 10**7, np.random.RandomState(0)
    usable, labels = np.ones(count, bool), random.randint(0, 100_000, count)
    by_shape = BucketSampler(ShuffleSampler(count, 0), np.uint8(labels % 4), [Stretch(0, 64)])
    works = {
        "shuffle": lambda: ShuffleSampler(count, 0).record_at(0, usable),
        "buckets": lambda: by_shape.record_at(0, usable),
        "class-balanced": lambda: next(ClassBalancedSampler(labels, 12, 4).epoch(0)),
    }
    print(
        "seconds to plan:", ", ".join(f"{name} {seconds(work):.1f}" for name, work in works.items())
    )
