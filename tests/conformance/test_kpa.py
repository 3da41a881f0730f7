"""The `kpa` profile against decisions recorded from Knative's own code. KPA_DECISIONS names another recording."""

import gzip
import json
import os
from collections import defaultdict
from pathlib import Path

import numpy as np
import pytest

from autoscaler.policy.settings.engine_config import engine_config
from decider.engine.adoption import adopt
from decider.engine.observation import Answer, Observation
from decider.engine.step import step
from decider.load.table import LoadTable
from decider.removal.workload import PodState, Workload
from tests.decider.rig import forget_scale_down, settings_of

RECORDING = Path(os.environ.get("KPA_DECISIONS") or Path(__file__).parents[1] / "recordings/kpa-decisions.jsonl.gz")
EPOCH = 1_800_000_000
POD = PodState("pod", "pod")


@pytest.fixture(scope="module")
def cases():
    with gzip.open(RECORDING, "rt") as lines:
        return [json.loads(line) for line in lines]


class Revision:
    def __init__(self, case, table):
        fields = dict(case["spec"])
        fields["weighted"] = fields.pop("algorithm") != "linear"
        settings = settings_of("recommenders: [window]", **fields)
        self.config, self.table = engine_config(settings, settings.policy.recommenders), table
        self.row, self.ready = table.add(settings.spec), None
        self.state = adopt(settings.spec, workload(case["ticks"][0][1]), now=EPOCH)

    def step(self, ready, now):
        observation = Observation(self.config, workload(ready), self.table.averages(self.row), (Answer(),))
        result = step(self.state, observation, now)
        self.state, self.why, self.ready = forget_scale_down(result.state), result.explanation, ready
        self.table.expect(self.row, result.actions.next_change)


def workload(ready):
    # With no replicas to keep, the planner has nothing to work out for these pods.
    return Workload(0, (POD,) * ready)


@pytest.mark.parametrize("only_when_due", [False, True], ids=["at every tick", "only when due"])
def test_every_recorded_decision_is_reproduced(cases, only_when_due):
    table = LoadTable()
    revisions = [Revision(case, table) for case in cases]
    loads, ticks = defaultdict(list), defaultdict(list)
    for row, case in enumerate(cases):
        for second, load in enumerate(case["load"]):
            if load is not None:
                loads[second].append((row, load))
        for second, ready, *expected in case["ticks"]:
            ticks[second].append((row, ready, expected))

    checked, skipped, wrong = 0, 0, []
    for second in sorted({*loads, *ticks}):
        if loads[second]:
            rows, values = zip(*loads[second], strict=True)
            table.windows.record(np.array(rows), np.array(values, float), EPOCH + second)
        if not ticks[second]:
            continue
        table.tick(np.array([row for row, _, _ in ticks[second]]), EPOCH + second)
        due = set(table.due(EPOCH + second))
        for row, ready, expected in ticks[second]:
            revision, load = revisions[row], table.averages(row)
            if stepped := not only_when_due or row in due or ready != revision.ready:
                revision.step(ready, EPOCH + second)
            got = [load.stable, load.panic, revision.why.desired, revision.why.excess_burst_capacity]
            if not load.has_data:
                got = [None] * 4
            elif not stepped and (got[3] >= 0) == (expected[3] >= 0):
                # Only its sign decides anything, so only that is kept up to date between steps.
                got[3] = expected[3]
            checked, skipped = checked + 1, skipped + (not stepped)
            if got[2:] != expected[2:] or got[:2] != pytest.approx(expected[:2], abs=2e-6):
                wrong.append((cases[row]["name"], second, got, expected))

    assert not wrong, f"{len(wrong)} of {checked} differ; the first are {wrong[:3]}"
    assert checked == sum(len(case["ticks"]) for case in cases) > 0
    assert skipped > checked / 4 or not only_when_due
