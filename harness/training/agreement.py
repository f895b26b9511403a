"""Making sure, before the first step, that every worker is about to train the same run."""

import copy
import hashlib

from harness.findings.finding import stop
from harness.runs.progress import Progress
from harness.training.coordinator import Coordinator
from harness.training.run import Run

_REMEDY = "fix: give every worker the same command and data, and a --model_dir that all can read"


def agree_on_start(team: Coordinator, run: Run, progress: Progress) -> None:
    config = copy.deepcopy(run.job.config)
    config.train_config.ClearField("fine_tune_checkpoint")  # Paths may differ between machines.
    blocks = (config.model, config.train_config, config.harness)
    settings = b"".join(block.SerializeToString(deterministic=True) for block in blocks)
    facts = {
        "step to resume from": progress.step,
        "seed": progress.seed,
        "devices": f"{run.devices.replicas} {'GPU' if run.devices.on_gpu else 'CPU'}",
        "config's digest": hashlib.sha256(settings).hexdigest()[:12],
        "training data's fingerprint": progress.data_fingerprint,
        "training data's order": progress.order_fingerprint,
    }
    news = team.share(facts)
    differences = [
        f"the {name}: {value} on worker 0, and {worker[name]} on worker {rank}"
        for rank, worker in enumerate(news)
        for name, value in news[0].items()
        if worker[name] != value
    ]
    if differences:
        raise stop("workers-disagree", "the workers would not train one run", *differences, _REMEDY)
