"""A revision that Knative made, when its first pod never starts and when it loses its route."""

from tests.controller.rig import until


async def test_a_revision_that_times_out_is_not_ready_and_was_never_initialized(rig):
    app = rig.app(settings={"serving.knative.dev/progress-deadline": "1s"}, knative=True)
    await rig.start()
    app.add_pod({"status": {"phase": "Pending", "conditions": [], "containerStatuses": []}})
    app.converge()
    app.edit("deployments", {"status": {"readyReplicas": 0}})
    await until(lambda: app.state("Ready") == ("Unknown", "Queued") and app.replicas == 1)
    await until(lambda: app.replicas == 0, 60)
    await until(lambda: app.state("Ready") == ("False", "TimedOut"), 1)
    assert app.condition("ScaleTargetInitialized")["status"] == "Unknown"


async def test_an_unrouted_revision_leaves_its_floor_and_its_retention_period(rig):
    def is_at_zero():
        app.converge()
        return app.replicas == 0

    app = rig.app(settings={"minScale": 2, "scale-to-zero-pod-retention-period": "1h"}, pods=1, knative=True)
    await rig.start()
    await until(lambda: app.replicas == 2)
    app.converge()
    await until(lambda: app.state("ScaleTargetInitialized") == ("True", None))
    app.edit("podautoscalers", {"spec": {"reachability": "Unreachable"}})
    await until(is_at_zero)
