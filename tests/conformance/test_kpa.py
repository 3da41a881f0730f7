"""The `kpa` profile against decisions recorded from Knative's own code. KPA_DECISIONS names another recording."""

import gzip
import json
import os
from collections import defaultdict
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from autoscaler.settings.profiles import built_in_profile
from decider.counting.spec import Spec
from decider.counting.table import Table

RECORDING = Path(os.environ.get("KPA_DECISIONS") or Path(__file__).parents[1] / "recordings/kpa-decisions.jsonl.gz")
EPOCH = 1_800_000_000


@pytest.fixture(scope="module")
def cases():
    with gzip.open(RECORDING, "rt") as lines:
        return [json.loads(line) for line in lines]


def spec_of(case):
    fields = dict(case["spec"])
    fields["weighted"] = fields.pop("algorithm") != "linear"
    return built_in_profile("kpa").applied_to(replace(Spec(), **fields))


def test_every_recorded_decision_is_reproduced(cases):
    table = Table()
    loads, ticks = defaultdict(list), defaultdict(list)
    for case in cases:
        row = table.add(spec_of(case), EPOCH, ready=case["ticks"][0][1])
        for second, load in enumerate(case["load"]):
            if load is not None:
                loads[second].append((row, load))
        for second, ready, *expected in case["ticks"]:
            ticks[second].append((row, ready, expected))

    checked, wrong = 0, []
    for second in sorted({*loads, *ticks}):
        if loads[second]:
            rows, values = zip(*loads[second], strict=True)
            table.windows.record(np.array(rows), np.array(values, float), EPOCH + second)
        if not ticks[second]:
            continue
        rows = np.array([row for row, _, _ in ticks[second]])
        table.facts.ready[rows] = [ready for _, ready, _ in ticks[second]]
        table.tick(rows, EPOCH + second)
        table.settle(rows, EPOCH + second)
        results = table.results
        for row, _, expected in ticks[second]:
            got = [results.stable[row], results.panic[row], results.desired[row], results.excess_burst_capacity[row]]
            if not results.has_data[row]:
                got = [None] * 4
            checked += 1
            if got[2:] != expected[2:] or got[:2] != pytest.approx(expected[:2], abs=2e-6):
                wrong.append((cases[row]["name"], second, got, expected))

    assert not wrong, f"{len(wrong)} of {checked} differ; the first are {wrong[:3]}"
    assert checked == sum(len(case["ticks"]) for case in cases) > 0
