"""Stock Knative's request metrics: their names before and after 1.19, and the queries that read them."""

import re
from collections.abc import Container, Iterator, Mapping
from typing import NamedTuple

from autoscaler.tools.importing.counters import Origin


class Metric(NamedTuple):
    name: str
    # The metric is OpenTelemetry's, from Knative 1.19.
    is_new: bool
    unit: float = 1.0
    # None if only the activator or only queue-proxy writes the metric.
    of_activator: bool | None = None

    def part(self, suffix: str) -> "Metric":
        return self._replace(name=self.name + suffix, unit=self.unit if suffix == "_sum" else 1.0)


_IN_THE_APP = (
    Metric("kn_serving_invocation_duration_seconds", is_new=True),
    Metric("kn_queueproxy_app_duration_seconds", is_new=True),
)
_AT_QUEUE_PROXY = Metric("http_server_request_duration_seconds", is_new=True, of_activator=False)
# A request is in each of these groups, so the first that has a Service is used, and they are never added up.
# Within a group a pod writes only one metric, by its version.
COUNTS = (
    (*(each.part("_count") for each in _IN_THE_APP), Metric("revision_request_count", is_new=False)),
    (_AT_QUEUE_PROXY.part("_count"), Metric("revision_app_request_count", is_new=False)),
)
# An activator sees requests only while it is in the path.
ACTIVATOR_COUNTS = (
    _AT_QUEUE_PROXY.part("_count")._replace(of_activator=True),
    Metric("activator_request_count", is_new=False),
)
# Replay adds its own queueing, so times without it come first. An activator's would include cold starts.
DURATIONS = (
    (*_IN_THE_APP, Metric("revision_app_request_latencies", is_new=False, unit=1e-3)),
    (_AT_QUEUE_PROXY, Metric("revision_request_latencies", is_new=False, unit=1e-3)),
)
# The labels that split one pod's requests. Any other label tells copies apart.
_DIMENSIONS = ", ".join(
    (
        *("response_code", "response_code_class", "route_tag", "kn_route_tag", "error_type"),
        *("http_response_status_code", "http_request_method", "http_route", "url_scheme"),
        *("network_protocol_name", "network_protocol_version", "server_address", "server_port"),
    )
)
_RESOURCE_LABELS = "k8s_namespace_name, k8s_pod_name, kn_service_name, kn_configuration_name, kn_revision_name"
_POD_LABELS = ("pod_name", "k8s_pod_name", "pod", "kubernetes_pod_name", "service_instance_id", "instance")
_COMPONENT_LABELS = (*_POD_LABELS, "job", "service_name", "container", "container_name", "app")
# An OpenTelemetry collector that received OpenCensus put these before the old names.
_COLLECTOR_PREFIXES = ("", "knative_dev_internal_serving_")


def queries(
    metric: Metric, names: Container[str], interval_s: int, namespace: str | None, selector: str
) -> Iterator[str]:
    """For each pod, its counter at the end of each interval. `names` are the metrics that Prometheus has."""

    def last(name: str, *matchers: str) -> str:
        return f"last_over_time({name}{{{', '.join(filter(None, matchers))}}}[{interval_s}s])"

    label = "k8s_namespace_name" if metric.is_new else "namespace_name"
    chosen = f'{label}="{namespace}"' if namespace else ""
    for name in (name for prefix in _COLLECTOR_PREFIXES if (name := prefix + metric.name) in names):
        if not metric.is_new:
            yield f"sum without ({_DIMENSIONS}) ({last(name, chosen, selector)})"
            continue
        named = 'kn_revision_name!=""'
        yield f"sum without ({_DIMENSIONS}) ({last(name, named, chosen, selector)})"
        if "target_info" in names:
            # Queue-proxy's names are resource attributes, which only target_info has, unless they were promoted.
            info = f"{last('target_info', named, chosen)} or on (job, instance) target_info{{{named}, {chosen}}}"
            unnamed = last(name, 'kn_revision_name=""', selector)
            yield (
                f"sum without ({_DIMENSIONS}) ({unnamed}) * on (job, instance) group_left ({_RESOURCE_LABELS}) "
                f"topk by (job, instance) (1, group by (job, instance, {_RESOURCE_LABELS}) ({info}))"
            )


def origin(metric: Metric, labels: Mapping[str, str]) -> Origin | None:
    """None for a series that is not this metric's, since the activator and queue-proxy share a name."""
    prefix, namespace = ("kn_", "k8s_namespace_name") if metric.is_new else ("", "namespace_name")
    # A revision need not belong to a Service.
    owners = (labels.get(f"{prefix}{kind}_name", "") for kind in ("service", "configuration", "revision"))
    service = next((name for name in owners if name not in ("", "unknown")), None)
    revision = labels.get(f"{prefix}revision_name", "")
    if not service or metric.of_activator not in (None, _is_activator(labels, revision)):
        return None
    pod = next(filter(None, map(labels.get, _POD_LABELS)), "")
    return Origin("/".join(filter(None, (labels.get(namespace), service))), revision, pod)


def _is_activator(labels: Mapping[str, str], revision: str) -> bool:
    names = [labels.get(label, "") for label in _COMPONENT_LABELS]
    if any(name == "queue-proxy" or name.startswith(f"{revision}-deployment-") for name in names):
        return False
    return any(re.search(r"(^|[/-])activator($|[/.:-])", name) for name in names)
