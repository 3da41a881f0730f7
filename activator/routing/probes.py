"""The probes that ingresses and kubelets send to the request ports. Answering a probe wakes nothing."""

from collections.abc import Mapping

from activator.request import Refusal

PROBE_FIELDS = frozenset({b"k-kubelet-probe", b"k-network-probe", b"user-agent"})


def is_probe(fields: Mapping[bytes, bytes]) -> bool:
    return bool(fields.get(b"k-network-probe") or _is_kubelets(fields))


def _is_kubelets(fields: Mapping[bytes, bytes]) -> bool:
    return bool(fields.get(b"k-kubelet-probe")) or fields.get(b"user-agent", b"").startswith(b"kube-probe/")


def answer_probe(fields: Mapping[bytes, bytes], *, healthy: bool, for_knative: bool) -> Refusal | None:
    """None means that the request is the app's, like any other."""
    kind = fields.get(b"k-network-probe")
    if not for_knative:
        # A client must not get a 200 that the app never gave: a cache would keep it, and an ingress that asks the app
        # whether to let a request in would take it for a yes.
        return Refusal(400, "K-Network-Probe is only for Knative's revisions") if kind else None
    if _is_kubelets(fields):
        return Refusal(200, "") if healthy else Refusal(500, "starting, or shutting down")
    if kind == b"activator":
        return Refusal(200, "activator")
    if kind != b"probe":
        return Refusal(400, "K-Network-Probe must be 'probe' or 'activator'")
    if version := fields.get(b"k-network-hash"):
        return Refusal(200, "", ((b"K-Network-Hash", version),))
    return Refusal(400, "a probe must carry K-Network-Hash")
