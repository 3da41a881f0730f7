"""All that one modelled controller knows: its caches, the activators' reports, its scrapes and its plugins."""

import math
from functools import partial

from decider.engine.observation import Answer
from decider.plugins.kinds import Kind, Pin, Recommendation
from decider.removal.workload import PodState, QueueProxy, RemovalRequest, Requester, Workload
from decider.value import replace
from tests.simulation.evictions import disruptions_allowed
from tests.simulation.traffic import scrape_queue_proxy

REQUEST_TIMEOUT_S = 60
# A controller that takes over has been watching all along, and is assumed to be less than a second behind.
TAKEOVER_LAG_S = 0.9
# As in autoscaler.controller.inputs.pods.
DRAIN_FAILURE_S = 60


def _finite(time):
    return time if math.isfinite(time) else None


class Readings:
    def __init__(self):
        self.working, self.began_at, self.failure, self.under_way = False, -math.inf, None, False
        self.direct_load, self.proxy, self.exposed_at = None, QueueProxy(-math.inf, math.inf), -math.inf
        self.had_requests, self.marked_cordoned_at = False, math.inf
        self.stopped_at, self.stopped_instance, self.drain_failure, self.drain_failed_at = math.inf, 0, None, -math.inf


class Sources:
    def __init__(self, world, on_news):
        self._world, self._clock, self._faults, self._on_news = world, world.clock, world.faults, on_news
        self.deployment = self.endpoints = None
        self.pods, self.readings, self._versions, self.reports = {}, {}, {}, {}
        self.proxied_since, self._costs_changed_at = math.inf, -math.inf
        self.answers, self.open = (Answer(),) * len(world.setting.entries), True
        delay = self._faults.delay("controller cache lags", 0.01, 5)
        behind_s = min(TAKEOVER_LAG_S * self._clock.chance.random(), self._clock.now)
        self._watches = [
            world.api.watch(kind, delay, partial(self._store, kind), behind_s)
            for kind in ("endpoints", "deployment", "pod")
        ]

    def close(self):
        self.open = False
        for watch in self._watches:
            watch.close()

    def accept(self, kind, name, stored):
        """The answer to its own write, which is ahead of the watch."""
        self._store(kind, name, stored, stored.version)

    def report(self, name, waiting, running, drained):
        """Returns whether it calls for a step at once."""
        before = self.reports.get(name, (0, {}, {}, 0))
        self.reports[name] = waiting, running, drained, self._clock.now
        for pod in running.keys() & self.readings.keys():
            self.readings[pod].had_requests = True
        return waiting or before[0] or drained != before[2]

    def unlinked(self, name):
        """What it acknowledged no longer counts."""
        if report := self.reports.get(name):
            self.reports[name] = report[0], report[1], {}, report[3]

    def requests(self):
        """Those that wait, those that run, and the time of the oldest report of running ones."""
        waiting, running, read_at = 0, self.direct_load() or 0, math.inf
        for queued, by_pod, _, at in self.reports.values():
            waiting, running = waiting + queued, running + sum(by_pod.values())
            read_at = min(read_at, at) if by_pod else read_at
        return waiting, running, read_at

    def serving(self, cordons):
        return [name for name, pod in self.pods.items() if pod.ready and name not in cordons]

    def direct_load(self):
        if self._world.has_queue_proxy:
            loads = [each.direct_load for each in self.readings.values() if each.direct_load is not None]
            return sum(loads) if loads else None
        return None

    def workload(self, cordons):
        world, deployment, now = self._world, self.deployment, self._clock.now
        attached, detached, requests, ready = [], [], [], 0
        tells_apps, has_queue_proxy = world.config.drain_hook, world.has_queue_proxy
        for name, pod in self.pods.items():
            readings, is_ready, stopped_at = self.readings[name], pod.ready, -math.inf
            if tells_apps and pod.app_instance:
                stopped_at = readings.stopped_at if readings.stopped_instance == pod.app_instance else math.inf
            state = PodState(
                uid=name,
                name=name,
                rank=pod.rank,
                created_at=pod.created_at,
                serving=is_ready,
                started=pod.app_instance > 0 or readings.had_requests,
                has_lowest_cost=pod.has_lowest_cost,
                drained_cordon_at=self._drained_cordon_at(name, cordons[name]) if name in cordons else -math.inf,
                exposed_at=_finite(min(readings.exposed_at, now)),
                queue_proxy=readings.proxy if has_queue_proxy else None,
                metrics_at=_finite(readings.began_at),
                metrics_failure=readings.failure,
                replica_set=str(pod.template),
                version=str(pod.version),
                fell_unready=not is_ready and pod.app_instance > 0,
                awaits_stop=stopped_at == math.inf,
                stopped_at=_finite(stopped_at),
                drain_failure=readings.drain_failure if now < readings.drain_failed_at + DRAIN_FAILURE_S else None,
                marked_cordoned_at=_finite(readings.marked_cordoned_at),
                cleared_until=pod.cost_clearance.until if pod.cost_clearance else -math.inf,
            )
            if pod.detached:
                detached.append(state)
                requests.append(RemovalRequest(name, Requester.DETACHED, pod.detached_at))
                continue
            attached.append(state)
            ready += is_ready
            if pod.request and (request := pod.current_request(now)):
                requests.append(RemovalRequest(name, request.by, request.first, self._is_within_budget(name)))
        status = deployment.observed_generation, deployment.counted, deployment.ready
        return Workload(
            replicas=deployment.replicas,
            pods=tuple(attached),
            settled=status == (deployment.generation, len(attached), ready),
            costs_changed_at=self._costs_changed_at,
            request_timeout_s=REQUEST_TIMEOUT_S,
            pods_refused=deployment.refused,
            rolling=deployment.updated < deployment.counted,
            detached=tuple(detached),
            requests=tuple(requests),
            recreates=deployment.recreates,
        )

    def _drained_cordon_at(self, name, cordoned_at):
        for activator in self._world.activators:
            report = self.reports.get(activator.name)
            if not report or report[2].get(name) != cordoned_at:
                return -math.inf
        return cordoned_at

    def _is_within_budget(self, name):
        if not self._world.evictions.has_budget:
            return True
        rivals = sorted(
            (not (pod.status and pod.status.cordoned), pod.request.first, pod.name)
            for pod in self.pods.values()
            if pod.ready and pod.current_request(self._clock.now)
        )
        allowed = disruptions_allowed(self.deployment.replicas, self.pods.values())
        return any(rival[2] == name for rival in rivals[:allowed])

    def scrape(self, older_than, *, awaited):
        clock = self._clock
        for name, readings in self.readings.items():
            started = self.pods[name].app_instance or readings.had_requests
            if started and not readings.under_way and readings.began_at < older_than:
                app, readings.under_way = self._world.node.apps.get(name), True
                failure = "took no connection" if not app or self._faults("scrape fails") else None
                takes_s = 2 * clock.chance.random() if self._faults("scrape is slow") else 0.003
                working = bool(app) and app.job_ends_at > clock.now
                clock.after(takes_s, self._scraped, readings, clock.now, working, failure, awaited)

    def scrape_queue_proxies(self):
        now = self._clock.now
        for name, readings in self.readings.items() if self._world.has_queue_proxy else ():
            app, quiet_since = self._world.node.apps.get(name), math.inf
            readings.direct_load = None
            if app and self.pods[name].app_instance and not self._faults("scrape fails"):
                readings.direct_load, quiet_since = scrape_queue_proxy(app, readings.proxy.quiet_since, now)
            readings.proxy = QueueProxy(now, quiet_since)

    def ask(self, question):
        seen = question.observation
        clock, now = self._clock, self._clock.now
        for place in question.entries:
            entry = seen.config.entries[place]
            answer = Answer(self._answer(entry.kind, seen.workload.all_pods), now, question.read_at, now)
            if entry.remote:
                takes_s = (
                    clock.chance.choice((1, 3, 15)) * clock.chance.random() if self._faults("plugin is slow") else 0.003
                )
                clock.after(takes_s, self._answered, place, answer)
                answer = replace(self.answers[place], pending_since=now)
            self._set_answer(place, answer)
        return self.answers

    def _answer(self, kind, pods):
        if kind is Kind.RECOMMENDER:
            return Recommendation(0, "no opinion")
        if kind is Kind.SCORER:
            return {pod.name: self._clock.chance.random() for pod in pods}
        holds, apps = {}, self._world.node.apps
        for pod in pods:
            if pod.name in apps and apps[pod.name].pinned_until > self._clock.now:
                holds[pod.name] = Pin("it is young")
            elif self.readings[pod.name].working:
                holds[pod.name] = "it is working"
        return holds

    def _answered(self, place, answer):
        before, answer = self.answers[place], replace(answer, answered_at=self._clock.now)
        if self._faults("plugin fails"):
            answer = replace(answer, value=None, failure="raised", failures_in_a_row=before.failures_in_a_row + 1)
        self._set_answer(place, answer)
        same = (before.value, before.failure) == (answer.value, answer.failure)
        if not (same and isinstance(answer.value, Recommendation)):
            self.news()

    def _set_answer(self, place, answer):
        self.answers = (*self.answers[:place], answer, *self.answers[place + 1 :])

    def _scraped(self, readings, began_at, working, failure, awaited):
        news = awaited or failure != readings.failure or began_at - readings.began_at > 4
        readings.working, readings.began_at, readings.failure, readings.under_way = working, began_at, failure, False
        if news:
            self.news()

    def _store(self, kind, name, stored, version):
        if version <= self._versions.get((kind, name), 0):
            return
        self._versions[kind, name], now = version, self._clock.now
        if kind == "deployment":
            self.deployment = stored
        elif kind == "endpoints":
            self.endpoints = stored
            self.proxied_since = math.inf if stored.pods else min(self.proxied_since, now)
        elif stored is None:
            self.pods.pop(name, None)
            self.readings.pop(name, None)
        else:
            if stored.has_lowest_cost != (name in self.pods and self.pods[name].has_lowest_cost):
                self._costs_changed_at = now
            self.pods[name] = stored
            readings = self.readings.get(name) or self.readings.setdefault(name, Readings())
            is_marked = stored.status and stored.status.cordoned
            readings.marked_cordoned_at = min(readings.marked_cordoned_at, now) if is_marked else math.inf
        for pod, readings in self.readings.items():
            readings.exposed_at = math.inf if pod in self.endpoints.pods else min(readings.exposed_at, now)
        self.news()

    def news(self):
        if self.open:
            self._on_news()
