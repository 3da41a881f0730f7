"""The probes that ingresses and kubelets send to the request ports. Answering a probe wakes nothing."""

from collections.abc import Mapping

from activator.request import Refusal

PROBE_FIELDS = frozenset({b"k-kubelet-probe", b"k-network-probe", b"user-agent"})


def is_probe(fields: Mapping[bytes, bytes]) -> bool:
    return bool(fields.get(b"k-network-probe") or _is_kubelets(fields))


def _is_kubelets(fields: Mapping[bytes, bytes]) -> bool:
    return bool(fields.get(b"k-kubelet-probe")) or fields.get(b"user-agent", b"").startswith(b"kube-probe/")


def answer_probe(fields: Mapping[bytes, bytes], *, healthy: bool) -> Refusal:
    kind = fields.get(b"k-network-probe")
    if _is_kubelets(fields):
        return Refusal(200, "") if healthy else Refusal(500, "starting, or shutting down")
    if kind == b"activator":
        return Refusal(200, "activator")
    if kind != b"probe":
        return Refusal(400, "K-Network-Probe must be 'probe' or 'activator'")
    if version := fields.get(b"k-network-hash"):
        return Refusal(200, "", ((b"K-Network-Hash", version),))
    return Refusal(400, "a probe must carry K-Network-Hash")
