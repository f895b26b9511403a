"""Using a checkpoint with the model block and the class names that it was trained with."""

from pathlib import Path

from harness.config import messages
from harness.config.source import Source
from harness.findings.finding import Finding, HarnessError
from harness.findings.reporter import Reporter
from harness.runs.best import run_folder_of
from harness.runs.folder import RunFolder


def unlike_training(checkpoint: Path, config: messages.Pipeline, command: str) -> list[Finding]:
    """A patched resizer is in the run's config and not in the user's, and changes the results."""
    try:
        changes = RunFolder(run_folder_of(checkpoint)).changes_to(config)
    except HarnessError:  # Another tool's run.json says nothing of this checkpoint.
        return []
    details = [str(change) for change in changes if change.path.startswith("model.")]
    warning = Finding(
        code="run-config-differs",
        severity="warning",
        message="this is not the model block that the checkpoint was trained with",
        file=str(checkpoint),
        details=(*details, f"fix: unless that is meant, run {command} with --model_dir alone"),
    )
    return [warning] if details else []


def with_trained_names(source: Source, checkpoint: Path, reporter: Reporter) -> Source:
    """The run's own config means the label map as it was. Another means it as it is, if it is."""
    folder = RunFolder(run_folder_of(checkpoint))
    try:
        is_runs_own = folder.config_path.resolve() == Path(source.path).resolve()
    except HarnessError:  # Another tool's run.json names no copies.
        return source
    return folder.with_label_maps(source, reporter, even_if_changed=is_runs_own)
