"""An API server that stops, forgets, refuses and throttles."""

import asyncio
import signal
from contextlib import suppress
from itertools import count

from autoscaler.kube.client import ApiError
from autoscaler.kube.resources import CONFIG_MAPS, DEPLOYMENTS
from tests.faults.scene import names, paused, under_traffic
from tests.integration.rig import SYSTEM, throughout, until
from tests.integration.shards import balanced

FLOW_CONTROL = "/apis/flowcontrol.apiserver.k8s.io/v1/"


async def test_it_stops_for_thirty_seconds(rig):
    async with under_traffic(rig) as app:
        await app.scale_to(2)
        rig.sandbox.signal("kube-apiserver", signal.SIGSTOP)
        try:
            answered = len(app.answered_by)
            await throughout(lambda: not app.failures, 30)
            assert len(app.answered_by) > answered + 300
        finally:
            rig.sandbox.signal("kube-apiserver", signal.SIGCONT)
        await balanced(rig)


async def test_a_watch_expires(rig):
    async with under_traffic(rig) as app:
        with paused(rig, *names(rig, "controller")):
            # A restarted server keeps nothing from before, and this change puts the controllers behind it.
            await app.scale_to(4)
            rig.sandbox.signal("kube-apiserver", signal.SIGKILL)
            for number in count():
                await asyncio.sleep(0.5)
                with suppress(ApiError):
                    await rig.api.create(CONFIG_MAPS.path(rig.namespace), {"metadata": {"name": f"up-{number}"}})
                    break
        await until(lambda: len(app.ready) == 4, 90)
        await until(lambda: "too old resource version" in rig.sandbox.podtide_logs(10**6))


async def test_writes_conflict(rig):
    async with under_traffic(rig) as app:

        async def meddle():
            for number in count():
                await rig.api.patch(DEPLOYMENTS.path(*app.key), {"metadata": {"labels": {"meddled": str(number)}}})

        meddlers = [rig.start(meddle()) for _ in range(3)]
        for pods in (2, 3) * 5:
            await app.scale_to(pods)
            with suppress(AssertionError):
                await until(lambda: app.replicas == pods, 4)  # noqa: B023
            if any(write.status == 409 and write.resource.startswith("deployments") for write in app.writes()):
                break
        else:
            raise AssertionError("no write met a conflict")
        for meddler in meddlers:
            meddler.cancel()


async def test_writes_are_throttled(rig):
    """The server's own flow control gives the controller one seat, and an upload that never ends takes it."""
    limited = {"nominalConcurrencyShares": 1, "borrowingLimitPercent": 0, "limitResponse": {"type": "Reject"}}
    rule = {
        "subjects": [{"kind": "ServiceAccount", "serviceAccount": {"namespace": SYSTEM, "name": "controller"}}],
        "resourceRules": [{"verbs": ["patch"], "apiGroups": ["*"], "resources": ["*"], "namespaces": [rig.namespace]}],
    }
    objects = {
        "prioritylevelconfigurations": {"type": "Limited", "limited": limited},
        "flowschemas": {
            "priorityLevelConfiguration": {"name": rig.namespace},
            "matchingPrecedence": 5,
            "rules": [rule],
        },
    }

    async def never_ending():
        yield b"{"
        await asyncio.Event().wait()

    async def hog():
        credentials = rig.api._transport._credentials
        headers = {"Authorization": f"Bearer {token}", "Content-Type": "application/merge-patch+json"}
        while True:
            url = credentials.host + DEPLOYMENTS.path(rig.namespace, "none")
            async with rig.web.patch(url, data=never_ending(), headers=headers, ssl=False):
                await asyncio.sleep(0.05)

    def throttled():
        return any(write.status == 429 for write in app.writes())

    async with under_traffic(rig) as app:
        token = rig.sandbox.kubectl("create", "token", "controller", "-n", SYSTEM).strip()
        for kind, spec in objects.items():
            await rig.api.create(FLOW_CONTROL + kind, {"metadata": {"name": rig.namespace}, "spec": spec})
        await until(lambda: rig.sandbox.get("flowschema", rig.namespace).get("status", {}).get("conditions"))
        hogs = [rig.start(hog()) for _ in range(8)]
        # The server takes its time to apply the schema, and a write can slip in between two uploads.
        for pods in (4, 5, 6, 5) * 5:
            await app.scale_to(pods)
            with suppress(AssertionError):
                await until(throttled, 3)
                break
        assert throttled()
        for each in hogs:
            each.cancel()
        await rig.api.delete(f"{FLOW_CONTROL}flowschemas/{rig.namespace}")


async def test_the_token_is_rotated(rig):
    async with under_traffic(rig) as app:
        # A new account of the same name makes every earlier token invalid.
        rig.sandbox.kubectl("delete", "serviceaccount", "controller", "-n", SYSTEM)
        rig.sandbox.kubectl("create", "serviceaccount", "controller", "-n", SYSTEM)
        token, refusals = (
            rig.sandbox.kubectl("create", "token", "controller", "-n", SYSTEM),
            rig.sandbox.podtide_logs(10**6).count(": 401 "),
        )
        await until(lambda: rig.sandbox.podtide_logs(10**6).count(": 401 ") > refusals)
        pods = rig.podtide("controller")
        for pod in pods:
            (file,) = rig.volumes_of(pod).glob("kube-api-access-*/token")
            file.write_text(token)
        await app.scale_to(4)
        await until(lambda: app.replicas == 4)
        assert rig.podtide("controller") == pods
    await rig.restart("controller")
