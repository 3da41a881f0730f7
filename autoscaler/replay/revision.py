"""One function under one policy: its modelled pods, and its plugins."""

import math
from array import array

import numpy as np

from autoscaler.plugins.panel import Panel
from autoscaler.plugins.seat import Question
from autoscaler.replay.scenario import Scenario, Tally, chart
from autoscaler.replay.trace import Trace
from autoscaler.replay.traffic import ModelPod, Traffic, Watch, next_tick
from autoscaler.settings.resolve import Settings
from decider.counting.table import TICK_S, Table
from decider.plugins.combine import Hold
from decider.plugins.snapshot import Fleet, Pod
from decider.removal.planner import SETTLE_S
from decider.removal.victims import Candidate, Standing, removal_order


class ReplayError(Exception):
    """A policy cannot be replayed."""


class Revision:
    def __init__(
        self, name: str, row: int, settings: Settings, traffic: Traffic, scenario: Scenario, trace: Trace
    ) -> None:
        self.name, self.row, self.traffic = name, row, traffic
        self._scenario, self._origin, self._span_s = scenario, trace.origin, trace.span_s
        self._spec, self._max_hold_s = settings.spec, settings.policy.max_hold_s
        # The time that the policy's own timers need, after the last reply, to reach zero.
        self._tail_s = (
            self._spec.stable_window_s + self._spec.scale_down_delay_s + self._spec.retention_s + self._spec.grace_s
        )
        self._guarded = bool(settings.policy.guards)
        self.panel = Panel(lambda: None)
        self.panel.seat(settings.policy)
        self.pods: list[ModelPod] = []
        self.ready: list[ModelPod] = []
        self._leaving: list[ModelPod] = []
        self._held_since: dict[str, float] = {}
        self._born, self._died = array("d"), array("d")
        self._tally = Tally()
        self._start_time_s: float | None = None
        self._advised_at = self._advice_ends = self._advice_ends_under_load = (
            -math.inf if self.panel.advises else math.inf
        )
        self._releases = False
        self._watch = Watch(0, 0, 0, 0, math.inf, False, 0)
        # Reports reach the controller only while there is a pod or a request.
        self.reported_until = 0
        self.reporting = False

    def advance(self) -> bool:
        """Go on to the next decision; returns False once the replay is over."""
        traffic, pods, ready = self.traffic, self.pods, self.ready
        over_at = max(self._span_s, traffic.loaded_until, traffic.ends_at) + (self._tail_s if pods else 0)
        watch = self._watch
        if traffic.now >= over_at and not (traffic.waiting or traffic.running) and traffic.now > 0:
            return False
        if watch.until > over_at:
            watch = watch._replace(until=max(over_at, traffic.now + TICK_S) if over_at <= traffic.now else over_at)
        self.reporting = bool(pods)
        cold_after = max(pod.gone_at for pod in self._leaving) if self._leaving else 0
        traffic.advance(ready, cold_after, pods[len(ready)].ready_at if len(ready) < len(pods) else math.inf, watch)
        while len(ready) < len(pods) and pods[len(ready)].ready_at <= traffic.now:
            ready.append(pods[len(ready)])
            self._start_time_s = self._scenario.start_s
            # A pod that a plugin has warmed, with no load to decide on, changes nothing by being ready.
            if (
                not watch.high
                and traffic.loaded_until < self._advised_at < math.inf
                and traffic.now < watch.until
                and self._scenario.skips_calm
            ):
                return self.advance()
        return True

    def advise(self, table: Table) -> None:
        traffic, now = self.traffic, self.traffic.now
        loaded = traffic.loaded_until > self._advised_at
        if (
            now < (self._advice_ends_under_load if loaded else self._advice_ends)
            and not traffic.waiting
            and self._scenario.skips_calm
        ):
            return
        advice = self.panel.recommend(self._question(table))
        table.advise(self.row, *advice)
        idle_s, under_load_s = self.panel.advice_lasts_s()
        self._advised_at, self._advice_ends, self._releases = now, now + idle_s, advice.release
        # No later than the history reaches back, or the plugins would miss some load.
        self._advice_ends_under_load = now + min(idle_s, under_load_s, self._spec.stable_window_s - TICK_S)
        if advice.hold:
            self._raise_failure()

    def apply(
        self, table: Table, want: int, low: float, high: float, panic_high: float, until: float, backlog_pods: float
    ) -> None:
        """Move to the count that was decided, and note what ends the calm."""
        now, pods = self.traffic.now, self.pods
        soonest = (now // TICK_S + 1) * TICK_S
        if self._leaving:
            self._bury(now)
        if want > len(pods):
            self._add(want, now)
        elif want < len(pods):
            self._remove(table, want, now)
            # Rates count from the ready pods, so the next tick may go further.
            until = now if pods else until
        until = max(soonest, next_tick(min(until, self._advice_ends))) if self._scenario.skips_calm else soonest
        room = backlog_pods * self._spec.slots if self._spec.uses_backlog or self.panel.advises else math.inf
        self._watch = Watch(
            low,
            high,
            panic_high,
            until,
            self._advice_ends_under_load,
            self._releases and bool(pods) and high > 0,
            room if pods else 0,
        )

    def finish(self) -> Tally:
        tally, warm_up_s, now = self._tally, self._scenario.warm_up_s, self.traffic.now
        for pod in self.pods:
            pod.gone_at = now
        self._leaving += self.pods
        self._bury(math.inf)
        born, died = np.array(self._born), np.array(self._died)
        tally.pod_seconds = float(np.maximum(died - np.maximum(born, warm_up_s), 0).sum())
        tally.pods_created = int((born >= warm_up_s).sum())
        tally.pods_chart = chart(born, died, self._span_s)
        self.traffic.count(tally, warm_up_s, self._span_s)
        return tally

    def _add(self, want: int, now: float) -> None:
        # A cordon lifts when its pod is wanted again.
        while self._leaving and len(self.pods) < want:
            pod = self._leaving.pop()
            pod.gone_at = math.inf
            self.pods.append(pod)
        for _ in range(want - len(self.pods)):
            number = len(self._born) + len(self._leaving) + len(self.pods)
            self.pods.append(ModelPod(f"pod-{number}", now, now + self._scenario.start_s))
        self.pods.sort(key=lambda pod: pod.ready_at)
        self.ready[:] = [pod for pod in self.pods if pod.ready_at <= now]

    def _remove(self, table: Table, want: int, now: float) -> None:
        victims = self._choose(table, len(self.pods) - want, now) if want or self._guarded else list(self.pods)
        for pod in victims:
            drained_at = max([now, *pod.ends])
            pod.gone_at = drained_at + SETTLE_S
            self._tally.busy_pods_removed += drained_at > now >= self._scenario.warm_up_s
            if pod.ready_at > now:
                self._born.append(pod.created_at)
                self._died.append(pod.gone_at)
            else:
                self._leaving.append(pod)
        self.pods[:] = [pod for pod in self.pods if pod.gone_at == math.inf]
        self.ready[:] = [pod for pod in self.ready if pod.gone_at == math.inf]

    def _choose(self, table: Table, surplus: int, now: float) -> list[ModelPod]:
        question = self._question(table)
        holds, costs = self.panel.holds(question), self.panel.costs(question)
        self._raise_failure()
        self._held_since = {name: self._held_since.get(name, now) for name in holds}
        limit_s = math.inf if self._max_hold_s is None else self._max_hold_s
        standing: dict[str, Hold] = {
            name: hold for name, hold in holds.items() if now < self._held_since[name] + limit_s
        }
        by_name = {pod.name: pod for pod in self.pods}
        candidates = (
            Candidate(
                name,
                name,
                Standing.READY if pod.ready_at <= now else Standing.UNREADY,
                pod.created_at,
                costs[name],
                standing.get(name),
            )
            for name, pod in by_name.items()
        )
        return [by_name[pod.name] for pod in removal_order(candidates, ())[:surplus] if not pod.hold]

    def _bury(self, now: float) -> None:
        for pod in self._leaving:
            if pod.gone_at <= now:
                self._born.append(pod.created_at)
                self._died.append(pod.gone_at)
        self._leaving = [pod for pod in self._leaving if pod.gone_at > now]

    def _question(self, table: Table) -> Question:
        now = self.traffic.now
        pods = tuple(
            [
                Pod(
                    name=pod.name,
                    age_s=now - pod.created_at,
                    ready=pod.ready_at <= now,
                    started=pod.ready_at <= now,
                    requests=len([end for end in pod.ends if end > now]),
                )
                for pod in self.pods
            ]
        )
        load = table.load(self.row, now, service_time_s=self.traffic.service_time_s, start_time_s=self._start_time_s)
        return Question(
            Fleet(name=self.name, now=self._origin + now, replicas=len(pods), pods=pods, load=load), now, now
        )

    def _raise_failure(self) -> None:
        for seat in self.panel.failed():
            raise ReplayError(f"{seat.entry.plugin.name} {seat.failure}, for {self.name} at {self.traffic.now:g}s")
