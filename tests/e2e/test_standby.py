from tests.e2e.service import STOCK, until
from tests.e2e.together import together

POLICY = "podtide.dev/policy"
WITH_CALLS = "standby: {sleep: {port: 8080}, wake: {port: 8080}}"
BURSTABLE = {"requests": {"cpu": "100m"}}
GUARANTEED = {part: {"cpu": "200m", "memory": "64Mi"} for part in ("requests", "limits")}
GUARANTEED_QUEUE_PROXY = {
    f"queue.sidecar.serving.knative.dev/{name}-resource-{part}": amount
    for name, amount in (("cpu", "100m"), ("memory", "64Mi"))
    for part in ("request", "limit")
}


def reserved(pod):
    return sum(each.actual_request for each in pod.cpu)


async def rests_and_wakes(knative, name, settings, resources, *, small, full):
    async with knative.service(name, {"max-scale": 1, **settings}, resources=resources) as service:
        revision = service.first
        (pod,) = await until(lambda: revision.pods)
        for _ in range(2):
            await until(revision.rests)
            assert (reserved(revision.records[0]), revision.proxied) == (small, True)
            await service.load(3)
            await until(lambda: not revision.records[0].standby and reserved(revision.records[0]) >= full)
            await service.answers(10)
            await service.load(0)
        assert set(service.replies) == {pod}


@together
async def test_a_pod_gives_back_its_cpu_and_its_queue_proxys_and_answers_the_next_request(knative):
    await rests_and_wakes(knative, "standby", {POLICY: "standby: {}"}, BURSTABLE, small=20, full=100)


@together
async def test_a_guaranteed_pod_sleeps_and_wakes(knative):
    settings = {POLICY: WITH_CALLS, **GUARANTEED_QUEUE_PROXY}
    await rests_and_wakes(knative, "standby-guaranteed", settings, GUARANTEED, small=100, full=300)


@together
async def test_a_sleeping_pod_is_woken_before_the_stock_class_gets_it(knative):
    async with knative.service("standby-move", {POLICY: WITH_CALLS, "max-scale": 1}, resources=BURSTABLE) as service:
        revision = service.first
        await until(revision.rests)
        (pod,) = revision.pods
        await revision.annotate({"class": STOCK, "metric": "concurrency"})
        await service.load(3)
        await until(lambda: revision.owner == "ServerlessService" and not revision.proxied)
        await service.answers(30)
        await until(lambda: not any(each.standby or reserved(each) < 100 for each in revision.records))
        assert pod in service.replies
