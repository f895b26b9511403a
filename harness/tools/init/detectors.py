"""Starting from a whole detector that is fine-tuned by a recipe of its own."""

from collections.abc import Callable

from harness.config import messages
from harness.config.schema import chosen
from harness.findings.reporter import Reporter
from harness.specs.architectures import published_model
from harness.specs.published import open_published
from harness.tools.init import d_fine, detr
from harness.tools.init.first_config import Draft, Task

# By architecture. A recipe is given the model block that the weights were trained in, and them.
RECIPES: dict[str, Callable[[Task, messages.DetectionModel, str], Draft]] = {
    "detr": detr.draft,
    "d_fine": d_fine.draft,
}


def published_draft(task: Task, weights: str, reporter: Reporter) -> Draft:
    """Drafts a config for a detector that transformers saved."""
    model = published_model(open_published(weights), reporter)
    return RECIPES[str(chosen(model))](task, model, weights)
