"""A modelled Deployment, whose pods start in a fixed time, and which carries out every action at once."""

import math
from array import array
from dataclasses import dataclass, field

import numpy as np

from autoscaler.tools.replay.counted import Counted
from autoscaler.tools.replay.scenario import Scenario, Tally, chart
from decider.engine.result import Actions
from decider.removal.workload import DeletionRank, PodState, Workload

_READY, _UNREADY = DeletionRank.READY, DeletionRank.UNREADY
_NO_PODS = Workload(0)


@dataclass(slots=True, eq=False)
class ModelPod:
    name: str
    created_at: float
    ready_at: float
    # When the pod's requests end, as a heap; some ends may be past.
    ends: list[float] = field(default_factory=list)
    busy_until: float = 0.0
    cordoned: bool = False
    has_lowest_cost: bool = False


class ModelDeployment:
    def __init__(self, scenario: Scenario) -> None:
        self._start_s, self._warm_up_s = scenario.start_s, scenario.warm_up_s
        # All pods, oldest first; and the pods that are ready and not cordoned.
        self.pods: list[ModelPod] = []
        self.serving: list[ModelPod] = []
        self.next_ready_at = math.inf
        self.has_started_one = False
        # When the first of the cordoned pods that still have requests will have none.
        self.next_drained_at = math.inf
        # A request that finds only cordoned pods is no cold start, since it lifts a cordon.
        self.has_cordons = False
        self._busy_removed = 0
        self._created_at, self._removed_at = array("d"), array("d")

    def observe(self, now: float) -> Workload:
        if not self.pods:
            return _NO_PODS
        states = []
        for pod in self.pods:
            ready = pod.ready_at <= now
            # The one queue is the only sender, so a pod with no request is drained the moment that it is cordoned.
            drained_cordon_at = None if pod.busy_until > now else now
            rank = _READY if ready else _UNREADY
            states.append(
                PodState(
                    uid=pod.name,
                    name=pod.name,
                    rank=rank,
                    created_at=pod.created_at,
                    serving=ready,
                    has_lowest_cost=pod.has_lowest_cost,
                    drained_cordon_at=drained_cordon_at,
                    started=ready,
                )
            )
        return Workload(len(states), tuple(states))

    def carry_out(self, actions: Actions, now: float) -> None:
        pods, replicas = self.pods, actions.replicas
        if replicas is not None:
            for _ in range(replicas - len(pods)):
                pods.append(ModelPod(f"pod-{len(self._created_at) + len(pods)}", now, now + self._start_s))
            if replicas < len(pods):
                self.pods = []
                for pod in pods:
                    if pod.name in actions.lowest_cost:
                        self._note_removed(pod, now)
                    else:
                        self.pods.append(pod)
        if actions.cordons or self.has_cordons:
            self._cordon(actions, now)
        elif replicas is None:
            return
        self.start_pods(now)

    def start_pods(self, now: float) -> None:
        """Put into service the pods that have become ready."""
        self.serving, self.next_ready_at = [], math.inf
        for pod in self.pods:
            if pod.ready_at > now:
                if not pod.cordoned:
                    self.next_ready_at = pod.ready_at
                    break
            elif not pod.cordoned:
                self.serving.append(pod)
                self.has_started_one = True

    def count(self, tally: Tally, counted: Counted, span_s: float, now: float) -> None:
        for pod in self.pods:
            self._note_removed(pod, now)
        created_at, removed_at = np.array(self._created_at), np.array(self._removed_at)
        tally.pod_seconds = counted.seconds(created_at, removed_at)
        tally.pods_created = int(counted.has(created_at).sum())
        tally.busy_pods_removed = self._busy_removed
        tally.pods_chart = chart(created_at, removed_at, span_s)

    def _cordon(self, actions: Actions, now: float) -> None:
        self.has_cordons, self.next_drained_at = False, math.inf
        for pod in self.pods:
            was_cordoned, pod.cordoned = pod.cordoned, pod.name in actions.cordons
            pod.has_lowest_cost = pod.name in actions.lowest_cost
            if pod.cordoned:
                self.has_cordons = True
                if pod.busy_until > now:
                    self.next_drained_at = min(self.next_drained_at, pod.busy_until)
                    self._busy_removed += not was_cordoned and now >= self._warm_up_s

    def _note_removed(self, pod: ModelPod, now: float) -> None:
        self._created_at.append(pod.created_at)
        self._removed_at.append(now)
