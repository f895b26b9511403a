"""From samples to record files."""

import contextlib
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import BinaryIO, NamedTuple

from harness.annotations.outlines import Outlines, Shape
from harness.annotations.samples import Sample
from harness.findings.fault import Fault
from harness.findings.finding import Finding
from harness.findings.reporter import Reporter
from harness.records.example import serialize
from harness.records.framing import frame
from harness.records.workers import map_in_order, workers_for
from harness.storage.files import replacing
from harness.text import short_path
from harness.tools.pack.earlier import (
    DRAW_KEY,
    RecordOutput,
    name_key,
    other_side,
    shared_images,
    short_digest,
)
from harness.tools.pack.examples import Packed, RecordSchema, pack_sample

_CHUNK_BYTES = 2**20
_CHUNK_SAMPLES = 64


@dataclass
class WrittenRecords:
    findings: list[Finding] = field(default_factory=list)
    left_out: int = 0  # images with errors
    empty_boxes: int = 0
    keypoints: int = 0
    shaped_masks: int = 0


class _Chunk(NamedTuple):
    samples: list[Sample]
    outlines: dict[int, tuple[Shape, ...]]
    schema: RecordSchema


@contextlib.contextmanager
def write_records(
    samples: Sequence[Sample],
    outlines: Outlines | None,
    schema: RecordSchema,
    outputs: Sequence[RecordOutput],
    for_eval: set[int],
    draw: str,
    workers: int | None,
    reporter: Reporter,
) -> Iterator[WrittenRecords]:
    """Writes the record files, which take their places only if the block ends without an error.

    `for_eval` has the numbers of the samples for the second output, and `draw` how they were drawn.
    """
    forbidden = [other_side(output, outputs) for output in outputs]
    shared: dict[tuple[int, Path, bool], list[Sample]] = defaultdict(list)
    # Messages that lie end to end are read as one, so this adds a feature.
    marks = [b"", serialize({DRAW_KEY: [draw]})]
    sizes = [_size(sample) for sample in samples]
    results = map_in_order(
        _pack_chunk, _chunks(samples, sizes, outlines, schema), workers_for(sum(sizes), workers)
    )
    written, firsts = WrittenRecords(), dict[bytes, tuple[Sample, int]]()
    with contextlib.ExitStack() as stack:
        files: list[list[BinaryIO]] = []
        for output in outputs:
            output.path.parent.mkdir(parents=True, exist_ok=True)
            files.append([stack.enter_context(replacing(path)) for path in output.paths])
        with contextlib.closing(results), reporter.progress("Packing", len(samples)) as advance:
            for number, packed in enumerate(packed for chunk in results for packed in chunk):
                advance(1)
                written.findings += packed.findings
                if not packed.payload:
                    written.left_out += 1
                    continue
                sample = samples[number]
                # A copy goes where its original went, or it would leak into evaluation.
                first, side = firsts.setdefault(packed.digest, (sample, int(number in for_eval)))
                same = forbidden[side].get(short_digest(packed.digest))
                if other := same or forbidden[side].get(name_key(sample.known_as.name)):
                    shared[side, other, not same].append(sample)
                    written.left_out += 1
                    continue
                written.empty_boxes += len(sample.objects) - len(packed.classes)
                written.keypoints += packed.keypoints
                written.shaped_masks += packed.shaped_masks
                if first is not sample:
                    written.findings.append(_duplicate(sample, first))
                _add(packed, marks[side], outputs[side], files[side])
        written.findings += [
            shared_images(other, outputs[side], found, by_name=by_name)
            for (side, other, by_name), found in shared.items()
        ]
        for file in (file for shards in files for file in shards):
            file.flush()  # A full disk must show before the first file takes its place.
        yield written


def _size(sample: Sample) -> int:
    with contextlib.suppress(OSError):  # Reading it will say why.
        return sample.image.stat().st_size if sample.image else 0
    return 0


def _chunks(
    samples: Sequence[Sample], sizes: Sequence[int], outlines: Outlines | None, schema: RecordSchema
) -> Iterator[_Chunk]:
    start, total = 0, 0
    for end, size in enumerate(sizes, 1):
        total += size
        if total >= _CHUNK_BYTES or end - start >= _CHUNK_SAMPLES or end == len(samples):
            part = list(samples[start:end])
            keys = (i.outline for s in part for i in s.objects if i.outline is not None)
            shapes = {key: outlines.get(key) for key in keys} if outlines else {}
            # A label map of thousands of classes would outweigh the samples.
            ids = {i.name: schema.ids.get(i.name, 0) for s in part for i in s.objects}
            yield _Chunk(part, shapes, schema._replace(ids=ids))
            start, total = end, 0


def _add(packed: Packed, mark: bytes, output: RecordOutput, shards: Sequence[BinaryIO]) -> None:
    shards[output.records % len(shards)].write(frame(packed.payload + mark))
    output.records += 1
    output.boxes.update(packed.classes)


def _duplicate(sample: Sample, first: Sample) -> Finding:
    copy, original = (short_path(str(one.image)) for one in (sample, first))
    fault = Fault("image-duplicate", f"{copy} is the same image as {original}; both are packed")
    return sample.place.fault(fault, f"fix: {fault.remedy}")


def _pack_chunk(chunk: _Chunk) -> list[Packed]:
    return [pack_sample(sample, chunk.outlines, chunk.schema) for sample in chunk.samples]
