"""What a seed fixes for its whole run."""

import random
from dataclasses import dataclass, replace

from autoscaler.kube.resources import Key
from tests.simulation.faults import ANY_RUN, ONE_REVISION, WITH_BUDGET, WITH_WEBHOOK

KEYS = [Key("one", "a"), Key("one", "b"), Key("two", "c"), Key("two", "d")]


@dataclass(frozen=True)
class RevisionSetting:
    key: Key = KEYS[0]
    min_scale: int = 0
    max_scale: int = 6
    scale_down_delay_s: int = 0
    # From 0 up, the revision is Knative's: its pods have queue-proxies, and the activators can leave the path.
    target_burst_capacity: int = -1
    # Its guard and scorer run in a worker, and so does a recommender if it has one.
    has_remote_plugins: bool = False
    has_recommender: bool = False
    start_s: float = 1
    # For how long some of its pods are pinned at first.
    pin_s: float = 0
    # That a request leaves a job running.
    job_chance: float = 0
    # Its apps take jobs from a queue, and its policy has `drain`.
    has_workers: bool = False
    has_disruption_budget: bool = False
    recreates: bool = False
    # In a budget.
    gpus: int = 1
    priority: int = 0
    weight: int = 1


@dataclass(frozen=True)
class Setting:
    revisions: tuple[RevisionSetting, ...] = (RevisionSetting(),)
    faults: tuple[str, ...] = ()
    has_webhook: bool = False
    budget_limit: int | None = None
    ingress_reads_slices: bool = False


def setting_of(seed, faults=None, *, has_webhook=None, has_budget=None, **fixed):
    """The keywords replace the seed's own choices. `fixed` is for each revision."""
    chance = random.Random(f"setting {seed}")
    by_chance = chance.random() < 0.65, chance.random() < 0.15
    has_webhook = by_chance[0] if has_webhook is None else has_webhook
    has_budget = by_chance[1] if has_budget is None else has_budget
    possible = ANY_RUN | (WITH_BUDGET if has_budget else ONE_REVISION | (WITH_WEBHOOK if has_webhook else {}))
    chosen = [name for name in possible if chance.random() < 0.4]
    keys, sizes = KEYS[: chance.randint(2, 4) if has_budget else 1], chance.choice(([1], [1], [1, 2], [1, 2, 3]))
    return Setting(
        revisions=tuple(replace(_revision(key, chance, chance.choice(sizes)), **fixed) for key in keys),
        faults=tuple(chosen if faults is None else faults),
        has_webhook=has_webhook,
        budget_limit=chance.randint(2, 8) if has_budget else None,
        ingress_reads_slices=chance.random() < 0.5,
    )


def _revision(key, chance, gpus):
    return RevisionSetting(
        key=key,
        min_scale=chance.choice((0, 0, 0, 1, 1, 2)),
        max_scale=chance.choice((2, 4, 6)),
        scale_down_delay_s=chance.choice((0, 0, 0, 5)),
        target_burst_capacity=chance.choice((-1, -1, 0, 1)),
        has_remote_plugins=chance.random() < 0.5,
        has_recommender=chance.random() < 0.2,
        start_s=chance.choice((0.5, 2, 6)),
        pin_s=chance.choice((0, 0, 20)),
        job_chance=chance.choice((0.02, 0.1, 0.4)),
        has_workers=chance.random() < 0.35,
        has_disruption_budget=chance.random() < 0.3,
        recreates=chance.random() < 0.15,
        gpus=gpus,
        priority=chance.choice((0, 0, 5)),
        weight=chance.choice((1, 1, 2)),
    )
