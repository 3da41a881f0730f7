from dataclasses import replace

import numpy as np
import pytest

from autoscaler.tools.traces.trace import Service, Trace
from tests.replay.rig import minutes, run


@pytest.mark.parametrize("count", [30, 30_000])
def test_a_row_is_spread_over_its_whole_step(count):
    times = np.arange(48) * 300.0
    service = Service("f", times, np.full(48, 0.1), np.full(48, count), interval_s=300)
    tally = run(Trace((service,), 0, 48 * 300), "kpa", spread="even", warm_up_s=300)
    assert (tally.requests, tally.cold_starts) == (47 * count, 0)


@pytest.mark.parametrize("count", [10, 1000])
@pytest.mark.parametrize("least", ["0", "1"])
def test_a_gap_is_neither_idle_time_nor_the_cause_of_a_cold_start(count, least):
    idle = minutes([count] * 60 + [0] * 60 + [count] * 60, 0.1)
    unknown = replace(idle, services=(replace(idle.services[0], gaps=((3600, 7200),)),))
    tally = run(unknown, "kpa", {"min-scale": least}, spread="even", warm_up_s=600)
    assert (tally.requests, tally.cold_starts) == (110 * count, 0)
    assert tally.pod_seconds == pytest.approx(110 * 60, abs=120)
    assert run(idle, "kpa", spread="even", warm_up_s=600).cold_starts > 0
