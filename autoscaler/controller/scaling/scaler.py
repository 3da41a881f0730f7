"""Moves one revision towards its plan: the replica count, cordons and deletion costs."""

import asyncio
import time
from collections.abc import Callable
from dataclasses import replace

from autoscaler import clock
from autoscaler.controller.cluster import Cluster, Deployment
from autoscaler.controller.link.server import Link
from autoscaler.controller.publishing.problems import listed
from autoscaler.controller.revisions.registry import Registry
from autoscaler.controller.revisions.revision import Revision, token_of
from autoscaler.controller.scaling.advisor import Advisor
from autoscaler.controller.scaling.marks import is_marked, marking
from autoscaler.controller.scaling.resizer import Resizer
from autoscaler.controller.scaling.scraper import Scraper
from autoscaler.controller.telling.events import Events, Reference, about
from autoscaler.controller.telling.reasons import cause
from autoscaler.kube.client import Api, ApiError
from autoscaler.kube.durations import format_duration
from autoscaler.kube.pods import PodRecord
from autoscaler.kube.resources import DEPLOYMENTS, PODS, Json, Key
from decider.removal import planner
from decider.removal.planner import Plan

FENCE_KEY = "podtide.dev/fence"
DEPARTED_CORDON_S = 10.0


class Scaler:
    def __init__(
        self,
        api: Api,
        cluster: Cluster,
        registry: Registry,
        advisor: Advisor,
        resizer: Resizer,
        scraper: Scraper,
        link: Link,
        events: Events,
        publish: Callable[[Key], None],
    ) -> None:
        self._api, self._cluster, self._registry, self._advisor = api, cluster, registry, advisor
        self._resizer = resizer
        self._scraper, self._link, self._events, self._publish = scraper, link, events, publish

    async def scale(self, key: Key) -> float | None:
        try:
            return await self._scale(key, clock.now())
        finally:
            self._publish(key)

    def announce_cordons(self, revision: Revision) -> None:
        cordons = {uid: token_of(uid, since) for uid, since in revision.plan.descent.cordons.items()}
        self._link.cordon(revision.key, cordons | {uid: token for uid, (token, _) in revision.departed.items()})

    async def _scale(self, key: Key, now: float) -> float | None:
        found = self._registry.refresh(key, now)
        if found is None:
            self._link.cordon(key, {})
            return None
        (revision, deployment), table = found, self._registry.table
        table.note_backlog(revision.rows, now)
        if revision.panel.advises:
            self._advisor.advise(revision, now)
        table.settle(revision.rows, now)

        plan = planner.plan(revision.plan.descent, self._advisor.situation(revision, deployment, now), now)
        if plan.fence:
            deployment = await self._fence(deployment)
        cordons_changed = plan.descent.cordons.keys() != revision.plan.descent.cordons.keys()
        asked_for = revision.plan.read_after
        self._take_up(revision, plan, now)
        if plan.replicas is not None and plan.replicas > deployment.replicas:
            await self._raise(revision, deployment, plan.replicas)
        pods = [member.pod for member in revision.members.values()]
        await asyncio.gather(*(self._mark(pod) for pod in pods if is_marked(pod) != (pod.uid in plan.marks)))
        if plan.replicas is not None and plan.replicas < deployment.replicas:
            await self._lower(revision, deployment, plan.replicas)
        await self._resizer.resize(revision, deployment, now)

        # Cordons change the pods that count as ready, and with them the decision.
        times = [now if cordons_changed else plan.recheck_at, *(until for _, until in revision.departed.values())]
        times += [
            at for at in (revision.abandon_at, *(seat.retry_at for seat in revision.panel.failed())) if at and at > now
        ]
        if plan.read_after is not None and plan.read_after > now:
            times.append(plan.read_after)
        elif plan.read_after is not None:
            self._scraper.read_metrics(revision, older_than=plan.read_after)
            if plan.read_after != asked_for:
                times.append(now)
        return min((at - clock.now() for at in times if at is not None), default=None)

    def _take_up(self, revision: Revision, plan: Plan, now: float) -> None:
        before, revision.plan = revision.plan, plan
        revision.departed = {uid: cordon for uid, cordon in revision.departed.items() if cordon[1] > now}
        for uid, since in before.descent.cordons.items():
            if uid not in revision.members:
                revision.departed.setdefault(uid, (token_of(uid, since), now + DEPARTED_CORDON_S))
        self.announce_cordons(revision)
        self._tell(revision, before)

    def _tell(self, revision: Revision, before: Plan) -> None:
        """Events for what is new since the plan before."""
        plan = revision.plan
        subject = about(revision.autoscaler)
        panicking, was_panicking = self._registry.table.decision(revision.row).panicking, revision.panicking
        # An adopted revision begins in panic mode too, which is no news.
        revision.panicking = panicking and (
            was_panicking or self._registry.table.window_count.last_surge_at[revision.row] > revision.adopted_at
        )
        if revision.panicking and not was_panicking:
            self._events.note(
                subject,
                "Panic",
                "Load has surged; the count will not fall until a stable window has passed without a surge",
            )
        elif was_panicking and not panicking:
            self._events.note(subject, "PanicOver", "The stable window decides again")
        for pod in plan.overdue:
            if pod.hold and pod.uid not in {earlier.uid for earlier in before.overdue}:
                limit = format_duration(revision.settings.policy.max_hold_s or 0)
                self._events.warn(
                    subject,
                    "MaxHoldReached",
                    f"{pod.name} may go: max-hold, {limit}, ended its hold ({pod.hold.reason})",
                )
        if plan.wrongly_removed:
            self._events.warn(
                subject, "WrongPodRemoved", f"These pods went, though not chosen: {listed(plan.wrongly_removed)}"
            )

    async def _raise(self, revision: Revision, deployment: Deployment, replicas: int) -> None:
        # Conditional on the count alone: the status changes too often in a burst, but this must never lower it.
        path, value = ("/spec/replicas", deployment.replicas) if deployment.replicas else ("/spec", {})
        change: list[Json] = [
            {"op": "test", "path": path, "value": value},
            {"op": "add", "path": "/spec/replicas", "value": replicas},
        ]
        await self._write_count(deployment, replicas, change)
        why = cause(revision, self._registry.table)
        detail = revision.panel.reason_of(why.name)
        message = f"From {deployment.replicas} to {replicas} pods; {f'{why.name}: {detail}' if detail else why.text}"
        self._events.note(about(revision.autoscaler), "ScaledUp" if deployment.replicas else "Waking", message)

    async def _lower(self, revision: Revision, deployment: Deployment, replicas: int) -> None:
        plan = revision.plan
        try:
            await self._write_count(
                deployment,
                replicas,
                {"metadata": {"resourceVersion": deployment.version}, "spec": {"replicas": replicas}},
            )
        except ApiError as error:
            # Without a refusal the write may have happened, so its victims stay cordoned until that is known.
            if error.status is not None and error.status < 500:
                revision.plan = replace(plan, descent=replace(plan.descent, removal=None))
            raise
        victims = [revision.members[uid].pod for uid in plan.marks]
        removing = f", removing {listed(pod.key.name for pod in victims)}" if victims else ""
        self._events.note(
            about(revision.autoscaler),
            "ScaledDown" if replicas else "ScaledToZero",
            f"From {deployment.replicas} to {replicas} pods{removing}",
        )
        for pod in victims:
            self._events.note(
                Reference("v1", "Pod", pod.key, pod.uid),
                "ChosenForRemoval",
                f"Drained, and removed by PodAutoscaler {revision.key.name}",
            )

    async def _write_count(self, deployment: Deployment, replicas: int, change: Json | list[Json]) -> None:
        scale = await self._api.patch(DEPLOYMENTS.path(*deployment.key, "scale"), change)
        version = scale["metadata"]["resourceVersion"]
        self._cluster.deployments.accept(scale, replace(deployment, replicas=replicas, version=version, observed=False))

    async def _fence(self, deployment: Deployment) -> Deployment:
        metadata = {"resourceVersion": deployment.version, "annotations": {FENCE_KEY: str(time.time_ns())}}
        written = await self._api.patch(DEPLOYMENTS.path(*deployment.key), {"metadata": metadata})
        self._cluster.deployments.accept(written)
        return replace(deployment, version=written["metadata"]["resourceVersion"])

    async def _mark(self, pod: PodRecord) -> None:
        self._cluster.pods.accept(await self._api.patch(PODS.path(*pod.key), marking(pod, marked=not is_marked(pod))))
