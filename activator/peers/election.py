"""Leader election for a revision with containerConcurrency or job sizes. The leader keeps the queue.

Only a single queue can keep the limit, use every pod and serve in order. An activator leads only after every
live peer has said that it is not leading. The peers' requests count against the limit until they end.
"""

import asyncio
from collections import Counter
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from time import monotonic
from typing import Protocol

from activator.peers.roster import ElectionStatus, Peers
from activator.supervision import retry_on_failure
from autoscaler.kube.pods import PodRecord
from autoscaler.kube.resources import Key
from autoscaler.wire.placement import ranked

HANDOVER_POLL_S = 0.025
FOLLOWER_POLL_S = 0.5


class Candidate(Protocol):
    """The revision's relay, which is told the result of each round."""

    key: Key

    def set_role(
        self, *, leading: bool, leader: PodRecord | None, peer_running: Mapping[str, int], port: int | None = None
    ) -> None: ...

    def slots_in_use(self) -> Mapping[str, Mapping[str, int]]:
        """This activator's requests at pods on slots that a leader granted, by channel and pod UID."""


class Election:
    def __init__(self, candidate: Candidate, peers: Peers) -> None:
        self._candidate, self._peers = candidate, peers
        self.leading, self.claiming = not peers.others(), False
        self._changed = asyncio.Event()
        self._after_asking: list[tuple[Key, Callable[[], None]]] = []
        # When the last whole round began.
        self._asked_at = monotonic()
        self._task = asyncio.create_task(retry_on_failure(self._run, f"the election for {candidate.key}"))

    def review(self) -> None:
        self._changed.set()

    def after_asking(self, peer: Key, action: Callable[[], None]) -> None:
        """Call `action` once a new round has counted this peer's requests, or found it dead."""
        self._after_asking.append((peer, action))
        self.review()

    def resign_if_stalled(self) -> bool:
        """A peer may have taken over while this process did not run, so a leader must ask again before using a pod."""
        if not (self.leading and self._peers.last_stall() > self._asked_at and self._peers.others()):
            return False
        self.leading = False
        self.review()
        return True

    def stop(self) -> None:
        self._task.cancel()
        self._run_actions(len(self._after_asking))

    def _run_actions(self, count: int) -> None:
        due, self._after_asking = self._after_asking[:count], self._after_asking[count:]
        for _, action in due:
            action()

    def _peer_running(self, statuses: Collection[ElectionStatus]) -> Counter[str]:
        """Requests at pods that this activator does not count itself. A granted slot is counted once."""
        served_by_peers = {channel for status in statuses for channel in status.channels}
        running = sum((Counter(status.running) for status in statuses), Counter[str]())
        for channel, slots in self._candidate.slots_in_use().items():
            if channel in served_by_peers:
                running -= Counter(slots)
        for status in statuses:
            for channel, slots in status.granted.items():
                if channel not in served_by_peers and channel not in self._peers.served_channels:
                    running.update(slots)
        return running

    async def _run(self) -> None:
        try:
            await self._poll_peers()
        finally:
            # A leftover claim would stop every peer from leading. A leader may go on leading, since peers still see it.
            self.claiming = False

    async def _poll_peers(self) -> None:
        key, own = self._candidate.key, self._peers.own_pod
        unreachable: set[Key] = set()
        statuses: dict[Key, ElectionStatus] = {}
        yielding = False
        while True:
            self._changed.clear()
            order = ranked(key, self._peers.pods.values())
            ready = [pod for pod in order if pod.ready and pod.active] or order
            nominee = next((pod.key for pod in ready if pod.key not in unreachable), own)
            self.claiming = nominee == own and not yielding
            if self.leading and nominee != own:
                self.leading = False
                self._candidate.set_role(leading=False, leader=None, peer_running={})

            others, asked_at = self._peers.others(), monotonic()
            # A slow peer is waited for only if it may be leading or have requests, so it delays no other revision.
            is_first = self._peers.is_established and [pod.key for pod in order[:1]] == [own]
            involved = {peer for peer, status in statuses.items() if status.takes_part}
            involved |= {peer for peer, _ in self._after_asking}
            actions_due = len(self._after_asking)
            answers = await asyncio.gather(
                *(
                    self._peers.ask(pod, key, nominate=pod.key == nominee, wait=not is_first or pod.key in involved)
                    for pod in others
                )
            )
            if self._peers.last_stall() > asked_at:
                continue
            # A leader that stalled has yet to count the requests of a peer that took over.
            self.resign_if_stalled()
            self._asked_at = asked_at
            statuses = {pod.key: status for pod, status in zip(others, answers, strict=True) if status}
            was_unreachable, unreachable = unreachable, {pod.key for pod in others} - statuses.keys()
            leader = next((pod for pod in others if pod.key in statuses and statuses[pod.key].leading), None)
            rivals = {peer for peer, status in statuses.items() if status.claiming}
            # Two activators that claim at once would wait for each other, so the lower-ranked one withdraws.
            yielding = next((pod.key for pod in order if pod.key in rivals or pod.key == own), own) != own
            self.leading = self.leading or (self.claiming and not rivals and not leader)
            peer_running = self._peer_running(statuses.values())
            self._candidate.set_role(
                leading=self.leading,
                leader=None if self.leading else leader,
                peer_running=peer_running,
                port=statuses[leader.key].port if leader else None,
            )
            self._run_actions(actions_due)

            settled = not (peer_running or leader) if self.leading else leader is not None and leader.key == nominee
            pause_s = FOLLOWER_POLL_S if settled and unreachable == was_unreachable else HANDOVER_POLL_S
            # A peer that has just come back may outrank this leader, which the next round shows.
            at_rest = settled and self.leading and not (unreachable or was_unreachable)
            with suppress(TimeoutError):
                async with asyncio.timeout(None if at_rest else pause_s):
                    await self._changed.wait()
