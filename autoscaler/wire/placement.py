"""Which activators a revision uses. Everyone who sees the same activators gets the same order."""

from collections.abc import Iterable
from hashlib import blake2b

from autoscaler.kube.pods import PodRecord
from autoscaler.kube.resources import Key


def ranked(revision: Key, activators: Iterable[PodRecord]) -> list[PodRecord]:
    """By rendezvous hashing: an activator that comes or goes leaves the order of the others alone."""
    return sorted(activators, key=lambda pod: blake2b(f"{revision} {pod.key.name}".encode(), digest_size=8).digest())
