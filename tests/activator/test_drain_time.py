"""How long an activator that is stopping waits for more requests."""

import pytest
import yaml

from activator.limits import Limits
from activator.main import _with_drain
from autoscaler.runtime.process import DRAIN_VARIABLE
from tests.cli.run import ROOT

LONGEST_KNATIVE_TIMEOUT_S = 600


@pytest.mark.parametrize(("value", "seconds"), [("", 45), ("0", 0), ("2.5", 2.5), ("120", 120)])
def test_it_is_as_long_as_knatives_unless_the_variable_says_otherwise(monkeypatch, value, seconds):
    monkeypatch.setenv(DRAIN_VARIABLE, value)
    assert _with_drain(Limits()).shutdown_quiet_s == seconds


@pytest.mark.parametrize("value", ["45s", "-1", "nan", "inf", "10000"])
def test_a_bad_value_stops_the_start(monkeypatch, value):
    monkeypatch.setenv(DRAIN_VARIABLE, value)
    with pytest.raises(SystemExit, match=f"{DRAIN_VARIABLE} is '{value}'; set a number of seconds"):
        _with_drain(Limits())


def test_the_grace_period_has_room_for_it_and_for_the_longest_request():
    pod = yaml.safe_load((ROOT / "config/chart/manifests/base/activator.yaml").read_text())["spec"]["template"]["spec"]
    assert pod["terminationGracePeriodSeconds"] > Limits().shutdown_quiet_s + LONGEST_KNATIVE_TIMEOUT_S
