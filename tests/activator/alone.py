"""An activator as a process of its own, linked to a controller that only listens: `alone.py PORT APP_PORT...`.

Its revisions are Knative's, so PORT serves them all.
ns/asleep has no pod. The revisions in REVISIONS have one each, on loopback, at the ports given; 0 leaves one out.
The variables REQUEST_LOG, and TRACING_ENDPOINT with TRACING_RATE, turn those on.
"""

import asyncio
import gc
import os
import sys

import uvloop

from activator.limits import memory_allowance
from autoscaler.kube.resources import Key
from autoscaler.runtime.process import memory_limit
from autoscaler.wire.activator_settings import Tracing
from tests.activator.rig import LOOPBACK, autoscaler, open_rig, pod_record

# With their containerConcurrency.
REVISIONS = {"app": 100, "busy": 0, "http2": 100, "grpc": 100}


async def main(port, *app_ports):
    async with open_rig(sweep_s=1.0, memory_bytes=memory_allowance(memory_limit())) as rig:
        rig.show(autoscaler(Key("ns", "asleep"), from_knative=True))
        for (name, limit), app_port in zip(REVISIONS.items(), app_ports, strict=False):
            if app_port:
                rig.show(autoscaler(Key("ns", name), container_concurrency=limit, from_knative=True))
                rig.show(pod_record(app_port, Key("ns", name)))
        rig.activator.recorder.logs_requests = "REQUEST_LOG" in os.environ
        if endpoint := os.environ.get("TRACING_ENDPOINT"):
            rig.activator.recorder.set_tracing(Tracing("http/protobuf", endpoint, float(os.environ["TRACING_RATE"])))
        await rig.controller()
        await rig.server.listen(LOOPBACK, port)
        await asyncio.Event().wait()


gc.freeze()
uvloop.run(main(*map(int, sys.argv[1:])))
