"""The calls that tell an app to stop taking work, and to resume."""

import asyncio

import pytest

from autoscaler.controller.scraping.fetch import RefusedError, ScrapeError, Session
from autoscaler.kube.removals import Draining
from tests.controller.rig import throughout, until
from tests.controller.test_evictions import GUARDED, IDLE, working

TOLD = GUARDED + "\ndrain: {port: 8081}"


def ip(app, pod="app-0"):
    return app.manifest("pods", pod)["status"]["podIP"]


def calls(app, pod="app-0"):
    return [(method, port) for method, address, port in app.rig.calls if address == ip(app, pod)]


async def stopped(rig):
    """One busy pod, which is to go and has been told."""
    app = await working(rig, 1, policy=TOLD)
    app.annotate({"min-scale": 0, "max-scale": None})
    await until(lambda: calls(app))
    assert (calls(app), app.cordoned, app.notes_on("app-0")) == ([("PUT", 8081)], ["app-0"], [Draining.KEY])
    return app


async def test_a_steady_pod_is_neither_called_nor_written(rig):
    app = await working(rig, 2, policy=TOLD)
    await throughout(lambda: not (rig.calls or app.writes("pods")), 30)


@pytest.mark.parametrize("change", ["load", "policy", "port", "class", "target", "deleted", "controller"])
async def test_an_app_that_stays_is_always_resumed(rig, change):
    app = await stopped(rig)
    if change == "controller":
        await rig.stop()
    if change == "deleted":
        rig.store.remove("podautoscalers", *app.key)
    elif change == "target":
        rig.app("other")
        rig.store.remove("podautoscalers", "default", "other")
        app.edit("podautoscalers", {"spec": {"scaleTargetRef": {"name": "other"}}})
    else:
        edits = {
            "policy": {"podtide.dev/policy": GUARDED},
            "port": {"podtide.dev/policy": TOLD.replace("8081", "8082"), "min-scale": 1},
            "class": {"class": "kpa.autoscaling.knative.dev"},
        }
        app.annotate(edits.get(change, {"min-scale": 1}))
    if change == "controller":
        await rig.start()
    await until(lambda: not app.notes_on("app-0"))
    await throughout(lambda: calls(app)[-1] == ("DELETE", 8081), 12)


async def test_the_call_to_resume_is_repeated_until_it_is_acknowledged(rig):
    app = await stopped(rig)
    rig.call_errors[ip(app)] = RefusedError("took no connection")
    app.annotate({"min-scale": 1})
    await until(lambda: calls(app).count(("DELETE", 8081)) > 3)
    assert (len(app.events("ResumeFailed", "app-0")), app.notes_on("app-0")) == (1, [Draining.KEY])
    rig.call_errors.clear()
    await until(lambda: not app.notes_on("app-0"))


async def test_a_restarted_app_is_told_again_at_once(rig):
    app = await stopped(rig)
    status = {**app.manifest("pods", "app-0")["status"]["containerStatuses"][0], "restartCount": 1}
    rig.call_errors[ip(app)] = RefusedError("took no connection")
    app.edit("pods", {"status": {"containerStatuses": [status]}}, "app-0")
    app.serve_metrics(IDLE)
    await until(lambda: len(calls(app)) == 2, 0.5)
    await throughout(lambda: app.replicas == 1, 10)
    rig.call_errors.clear()
    await until(lambda: app.replicas == 0)


@pytest.mark.parametrize("error", [RefusedError("answered 404"), ScrapeError("did not answer within 2s"), None])
async def test_no_acknowledgement_means_held_until_max_hold(rig, error):
    app = rig.app(pods=1, policy="drain: {port: 8081}\nmax-hold: 1m")
    if error:
        rig.call_errors[ip(app)] = error
    else:
        app.edit("pods", {"spec": {"hostNetwork": True}}, "app-0")
    await rig.start()
    await throughout(lambda: app.replicas == 1, 60)
    message = app.condition("ScaleDownAllowed")["message"]
    assert f"has not acknowledged the drain call: it {error or 'uses hostNetwork'}" in message
    assert bool(rig.calls) is bool(error)
    await until(lambda: app.replicas == 0)


async def test_a_mistyped_port_can_be_corrected(rig):
    app = rig.app(pods=1, policy="drain: {port: 8018}\nfinishes-in-grace-period: true")
    rig.call_errors[ip(app)] = RefusedError("took no connection")
    await rig.start()
    await until(lambda: app.condition("ScaleDownAllowed"))
    app.annotate({"podtide.dev/policy": "drain: {port: 8081}\nfinishes-in-grace-period: true"})
    await until(lambda: calls(app)[-1] == ("PUT", 8081))
    rig.call_errors.clear()
    await until(lambda: app.replicas == 0)


async def test_a_revision_with_no_route_winds_down_whatever_its_metrics_say(rig):
    app = await working(rig, 2, policy=TOLD + "\nrecommenders: [{use: gauge, metric: jobs, target: 1}]")
    app.edit("podautoscalers", {"spec": {"reachability": "Unreachable"}})
    await until(lambda: calls(app) and calls(app, "app-1"), 1)
    await until(lambda: app.status["desiredScale"] == 0)
    assert app.replicas == 2


@pytest.mark.parametrize(("status", "error"), [(200, None), (204, None), (404, RefusedError), (500, ScrapeError)])
async def test_any_success_acknowledges(status, error):
    heads = []

    async def app(reader, writer):
        heads.append(await reader.readuntil(b"\r\n\r\n"))
        writer.write(f"HTTP/1.1 {status} X\r\nContent-Length: 0\r\n\r\n".encode())
        writer.close()

    async with await asyncio.start_server(app, "127.0.0.1") as server, Session() as session:
        call = session.call("PUT", *server.sockets[0].getsockname(), "/drain")
        (outcome,) = await asyncio.gather(call, return_exceptions=True)
    assert type(outcome) is (error or type(None))
    assert heads[0].startswith(b"PUT /drain HTTP/1.1\r\n")
