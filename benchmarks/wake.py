"""Waking from zero, podtide beside the stock class. docs/benchmarks.md has the method."""

import argparse
import asyncio
import math
import random
import sys
from collections import defaultdict
from contextlib import AsyncExitStack
from statistics import median
from time import monotonic

from autoscaler.kube.resources import DEPLOYMENTS, Json, key_of
from tests.e2e.knative import ClusterError, Knative, open_knative
from tests.e2e.service import STOCK, Service, until

BURST = 10
BURST_REQUEST_MS = 4000
CLOCK_SAMPLES = 10
TARGETS = {
    "scaled": ("Ten at once: until ten replicas are written", 1 / 20),
    "answered": ("Ten at once: until all have their replies", 0.7),
    "woken": ("One request: until the replica is written", 1.0),
    "forwarded": ("App listening until the reply arrives", 0.5),
}
# Replies, after ?ms=N, with the seconds since it began to listen.
APP = """
import http.server, os, signal, socketserver, time
class Handler(http.server.BaseHTTPRequestHandler):
    protocol_version, wbufsize = "HTTP/1.1", -1
    def do_POST(self):
        time.sleep(int(self.path.partition("ms=")[2] or 0) / 1000)
        body = str(time.monotonic() - listening).encode()
        self.send_response(200)
        self.send_header("Content-Length", len(body))
        self.end_headers()
        self.wfile.write(body)
signal.signal(signal.SIGTERM, lambda *_: os._exit(0))
server = socketserver.ThreadingTCPServer(("", int(os.environ["PORT"])), Handler)
listening = time.monotonic()
server.serve_forever()
"""


class Contestant:
    def __init__(self, knative: Knative, service: Service) -> None:
        self.service = service
        self.seconds: dict[str, list[float]] = defaultdict(list)
        self._writes: list[tuple[float, int]] = []
        knative.caches[DEPLOYMENTS].listen(self._deployment_changed)

    async def single(self) -> None:
        sent = monotonic()
        await self.service.call()
        received = monotonic()
        self.seconds["woken"].append(self._time_to_write(1, sent))
        self.seconds["forwarded"].append(received - await self._began_listening())

    async def burst(self) -> None:
        sent = monotonic()
        await self.service.burst(BURST, ms=BURST_REQUEST_MS)
        self.seconds["answered"].append(monotonic() - sent)
        self.seconds["scaled"].append(self._time_to_write(BURST, sent))

    def _deployment_changed(self, _: Json | None, new: Json | None) -> None:
        if new and key_of(new) == self.service.first.deployment:
            self._writes.append((monotonic(), new["spec"]["replicas"]))

    def _time_to_write(self, replicas: int, since: float) -> float:
        return next((at for at, count in self._writes if at > since and count >= replicas), math.inf) - since

    async def _began_listening(self) -> float:
        """On our clock, from the quickest of a few round trips, so that the node's clock need not agree with it."""
        samples = []
        for _ in range(CLOCK_SAMPLES):
            sent = monotonic()
            age = await self.service.call()
            trip = monotonic() - sent
            assert age, f"a request failed: {self.service.failures}"
            samples.append((trip, sent + trip / 2 - float(age)))
        # A second pod, if one started, began later than the one that gave the first reply.
        first = min(began for _, began in samples)
        return min((trip, began) for trip, began in samples if began - first <= trip)[1]


async def measure(rounds: int) -> tuple[Contestant, Contestant]:
    async with open_knative({"scale-to-zero-grace-period": "6s"}) as knative, AsyncExitStack() as stack:
        contestants = []
        for name, class_name in (("podtide", "podtide"), ("stock", STOCK)):
            service = knative.service(name, {"class": class_name}, concurrency=1, command=["python", "-ISc", APP])
            contestants.append(Contestant(knative, await stack.enter_async_context(service)))
        ours, stock = contestants
        for number in range(rounds):
            print(f"Round {number + 1} of {rounds}", file=sys.stderr)
            for trial in (Contestant.single, Contestant.burst):
                for contestant in (stock, ours) if number % 2 else (ours, stock):
                    await until(lambda: all(each.service.first.at_zero for each in contestants), 300)
                    # At any phase of the autoscalers' 2 s tick.
                    await asyncio.sleep(random.uniform(1, 3))
                    await trial(contestant)
        return ours, stock


def report(ours: Contestant, stock: Contestant) -> bool:
    """Print the table, and return whether every target is met."""
    print("| Median | podtide | Stock | Ratio | Target | Met |\n|---|--:|--:|--:|--:|---|")
    verdicts = []
    for figure, (title, target) in TARGETS.items():
        mine, theirs = median(ours.seconds[figure]), median(stock.seconds[figure])
        verdicts.append(met := mine / theirs <= target)
        times = (f"{value * 1000:,.0f} ms" if math.isfinite(value) else "never" for value in (mine, theirs))
        print(f"| {title} | {' | '.join(times)} | {mine / theirs:.3f} | {target:g} | {'yes' if met else 'no'} |")
    return all(verdicts)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.wake", description=__doc__)
    parser.add_argument("--rounds", type=int, default=5, help="trials of each kind for each class (default: 5)")
    rounds = parser.parse_args().rounds
    if rounds < 1:
        parser.error(f"--rounds is {rounds}; give 1 or more")
    try:
        sys.exit(0 if report(*asyncio.run(measure(rounds))) else 1)
    except ClusterError as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main()
