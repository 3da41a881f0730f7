"""Builds KEDA's objects, and takes a conversion's result apart."""

from types import SimpleNamespace

import yaml

from autoscaler.tools.convert.run import Options, convert_files

REDIS = {"address": "redis.jobs:6379", "listName": "mail"}


def manifest(kind, name, namespace="shop", **fields):
    return {"kind": kind, "metadata": {"name": name, "namespace": namespace}, **fields}


def trigger(kind, metadata, **fields):
    return {"type": kind, "metadata": metadata, **fields}


def scaled(*triggers, name="mailer", annotations=None, **spec):
    spec = {"scaleTargetRef": {"name": name}, "triggers": list(triggers) or [trigger("redis", REDIS)], **spec}
    made = manifest("ScaledObject", name, spec=spec)
    made["metadata"]["annotations"] = annotations or {}
    return made


def deployment(*containers):
    return manifest("Deployment", "mailer", spec={"template": {"spec": {"containers": list(containers)}}})


def behavior(**rules):
    return {"advanced": {"horizontalPodAutoscalerConfig": {"behavior": rules}}}


def convert(*objects, **options):
    result = convert_files({"keda.yaml": yaml.safe_dump_all(objects)}, Options(**options))
    printed = list(yaml.safe_load_all(result.manifests))
    data = next((each["data"] for each in printed if each["kind"] == "ConfigMap"), {})
    annotations = printed[-1]["metadata"]["annotations"] if printed else {}
    policy = yaml.safe_load(annotations.get("podtide.dev/policy", "{}"))
    return SimpleNamespace(
        result=result,
        data=data,
        annotations=annotations,
        sources=[yaml.safe_load(text) for text in data.values()],
        signals=list(policy.get("signals", {}).values()),
        entries=policy.get("recommenders", [])[2:],
        settings={key.partition("/")[2]: text for key, text in annotations.items()},
        changes="\n".join(each.problem for each in result.changes),
        handover="\n".join(result.handover),
    )
