"""Times podtide-app's `job()`, from start to finish, with its server running. The target is under 50 µs."""

import argparse
import asyncio
import os
import statistics
import sys
import time
from collections.abc import Callable

import podtide_app

from tests.sdk.harness import Pod

TARGET_US = 50


def block(calls: int) -> None:
    for _ in range(calls):
        with podtide_app.job():
            pass


async def async_block(calls: int) -> None:
    for _ in range(calls):
        async with podtide_app.job():
            pass


def decorated(calls: int) -> None:
    function = podtide_app.job(lambda: None)
    for _ in range(calls):
        function()


def median_us(run: Callable[[int], None], calls: int) -> float:
    rounds = []
    for _ in range(9):
        began = time.perf_counter()
        run(calls)
        rounds.append((time.perf_counter() - began) / calls * 1e6)
    return statistics.median(rounds)


def main() -> bool:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--calls", type=int, default=100_000, help="in each of nine rounds")
    calls = parser.parse_args().calls
    forms = {"with": block, "async with": lambda calls: asyncio.run(async_block(calls)), "decorator": decorated}
    with Pod() as pod:
        os.environ.update(pod.env)
        podtide_app.serve()
        times = {name: median_us(run, calls) for name, run in forms.items()}
    for name, each in times.items():
        print(f"{name}: {each:.2f} µs")
    return max(times.values()) < TARGET_US


if __name__ == "__main__":
    sys.exit(not main())
