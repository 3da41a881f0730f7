"""The controller's state as Prometheus gauges, worked out when they are scraped."""

from collections import Counter
from collections.abc import Iterator
from heapq import nlargest

from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

from autoscaler.controller.link.activators import Activators
from autoscaler.controller.revisions.registry import Registry
from autoscaler.sharding.shards import Shards

# Only this many revisions, those with the most pods, get series of their own.
MOST_LABELLED = 200
PROBLEMS = (
    "SettingsValid",
    "Supported",
    "ActivatorAvailable",
    "MetricsReadable",
    "PluginsHealthy",
    "PodsPlaced",
    "ScaleDownAllowed",
)


class Gauges(Collector):
    def __init__(self, registry: Registry, activators: Activators, shards: Shards) -> None:
        self._registry, self._activators, self._shards = registry, activators, shards

    def collect(self) -> Iterator[GaugeMetricFamily]:
        registry, table = self._registry, self._registry.table
        totals = {
            "shards_held": (
                "Shards that this controller may write for.",
                len(self._shards.owned) * self._shards.membership.valid,
            ),
            "activators_live": ("Activators that are ready and linked.", len(self._activators.live())),
            "revisions": ("Revisions in its shards.", len(registry.all())),
            "revisions_panicking": ("Those in panic mode.", table.window_count.panicking.sum()),
            "pods": ("Their pods.", sum(len(each.members) for each in registry.with_pods)),
            "pods_held": (
                "Pods that should go, and are held.",
                sum(len(each.plan.held) for each in registry.with_pods),
            ),
        }
        for name, (meaning, value) in totals.items():
            yield GaugeMetricFamily(f"podtide_{name}", meaning, value)

        counts = Counter(
            each["type"] for revision in registry.all() for each in revision.autoscaler.status.get("conditions") or ()
        )
        problems = GaugeMetricFamily(
            "podtide_revisions_with_problem", "Revisions on which this condition is False.", labels=["condition"]
        )
        for condition in PROBLEMS:
            problems.add_metric([condition], counts[condition])
        yield problems

        meanings = {
            "wanted_pods": "The count that was decided.",
            "load": "The stable average.",
            "schedule_seconds": "How long its pods have lately taken to get a node.",
            "start_seconds": "How long they have lately taken to be ready.",
        }
        families = [
            GaugeMetricFamily(f"podtide_revision_{name}", meaning, labels=["revision"])
            for name, meaning in meanings.items()
        ]
        for each in nlargest(MOST_LABELLED, registry.with_pods, key=lambda each: (len(each.members), each.key)):
            values = (
                table.lifecycle.want[each.row],
                table.results.stable[each.row],
                each.schedule_time_s,
                each.start_time_s,
            )
            for family, figure in zip(families, values, strict=True):
                if figure is not None:
                    family.add_metric([str(each.key)], figure)
        yield from families
