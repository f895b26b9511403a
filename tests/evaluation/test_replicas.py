import threading

import pytest
import tensorflow as tf

from harness.evaluation.replicas import NamedBatch, Replicas, use_replicas
from harness.inputs.preprocess import Batch
from harness.structures import Detections, Instances

pytestmark = pytest.mark.tensorflow


def test_replicas_work_at_once_each_on_its_own_device_with_its_own_weights():
    devices, weight, seen = use_replicas(3), tf.Variable(2.0), set()
    together = threading.Barrier(3, timeout=60)

    def validate(batch):
        scores = batch.images * weight
        return Detections(boxes=scores, classes=scores, scores=scores, masks=-scores), {}

    def batch_of(value):
        column = tf.constant([[float(value)]])
        return Batch(column, column, Instances(boxes=column, classes=column, weights=column))

    def watched(function):
        def call(batch):
            together.wait()
            outputs = function(batch)
            seen.add((outputs[0].scores.backing_device, function.captured_inputs[0].device))
            return outputs

        return call

    function = tf.function(validate, autograph=False).get_concrete_function(batch_of(0))
    replicas = Replicas(function, [weight], devices)
    for replica in replicas._replicas:
        replica._function = watched(replica._function)
    weight.assign(3.0)
    results = list(replicas.validate(NamedBatch([n], batch_of(n)) for n in range(9)))
    assert [(r.record_ids, r.detections.masks.item()) for r in results] == [
        ([n], -3 * n) for n in range(9)
    ]
    assert seen == {(f"/job:localhost/replica:0/task:0{device}",) * 2 for device in devices}


def test_without_a_gpu_the_default_is_one_cpu():
    assert [len(use_replicas(gpus)) for gpus in (None, 0, 1, 4)] == [1, 1, 1, 4]
