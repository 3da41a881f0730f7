import math

import pytest

from autoscaler.kube.durations import format_duration, parse_duration
from autoscaler.policy.settings.keys import CONFIG_DEFAULTS, KNATIVE, read_config_map
from autoscaler.policy.settings.resolve import Defaults, Subject, resolve
from decider.counting.spec import Spec


def settings(annotations, config=None, last_good=None, **subject):
    values, faults = read_config_map("config-autoscaler", config or {}, {})
    assert not faults
    annotations = {KNATIVE + key: value for key, value in annotations.items()}
    return resolve(Subject(annotations, **subject), Defaults(CONFIG_DEFAULTS | values), last_good)


def test_the_defaults_are_knatives():
    assert settings({"class": "podtide", "metric": ""}).spec == Spec()


@pytest.mark.parametrize(
    ("annotations", "config", "limit", "expected"),
    [
        ({"target": "10"}, {}, 0, {"target": 7, "total": 10, "slots": 10}),
        ({"target": "10"}, {}, 4, {"target": 2.8, "total": 4}),
        ({"target": "10", "metric": "rps"}, {}, 4, {"target": 7, "total": 10, "slots": 4}),
        ({"metric": "rps"}, {"requests-per-second-target-default": "50"}, 0, {"target": 35}),
        ({"targetUtilizationPercentage": "50"}, {"container-concurrency-target-default": "8"}, 0, {"target": 4}),
        ({}, {"container-concurrency-target-percentage": "1"}, 0, {"target": 100}),
        ({}, {"container-concurrency-target-percentage": "80"}, 0, {"target": 80}),
        ({"window": "1m30s", "panicWindowPercentage": "5"}, {}, 0, {"stable_window_s": 90, "panic_window_s": 5}),
        ({"panic-window-percentage": "1"}, {"stable-window": "6s"}, 0, {"stable_window_s": 6, "panic_window_s": 1}),
        (
            {"minScale": "2", "maxScale": "5", "initialScale": "3"},
            {},
            0,
            {"min_scale": 2, "max_scale": 5, "initial_scale": 3},
        ),
        ({"max-scale": "0"}, {"max-scale": "5", "min-scale": "1"}, 0, {"max_scale": math.inf, "min_scale": 1}),
        ({"initial-scale": "0"}, {"allow-zero-initial-scale": "True"}, 0, {"initial_scale": 0}),
        (
            {"activation-scale": " 3 "},
            {"enable-scale-to-zero": "f"},
            0,
            {"activation_scale": 3, "scale_to_zero": False},
        ),
        (
            {"targetBurstCapacity": "-1", "panicThresholdPercentage": "150"},
            {},
            0,
            {"target_burst_capacity": -1, "panic_threshold": 1.5},
        ),
        (
            {"scaleDownDelay": "15m", "scaleToZeroPodRetentionPeriod": "1.5s"},
            {},
            0,
            {"scale_down_delay_s": 900, "retention_s": 1.5},
        ),
        ({"metricAggregationAlgorithm": "weightedExponential"}, {}, 0, {"weighted": True}),
        (
            {},
            {"max-scale-up-rate": "3", "max-scale-down-rate": "1.5"},
            0,
            {"max_scale_up_rate": 3, "max_scale_down_rate": 1.5},
        ),
        (
            {},
            {"scale-to-zero-grace-period": "6s", "_example": "x", "initial-scale": "2"},
            0,
            {"grace_s": 6, "initial_scale": 2},
        ),
    ],
)
def test_resolving(annotations, config, limit, expected):
    resolved = settings(annotations, config, container_concurrency=limit)
    assert not resolved.faults
    assert {name: getattr(resolved.spec, name) for name in expected} == pytest.approx(expected)


@pytest.mark.parametrize(
    ("key", "value", "remedy"),
    [
        ("window", "0s", "from 6s to 1h in whole seconds, with its unit"),
        ("window", "60", "with its unit"),
        ("window", "6500ms", "whole seconds"),
        ("target-utilization-percentage", "0.7", "a percentage, with no % sign, from 1 to 100"),
        ("target-utilization-percentage", "70%", "no % sign"),
        ("target", "NaN", "at least 0.01"),
        ("target", "1e999", "at least 0.01"),
        ("min-scale", "1.5", "a whole number"),
        ("target-burst-capacity", "-0.5", "or '-1'"),
        ("initial-scale", "0", "allow-zero-initial-scale"),
    ],
)
def test_a_bad_value_is_named_with_its_remedy_and_falls_back(key, value, remedy):
    resolved = settings({key: value})
    (fault,) = resolved.faults
    assert str(fault).startswith(f"{KNATIVE}{key} is '{value}'; ")
    assert remedy in str(fault)
    assert resolved.spec == Spec()


@pytest.mark.parametrize("least", ["many", "9"])
def test_the_last_good_value_stands_while_other_edits_apply(least):
    resolved = settings({"min-scale": "2", "max-scale": "5"})
    for _ in range(2):
        resolved = settings({"min-scale": least, "max-scale": "4"}, last_good=resolved)
        assert (resolved.spec.min_scale, resolved.spec.max_scale, len(resolved.faults)) == (2, 4, 1)


def test_the_dashed_spelling_wins_and_a_typo_gets_a_suggestion():
    resolved = settings({"minScale": "1", "min-scale": "2", "maxscale": "3"})
    assert resolved.spec.min_scale == 2
    conflict, typo = map(str, resolved.faults)
    assert "min-scale is '2' and wins" in conflict
    assert "did you mean 'max-scale'?" in typo


def test_a_bad_config_key_keeps_its_last_good_value():
    values, (fault,) = read_config_map(
        "config-autoscaler", {"stable-window": "1", "min-scale": "2"}, {"stable-window": 9}
    )
    assert (values["stable-window"], values["min-scale"], fault.key) == (9, 2, "stable-window")


@pytest.mark.parametrize(
    ("text", "seconds"),
    [
        ("0", 0),
        ("1m30s", 90),
        ("1.5h", 5400),
        (".5s", 0.5),
        ("+2ms", 0.002),
        ("-1s", -1),
        ("3\u00b5s", 3e-6),
        ("1.s", 1),
    ],
)
def test_go_durations(text, seconds):
    assert parse_duration(text) == seconds
    assert seconds < 0.5 or parse_duration(format_duration(seconds)) == seconds


@pytest.mark.parametrize("text", ["", "1", "1d", "1 s", "1e3s", "s", ".s", "2562048h", "1s" * 1000])
def test_what_go_refuses(text):
    with pytest.raises(ValueError, match="not a duration"):
        parse_duration(text)
