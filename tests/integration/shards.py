"""Which of the sandbox's controllers holds which shard."""

from autoscaler.wire.placement import shard_of
from tests.integration.rig import until


def holders(rig):
    """The pod that holds each shard."""
    leases = rig.leases.all()
    members = {lease.holder for lease in leases if lease.kind == "member"}
    return {
        int(lease.key.name.removeprefix("shard-")): lease.holder.rpartition(".")[0]
        for lease in leases
        if lease.kind == "shard" and lease.holder in members
    }


def owner(app):
    return holders(app.rig).get(shard_of(app.key))


async def balanced(rig, controllers=2):
    def shares():
        held = list(holders(rig).values())
        return [held.count(pod) for pod in set(held)]

    await until(lambda: sum(shares()) == 16 and len(shares()) == controllers and max(shares()) - min(shares()) <= 1)
