"""Everything that a step may know. Each reading carries the time of the facts that it rests on."""

import math
from typing import Any

from decider.budget.ledger import Allowance
from decider.counting.averages import Averages
from decider.engine.config import Config
from decider.engine.resizing import Memory
from decider.removal.workload import Outcome, Workload
from decider.value import Value


class Answer(Value, frozen=True):
    """What one entry of the policy last said. The times are None until its first answer."""

    # A `Recommendation`, holds or costs; None for no opinion, and after a failure.
    value: Any = None
    # When the question behind the answer was put, and when the readings in that question began.
    asked_at: float | None = None
    read_at: float | None = None
    answered_at: float | None = None
    failure: str | None = None
    failures_in_a_row: int = 0
    # When a newer question was put, while that has no answer.
    pending_since: float | None = None


class Observation(Value, frozen=True):
    config: Config
    workload: Workload
    load: Averages
    # One for each of `config.entries`.
    answers: tuple[Answer, ...]
    # Requests right now: in the activators' queues, and at the pods.
    waiting: int = 0
    running: float = 0.0
    # Since when every request has gone through a live activator; None while some do not. By default, always.
    proxied_since: float | None = -math.inf
    # When there last was any load, for `config.reuses_answers`.
    loaded_at: float | None = None
    # The oldest of the activators' reports that say which pods are busy.
    requests_read_at: float | None = None
    # False until the nodes and resource metrics that the policy reads, and its guards' and scorers' signals, are read.
    has_all_readings: bool = True
    # What came of the last step's writes, if there were any.
    outcome: Outcome | None = None
    # Only for a revision whose pods are resized.
    memory: Memory | None = None
    # Before this time an activator may have been out of touch for so long that it set the cordons aside.
    cordons_kept_since: float | None = None
    # A signal that an acting entry reads has no value, or only a lower bound.
    lacks_signal: bool = False
    # An answer from before a signal changed is no longer valid, whatever it promised.
    signals_changed_at: float | None = None
    # When the oldest reading began, of the signals that guards and scorers read.
    signals_read_at: float | None = None
    # Only for a revision that names a budget.
    allowance: Allowance | None = None
    # The operator's settings: whether the webhook covers the revision, and `eviction-ceiling`.
    has_webhook: bool = True
    ceiling_s: float = 3600.0
    # Kubernetes lists the pods behind a user's Service, which would have no address without one.
    needs_pod: bool = False
    # Measured: how long a pod takes over a request, and to start.
    service_time_s: float | None = None
    start_time_s: float | None = None

    @property
    def is_asleep(self) -> bool:
        """At zero, with no recent request."""
        return not (self.workload.all_pods or self.workload.replicas or self.waiting or self.load.stable)
