"""harness.unpack"""

from collections.abc import Iterable

from harness.annotations.formats import WRITERS
from harness.api import arguments
from harness.api.arguments import PathLike
from harness.api.scope import call_scope
from harness.findings.finding import WrongCall
from harness.findings.reporter import Reporter
from harness.tools.unpack.unpacking import UnpackOptions, UnpackResult, unpack_records


def unpack(
    records: PathLike | Iterable[PathLike],
    *,
    to: str,
    out: PathLike,
    label_map: PathLike | None = None,
    overwrite: bool = False,
    workers: int | None = None,
    reporter: Reporter | None = None,
) -> UnpackResult:
    """Writes records as images and annotations, for a labelling tool.

    Keywords are the flags of `harness unpack`. A bad record is left out, and is among the findings.
    """
    with call_scope("unpack", reporter) as reporter:
        options = UnpackOptions(
            records=arguments.paths("records", records),
            to=arguments.choice("to", to, WRITERS),
            out=arguments.path("out", out),
            label_map=arguments.optional_path("label_map", label_map),
            overwrite=arguments.switch("overwrite", overwrite),
            workers=arguments.workers(workers),
        )
        if not options.records:
            raise WrongCall("there are no records to unpack")
        return unpack_records(options, reporter)
