"""The calls to each tracker's library. Its own environment variables say where a run goes."""

import os
import posixpath
import re
import time
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Protocol

PROJECT = "detection-harness"
_LONGEST_MLFLOW_NAME = 250

Settings = dict[str, Any]


class Point(NamedTuple):
    step: int
    time: float | None  # Earlier releases did not log it.
    values: dict[str, float]


class Service(Protocol):
    id: str

    def log(self, points: Sequence[Point]) -> None: ...

    def finish(self, status: str, checkpoint: Sequence[str], config: str) -> None: ...


class Mlflow:
    def __init__(self, run_id: str | None, name: str, settings: Settings, step: int) -> None:
        """Goes on with that run if the store has it, and otherwise starts one."""
        os.environ.setdefault("MLFLOW_ALLOW_FILE_STORE", "true")  # if the user has named a folder
        from mlflow import MlflowClient
        from mlflow.entities import Param

        self._client = client = MlflowClient()
        run = self._stored(run_id) or client.create_run(self._experiment(), run_name=name)
        self.id: str = run.info.run_id
        client.update_run(self.id, "RUNNING")
        known, params = run.data.params, []
        for key, value in settings.items():
            if known.get(key, str(value)) != str(value):  # MLflow cannot change a parameter.
                key = f"{key} after step {step}"
            params += [] if key in known else [Param(key, str(value))]
        client.log_batch(self.id, params=params)

    def log(self, points: Sequence[Point]) -> None:
        from mlflow.entities import Metric

        metrics = [
            Metric(mlflow_name(name), value, int(1000 * (point.time or time.time())), point.step)
            for point in points
            for name, value in point.values.items()
        ]
        self._client.log_batch(self.id, metrics=metrics)

    def finish(self, status: str, checkpoint: Sequence[str], config: str) -> None:
        self._client.log_artifact(self.id, config)
        for file in checkpoint:
            self._client.log_artifact(self.id, file, "best")
        if checkpoint:  # An earlier start's files stay, so this says which are the best.
            name = os.path.basename(checkpoint[0]).removesuffix(".index")
            self._client.set_tag(self.id, "best_checkpoint", f"best/{name}")
        self._client.set_terminated(self.id, status)

    def _stored(self, run_id: str | None) -> Any:
        from mlflow.exceptions import MlflowException

        try:
            run = self._client.get_run(run_id) if run_id else None
        except MlflowException as error:
            if error.error_code != "RESOURCE_DOES_NOT_EXIST":
                raise
            return None
        return run if run and run.info.lifecycle_stage == "active" else None

    def _experiment(self) -> str:
        from mlflow.exceptions import MlflowException

        name = os.environ.get("MLFLOW_EXPERIMENT_NAME")
        if not name and (number := os.environ.get("MLFLOW_EXPERIMENT_ID")):
            return number
        name = name or PROJECT
        try:
            found = self._client.get_experiment_by_name(name)
            return str(found.experiment_id if found else self._client.create_experiment(name))
        except MlflowException:  # Another run may have just made it.
            if not (found := self._client.get_experiment_by_name(name)):
                raise
            return str(found.experiment_id)


def mlflow_name(name: str) -> str:
    """Returns a name that MLflow takes. Other signs become their codes, so no two names merge."""
    name = re.sub(r" \((\w+)\)$", r" \1", name.replace("@", "_at_"))
    signs = r"[^\w/. -]" if posixpath.normpath(name) == name else r"[^\w -]"
    return re.sub(signs, lambda sign: f"_{ord(sign[0]):x}_", name)[:_LONGEST_MLFLOW_NAME]


class Wandb:
    def __init__(self, run_id: str | None, name: str, settings: Settings, _step: int) -> None:
        import wandb

        self._run = wandb.init(
            id=run_id,
            resume="allow",
            project=os.environ.get("WANDB_PROJECT", PROJECT),
            name=os.environ.get("WANDB_NAME", name),
            settings=wandb.Settings(console="off"),
        )
        self.id: str = self._run.id
        self._run.config.update(settings, allow_val_change=True)
        # W&B's own counter cannot take a second line for one step.
        self._run.define_metric("*", step_metric="step")

    def log(self, points: Sequence[Point]) -> None:
        for point in points:
            self._run.log({"step": point.step, **point.values})

    def finish(self, status: str, checkpoint: Sequence[str], config: str) -> None:
        import wandb

        artifact = wandb.Artifact(f"{self.id}-best", type="model")
        for file in [*checkpoint, config]:
            artifact.add_file(file)
        self._run.log_artifact(artifact)
        self._run.finish(exit_code=int(status != "FINISHED"))


SERVICES: dict[str, Callable[[str | None, str, Settings, int], Service]] = {
    "mlflow": Mlflow,
    "wandb": Wandb,
}
