"""How a run's workers agree: in rounds, in which each gathers a message from all the others.

In an ordinary step, each proposes the update while its devices compute. Any other message refuses
the proposals, and is sent again until none is left. A worker that must stop says so in that way.
Every other collective comes straight after a round, so all stop at the same step.
"""

import contextlib
import copy
import hashlib
import json
import re
from collections.abc import Iterator
from dataclasses import asdict, replace
from typing import Any

import numpy as np
import tensorflow as tf

from harness.findings.fault import Fault
from harness.findings.finding import Finding, HarnessError, stop
from harness.findings.reporter import FindingLog
from harness.inputs.skips import Skips
from harness.planning.train_plan import TrainPlan
from harness.runs.journal import Progress
from harness.runtime.cluster import Cluster
from harness.runtime.signals import Interrupted, held_back

_GROUP_KEY = 2**20  # clear of the strategy's own, which count up from 1
_SAME_COMMAND = (
    "fix: give every worker the same command and data, and a --model_dir that all can read"
)
_WORD_BYTES = 4  # Collectives take no bytes or strings.


class RunOver(Exception):
    """The chief has ended the run early, and all is well."""


class Coordinator:
    """Keeps the workers in step, and passes on their findings and the bad records they find."""

    def __init__(self, cluster: Cluster, log: FindingLog, skips: Skips) -> None:
        self.cluster = cluster
        self._log, self._skips = log, skips
        self._findings_sent = self._sightings_sent = 0
        self._is_open = False
        self._loss: HarnessError | None = None

    def open(self) -> None:
        """Starts the exchanges. Call it after making the variables, which uses collectives."""
        self._is_open = self.cluster.workers > 1

    def close(self) -> None:
        self._is_open = False

    def agree_on_start(self, plan: TrainPlan, progress: Progress) -> None:
        """Stops unless every worker is about to train the same run."""
        config = copy.deepcopy(plan.job.config)
        config.train_config.ClearField("fine_tune_checkpoint")  # Paths may differ between machines.
        blocks = (config.model, config.train_config, config.harness)
        settings = b"".join(block.SerializeToString(deterministic=True) for block in blocks)
        facts = {
            "step to resume from": progress.step,
            "seed": progress.seed,
            "devices": f"{plan.devices.replicas} {'GPU' if plan.devices.on_gpu else 'CPU'}",
            "config's digest": hashlib.sha256(settings).hexdigest()[:12],
            "training data's fingerprint": progress.data_fingerprint,
            "training data's order": progress.order_fingerprint,
            "augment function": progress.augment.get("name", "none"),
        }
        gathered = self.all_gather(facts)
        differences = [
            f"the {name}: {value} on worker 0, and {worker[name]} on worker {rank}"
            for rank, worker in enumerate(gathered)
            for name, value in gathered[0].items()
            if worker[name] != value
        ]
        if differences:
            raise stop(
                "workers-disagree",
                "the workers differ, so they cannot train one run",
                *differences,
                _SAME_COMMAND,
            )

    @property
    def has_news(self) -> bool:
        """Returns whether a bad record, or a finding for the chief, has yet to be sent."""
        findings = [] if self.cluster.is_chief else self._log.new[self._findings_sent :]
        has_sightings = len(self._skips.sightings) > self._sightings_sent
        return has_sightings or any(finding.record is None for finding in findings)

    def propose_update(self, value: Any) -> list[Any] | None:
        """Returns every worker's value by rank if all propose the update, and otherwise None.

        It reports nothing, so the thread that launches steps may call it.
        """
        messages = self._all_of({"proposal": value})
        is_agreed = all("proposal" in message for message in messages)
        return [message["proposal"] for message in messages] if is_agreed else None

    def all_gather(self, value: Any = None) -> list[Any]:
        """Returns every worker's value by rank, or raises what another worker stopped with."""
        if self._loss:  # It may have happened in a step that was given up.
            raise self._loss
        if not self._is_open:
            return [value]
        messages = self._exchange({"value": value})
        if endings := _endings(messages):
            raise endings[0]
        return [message["value"] for message in messages]

    @contextlib.contextmanager
    def announcing_failure(self) -> Iterator[None]:
        """Makes the other workers stop too, and for the same reason, if the block fails."""
        try:
            yield
        except RunOver:
            raise
        except BaseException as error:
            self.leave(error)
            raise

    def leave(self, error: BaseException | None) -> None:
        """Waits for the others' next exchange. Raises if the chief failed and this one did not."""
        if not self._is_open:
            return
        if isinstance(error, Interrupted):
            ending: dict[str, Any] = {"signal": error.number}
        elif isinstance(error, HarnessError):
            ending = {"findings": list(map(_to_plain, error.findings))}
        else:
            crash = stop("worker-lost", f"a worker failed: {error!r}", "fix: see its own log")
            ending = {"findings": [_to_plain(crash.findings[0])]} if error else {}
        try:
            messages = self._exchange({"ending": ending})
        except HarnessError:  # Its own ending is the one to report.
            return
        others = _endings([{} if r == self.cluster.rank else m for r, m in enumerate(messages)])
        failures = [other for other in others if isinstance(other, HarnessError)]
        own = {finding.message for finding in getattr(error, "findings", ())}
        if error:  # Others may have stopped in the same step, for reasons of their own.
            self._log.report(
                f for other in failures for f in other.findings if f.message not in own
            )
        if failures and not error and not self.cluster.is_chief:
            raise failures[0]

    def lost(self, error: tf.errors.OpError) -> HarnessError:
        self.close()
        self._loss = stop(
            "worker-lost",
            "another worker has died, or can no longer be reached",
            re.sub(r"\{\{.*?\}\} ?", "", error.message.strip().partition("\n")[0]),
            "fix: start every worker again with the same command, which resumes the run",
        )
        return self._loss

    def _exchange(self, message: dict[str, Any]) -> list[dict[str, Any]]:
        with held_back():  # Half an exchange would leave the others waiting for ever.
            own = message | self._findings_to_send()
            messages = self._all_of(own)
            while any("proposal" in message for message in messages):
                messages = self._all_of(own)
            self._is_open = not any("ending" in message for message in messages)
            for rank, message in enumerate(messages):
                if rank != self.cluster.rank:
                    self._hear(rank, message)
        return messages

    def _findings_to_send(self) -> dict[str, Any]:
        findings = self._log.new[self._findings_sent :]
        sightings = self._skips.sightings[self._sightings_sent :]
        self._findings_sent += len(findings)
        self._sightings_sent += len(sightings)
        faults = [(each.record_id, each.fault) for each in sightings]
        return {"faults": faults, "findings": [_to_plain(f) for f in findings if f.record is None]}

    def _hear(self, rank: int, message: dict[str, Any]) -> None:
        for fields in message["findings"] if self.cluster.is_chief else ():
            if not self._log.knows(Finding(**fields)):
                self._log.report([_from_plain(fields, rank)])
        for record_id, fault in message["faults"]:
            self._skips.add(record_id, Fault(*fault))

    def _all_of(self, message: dict[str, Any]) -> list[dict[str, Any]]:
        data = json.dumps(message).encode()
        try:
            longest = int(self._gather(np.array([len(data)], np.int32)).max())
            padded = data.ljust(max(1 << longest.bit_length(), _WORD_BYTES))
            rows = self._gather(np.frombuffer(padded, np.int32))
        except tf.errors.OpError as error:
            raise self.lost(error) from None
        return [json.loads(row.tobytes()) for row in rows]

    def _gather(self, words: Any) -> Any:
        with tf.device("CPU:0"):
            return tf.raw_ops.CollectiveGatherV2(
                input=words[None],
                group_size=self.cluster.workers,
                group_key=_GROUP_KEY,
                instance_key=_GROUP_KEY + len(words).bit_length(),  # A key is tied to one shape.
                ordering_token=[],
            ).numpy()


def _to_plain(finding: Finding) -> dict[str, Any]:
    return asdict(replace(finding, excerpt=None, fix=None))


def _from_plain(fields: dict[str, Any], rank: int) -> Finding:
    finding = Finding(**fields)
    return replace(finding, details=(f"on worker {rank}", *finding.details))


def _endings(messages: list[dict[str, Any]]) -> list[BaseException]:
    """Returns why workers have stopped, with failures first."""
    endings = {rank: m["ending"] for rank, m in enumerate(messages) if "ending" in m}
    failures: list[BaseException] = [
        HarnessError(*(_from_plain(fields, rank) for fields in ending["findings"]))
        for rank, ending in endings.items()
        if "findings" in ending
    ]
    signals = [Interrupted(ending["signal"]) for ending in endings.values() if "signal" in ending]
    return [*failures, *signals, *(RunOver() for ending in endings.values() if not ending)]
