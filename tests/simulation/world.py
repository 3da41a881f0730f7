"""One revision in a modelled cluster, and the run that a seed stands for."""

import math
from collections import Counter
from dataclasses import dataclass, replace

from decider.counting.spec import Spec
from decider.engine.adoption import inherited_cordons
from decider.engine.config import Config, PolicyEntry
from decider.plugins.kinds import Kind
from decider.removal.workload import Hook
from tests.simulation.api_server import ApiServer, Deployment, Endpoints
from tests.simulation.clock import Clock
from tests.simulation.controller import Controller
from tests.simulation.controller_manager import ControllerManager
from tests.simulation.evictions import Evictions
from tests.simulation.faults import Faults
from tests.simulation.node import Node
from tests.simulation.traffic import Activator, Clients
from tests.simulation.webhook import Webhook

FAULTY_S = 50
# Long enough for a late write to land, a failed plugin to be tried again and every timer to run out.
CONVERGES_WITHIN_S = 150
STAYS_FOR_S = 4
SPEC = Spec(target=2, total=2, slots=2, stable_window_s=6, panic_window_s=2, grace_s=2, target_burst_capacity=-1)


def policy(*, remote=False, recommender=False):
    return (
        PolicyEntry("window", Kind.RECOMMENDER, follows="window_pods", uses_shortcut=True),
        PolicyEntry("backlog", Kind.RECOMMENDER, follows="backlog_pods", uses_shortcut=True),
        PolicyEntry("working", Kind.GUARD, remote=remote),
        PolicyEntry("random", Kind.SCORER, remote=remote),
        *[PolicyEntry("silent", Kind.RECOMMENDER, remote=True)] * recommender,
    )


@dataclass(frozen=True)
class Setting:
    """What a seed fixes for its whole run."""

    spec: Spec = SPEC
    entries: tuple[PolicyEntry, ...] = policy()
    start_s: float = 1
    pin_s: float = 0
    # That a request leaves a job running.
    job_chance: float = 0
    has_webhook: bool = False
    # Its apps take jobs from a queue, and its policy has `drain`.
    has_workers: bool = False
    has_budget: bool = False
    recreates: bool = False


