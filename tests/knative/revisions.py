"""Creates what Knative's Revision reconciler would, from the recorded objects."""

import json
import sys
from pathlib import Path

from autoscaler.kube.resources import REVISIONS
from autoscaler.sandbox.demo.manifests import COMMAND
from tests.integration.rig import QUICK, annotations, until

RECORDINGS = Path(__file__).parents[1] / "recordings"
CONFIG = {"scale-to-zero-grace-period": "2s", "allow-zero-initial-scale": "true"}
SIDECAR = [sys.executable, "-IS", str(Path(__file__).with_name("queue_proxy.py"))]


def config_map(name, data):
    metadata = {"name": name, "namespace": "knative-serving"}
    return {"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": data}


def recorded(file, name, revision_uid=None):
    """A recorded object, renamed and without what the server fills in."""
    text = (RECORDINGS / f"objects/{file}.json").read_text()
    labels = json.loads(text)["metadata"]["labels"]
    text = text.replace(labels.get("serving.knative.dev/revision", "hello-00001"), name)
    if revision_uid:
        text = text.replace(labels["serving.knative.dev/revisionUID"], revision_uid)
    manifest = json.loads(text)
    manifest.pop("status", None)
    manifest["metadata"] = {
        key: manifest["metadata"][key] for key in ("name", "labels", "annotations", "ownerReferences")
    }
    return manifest


async def create_revision(
    rig, name="app", settings=None, *, concurrency=0, env=None, edit=lambda app, sidecar: None, wait=True
):
    revision = recorded("custom-class-revision-new", name)
    del revision["metadata"]["ownerReferences"]
    uid = (await rig.api.create(REVISIONS.path(rig.namespace), revision))["metadata"]["uid"]

    settings = {"class": "podtide", "metric": "", **QUICK, **(settings or {})}
    autoscaler = recorded("custom-class-podautoscaler-new", name, uid)
    autoscaler["metadata"]["annotations"] = annotations(settings)
    autoscaler["spec"]["containerConcurrency"] = concurrency
    deployment = recorded("custom-class-deployment", name, uid)
    deployment["spec"]["replicas"] = int(settings.get("initial-scale", 1))
    app, sidecar = deployment["spec"]["template"]["spec"]["containers"]
    for container, command in ((app, COMMAND), (sidecar, SIDECAR)):
        container.pop("lifecycle", None)
        container.update(command=command, env=[{"name": key, "value": value} for key, value in (env or {}).items()])
    edit(app, sidecar)

    created = await rig.create(deployment, autoscaler)
    created.revision_uid = uid
    if wait:
        await until(lambda: created.condition("ScaleTargetInitialized").get("status") == "True")
        await created.reachable()
    return created
