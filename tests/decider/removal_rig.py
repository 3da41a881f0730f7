"""One revision on the real engine, with pods that change only when a test says so."""

from dataclasses import replace as replace_fields

from decider.counting.averages import Averages
from decider.counting.spec import Spec
from decider.engine.adoption import adopt
from decider.engine.config import Config, PolicyEntry
from decider.engine.observation import Answer, Observation
from decider.engine.step import decide
from decider.plugins.kinds import Kind, Recommendation
from decider.removal.workload import Hook, PodState, RemovalRequest, Requester, Workload
from decider.value import replace

ENTRIES = (PolicyEntry("metric", Kind.RECOMMENDER), PolicyEntry("guard", Kind.GUARD))


class Revision:
    """Activators acknowledge each cordon, and costs and marks are written, by the next step. No count is acted on."""

    def __init__(self, names, *, max_hold_s=None, tells_apps=False, **spec):
        spec = replace_fields(Spec(stable_window_s=6, grace_s=0, max_scale_down_rate=1000), **spec)
        hook = Hook(8081, "/drain") if tells_apps else None
        self.config, self.has_webhook = Config(spec, ENTRIES, max_hold_s, drain_hook=hook, protects_pods=True), True
        self.pods = {name: PodState(name, name, awaits_stop=tells_apps) for name in names}
        self.asked_for = self.replicas = len(names)
        self.now, self.holds, self.requests, self.waiting, self.deployment = 0, {}, {}, 0, {}
        self.cordons_kept_since = None
        self.restart()

    def restart(self):
        self.state = adopt(self.config.spec, self._workload(), now=self.now)

    def request(self, name, requester=Requester.EVICTION, **fields):
        self.requests[name] = RemovalRequest(name, requester, self.now, **fields)

    def change(self, name, **fields):
        self.pods[name] = replace(self.pods.get(name, PodState(name, name)), **fields)

    def remove(self, name):
        del self.pods[name], self.requests[name]

    def reason(self, name):
        return self.actions.removal_statuses[name].reason

    @property
    def cordoned(self):
        return set(self.actions.cordons)

    @property
    def cleared(self):
        return {name: each.cleared_until for name, each in self.actions.removal_statuses.items() if each.cleared_until}

    def seconds(self, count):
        for _ in range(count):
            self.now += 1
            observation = Observation(
                self.config,
                self._workload(),
                Averages(self.now, has_data=True, reported_at=self.now),
                (Answer(), Answer()),
                self.waiting,
                cordons_kept_since=self.cordons_kept_since,
                has_webhook=self.has_webhook,
            )
            result = decide(self.state, observation, self.now, self._ask)
            self.state, self.actions, self.why = result.state, result.actions, result.explanation
            self._carry_out()

    def _carry_out(self):
        for name, pod in self.pods.items():
            status = self.actions.removal_statuses.get(name)
            marked_at = self.now if pod.marked_cordoned_at is None else pod.marked_cordoned_at
            self.change(
                name,
                drained_cordon_at=self.actions.cordons.get(name),
                marked_cordoned_at=marked_at if status and status.cordoned else None,
                has_lowest_cost=name in self.actions.lowest_cost,
            )

    def _workload(self):
        detached = {name for name, each in self.requests.items() if each.requester is Requester.DETACHED}
        return Workload(
            self.replicas,
            tuple(pod for name, pod in self.pods.items() if name not in detached),
            request_timeout_s=300,
            detached=tuple(self.pods[name] for name in detached),
            requests=tuple(self.requests.values()),
            **self.deployment,
        )

    def _ask(self, question):
        values = Recommendation(self.asked_for, "the test says so"), self.holds
        return tuple(Answer(value, self.now, self.now, self.now) for value in values)
