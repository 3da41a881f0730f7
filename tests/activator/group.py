"""Several activators in one process, which see the same objects."""

import asyncio
from dataclasses import replace

from aiohttp import web
from aiohttp.test_utils import TestServer

from activator.peers.roster import Peers
from autoscaler.kube.pods import COMPONENT_LABEL
from autoscaler.kube.resources import Key
from autoscaler.wire.placement import ranked
from tests.activator.rig import APP, LOOPBACK, autoscaler, pod_record, until


class Group:
    """`rigs` are in the order in which they would lead."""

    def __init__(self):
        self.rigs, self.admin_ports = [], {}

    async def add(self, start, name):
        own = Key("podtide-system", name)
        rig = await start(peers=Peers(own, lambda pod: self.admin_ports[pod.key]))
        rig.record = replace(pod_record(rig.shared_port, own, labels={COMPONENT_LABEL: "activator"}), key=own)
        rig.answers, rig.unanswered = asyncio.Event(), []
        rig.answers.set()

        @web.middleware
        async def when_answering(request, handler):
            if not rig.answers.is_set():
                rig.unanswered.append(request.path)
            await rig.answers.wait()
            return await handler(request)

        app = rig.activator.admin_app()
        app.middlewares.append(when_answering)
        rig.admin = await rig.stack.enter_async_context(TestServer(app, host=LOOPBACK))
        rig.stack.callback(rig.answers.set)
        self.admin_ports[own] = rig.admin.port
        rig.show(autoscaler(container_concurrency=1))
        by_record = {each.record.key: each for each in (*self.rigs, rig)}
        self.rigs = [by_record[pod.key] for pod in ranked(APP, (each.record for each in by_record.values()))]

    def show(self, record, **changes):
        for rig in self.rigs:
            rig.show(record, **changes)

    async def pod(self):
        pod = await self.rigs[0].pod()
        self.show(pod.record)
        return pod

    async def open_channels(self):
        """Until every follower can ask the leader for slots."""
        revisions = [rig.router.routed_revision(APP) for rig in self.rigs]
        await until(lambda: all(each._claims._channel and each._claims._channel.is_open for each in revisions[1:]))


async def group_of(start, names):
    group = Group()
    for name in names:
        await group.add(start, name)
    for rig in group.rigs:
        group.show(rig.record)
    return group
