"""Strangers at the link, absurd reports, and tenants who reach for what is not theirs."""

import asyncio
import math
import struct

import pytest
from websockets.asyncio.client import connect
from websockets.exceptions import ConnectionClosed, InvalidStatus

from autoscaler.kube.resources import SERVICES
from autoscaler.kube.tls import client_context
from autoscaler.wire.link_pb2 import WireStatMessages
from autoscaler.wire.ports import (
    ADMIN_PORT,
    LINK_AUDIENCE,
    LINK_CERTIFICATE_KEY,
    LINK_PORT,
    LINK_SERVER_NAME,
    MAX_FRAME_BYTES,
)
from tests.integration.rig import SYSTEM, throughout, until
from tests.integration.shards import balanced, owner


def token(rig, account="activator", namespace=SYSTEM, audience=LINK_AUDIENCE):
    return rig.sandbox.kubectl(
        "create", "token", account, "-n", namespace, *["--audience", audience] * bool(audience)
    ).strip()


async def dial(rig, controller, shown):
    # Past the pause that follows each stranger's try, so that it is the token which decides.
    await asyncio.sleep(0.6)
    url = f"wss://127.0.0.1:{rig.sandbox.forward(controller.ip, LINK_PORT)}/"
    trust = client_context(controller.annotations[LINK_CERTIFICATE_KEY].encode())
    headers = {"Authorization": f"Bearer {shown}"} if shown else {}
    return await connect(url, ssl=trust, server_hostname=LINK_SERVER_NAME, additional_headers=headers, proxy=None)


async def test_only_an_activators_token_for_the_link_opens_it(rig):
    controller = rig.podtide("controller")[0]
    rig.sandbox.kubectl("create", "serviceaccount", "activator", "-n", rig.namespace)
    for shown in (
        None,
        "made-up",
        token(rig, audience=None),
        token(rig, "controller"),
        token(rig, namespace=rig.namespace),
    ):
        with pytest.raises(InvalidStatus, match="401"):
            await dial(rig, controller, shown)
    async with await dial(rig, controller, token(rig)) as link:
        assert await link.recv()


async def test_absurd_reports_are_dropped_and_counted_and_a_huge_frame_ends_the_link(rig):
    app = await rig.deploy()
    await balanced(rig)
    controller = next(pod for pod in rig.podtide("controller") if pod.key.name == owner(app))
    figures = [{"stat": {"average_concurrent_requests": value}} for value in (math.nan, -1, math.inf, 1e12)]
    figures.append({"demand": {"waiting": 4 * 10**9}})
    frame = WireStatMessages(activator="odd", messages=[{**app.key._asdict(), **each} for each in figures])
    async with await dial(rig, controller, token(rig)) as link:
        await link.send(frame.SerializeToString())
        await throughout(lambda: app.replicas == 0, 2)
        # The frame's header alone: asyncio can fail when a peer closes in the middle of a large write.
        link.transport.write(struct.pack("!BBQ4x", 0x82, 0xFF, MAX_FRAME_BYTES + 1))
        with pytest.raises(ConnectionClosed, match="1009"):  # noqa: PT012
            while True:
                await link.recv()
    async with rig.web.get(f"http://127.0.0.1:{rig.sandbox.forward(controller.ip, ADMIN_PORT)}/metrics") as reply:
        assert 'podtide_link_dropped_total{what="report"} 5.0' in await reply.text()


async def test_a_tenant_reaches_no_other_namespace_and_no_service_of_anothers(rig):
    spec = {"ports": [{"port": 5432}], "selector": {"app": "database"}}
    theirs = await rig.api.create(SERVICES.path(rig.namespace), {"metadata": {"name": "taken"}, "spec": spec})
    taken = await rig.create(*rig.manifests("taken"))
    deployment, autoscaler = rig.manifests("reach", {"min-scale": 5})
    autoscaler["spec"]["scaleTargetRef"]["name"] = f"../../{SYSTEM}/deployments/activator"
    reach = await rig.create(deployment, autoscaler)

    await until(
        lambda: [each.condition("Active").get("reason") for each in (taken, reach)] == ["NotOwned", "TargetNotFound"]
    )
    assert await rig.api.get(SERVICES.path(rig.namespace, "taken")) == theirs
    assert not [
        write
        for write in rig.sandbox.writes()
        if write.namespace == SYSTEM
        and write.resource not in ("leases", "events")
        and write.account != "register-webhook"
        # Another test may have changed one of the operator's ConfigMaps.
        and write.name != "podtide-last-good"
        # Each controller labels itself for one of the webhook's Services.
        and not (write.resource == "pods" and write.name.startswith("controller-"))
    ]
