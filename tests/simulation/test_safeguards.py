"""The simulation notices when a safeguard is taken out. To save time, each search keeps to the faults that need it."""

import math

import pytest

from decider.engine import count, removals
from decider.engine.advice import advise
from decider.removal import fence, requested, sequence
from decider.removal.admission import Answer
from decider.value import replace
from tests.simulation import webhook
from tests.simulation.clock import ViolationError
from tests.simulation.world import simulate

SEEDS = 150
NO_WEBHOOK = {"has_webhook": False}
WEBHOOK = {"has_webhook": True}
WORKERS = {"has_webhook": True, "has_workers": True}
DRAINS = ["node is drained"]
WANTED_BACK = ["load returns at the worst moment", "write lands late"]


def ignoring_the_app(progress, pod, advance=sequence.Progress.advance, **others):
    return advance(progress, replace(pod, awaits_stop=False, stopped_at=None), **others)


def always_read(drained_before, goal, verdicts, now):
    return sequence.Progress(drained_before, goal, replace(verdicts, read_at=now), now)


def case(name, patches, faults, setting):
    return pytest.param(patches, faults, setting, id=name)


@pytest.mark.parametrize(
    ("patches", "faults", "setting"),
    [
        case("the settling wait", [(sequence, "SETTLE_S", 0)], ["replica set cache lags"], NO_WEBHOOK),
        case("the fence", [(fence, "fenced", lambda plan, **_: plan)], WANTED_BACK, NO_WEBHOOK),
        case("the fresh read", [(removals, "oldest_reading", lambda *_: math.inf)], ["scrape is slow"], NO_WEBHOOK),
        case("the webhook", [(webhook, "admit", lambda *_: Answer.ALLOW)], DRAINS, WEBHOOK),
        case("the fresh read for a request", [(requested, "Progress", always_read)], DRAINS, WEBHOOK),
        case("the hold on an unreadable policy", [(removals, "POLICY_UNREADABLE", None)], ["policy is unreadable"], {}),
        case(
            "the acknowledgement",
            [(sequence.Progress, "advance", ignoring_the_app)],
            [*DRAINS, "drain call fails", "drain call is slow", "container restarts", "template changes"],
            WORKERS,
        ),
        case(
            "the cordon while a clearance lasts",
            [(requested, "AFTER_CLEARANCE_S", -math.inf)],
            [*DRAINS, "admitted removal is slow", "other pods fail at the worst moment"],
            WEBHOOK,
        ),
        case(
            "the cordon while a scale-down's clearance lasts",
            [(fence, "_cleared", lambda *_: frozenset())],
            [*WANTED_BACK, "write is refused", "eviction comes at the worst moment", "admitted removal is slow"],
            WEBHOOK,
        ),
    ],
)
def test_taking_a_safeguard_out_is_caught(monkeypatch, patches, faults, setting):
    with monkeypatch.context() as patched:
        for patch in patches:
            patched.setattr(*patch)
        with pytest.raises(ViolationError, match=r"seed \d+: pod-\d+ was removed while") as raised:
            [simulate(seed, faults, **setting) for seed in range(SEEDS)]
    simulate(int(str(raised.value).split()[1].rstrip(":")), faults, **setting)


def test_taking_out_the_hold_on_a_missing_signal_is_caught(monkeypatch):
    monkeypatch.setattr(count, "advise", lambda seen, *rest: advise(replace(seen, lacks_signal=False), *rest))
    with pytest.raises(ViolationError, match="while a signal was missing"):
        [simulate(seed, ["signal is missing"]) for seed in range(SEEDS)]
