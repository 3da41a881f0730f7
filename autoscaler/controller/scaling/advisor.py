"""Shows a revision to its plugins, and hands their answers to the decider."""

import math
import time
from dataclasses import replace

from autoscaler.controller.cluster import Deployment
from autoscaler.controller.link.activators import Activators
from autoscaler.controller.revisions.revision import Member, Revision, token_of
from autoscaler.controller.scaling.marks import is_marked
from autoscaler.controller.scaling.surroundings import Surroundings
from autoscaler.controller.telling.events import Events
from autoscaler.controller.telling.shadows import report_shadows
from autoscaler.kube.pods import PodRecord
from autoscaler.plugins.seat import Question
from decider.counting.table import Table
from decider.plugins.combine import Hold
from decider.plugins.snapshot import Fleet, Pod, Resources
from decider.removal.planner import Situation
from decider.removal.victims import Candidate, Standing

# A queue-proxy's figures are up to a second old, and an ingress takes a moment to drop an address.
QUIET_S = 2.0


class Advisor:
    def __init__(self, surroundings: Surroundings, table: Table, activators: Activators, events: Events) -> None:
        self._surroundings, self._table, self._activators, self._events = surroundings, table, activators, events

    def advise(self, revision: Revision, now: float) -> None:
        """Ask the recommenders that the table does not stand in for."""
        fleet = self._fleet(revision, now)
        self._table.advise(revision.row, *revision.panel.recommend(Question(fleet, now, revision.read_at(now))))
        report_shadows(revision, self._events)
        asleep = not (fleet.pods or fleet.replicas or fleet.load.waiting or fleet.load.stable)
        revision.has_learned = revision.has_learned or not asleep
        revision.advice_due_at = now + revision.panel.advice_lasts_s()[0] if asleep else now

    def situation(self, revision: Revision, deployment: Deployment, now: float) -> Situation:
        """Ask the guards and scorers, if there are pods to remove."""
        want, read_at, panel = self._table.decision(revision.row).want, revision.read_at(now), revision.panel
        holds: dict[str, Hold] = {}
        costs: dict[str, float] = {}
        if want < len(revision.members) or panel.failed():
            _, holds, costs = self.survey(revision, now)
            read_at = min(read_at, panel.read_at()) if self._surroundings.is_ready_for(revision) else -math.inf
            if not revision.plan.descent.cordons:
                # The choice waits for each activator's news of which pods are busy.
                read_at = min([read_at, *(each.at for each in self._activators.demands(revision.key) if each.running)])
        revision.held = frozenset(holds)

        candidates = self.candidates(revision, holds, costs, now)
        return Situation(
            want=want,
            replicas=deployment.replicas,
            pods=candidates,
            settled=deployment.observed and deployment.counted == len(candidates),
            read_at=read_at,
            plugin_failed=bool(revision.plugin_failures),
            drain_timeout_s=0 if revision.abandoned else revision.timeout_s,
            max_hold_s=revision.settings.policy.max_hold_s,
        )

    def survey(self, revision: Revision, now: float) -> tuple[Fleet, dict[str, Hold], dict[str, float]]:
        """The snapshot, and each pod's hold and cost by its name."""
        plan, fleet = revision.plan, self._fleet(revision, now)
        question = Question(fleet, now, revision.read_at(now), plan.read_after or plan.descent.began_at)
        holds = revision.panel.holds(question)
        for name, why in revision.unreadable(now).items():
            holds[name] = Hold(f"it {why}", pinned=name in holds and holds[name].pinned)
        fleet = replace(fleet, pods=tuple(replace(pod, held=pod.name in holds) for pod in fleet.pods))
        costs = revision.panel.costs(question._replace(fleet=fleet))
        report_shadows(revision, self._events)
        revision.has_learned = True
        return fleet, holds, costs

    def candidates(
        self, revision: Revision, holds: dict[str, Hold], costs: dict[str, float], now: float
    ) -> tuple[Candidate, ...]:
        return tuple(
            Candidate(
                uid=uid,
                name=member.pod.key.name,
                standing=_standing(member.pod),
                created_at=member.pod.created_at,
                cost=costs.get(member.pod.key.name, 0.0),
                hold=holds.get(member.pod.key.name),
                marked=is_marked(member.pod),
                drained=self._drained(revision, member, now - revision.timeout_s),
                replica_set=member.pod.replica_set,
                held_since=revision.earlier_holds.get(uid),
            )
            for uid, member in revision.members.items()
        )

    def _drained(self, revision: Revision, member: Member, oldest_request_at: float) -> bool:
        cordoned_at = revision.plan.descent.cordons.get(member.pod.uid)
        if cordoned_at is None or not self._activators.have_drained(
            revision.key, token_of(member.pod.uid, cordoned_at)
        ):
            return False
        if member.started and member.pod.has_queue_proxy:
            return member.proxy.began_at - max(member.proxy.quiet_since, member.exposed_at) >= QUIET_S
        # Nothing counts the requests that went straight to it, so they are given their whole time-out.
        return member.exposed_at < oldest_request_at or not member.started

    def _fleet(self, revision: Revision, now: float) -> Fleet:
        demands, cordons = self._activators.demands(revision.key), revision.plan.descent.cordons
        pods = tuple(
            Pod(
                name=member.pod.key.name,
                age_s=max(0, now - member.pod.created_at),
                ready=member.pod.ready,
                started=member.started,
                cordoned=uid in cordons,
                held=member.pod.key.name in revision.held,
                requests=sum(demand.running_by_pod.get(uid, 0) for demand in demands) + (member.direct_load(now) or 0),
                work=sum(demand.work_by_pod.get(uid, 0) for demand in demands),
                node=self._surroundings.node(member.pod.node),
                unschedulable=member.pod.unschedulable,
                qos_class=member.pod.qos_class,
                requested=Resources(*member.pod.requests),
                usage=self._surroundings.usage(member.pod),
                labels=member.pod.labels,
                annotations=member.pod.annotations,
                metrics={} if member.reading.problem(now) else member.reading.metrics,
            )
            for uid, member in sorted(revision.members.items(), key=lambda item: item[1].pod.key)
        )
        return Fleet(
            name=revision.key.name,
            namespace=revision.key.namespace,
            now=time.time(),
            replicas=int(self._table.facts.replicas[revision.row]),
            reachable=revision.autoscaler.reachable,
            refusal=revision.refusal,
            pods=pods,
            load=self._table.load(
                revision.row,
                now,
                service_time_s=revision.service_time_s,
                start_time_s=revision.start_time_s,
                schedule_time_s=revision.schedule_time_s,
                work=sum(demand.work_waiting + sum(demand.work_by_pod.values()) for demand in demands),
            ),
        )


def _standing(pod: PodRecord) -> Standing:
    if not pod.node:
        return Standing.UNSCHEDULED
    if pod.phase != "Running":
        return Standing.UNKNOWN if pod.phase == "Unknown" else Standing.PENDING
    return Standing.READY if pod.ready else Standing.UNREADY
