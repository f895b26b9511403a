"""Giving each sample its image file, and settling what holds for a whole source."""

import os
from pathlib import Path

from harness.findings.finding import errors_in
from harness.findings.render import plural, short_path
from harness.tools.pack.folders import ImageFinder, folded, is_image
from harness.tools.pack.samples import Place, Sample, Source

_LARGEST_SHARE = 1.5


def attach_images(source: Source, images: ImageFinder) -> None:
    owners: dict[str, Sample] = {}
    kept = []
    for sample in source.samples:
        if sample.name and sample.in_pixels:
            _find(sample, images)
        elif sample.name and not sample.image:
            _missing(sample, images)
        first = owners.setdefault(os.path.abspath(sample.image), sample) if sample.image else sample
        if first is not sample and _is_same_entry(first, sample):
            first.objects += sample.objects
            first.findings += sample.findings
            continue
        if first is not sample:
            # Either could be the rightful owner, so neither is trusted.
            for one, other in ((first, sample), (sample, first)):
                where = short_path(other.place.file) + f":{other.place.line}" * bool(
                    other.place.line
                )
                message = f"{short_path(str(sample.image))} is also claimed by {where}"
                one.findings.append(one.place.invalid(message, "give each image one annotation"))
        kept.append(sample)
    source.samples = kept


def _is_same_entry(first: Sample, second: Sample) -> bool:
    """As when some rows of a CSV file say a.jpg and others A.JPG."""
    names = {os.path.normpath(folded(s.name).replace("\\", "/")) for s in (first, second)}
    return first.place.file == second.place.file and len(names) == 1 and first.size == second.size


def _find(sample: Sample, images: ImageFinder) -> None:
    found = images.find(sample.name, Path(sample.place.file))
    if len(found) == 1:
        sample.image = found[0]
        if is_image(Path(sample.name)) and not folded(sample.name).endswith(folded(found[0].name)):
            message = f'there is no "{sample.name}", so {short_path(str(found[0]))} is used'
            sample.findings.append(sample.place.assumed(message))
    elif found:
        message = f'"{sample.name}" could be {" or ".join(short_path(str(p)) for p in found[:3])}'
        sample.findings.append(sample.place.invalid(message, "name its folder with --images"))
    else:
        _missing(sample, images)


def _missing(sample: Sample, images: ImageFinder) -> None:
    message = f'there is no image "{sample.name}" for it under {os.path.abspath(images.root)}'
    remedy = "fix: put it there, or name the images' folder with --images"
    sample.findings.append(sample.place.finding("error", "image-missing", message, remedy))


def notice_shares(source: Source) -> None:
    """A format that is meant for pixels is sometimes filled with shares of the image."""
    samples = [sample for sample in source.samples if sample.in_pixels and sample.objects]
    values = (value for sample in samples for item in sample.objects for value in item.box)
    if samples and all(value <= _LARGEST_SHARE for value in values):
        for sample in samples:
            sample.in_pixels = False
        message = "no coordinate is much above 1, so they are read as shares, not as pixels"
        source.findings.append(samples[0].place.assumed(message))


def notice_unannotated(source: Source) -> None:
    """Images that lie among the annotated ones. Call it only when every split is being packed."""
    used = {os.path.abspath(sample.image) for sample in source.samples if sample.image}
    folders = sorted({Path(path).parent for path in used})
    left = [p for f in folders for p in sorted(f.iterdir()) if str(p) not in used and is_image(p)]
    left = [path for path in left if not path.name.startswith(".")]
    if left and not any(errors_in(sample.findings) for sample in source.samples):
        message = f"{plural(len(left), 'image')} with no annotation will not be packed"
        detail = f"the first is {left[0].name}; to pack one as background, list it with no box"
        place = Place(str(left[0].parent))
        source.findings.append(place.finding("note", "image-not-annotated", message, detail))
