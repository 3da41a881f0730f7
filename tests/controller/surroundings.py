"""What a cluster does around the controller, for tests that follow a revision through several changes of its count."""

import asyncio

from autoscaler.controller.scraping.fetch import SCRAPE_TIMEOUT_S, ScrapeError

GUARDED = "guards: [{use: metric-above, metric: activity}]\n"
LOWEST_FIRST = "scorers: [{use: lowest-metric, metric: activity}]\n"


def deploy(rig, pods=0, name="app", settings=None, **options):
    """An app with this many idle pods as its minimum. Its pods follow its count at once, and start idle."""
    app = rig.app(name, {"min-scale": pods, **(settings or {})}, pods=pods, **options)

    def converge():
        app.converge()
        for pod in app.pods:
            rig.pages.setdefault(address_of(app, pod), "activity 0\n")

    converge()
    rig.store.listen("deployments", lambda *_: asyncio.get_running_loop().call_soon(converge))
    return app


async def running(rig, pods, name="app", settings=None, **options):
    app = deploy(rig, pods, name, settings, **options)
    await rig.start()
    return app


def address_of(app, pod):
    return app.manifest("pods", pod)["status"]["podIP"]


def set_activity(app, activity, *pods):
    app.serve_metrics(f"activity {activity}\n", *pods)


def scale_to(app, pods):
    app.annotate({"min-scale": pods, "max-scale": pods})


def says(app, kind):
    return app.condition(kind).get("message", "")


def freeze(app, pod):
    """Scrapes of the pod time out, until the returned function is called."""
    rig, fetch, frozen = app.rig, app.rig.fetch, {address_of(app, pod)}

    async def fetch_or_hang(ip, *rest, **options):
        if ip not in frozen:
            return await fetch(ip, *rest, **options)
        await asyncio.sleep(SCRAPE_TIMEOUT_S)
        raise ScrapeError(f"did not answer within {SCRAPE_TIMEOUT_S:g}s")

    rig.fetch = fetch_or_hang
    return frozen.clear
