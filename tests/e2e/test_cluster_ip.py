"""Apps without Knative, called through kube-proxy."""

from autoscaler.kube import resources
from tests.e2e.plain import Client, PlainApp
from tests.e2e.service import until
from tests.e2e.together import together


@together
async def test_a_request_wakes_the_app_whose_service_was_called_whatever_its_headers_say(knative):
    client = await Client.start(knative, "visitor")
    shop, api = apps = [PlainApp(knative, name) for name in ("shop", "api")]
    for app in apps:
        await app.deploy()
        await app.autoscale()
        await client.connects(app.address)

    for app, other in ((shop, api), (api, shop)):
        await until(lambda: shop.at_zero and api.at_zero)
        named = {"Knative-Serving-Namespace": knative.namespace, "Knative-Serving-Revision": other.name}
        for headers in (named, {"Host": f"{other.name}.{knative.namespace}"}, {"Host": "www.example.com"}, {}):
            await client.reaches(app, app.address, "/any/path", headers)
            assert other.at_zero


@together
async def test_a_service_is_taken_over_and_given_back_under_traffic(knative):
    client, app = await Client.start(knative, "customer"), PlainApp(knative, "existing")
    await app.deploy(replicas=1)
    await app.expose()
    before, address = app.service, app.address
    await client.connects(address)

    async with client.load(address) as answers:
        await app.autoscale({"podtide.dev/service": app.name, "podtide.dev/timeout": "30s"})
        await answers(60)
    await until(lambda: app.at_zero)

    async with client.load(address) as answers:
        await knative.api.delete(resources.POD_AUTOSCALERS.path(*app.key))
        await until(lambda: app.direct and not app.find(resources.POD_AUTOSCALERS))
        await answers(60)
    assert app.service == before
