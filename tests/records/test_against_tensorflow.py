"""What a scan passes, training loads, and the reverse."""

import random
from collections import Counter

import numpy as np
import pytest
from PIL import Image

import harness
from harness.findings.fault import errors_among
from harness.findings.reporter import FindingLog
from harness.images import decoding
from harness.inputs.skips import Skips
from tests.records.support import picture
from tests.support import encode, with_image

pytestmark = pytest.mark.tensorflow

IMAGE = picture(40, 32)
GREY_16 = Image.fromarray(np.asarray(IMAGE.convert("L")).astype(np.uint16) * 257)
NATIVE = [
    encode(IMAGE, "JPEG"),
    encode(IMAGE, "JPEG", progressive=True),
    encode(IMAGE, "JPEG", restart_marker_rows=1),
    encode(IMAGE.convert("L"), "JPEG"),
    encode(IMAGE.convert("CMYK"), "JPEG"),
    encode(IMAGE, dpi=(72, 72)),
    encode(IMAGE.convert("RGBA")),
    encode(IMAGE.quantize(8), transparency=1),
    encode(GREY_16),
]
THROUGH_PILLOW = [
    encode(IMAGE, "WEBP"),
    encode(IMAGE, "BMP"),
    encode(IMAGE, "GIF", save_all=True, append_images=[IMAGE.rotate(90)]),
]


def damaged(originals, count, seed):
    dice = random.Random(seed)
    for original in originals * count:
        data = bytearray(original)
        places = [len(data), min(len(data), 200)]
        at = dice.choice([*map(dice.randrange, places), len(data) - 1 - dice.randrange(30)])
        removed, inserted = dice.choice(
            [
                (len(data), b""),
                (1, bytes([data[at] ^ 1 << dice.randrange(8)])),
                (1, b"\xff"),
                (dice.randint(1, 30), b""),
                (0, dice.randbytes(dice.randint(1, 9))),
                (20, bytes(20)),
            ]
        )
        data[at : at + removed] = inserted
        header = decoding.check_header(bytes(data))[0]
        if data and header.height * header.width < 10**6:  # Larger ones would only be slow.
            yield bytes(data)


def test_the_checks_agree_with_tensorflows_decoder():
    import tensorflow as tf

    verdicts = Counter()
    for data in damaged(NATIVE, 150, seed=0):
        header, faults = decoding.check_header(data)
        if any(fault.code == "image-too-large" for fault in faults):
            continue
        passes = not (errors_among(faults) or errors_among(decoding.check_pixels(data)))
        try:
            shape = tuple(tf.io.decode_image(data, channels=3, expand_animations=False).shape)
        except tf.errors.InvalidArgumentError:
            shape = None
        assert shape == ((header.height, header.width, 3) if passes else None), data
        verdicts[passes] += 1
    assert min(verdicts[True], verdicts[False]) > 300


def test_training_loads_the_records_that_a_scan_passes(project):
    from harness.inputs.loading import Loader
    from harness.inputs.preprocess import Preprocessor
    from harness.inputs.streams import evaluation_batches

    originals = NATIVE + THROUGH_PILLOW
    encoded = [*originals, *damaged(originals, 10, seed=1)]
    path = project.write_eval(dict(enumerate(map(with_image, encoded))), len(encoded))
    refused = {f.record for f in harness.scan(path).findings if f.severity == "error"}

    job = project.job()
    loader = Loader(job.eval_data, Preprocessor.for_config(job.config), batch_size=16)
    batches = evaluation_batches(loader, Skips(job.eval_data, FindingLog()))
    loaded = {int(record_id) for batch in batches for record_id in batch.record_ids}
    assert loaded == set(range(len(encoded))) - refused
    assert min(refused) >= len(originals)
    assert len(refused) > 30


@pytest.mark.parametrize("number", range(len(NATIVE)))
def test_pictures_show_the_pixels_that_tensorflow_decodes(number):
    import tensorflow as tf

    theirs = tf.io.decode_image(NATIVE[number], channels=3).numpy().astype(int)
    assert np.abs(theirs - decoding.decode(NATIVE[number])).mean() < 2
