"""Makes nodes full: each class's pods need an extended resource, of which the nodes have only as much as is given."""

from collections.abc import AsyncIterator, Collection, Mapping
from contextlib import asynccontextmanager

from autoscaler.kube.client import Api
from autoscaler.kube.resources import NODES
from tests.e2e.knative import ClusterError

NODE_COUNT = 2


def resource_of(contestant: str) -> str:
    """One for each class, so that neither takes the room that the other frees."""
    return f"example.com/room-for-{contestant}"


class Room:
    def __init__(self, api: Api, contestants: Collection[str], nodes: list[str]) -> None:
        self._api, self._contestants, self.nodes = api, contestants, nodes

    async def set(self, pods: Mapping[str, int]) -> None:
        """How many pods of each class fit on each node. With no number, the node loses the resources."""
        for node in self.nodes:
            amounts = {resource_of(name): str(pods[node]) if node in pods else None for name in self._contestants}
            change = {"status": {"capacity": amounts, "allocatable": amounts}}
            await self._api.patch(NODES.path(name=node, subresource="status"), change)


@asynccontextmanager
async def room_for(api: Api, contestants: Collection[str], pods: int) -> AsyncIterator[Room]:
    listed = (await api.get(NODES.path()))["items"]
    usable = (each for each in listed if not (each["spec"].get("taints") or each["spec"].get("unschedulable")))
    nodes = [each["metadata"]["name"] for each in usable][:NODE_COUNT]
    if len(nodes) < NODE_COUNT:
        raise ClusterError(f"--full-nodes needs {NODE_COUNT} nodes that are neither tainted nor cordoned.")
    room = Room(api, contestants, nodes)
    try:
        await room.set(dict.fromkeys(nodes, pods // NODE_COUNT))
        yield room
    finally:
        await room.set({})
