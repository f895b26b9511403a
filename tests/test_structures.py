import numpy as np
import pytest

from harness.structures import Detections, Instances

BOXES = np.float32([[0, 0, 0.5, 0.5], [0.5, 0.5, 1, 1], [0, 0, 0, 0]])
MASKS = np.arange(12).reshape(3, 2, 2)
THREE = Instances(boxes=BOXES, classes=np.int32([2, 1, 0]), weights=np.ones(3), masks=MASKS)


def test_indexing_keeps_each_mask_with_its_box():
    picked = THREE[THREE.classes == 1]
    assert (len(picked), picked.keypoints) == (1, None)
    assert picked.boxes.tolist() == [[0.5, 0.5, 1, 1]]
    assert picked.masks.tolist() == [[[4, 5], [6, 7]]]


def test_an_image_of_a_batch_loses_its_padding():
    batch = Detections(boxes=BOXES[None], classes=THREE.classes[None], scores=np.ones((1, 3)))
    assert batch[0].unpadded().classes.tolist() == [2, 1]


def test_columns_cannot_be_unpacked_by_position():
    with pytest.raises(TypeError, match="not iterable"):
        _boxes, _classes, _weights = THREE


@pytest.mark.tensorflow
def test_optional_columns_pass_through_tensorflow():
    import tensorflow as tf

    @tf.function(autograph=False)
    def first_or_all(instances, is_cut):
        return tf.cond(is_cut, lambda: instances[:1], lambda: instances)

    flags = tf.data.Dataset.from_tensor_slices([True, False])
    tensors = THREE.map(tf.constant)
    cut = tf.autograph.experimental.do_not_convert(lambda flag: first_or_all(tensors, flag))
    first, whole = flags.map(cut)
    assert (first.classes.numpy().tolist(), len(whole)) == ([2], 3)
    assert (first.masks.shape, first.keypoints) == ((1, 2, 2), None)
