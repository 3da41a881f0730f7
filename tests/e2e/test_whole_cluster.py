"""These change what every revision shares, so each runs alone."""

from autoscaler.kube import resources
from tests.e2e.service import until
from tests.e2e.together import in_session
from tests.integration.rig import SYSTEM, throughout

pytestmark = in_session
ACTIVATOR = resources.DEPLOYMENTS.path(SYSTEM, "activator")


async def test_podtide_as_the_default_class_follows_edits_of_config_autoscaler(alone):
    async with (
        alone.configured({"pod-autoscaler-class": "podtide"}),
        alone.service("plain", {"class": None}) as service,
    ):
        revision = service.first
        assert revision.owner == "PodAutoscaler"
        await until(lambda: revision.at_zero)
        async with alone.configured({"enable-scale-to-zero": "false"}):
            await until(lambda: revision.pods)
            assert await service.call()


async def test_a_rolling_update_of_the_activator_loses_no_request(alone):
    async with alone.service("rolled", {"target-burst-capacity": -1}) as service:

        async def roll(mark):
            old = alone.activators
            template = {"metadata": {"annotations": {"podtide.dev/e2e": mark}}}
            await alone.api.patch(ACTIVATOR, {"spec": {"template": template}})
            await until(lambda: not old & alone.activators and service.first.proxied)
            await service.answers(10)

        await service.load(4)
        try:
            await roll("rolled")
        finally:
            await roll(None)


async def test_with_no_activator_there_is_no_step_to_zero_and_a_condition_says_so(alone):
    replicas = (await alone.api.get(ACTIVATOR))["spec"]["replicas"]
    async with alone.service("stranded", {"min-scale": 1}) as service:
        revision = service.first
        try:
            await alone.api.patch(ACTIVATOR, {"spec": {"replicas": 0}})
            await until(lambda: revision.condition("ActivatorAvailable") == ("False", "NoActivator"))
            await revision.annotate({"min-scale": 0})
            await until(lambda: revision.direct)
            # Longer than the window and the grace period together.
            await throughout(lambda: revision.replicas == 1, 18)
            assert await service.call()
        finally:
            await alone.api.patch(ACTIVATOR, {"spec": {"replicas": replicas}})
        await until(lambda: revision.at_zero)
        assert revision.condition("ActivatorAvailable") == (None, None)
        assert await service.call()
