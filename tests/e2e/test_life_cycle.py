import asyncio
import json

from autoscaler.kube import resources
from tests.cli.run import podtide
from tests.e2e.service import STOCK, condition_of, is_ready, until
from tests.e2e.together import together
from tests.integration.rig import throughout


@together
async def test_a_pod_that_never_starts_times_out_and_is_removed(knative):
    settings = {"serving.knative.dev/progress-deadline": "10s"}
    async with knative.service("stuck", settings, env={"START_DELAY_S": "3600"}, ready=False) as service:
        revision = service.first
        await until(lambda: revision.condition("Active") == ("Unknown", "Queued"))
        await until(lambda: revision.condition("Active")[0] == "False" and revision.replicas == 0)
        await until(lambda: condition_of(service.manifest, "Ready")[0] == "False")
        assert not is_ready(revision.find(resources.REVISIONS))


@together
async def test_it_becomes_ready_at_its_initial_scale_and_deletion_leaves_nothing(knative):
    # The initial scale is a floor only until it is reached. With no delay the second pod would go at once, perhaps
    # before Knative had copied the count to the Revision.
    settings = {"initial-scale": 2, "scale-down-delay": "10m"}
    async with knative.service("initial", settings, ready=False) as service:
        revision, counts_when_ready = service.first, []

        def note_count(*_):
            if is_ready(manifest := revision.find(resources.REVISIONS)):
                counts_when_ready.append(manifest["status"].get("actualReplicas"))

        knative.caches[resources.REVISIONS].listen(note_count)
        await service.settled()
        await until(lambda: counts_when_ready and len(revision.pods) == 2)
        assert set(counts_when_ready) == {2}
        assert condition_of(service.manifest, "RoutesReady")[0] == "True"
        assert await service.call() in revision.pods
        assert revision.find(resources.SERVERLESS_SERVICES) is None
        assert revision.find(resources.METRICS) is None

        await service.delete()
        await until(lambda: not any(revision.find(kind) for kind in knative.caches))


@together
async def test_with_an_initial_scale_of_zero_it_is_ready_with_no_pod_and_wakes(knative):
    async with knative.service("lazy", {"initial-scale": 0}, ready=False) as service:
        revision = service.first
        await until(lambda: revision.replicas or is_ready(service.manifest))
        await throughout(lambda: revision.at_zero, 3)
        assert (await service.call()).startswith(revision.name)


@together
async def test_a_rollout_and_a_split_lose_nothing_and_the_unrouted_revision_goes_to_zero(knative):
    async with knative.service("rollout", {"min-scale": 1}) as service:
        old, new = service.first, service.second

        def split(percent):
            shares = ((old, 100 - percent), (new, percent))
            return [{"revisionName": each.name, "percent": share} for each, share in shares if share]

        async def answering():
            return {pod.partition("-deployment")[0] for pod in await service.answers(40)}

        await service.load(2, ms=100)
        await service.change({"template": {"metadata": {"labels": {"version": "2"}}}, "traffic": split(50)})
        await until(lambda: set(service.replies) & new.pods)
        assert await answering() == {old.name, new.name}

        await service.change({"traffic": split(100)})
        await until(lambda: old.at_zero)
        assert await answering() == {new.name}


@together
async def test_annotations_edited_on_a_live_revision_apply(knative):
    async with knative.service("edited", {"minScale": 1}) as service:
        revision = service.first
        before = await until(lambda: revision.pods)
        await revision.annotate({"minScale": 3})
        await until(lambda: len(revision.pods) == 3)
        assert before < revision.pods

        await revision.annotate({"minScale": None, "max-scale": 2, "target": 1})
        await service.load(5)
        await until(lambda: len(revision.pods) == 2)
        await throughout(lambda: revision.replicas == 2, 8)


@together
async def test_a_service_of_the_stock_class_works_beside_ours(knative):
    async with knative.service("stock", {"class": STOCK}) as stock, knative.service("ours") as ours:
        await until(lambda: stock.first.at_zero and ours.first.at_zero)
        assert (stock.first.owner, ours.first.owner) == ("ServerlessService", "PodAutoscaler")
        assert ours.first.proxied
        assert not stock.first.backends & knative.activators
        for service in (stock, ours):
            assert (await service.call()).startswith(service.first.name)


@together
async def test_explain_takes_a_services_name(knative):
    async with knative.service("asked", {"min-scale": 1}) as service:
        done = await asyncio.to_thread(podtide, "explain", "asked", "-n", knative.namespace, "-o", "json")
        told = json.loads(done.stdout)
        assert (told["name"], told["in_force"]["name"]) == (service.first.name, "min-scale")
        assert {pod["name"] for pod in told["pods"]} == service.first.pods
