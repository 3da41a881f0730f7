"""A rolling restart of the activators while every revision gets requests, for a test and a benchmark."""

import asyncio
import itertools
from collections import Counter
from dataclasses import dataclass, field
from time import monotonic

import aiohttp

from autoscaler.kube.resources import DEPLOYMENTS, ENDPOINT_SLICES
from tests.integration.rig import SYSTEM, until

# A revision at zero is called here, so that its requests take the whole route but wake nothing.
HEALTH_PATH = "/healthz"
CLIENTS = 16


@dataclass
class Outcome:
    answered: Counter[str] = field(default_factory=Counter)
    failures: list[str] = field(default_factory=list)
    # For each old activator: the seconds from its deletion until no slice named it and until it exited, and the
    # slices that still named it then.
    unlisted_s: dict[str, float] = field(default_factory=dict)
    exited_s: dict[str, float] = field(default_factory=dict)
    stale_slices: dict[str, int] = field(default_factory=dict)


async def deploy_revisions(rig, count, with_pods, timeout_s):
    """Returns each app with the path to call. Every other one with a pod has a concurrency limit, so one activator."""
    paths = {}
    for number in range(count):
        has_pod = number < with_pods
        scale = {"min-scale": 1} if has_pod else {"initial-scale": 0, "podtide.dev/health-paths": HEALTH_PATH}
        manifests = rig.manifests(
            f"app{number}", {"max-scale": 1, **scale}, container_concurrency=10 * (has_pod and number % 2)
        )
        paths[await rig.create(*manifests)] = "/" if has_pod else HEALTH_PATH

    def is_settled(app):
        # Kubernetes' Deployment controller is rate-limited, and a backlog would hold up the activators' rollout.
        deployment = app.manifest(DEPLOYMENTS)
        observed = deployment and deployment["status"].get("observedGeneration") == deployment["metadata"]["generation"]
        return observed and deployment["status"].get("readyReplicas", 0) == (paths[app] == "/")

    await until(lambda: all(map(is_settled, paths)), timeout_s)
    for app in paths:
        await app.reachable()
    return paths


async def restart_under_load(rig, paths, rate, timeout_s):
    """Call the apps in turn, at most `rate` times a second in all, until every old activator has gone."""
    outcome, turns, deleted_at = Outcome(), itertools.cycle(paths), {}
    old = {pod.key.name for pod in rig.podtide("activator")}
    slices = rig.caches[ENDPOINT_SLICES]
    naming = {name: set() for name in old}

    def follow_slice(before, after):
        listed = {each["targetRef"]["name"] for each in (after or {}).get("endpoints") or () if "targetRef" in each}
        for name, named_by in naming.items():
            (named_by.add if name in listed else named_by.discard)((after or before)["metadata"]["name"])
            if name in deleted_at and not named_by:
                outcome.unlisted_s.setdefault(name, monotonic() - deleted_at[name])

    def follow_pod(before, after):
        name = (after or before).key.name
        if name in old and (after is None or after.terminating):
            deleted_at.setdefault(name, monotonic())
            if not (after and after.app_running):
                outcome.exited_s.setdefault(name, monotonic() - deleted_at[name])
                outcome.stale_slices.setdefault(name, len(naming[name]))

    async def client():
        while not done.is_set():
            app, began = next(turns), monotonic()
            try:
                if await app.call(paths[app]) is not None:
                    outcome.answered[app.name] += 1
            except (aiohttp.ClientError, TimeoutError) as error:
                app.failures.append(repr(error))
            await asyncio.sleep(began + CLIENTS / rate - monotonic())

    async def one_more_round():
        before = outcome.answered.copy()
        await until(lambda: all(outcome.answered[app.name] > before[app.name] or app.failures for app in paths))

    for each in slices.all():
        follow_slice(None, each)
    slices.listen(follow_slice)
    rig.system_pods.listen(follow_pod)
    done = asyncio.Event()
    clients = [rig.start(client()) for _ in range(CLIENTS)]
    await one_more_round()
    await asyncio.to_thread(rig.sandbox.kubectl, "-n", SYSTEM, "rollout", "restart", "deployment/activator")
    await until(lambda: old.isdisjoint(pod.key.name for pod in rig.system_pods.all()), timeout_s)
    await one_more_round()
    done.set()
    await asyncio.gather(*clients)
    outcome.failures = [f"{app.name}: {failure}" for app in paths for failure in app.failures]
    return outcome
