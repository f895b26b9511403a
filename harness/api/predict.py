"""harness predict. From Python, `harness.load` does this job, so only the command calls it."""

import itertools
from collections.abc import Callable, Sequence
from pathlib import Path

from harness.deploy import results
from harness.deploy.photos import find_photos, read_photo
from harness.deploy.predictor import find_export, not_an_export
from harness.findings.finding import Finding, HarnessError
from harness.findings.log import FindingLog
from harness.findings.render import plural
from harness.findings.reporter import Reporter
from harness.storage.files import write_text


def predict(
    images: Sequence[Path],
    *,
    model: Path,
    out: Path | None,
    min_score: float,
    label_map: Path | None,
    overwrite: bool,
    gpus: int | None,
    on_json: Callable[[str], None] | None,
    reporter: Reporter,
) -> list[Finding]:
    """An image that fails becomes one of the findings, and the rest are done."""
    log = FindingLog(reporter)
    if not (stored := find_export(model, label_map, log)):
        raise not_an_export(model)
    photos = find_photos(images, log.report, skipped=out)
    entries = []
    if photos:
        pictures = results.prepare_out(photos, out, overwrite=overwrite) if out else []
        predictor = stored.load(use_gpu=gpus != 0)
        for photo, picture in itertools.zip_longest(photos, pictures):
            try:
                prediction = predictor(read_photo(photo.path, log.report), min_score, photo.path)
            except HarnessError as error:
                log.report(error.findings)
                continue
            if picture:
                results.write_picture(prediction, picture)
            entries.append(results.json_entry(prediction, picture))
            reporter.result(*prediction.lines())

    text = results.json_text(entries, log.new)
    if on_json:
        on_json(text)
    if out and photos:
        write_text(out / results.RESULTS, text + "\n")
        reporter.info(f"Wrote {plural(len(entries), 'picture')} and {results.RESULTS} to {out}")
    if failed := len(photos) - len(entries):
        reporter.info(
            f"{failed:,} of {plural(len(photos), 'image')} failed; --format json lists them all."
        )
    return log.new
