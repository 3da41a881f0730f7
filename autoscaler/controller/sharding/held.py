"""The shards that this controller holds at the moment."""

from autoscaler.controller.sharding.membership import Membership
from autoscaler.kube.resources import Key
from autoscaler.wire.placement import shard_of


class HeldShards:
    def __init__(self, membership: Membership) -> None:
        self.membership = membership
        # Each shard's epoch is its Lease's resourceVersion, which is higher for every later holder.
        self.epochs: dict[int, int] = {}

    def owns(self, key: Key) -> bool:
        return shard_of(key) in self.epochs
