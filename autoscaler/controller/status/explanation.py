"""The answer to `podtide explain`: the last step's explanation, and the order in which the pods would go."""

import asyncio
import math
from collections.abc import Iterable, Sequence
from dataclasses import replace as replace_fields

from autoscaler.controller.budgets.standing import explained
from autoscaler.controller.inputs.traffic import CHART_STEP_S
from autoscaler.controller.revisions.observer import Observer
from autoscaler.controller.revisions.revision import Revision
from autoscaler.controller.status.reasons import short_reason
from autoscaler.kube.resources import Json
from autoscaler.policy.plugins.instance import PluginInstance
from autoscaler.policy.settings.origins import origins
from decider.engine import freshness
from decider.engine.events import shadow_verdict
from decider.engine.observation import Answer, Observation
from decider.engine.questions import Question
from decider.engine.verdicts import costs_of, holds_of
from decider.plugins.kinds import Kind
from decider.plugins.latency import MEASURED
from decider.plugins.snapshot import Fleet
from decider.removal.order import removal_order
from decider.value import replace

MOST_PODS = 50
MOST_METRICS = 8
# For a plugin in a worker. One that takes longer is shown with the answer that it last gave.
PREVIEW_S = freshness.CALL_DEADLINE_S + 0.5


async def explanation(revision: Revision, observer: Observer, now: float) -> Json:
    # Everything is read before the first wait, during which other steps may run.
    state, why, resolved, instances = (
        revision.state,
        revision.explanation,
        revision.resolved,
        revision.plugins.instances,
    )
    assert why
    seen, standing = observer.observe(revision, now), observer.standing(revision)
    config, cordons = seen.config, state.cordons
    question = Question([], freshness.read_at(seen, now), state.window, state.backlog, cordons, state.held)
    fleet, signals = observer.fleet(revision, seen, question, now), _signals(revision, now)

    # A step asks guards and scorers only when pods are to go, and never a recommender that has a shortcut.
    shortcuts = [place for place, entry in enumerate(config.entries) if entry.uses_shortcut]
    seen = await _previewed(seen, instances, [*shortcuts, *config.guards], fleet, now)
    holds = holds_of(seen, now)
    fleet = replace_fields(fleet, pods=tuple(replace_fields(pod, held=pod.name in holds) for pod in fleet.pods))
    seen = await _previewed(seen, instances, config.scorers, fleet, now)
    costs = costs_of(seen)

    ranked = [*seen.workload.detached, *removal_order(seen.workload.pods, holds, costs, cordons)]
    by_name, requests = {pod.name: pod for pod in fleet.pods}, {each.uid: each for each in seen.workload.requests}
    policy = resolved.settings.policy
    held_since = {**state.scale_down.held_since, **{uid: each.since for uid, each in requests.items()}}
    guards = [(config.entries[place], seen.answers[place]) for place in config.guards]
    failed_guards = [
        f"{entry.name}: it {answer.failure}" for entry, answer in guards if answer.failure and not entry.shadow
    ]
    scores = {
        entry.name: answer.value or {}
        for entry, answer in zip(config.entries, seen.answers, strict=True)
        if entry.kind is Kind.SCORER and not entry.shadow
    }
    pods = [
        {
            "name": each.name,
            "node": pod.node and pod.node.name,
            "state": "cordoned" if pod.cordoned else each.rank.name.lower(),
            "requests": pod.requests,
            "metrics": {name: pod.metric(name) for name in sorted(policy.named_metrics or pod.metrics)[:MOST_METRICS]}
            | ({"cpu": pod.usage.cpu, "memory": pod.usage.memory} if pod.usage else {}),
            "scores": {name: by_pod.get(each.name) for name, by_pod in scores.items()},
            "cost": costs.get(each.name, 0.0),
            "hold": "; ".join([*failed_guards, *([holds[each.name].reason] if each.name in holds else ())]) or None,
            "hold_ends_in_s": _left(held_since.get(each.uid, math.inf) + (policy.max_hold_s or math.inf), now),
            "next": place < max(len(ranked) - why.want, not config.paused) or each.uid in requests,
            **({"removal_requested": requests[each.uid].requester.value} if each.uid in requests else {}),
        }
        for place, each in enumerate(ranked[:MOST_PODS])
        for pod in (by_name[each.name],)
    ]
    chart_load, chart_pods = zip(*revision.traffic.chart(now), strict=True)
    return {
        "namespace": revision.key.namespace,
        "name": revision.key.name,
        "reason": short_reason(why, revision.standing),
        "wanted": why.want,
        "paused": config.paused,
        "replicas": fleet.replicas,
        "ready": sum(pod.ready for pod in fleet.pods),
        "mode": "panic" if fleet.load.panicking else "stable",
        "path": "direct" if why.serve else "activator",
        "load": {
            "metric": "rps" if resolved.settings.counts_requests else "concurrency",
            **{name: getattr(fleet.load, name) for name in ("stable", "panic", "target", "waiting", "running")},
        },
        "chart": {"step_s": CHART_STEP_S, "load": chart_load, "pods": chart_pods},
        "signals": signals,
        **({"latency": _latency(fleet, policy.named_metrics)} if "latency" in policy.reads else {}),
        **({"budget": explained(standing)} if standing else {}),
        "recommenders": _recommenders(seen),
        "in_force": {"name": why.cause.name, "text": why.cause.text, "ends_in_s": _left(why.cause.until, now)},
        "scale_down": why.stage.value,
        "pods": pods,
        "pods_left_out": len(ranked) - len(pods),
        "shadows": [
            {"name": config.entries[place].name, "verdict": shadow_verdict(config.entries[place], seen.answers[place])}
            for place in config.shadows
        ],
        "settings": [each._asdict() for each in origins(resolved.subject, resolved.defaults, resolved.settings)],
    }


