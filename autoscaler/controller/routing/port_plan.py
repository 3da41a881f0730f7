"""The next version of a shard's table of ports."""

import zlib
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Mapping

from msgspec.structs import replace

from autoscaler.kube.resources import Key
from autoscaler.wire.port_table import SIDECAR_PORTS, Assignment, ports_of

# How long an ingress or kube-proxy may go on using an address that has left a Service.
LINGER_S = 60.0
# A released port goes to another revision only after this.
QUARANTINE_S = 600.0


class PortPlanner:
    """Times are kept in memory only. A shard's next controller starts them again, which just makes each wait longer."""

    def __init__(self, shard: int) -> None:
        self._ports = [port for port in ports_of(shard) if port not in SIDECAR_PORTS]
        self._waiting_since: dict[Assignment, float] = {}

    @property
    def is_waiting(self) -> bool:
        return bool(self._waiting_since)

    def plan(
        self,
        table: Iterable[Assignment],
        wanted: Collection[Key],
        named: Callable[[Key], Collection[int]],
        shares: Callable[[Key], bool],
        is_closed: Callable[[int], bool],
        now: float,
    ) -> list[Assignment]:
        """`named` gives the ports in a revision's addresses, and `shares` whether a shared port is among them."""
        planned: dict[int, Assignment] = {}
        earlier, self._waiting_since = self._waiting_since, {}
        for entry in table:
            key, then = entry.key, None
            if entry.use == "released":
                if key in wanted:
                    entry = replace(entry, use="own")
                elif is_closed(entry.port) and now - earlier.get(entry, now) >= QUARANTINE_S:
                    continue
                else:
                    self._waiting_since[entry] = earlier.get(entry, now)
            elif key not in wanted and entry.port not in named(key):
                then = replace(entry, use="released")
            elif shares(key):
                # After a rollback, the addresses of a revision with a port name the shared one again.
                entry = replace(entry, use="shared")
            elif entry.use == "shared":
                then = replace(entry, use="own")
            if then:
                since = self._waiting_since[entry] = earlier.get(entry, now)
                entry = then if now - since >= LINGER_S else entry
            planned[entry.port] = entry
        self._assign(planned, set(wanted) - {entry.key for entry in planned.values()}, shares)
        return [planned[port] for port in sorted(planned)]

    def rebuilt(self, named: Mapping[Key, Collection[int]]) -> list[Assignment]:
        """A lost table, from the ports that slices name. A tenant can write slices, so a contested port is nobody's."""
        claims = [(port, key) for key, ports in named.items() for port in ports if port in self._ports]
        by_port, by_key = Counter(port for port, _ in claims), Counter(key for _, key in claims)
        table = {port: Assignment(port, "", "", "released") for port, count in by_port.items() if count > 1}
        table |= {port: Assignment(port, *key) for port, key in claims if by_port[port] == by_key[key] == 1}
        return list(table.values())

    def _assign(self, planned: dict[int, Assignment], keys: Iterable[Key], shares: Callable[[Key], bool]) -> None:
        free = [port for port in self._ports if port not in planned]
        taken = Counter(entry.namespace for entry in planned.values())
        for key in sorted(keys):
            # A namespace gets at most two thirds of the ports that the others leave.
            if taken[key.namespace] < 2 * len(free):
                # By its name, so that a port that has just come free is seldom the next one given out.
                port = free.pop(zlib.adler32(str(key).encode()) % len(free))
                planned[port] = Assignment(port, *key, "shared" if shares(key) else "own")
                taken[key.namespace] += 1
