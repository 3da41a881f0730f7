"""Apps without Knative, behind Traefik's Kubernetes Ingress provider."""

import asyncio

from tests.integration.rig import open_rig, until
from tests.integration.traefik import start_traefik

HOST = "www.example.com"
# A pod that has been woken stays to the end, so an app with no pod has had no request.
STAYING = {"window": "10m"}


async def add_ingress(rig, rules):
    """`rules` gives each host's paths and their apps. The host None matches any."""

    def path(prefix, app):
        return {
            "path": prefix,
            "pathType": "Prefix",
            "backend": {"service": {"name": app.name, "port": {"number": 80}}},
        }

    spec = {"rules": [{"host": host, "http": {"paths": [*map(path, to, to.values())]}} for host, to in rules.items()]}
    ingresses = f"/apis/networking.k8s.io/v1/namespaces/{rig.namespace}/ingresses"
    await rig.api.create(ingresses, {"metadata": {"name": "site"}, "spec": spec})


def names_for(app):
    """The headers by which a client could hope to reach this app."""
    namespace, name = app.key
    knative = {"Knative-Serving-Namespace": namespace, "Knative-Serving-Revision": name}
    hosts = (name, f"{name}.{namespace}", f"{name}.{namespace}.svc.cluster.local")
    return [knative, *({"Host": host} for host in hosts), {**knative, **app.headers}]


async def test_the_ingress_alone_chooses_the_app(rig):
    shop, api, internal = await asyncio.gather(*(rig.deploy(name, STAYING) for name in ("shop", "api", "internal")))
    await add_ingress(rig, {HOST: {"/": shop, "/api": api}, None: {"/": shop}})
    traefik = await start_traefik(rig)

    async def visit(path, headers=None):
        async with rig.web.post(traefik + path, headers={"Host": HOST, **(headers or {})}) as reply:
            return reply.status, (await reply.text()).strip()

    async def reaches(app, path, headers=None):
        status, text = await visit(path, headers)
        assert status == 200, (text, headers)
        assert text in await until(lambda: app.pods), headers

    assert shop.replicas == api.replicas == 0
    async with asyncio.timeout(90):
        # Traefik listens before it has read its routes.
        while await visit("/api") == (404, "404 page not found"):
            await asyncio.sleep(0.1)
    await reaches(api, "/api/orders")
    assert shop.replicas == 0
    await reaches(shop, "/")

    async with open_rig(rig.sandbox) as staging:
        namesake = await staging.deploy("shop", STAYING)
        for other in (internal, api, namesake):
            for headers in names_for(other):
                await reaches(shop, "/", headers)
        await reaches(api, "/api")
        assert internal.replicas == namesake.replicas == 0

        for hidden in (internal, namesake):
            assert await hidden.call() in await until(lambda hidden=hidden: hidden.pods)
