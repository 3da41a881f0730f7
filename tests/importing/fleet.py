"""Nine days of a small fleet's metrics, with the traffic that they stand for."""

from itertools import accumulate

END = 1_740_000_000 // 86_400 * 86_400
MINUTES = 9 * 1440
START = END - 60 * MINUTES
# Prometheus was down, and one pod could not be scraped.
OUTAGE, UNSCRAPED = range(5000, 5120), range(7000, 7030)
UPGRADE = 6000
ALL = range(MINUTES)


def samples(minutes, values, second=40, missing=()):
    return {
        START + 60 * minute + second: value
        for minute, value in zip(minutes, values, strict=True)
        if minute not in OUTAGE and minute not in missing
    }


def counter(name, labels, minutes, rise, first=0, **how):
    rises = (rise(minute) if callable(rise) else rise for minute in minutes)
    return {"__name__": name, **labels}, samples(minutes, (first + total for total in accumulate(rises)), **how)


def old_labels(service, pod, revision=1, namespace="shop"):
    names = {"namespace_name": namespace, "service_name": service, "revision_name": f"{service}-0000{revision}"}
    return {**names, "pod_name": pod, "response_code": "200"}


def new_labels(service, revision=1):
    return {"k8s_namespace_name": "shop", "kn_service_name": service, "kn_revision_name": f"{service}-0000{revision}"}


def old_pod(labels, minutes, rate, first=0, **how):
    """Requests take 200 ms in the app, and 300 with queueing."""
    scaled = {"request_count": 1, "app_request_count": 1, "request_latencies_count": 1, "request_latencies_sum": 300}
    scaled |= {"app_request_latencies_count": 1, "app_request_latencies_sum": 200}
    return [
        counter(f"revision_{name}", labels, minutes, rate * each, first * each, **how) for name, each in scaled.items()
    ]


def new_pod(labels, minutes, rate, app="kn_serving_invocation_duration_seconds"):
    """Requests take 0.5 s in the app, and 0.75 with queueing."""
    labels = {**labels, "http_response_status_code": "200"}
    means = {"http_server_request_duration_seconds": 0.75} | ({app: 0.5} if app else {})
    return [
        counter(name + part, labels, minutes, rate * each)
        for name, mean in means.items()
        for part, each in (("_count", 1), ("_sum", mean))
    ]


def series():
    found = [({"__name__": "up", "job": "prometheus"}, samples(ALL, [1] * MINUTES))]

    # The Service's first pod was there before the range. Two revisions overlap, and then Knative is upgraded.
    found += old_pod(old_labels("web", "web-a"), range(-20, 3000), 10, first=10**6)
    found += old_pod(old_labels("web", "web-b", 2), range(2000, UPGRADE), 5)
    found += old_pod(old_labels("web", "web-b", 2) | {"response_code": "500"}, range(2500, UPGRADE), 1)
    found += new_pod(new_labels("web", 2) | {"k8s_pod_name": "web-c"}, range(UPGRADE - 2, MINUTES), 6)
    found.append(counter("activator_request_count", old_labels("web", "activator-1"), range(UPGRADE), 3))
    activator = new_labels("web", 2) | {"job": "knative-serving/activator", "pod": "activator-2"}
    found += new_pod(activator, range(UPGRADE, MINUTES), 3, app=None)

    # A timer. Each request has a pod of its own, which is first scraped a minute after the activator counted it.
    for minute in range(30, MINUTES, 240):
        labels = old_labels("cron", f"cron-{minute}")
        found.append(counter("revision_request_count", labels, range(minute, minute + 2), 0, first=1))
    timer = lambda minute: (minute + 1) % 240 == 30  # noqa: E731
    found.append(counter("activator_request_count", old_labels("cron", "activator-1"), ALL, timer))

    # Two replicas of Prometheus scrape it, and for a while neither can.
    for replica, second in (("a", 10), ("b", 40)):
        labels = old_labels("api", "api-a") | {"replica": replica}
        found.append(counter("revision_request_count", labels, ALL, 2, second=second, missing=UNSCRAPED))

    # Only target_info names it, and its address is then given to another Service's pod.
    for service, minutes in (("first", range(100, 200)), ("second", range(203, 260))):
        target = {"job": "queue-proxy", "instance": "10.0.0.9:9091"}
        found += new_pod(target, minutes, 4, app="kn_queueproxy_app_duration_seconds")
        info = {"__name__": "target_info", **target, **new_labels(service), "k8s_pod_name": f"{service}-a"}
        found.append((info, samples(minutes, [1] * len(minutes))))

    # The pod's container restarts.
    labels = old_labels("web", "web-z", namespace="other")
    restarted = [counter("revision_request_count", labels, minutes, 7) for minutes in (range(10, 50), range(50, 90))]
    found.append((restarted[0][0], restarted[0][1] | restarted[1][1]))

    found.append(counter("activator_request_count", old_labels("unscraped", "activator-1"), range(100, 110), 1))
    found.append(counter("http_requests_total", {"app": "=own"}, ALL, 120))
    return found