class World:
    def __init__(self, clock, faults, setting):
        self.clock, self.faults, self.setting, spec = clock, faults, setting, setting.spec
        self.has_queue_proxy, self.has_workers = spec.target_burst_capacity >= 0, setting.has_workers
        self.config = self._good_config(spec)
        if faults("policy is unreadable"):
            # Only a revision that has never had a good policy has none to fall back on.
            self.config = Config(spec, setting.entries[:2], policy_unreadable=True)
            clock.after(clock.chance.uniform(5, 45), self._correct_the_policy)
        api = self.api = ApiServer(clock, faults)
        api.put("deployment", "", Deployment(spec.min_scale, recreates=setting.recreates))
        api.put("endpoints", "", Endpoints())
        self.node = Node(clock, api, setting.start_s, setting.pin_s, has_workers=setting.has_workers)
        webhook = Webhook(clock, faults, api, self.node, self._while_it_is_removed, installed=setting.has_webhook)
        self.evictions = Evictions(clock, faults, api, webhook, has_budget=setting.has_budget)
        self.manager = ControllerManager(clock, faults, api, self.node, webhook)
        self.activators = [Activator(name, clock, faults, api) for name in ("one", "two")]
        self.clients = Clients(clock, faults, api, self.node, self.activators, setting.job_chance)
        self.controller, self._epoch, self._added_in_pause = None, 0, False
        self.lacks_signal = False
        self._take_over()

    def set_bounds(self, least, most):
        self.clock.tell("min-scale", least, "and max-scale", most)
        self.config = replace(self.config, spec=replace(self.config.spec, min_scale=least, max_scale=most))
        self.controller.touch()

    def check_signal(self, workload, want):
        """With a signal missing, only max-scale may ask for fewer pods."""
        spec = self.config.spec
        if (
            self.lacks_signal
            and spec.reachable
            and not self.config.paused
            and want < min(workload.replicas, spec.max_scale)
        ):
            self.clock.fail(f"{want} of {workload.replicas} pods were wanted while a signal was missing")

    def check_pause(self, workload, actions):
        """While paused, podtide may only add one pod for an eviction or a fence, and take that one away again."""
        if not self.config.paused:
            self._added_in_pause = False
        elif actions.replicas is not None:
            change = actions.replicas - workload.replicas
            if change == 1 and (workload.requests or actions.fence):
                self._added_in_pause = True
            elif not (change == -1 and self._added_in_pause):
                self.clock.fail(f"the count was changed from {workload.replicas} to {actions.replicas} while paused")

    def interrupts(self, controller, times=1):
        """Called at each point where a controller could end. Returns whether it did."""
        crashed = self.faults("controller crashes", times)
        if controller.running and (crashed or self.faults("controller hands over", times)):
            takeover_s = self.clock.chance.uniform(1, 8) if crashed else 0.1
            if self.faults("controller is away for long"):
                takeover_s = self.clock.chance.choice((12, 20, 30, 80))
            self.end_controller(takeover_s)
        return not controller.running

    def end_controller(self, takeover_s):
        self.clock.tell(f"the controller ends, and another takes over in {takeover_s:.1f}s")
        self.controller.end()
        self.clock.after(takeover_s, self._take_over)

    def want_the_victims_back(self, replicas):
        self.clients.set(9)
        if self.clock.chance.random() < 0.7:
            # With no higher count to write, only the fence stops a lower one that is late.
            self.set_bounds(replicas, replicas)

    def disturb(self):
        """One second's chance of each fault that no write, scrape or message sets off."""
        clock, faults, chance, pods = self.clock, self.faults, self.clock.chance, self.api.pods
        if faults("controller manager stalls"):
            self.manager.stall(chance.uniform(1, 15))
        if faults("deployment is edited"):
            self.api.edit_deployment()
        if not self.config.paused and faults("revision is paused"):
            self._set_paused(True)
            clock.after(chance.uniform(0.5, 30), self._set_paused, False)
        if not self.lacks_signal and faults("signal is missing"):
            self._set_lacks_signal(True)
            clock.after(chance.uniform(0.5, 30), self._set_lacks_signal, False)
        if faults("link drops") and self.controller.running:
            activator = chance.choice(self.activators)
            clock.tell("the link to activator", activator.name, "drops")
            self.controller.unlink(activator.name)
            down_s = chance.uniform(0.1, 25 if faults("link is down for long") else 8)
            clock.after(down_s, self._redial, activator, self.controller)
        if faults("pod dies") and pods:
            self.node.kill(chance.choice(list(pods)))
        if faults("pod turns unready") and (ready := [name for name, pod in pods.items() if pod.ready]):
            self._turn_unready(chance.choice(ready))
        if self.has_workers and faults("container restarts") and (up := [n for n in pods if pods[n].app_instance]):
            self.node.restart(chance.choice(up))
        if self.setting.has_webhook:
            self._remove_pods_past_podtide()

    def unsettled(self, pods):
        """What still keeps the revision from being steady at that count, if anything."""
        deployment, stored = self.api.deployment, self.api.pods.values()
        if not (self.controller.running and deployment.replicas == len(stored) == pods):
            return f"the count has not settled at {pods}"
        if self.evictions.tried:
            return "an eviction has not passed"
        for pod in stored:
            if not pod.ready or pod.template != deployment.template:
                return f"{pod.name} is unready, or of an earlier template"
            if pod.detached or pod.has_lowest_cost or pod.request or pod.status or pod.draining:
                return f"{pod.name} is still detached or annotated"
            if self.node.apps[pod.name].stopped:
                return f"{pod.name} has not been told to resume"
        if inherited_cordons(self.controller.state) or any(activator.queue for activator in self.activators):
            return "a pod is still cordoned, or a request still waits"
        return None

    def _remove_pods_past_podtide(self):
        """The faults that only the webhook can guard against."""
        clock, faults, api = self.clock, self.faults, self.api
        if faults("node is drained"):
            self.evictions.drain_a_node()
        if faults("template changes"):
            template = api.edit_deployment(template=api.deployment.template + 1).template
            clock.tell("the template changes to", template)
            if faults("new pods are refused"):
                self.manager.refused_until[template] = clock.now + clock.chance.uniform(3, 25)
            elif faults("new pods do not start"):
                self.manager.broken_until[template] = clock.now + clock.chance.uniform(3, 25)
        if api.deployment.replicas and faults("another writer lowers the count"):
            replicas = api.edit_deployment(replicas=clock.chance.randrange(api.deployment.replicas)).replicas
            clock.tell("another writer lowers the count to", replicas)

    def _while_it_is_removed(self, pod):
        """The webhook has let the pod go, and podtide may find that it needs it after all."""
        if pod.has_lowest_cost and self.faults("load returns at the worst moment"):
            self.want_the_victims_back(len(self.api.pods))
        elif pod.status and self.faults("other pods fail at the worst moment"):
            for other in list(self.api.pods.values()):
                if other.ready and other.name != pod.name:
                    self._turn_unready(other.name)

    def _set_paused(self, paused):
        self.clock.tell("the revision is", "paused" if paused else "resumed")
        self.config = replace(self.config, paused=paused)
        self.controller.touch()

    def _set_lacks_signal(self, lacks):
        self.clock.tell("a signal is", "missing" if lacks else "back")
        self.lacks_signal = lacks
        self.controller.touch()

    def _turn_unready(self, name):
        self.node.set_ready(name, False)
        self.clock.after(self.clock.chance.uniform(1, 10), self.node.set_ready, name, True)

    def _good_config(self, spec):
        return Config(
            spec,
            self.setting.entries,
            acts_on_metrics=True,
            drain_hook=Hook(8081, "/drain") if self.has_workers else None,
        )

    def _correct_the_policy(self):
        self.clock.tell("the policy is corrected")
        self.config = replace(self._good_config(self.config.spec), paused=self.config.paused)
        self.controller.touch()

    def _take_over(self):
        self._epoch += 1
        self.controller = Controller(self, self._epoch)
        for activator in self.activators:
            activator.connect(self.controller)

    def _redial(self, activator, controller):
        if controller.running:
            controller.unlink(activator.name)
            activator.connect(controller)


