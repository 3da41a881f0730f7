import math

import pytest

from tests.decider.rig import Run


@pytest.mark.parametrize(
    ("spec", "spells", "name"),
    [
        ({}, [(200, 4)], "window"),
        ({"max_scale": 3}, [(200, 4)], "max-scale"),
        ({"min_scale": 6}, [(200, 4)], "min-scale"),
        ({"scale_down_delay_s": 900}, [(200, 4), (200, 1)], "scale-down-delay"),
        ({"scale_to_zero": False}, [(200, 0)], "enable-scale-to-zero"),
        ({"retention_s": 900}, [(200, 0)], "retention"),
        ({}, [(200, 0)], "idle"),
        ({"start_s": math.inf}, [(5, 0)], "initial-scale"),
        ({"start_s": math.inf, "progress_deadline_s": 9}, [(50, 0)], "timed-out"),
    ],
)
def test_the_cause_is_named(spec, spells, name):
    run = Run(**spec)
    for seconds, load in spells:
        run.seconds(seconds, load)
    assert run.why.cause.name == name


@pytest.mark.parametrize("spec", [{}, {"retention_s": 200}, {"scale_down_delay_s": 200}], ids=str)
def test_the_last_timer_ends_when_the_last_pod_goes(spec):
    run = Run(**spec)
    run.seconds(3, 1 if "scale_down_delay_s" in spec else 0)
    until = None
    while run.seconds(1):
        until = run.why.cause.until
    assert until == pytest.approx(run.now, abs=2)


def test_missing_data_and_a_missing_activator_are_named():
    run = Run()
    run.seconds(100, 3)
    run.seconds(100, reported=False)
    assert run.why.cause.name == "hold"
    run.proxied_since = None
    run.seconds(200)
    assert run.why.cause.name == "activator"
