"""One tick for many revisions: recording a second of load, finding those that need a step, and stepping them."""

import sys
from statistics import median
from time import perf_counter

import numpy as np

from autoscaler.policy.plugins.instance import PluginSet
from autoscaler.policy.settings.engine_config import engine_config
from autoscaler.policy.settings.keys import PROFILE_KEY
from autoscaler.policy.settings.resolve import Defaults, Settings, Subject, resolve
from decider.counting.averages import TICK_S
from decider.engine.adoption import adopt
from decider.engine.observation import Answer, Observation
from decider.engine.questions import Question
from decider.engine.step import decide
from decider.load.table import LoadTable
from decider.plugins.snapshot import Fleet, Pod
from decider.removal.workload import PodState, Workload

TARGET_MS = 5
WARM_UP_S, MEASURE_S = 70, 20
# Each revision has this many pods, and a load that calls for as many on average.
PODS = tuple(PodState(name, name) for name in "ab")
USUAL_LOAD = 100


class Revision:
    def __init__(self, settings: Settings, table: LoadTable) -> None:
        self.config, self.table = engine_config(settings, settings.policy.entries), table
        self.plugins, self.row = PluginSet(settings.policy.entries, lambda: None), table.add(settings.spec)
        self.workload = Workload(len(PODS), PODS)
        self.state = adopt(settings.spec, self.workload, now=0)

    def step(self, now: int) -> None:
        def ask(question: Question) -> tuple[Answer, ...]:
            load = question.load(self.table.windows.history(self.row, now), service_time_s=1, start_time_s=5)
            pods = tuple(Pod(name=pod.name, age_s=now) for pod in PODS)
            return self.plugins.ask(question, Fleet(now=now, replicas=len(pods), pods=pods, load=load), now)

        observation = Observation(self.config, self.workload, self.table.averages(self.row), self.plugins.answers)
        result = decide(self.state, observation, now, ask)
        self.state = result.state
        self.table.expect(self.row, result.actions.next_change)


def measure(profile: str, count: int) -> tuple[float, float, float]:
    """Return the medians of the array work in ms, of the revisions that were due, and of their steps in ms."""
    table, chance = LoadTable(), np.random.default_rng(1)
    settings = resolve(Subject({PROFILE_KEY: profile}), Defaults())
    revisions, ticks = [Revision(settings, table) for _ in range(count)], []
    usual = USUAL_LOAD * chance.uniform(0.75, 1.35, count)
    for second in range(1, WARM_UP_S + MEASURE_S):
        loads, began = usual * chance.uniform(0.5, 1.5, count), perf_counter()
        table.windows.record(table.all_rows, loads, second)
        if second % TICK_S:
            continue
        table.tick(table.all_rows, second)
        due, found = table.due(second), perf_counter()
        for row in due:
            revisions[row].step(second)
        if second >= WARM_UP_S:
            ticks.append(((found - began) * 1000, len(due), (perf_counter() - found) * 1000))
    arrays_ms, stepped, steps_ms = map(median, zip(*ticks, strict=True))
    return arrays_ms, stepped, steps_ms


def main() -> None:
    print("| Profile | Revisions | Arrays | Revisions stepped | Their steps |\n|---|--:|--:|--:|--:|")
    slowest_ms = 0.0
    for profile, count in (("default", 1000), ("default", 10_000), ("predictive", 10_000)):
        arrays_ms, stepped, steps_ms = measure(profile, count)
        print(f"| `{profile}` | {count:,} | {arrays_ms:.1f} ms | {stepped:,.0f} | {steps_ms:,.1f} ms |", flush=True)
        slowest_ms = max(slowest_ms, arrays_ms)
    sys.exit(slowest_ms > TARGET_MS)


if __name__ == "__main__":
    main()
