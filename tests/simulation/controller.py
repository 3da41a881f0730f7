"""The third driver of the engine: one controller process, from taking over the revision until it ends."""

import math

import numpy as np

from decider.counting.averages import TICK_S
from decider.counting.lifecycle import Phase
from decider.engine.adoption import adopt, inherited_cordons, timers_of
from decider.engine.observation import Observation
from decider.engine.step import decide
from decider.load.table import LoadTable
from decider.removal.sequence import apps_to_stop
from decider.removal.state import Stage
from decider.removal.workload import WriteResult
from decider.value import replace
from tests.simulation import writes
from tests.simulation.drain_calls import DrainCalls
from tests.simulation.sources import Sources

ROW = slice(0, 1)


class Controller:
    def __init__(self, world, epoch):
        self._world, self._clock, self._api, self._epoch = world, world.clock, world.api, epoch
        self.running, self.state, self.why = True, None, None
        # The work queue: whether a step is queued, whether its writes are under way, and whether another must follow.
        self._queued = self._writing = self._again = self._publishing = False
        self._failures, self._timer, self._outcome = 0, 0, None
        self._table, self._load, self._cordons = LoadTable(), None, {}
        self._table.add(world.config.spec)
        self.sources = Sources(world, self.touch)
        self._drain_calls, self._links, self._linked_at = DrainCalls(world, self.sources), {}, -math.inf

        now, resumed, timers = self._clock.now, None, None
        if self._api.status:
            resumed, timers = self._api.status
            # As in the controller's conditions, an active revision gets a whole window again.
            resumed = replace(resumed, since=now) if resumed.phase is Phase.ACTIVE else resumed
        workload = self.sources.workload({})
        self.state = adopt(
            world.config.spec, workload, now=now, resumed=resumed, timers=timers, has_webhook=world.setting.has_webhook
        )
        self._cordons = dict(inherited_cordons(self.state))
        self._clock.at(math.floor(now) + 1.005, self._each_second)
        self.touch()

    def end(self):
        """Writes that it has sent are still on their way."""
        self.running = False
        self.sources.close()
        for name in list(self._links):
            self.unlink(name)

    def linked(self, name, uplink, downlink):
        self._links[name], self._linked_at = (uplink, downlink), self._clock.now
        self.sources.reports.pop(name, None)
        downlink.send(self._epoch, self._cordons)
        self.touch()

    def unlink(self, name):
        for channel in self._links.pop(name, ()):
            channel.close()
        self.sources.unlinked(name)
        self.touch()

    def reported(self, name, waiting, running, drained, load):
        urgent = self.sources.report(name, waiting, running, drained) or (self.why and self.why.stage is Stage.READING)
        if load is not None:
            self._load = (self._load or 0) + load
            if load and not self.state.window.pods:
                self._record(tick=True)
                urgent = True
        if urgent:
            self.touch()

    def touch(self):
        if self._writing:
            self._again = True
        elif not self._queued:
            self._queued = True
            self._clock.after(0.001, self._step)

    def _each_second(self):
        if not self.running:
            return
        now, sources = self._clock.now, self.sources
        self._clock.after(1, self._each_second)
        cordons = inherited_cordons(self.state)
        if (direct := sources.direct_load()) is not None:
            self._load = (self._load or 0) + direct
        elif len(self._links) == len(self._world.activators) and sources.proxied_since <= now:
            self._load = self._load or (0 if sources.serving(cordons) else None)
        self._record(tick=int(now) % TICK_S == 0)
        if self._table.due(now):
            self.touch()
        self._clock.after(0.745, self._scrape)

    def _scrape(self):
        if self.running:
            self.sources.scrape_queue_proxies()
            self.sources.scrape(self._clock.now - 0.75, awaited=bool(self.why) and self.why.stage is not Stage.STEADY)

    def _record(self, *, tick):
        if self._load is not None:
            self._table.windows.record(ROW, np.array([float(self._load)]), int(self._clock.now))
            self._load = None
        if tick:
            self._table.tick(ROW, self._clock.now)

    def _step(self):
        self._queued = False
        if not self.running or self._world.interrupts(self):
            return
        now, sources, before = self._clock.now, self.sources, self.why
        waiting, running, requests_read_at = sources.requests()
        workload = sources.workload(inherited_cordons(self.state))
        seen = Observation(
            config=self._world.config,
            workload=workload,
            load=self._table.averages(0),
            answers=sources.answers,
            waiting=waiting,
            running=running,
            proxied_since=None if sources.proxied_since == math.inf else sources.proxied_since,
            requests_read_at=requests_read_at,
            outcome=self._outcome,
            cordons_kept_since=self._linked_at,
            lacks_signal=self._world.lacks_signal,
        )
        result = decide(self.state, seen, now, sources.ask)
        self.state, self.why, self._outcome, actions = result.state, result.explanation, None, result.actions
        if not before or (before.want, before.stage) != (self.why.want, self.why.stage):
            self._clock.tell("wants", self.why.want, f"({self.why.cause.text}):", self.why.stage)

        self._world.check_pause(workload, actions)
        self._world.check_signal(workload, self.why.want)
        self._table.expect(0, actions.next_change)
        if actions.cordons != self._cordons:
            self._clock.tell("cordons", list(actions.cordons))
            self._cordons = actions.cordons
            for _, downlink in self._links.values():
                downlink.send(self._epoch, actions.cordons)
        if self._world.has_workers:
            self._drain_calls.follow(apps_to_stop(workload, actions.cordons, reachable=seen.config.spec.reachable))
        if actions.scrape_after is not None:
            sources.scrape(actions.scrape_after, awaited=True)
        self._api.status = self.state.lifecycle, timers_of(self.state, seen.config.spec, sources.pods, now)
        self._publish()
        self._writing = True
        self._resume(self._writes(actions, workload), None)

    def _resume(self, requests, reply):
        """Run `requests` up to its next request. The process may end between any two."""
        if not self.running:
            return
        try:
            kind, name, what, write, *late = requests.send(reply)
        except StopIteration:
            return

        def answered(result, stored):
            if kind and stored and self.running:
                self.sources.accept(kind, name, stored)
            self._resume(requests, result)

        self._api.request(what, write, answered, late=any(late) or None)
        self._world.interrupts(self, times=5)

    def _writes(self, actions, workload):
        world, sources, results = self._world, self.sources, []
        judged = dict(sources.pods)
        costs = actions.lowest_cost or any(pod.has_lowest_cost for pod in workload.pods)
        if costs or actions.fence or actions.replicas is not None:
            self._outcome, results = yield from writes.scale(world, sources, actions, workload)
        if actions.removal_statuses or any(pod.request or pod.status for pod in judged.values()):
            results += yield from writes.removals(world, sources, actions, judged)
        self._finish(actions.recheck_at, failed=results.count(WriteResult.DONE) < len(results))

    def _finish(self, recheck_at, *, failed):
        self._writing, self._timer = False, self._timer + 1
        self._failures = self._failures + 1 if failed else 0
        if failed:
            recheck_at = self._clock.now + min(0.025 * 2**self._failures, 5)
        if self._again:
            self._again = False
            self.touch()
        elif recheck_at is not None:
            self._clock.at(max(recheck_at, self._clock.now), self._timer_fired, self._timer)

    def _timer_fired(self, timer):
        if timer == self._timer:
            self.touch()

    def _publish(self):
        """The Endpoints, which have a queue of their own."""
        seen, api = self.sources.endpoints, self._api
        wanted = frozenset(self.sources.serving(inherited_cordons(self.state)) if self.why.serve else ())
        if self._publishing or wanted == seen.pods:
            return

        def write():
            return api.put("endpoints", "", seen, pods=wanted) if api.objects["endpoints"][""] is seen else None

        def answered(result, stored):
            self._publishing = False
            if stored and self.running:
                self.sources.accept("endpoints", "", stored)
            self._clock.after(0.1, self.touch)

        self._publishing = True
        api.request(f"endpoints {sorted(wanted) or 'activators'}", write, answered, late=False)