def simulate(seed, faults=None, **fixed):
    """Run one seed. Returns what happened in it, and raises ViolationError if a property does not hold.

    `faults` and `fixed` replace the seed's own choice of faults, and of those fields of its setting.
    """
    clock = Clock(seed)
    chance = clock.chance
    spec = replace(
        SPEC,
        min_scale=chance.choice((0, 0, 1)),
        max_scale=chance.choice((2, 4, 6)),
        scale_down_delay_s=chance.choice((0, 0, 0, 5)),
        target_burst_capacity=chance.choice((-1, -1, 0, 1)),
    )
    setting = Setting(
        spec,
        policy(remote=chance.random() < 0.5, recommender=chance.random() < 0.2),
        start_s=chance.choice((0.5, 2, 6)),
        pin_s=chance.choice((0, 0, 20)),
        job_chance=chance.choice((0.02, 0.1, 0.4)),
        has_webhook=chance.random() < 0.65,
        has_workers=chance.random() < 0.35,
        has_budget=chance.random() < 0.3,
        recreates=chance.random() < 0.15,
    )
    clock.tell(setting := replace(setting, **fixed))
    world = World(clock, Faults(clock, faults), setting)
    for second in range(FAULTY_S):
        if not second or chance.random() < 0.15:
            world.clients.set(chance.choice((0, 0, 1, 2, 5, 9)))
        if chance.random() < 0.12:
            world.set_bounds(*sorted((chance.choice((0, 0, 1, 3)), chance.choice((1, 2, 4, 6)))))
        world.disturb()
        clock.run_for(1)

    world.faults.stop()
    world.clients.job_chance, world.clients.pauses = 0, False
    world.clients.set(clients := chance.choice((0, 0, 1, 5)))
    spec = world.config.spec
    _converge(world, min(max(math.ceil(clients / spec.target), spec.min_scale), spec.max_scale))
    last_resorts = sum(activator.last_resorts for activator in world.activators)
    return Counter(world.faults.injected, **world.node.counts, **{"requests past a lapsed cordon": last_resorts})


def _converge(world, pods):
    while not world.controller.running:
        world.clock.run_for(1)
    steady_s, problem = 0, None
    for _ in range(CONVERGES_WITHIN_S):
        world.clock.run_for(1)
        if unsettled := world.unsettled(pods):
            steady_s, problem = 0, unsettled
        elif (steady_s := steady_s + 1) >= STAYS_FOR_S:
            return
    world.clock.fail(f"{problem}, {CONVERGES_WITHIN_S}s after the last fault")