async def _previewed(
    seen: Observation, instances: Sequence[PluginInstance], places: Sequence[int], fleet: Fleet, now: float
) -> Observation:
    """The observation with the answers that these entries would give now."""

    async def preview(place: int, answer: Answer) -> Answer:
        if place not in places or answer.failure:
            return answer
        try:
            return await asyncio.wait_for(instances[place].preview(fleet, now, now), PREVIEW_S)
        except TimeoutError:
            return answer

    return replace(seen, answers=tuple(await asyncio.gather(*map(preview, range(len(instances)), seen.answers))))


def _signals(revision: Revision, now: float) -> list[Json]:
    signals = revision.signals
    return [
        {
            "name": name,
            "source": each.signal.source,
            "value": each.value,
            "age_s": None if each.value is None else round(max(now - signals.read_at([name]), 0), 1),
            "problem": signals.cause(name),
            "acted_on": name in revision.settings.policy.required_signals,
        }
        for name, each in signals.bound.items()
    ]


def _latency(fleet: Fleet, scraped: Iterable[str]) -> list[Json]:
    histograms = {of: fleet.latency.histogram(of) for of in (*MEASURED, *sorted(scraped)[:MOST_METRICS])}
    return [
        {"of": of, "requests": round(each.count), "p50_s": each.quantile(0.5), "p99_s": each.quantile(0.99)}
        for of, each in histograms.items()
        if each.count
    ]


def _recommenders(seen: Observation) -> list[Json]:
    acting = [
        (entry, answer)
        for entry, answer in zip(seen.config.entries, seen.answers, strict=True)
        if entry.kind is Kind.RECOMMENDER and not entry.shadow
    ]
    acting.sort(key=lambda pair: not pair[0].uses_shortcut)
    counts = [answer.value.pods if answer.value else 0 for _, answer in acting]
    winner = counts.index(max(counts)) if any(counts) else None
    return [
        {
            "name": entry.name,
            "pods": answer.value and answer.value.pods,
            "reason": answer.value.reason if answer.value else answer.failure or "no opinion",
            "won": place == winner,
        }
        for place, (entry, answer) in enumerate(acting)
    ]


def _left(until: float, now: float) -> int | None:
    return None if until == math.inf else max(math.ceil(until - now), 0)
