"""`python -m benchmarks.planted_bugs` plants the bugs. These tests keep the set in step with the source."""

import pytest

from benchmarks.planted_bugs.bug import ROOT
from benchmarks.planted_bugs.bugs import BUGS
from tests.simulation.faults import RATES
from tests.simulation.setting import setting_of


@pytest.mark.parametrize("bug", BUGS.values(), ids=BUGS)
def test_a_bug_can_still_be_planted(bug):
    compile(bug.planted_source(), bug.path, "exec")
    assert (ROOT / "tests" / bug.likely).exists()
    if bug.exposure:
        assert set(setting_of(0, bug.exposure.faults, **bug.exposure.setting).faults) <= RATES.keys()
