"""The run that a seed stands for: faults for a while, and then calm, in which everything has to settle."""

import random
from contextlib import contextmanager

from tests.simulation.disturbances import DISTURBANCES, FAULTY_S, script
from tests.simulation.pods import annotations_of, is_ready, name_of, version_of
from tests.simulation.run import Run
from tests.simulation.setting import setting_of
from tests.simulation.world import World

# Long enough for a late write to land, a failed plugin to be tried again and every timer to run out.
SETTLES_WITHIN_S = 150
STAYS_FOR_S = 4
# A budget's record must stand for longer than a revision's wish for room is remembered.
BUDGET_STAYS_FOR_S = 15
# A client that has given up leaves this on the pod for some minutes.
REMEMBERED = "podtide.dev/removal-requested"


@contextmanager
def open_world(seed, setting):
    run = Run(seed, setting.faults)
    run.tell(setting)
    with run.running():
        world = World(run, setting)
        try:
            yield world
            run.check_tasks()
        finally:
            world.controllers.close()


def simulate(seed, faults=None, **fixed):
    """Returns the `Run`, or raises ViolationError. The other arguments are those of `setting_of`."""
    setting = setting_of(seed, faults, **fixed)
    with open_world(seed, setting) as world:
        run, chance = world.run, random.Random(f"end {seed}")
        for at, name, key, its_chance in script(seed, setting):
            run.loop.after(at, _disturb, world, name, world.revisions[key], its_chance)
        for revision in world.revisions.values():
            if revision.has_typo:
                run.loop.after(chance.uniform(5, 45), lambda revision=revision: revision.edit(has_typo=False))
        run.run_for(FAULTY_S)
        run.tell("faults stop")
        run.faults.stop()
        run.run_for(0.01)
        for key, revision in world.revisions.items():
            world.clients[key].steady(chance.choice((0, 0, 1, 5)) if revision.deployment else 0)
        while not world.controllers.are_running or any(
            run.loop.now < process.leases_blocked_until for process in world.controllers.processes.values()
        ):
            run.run_for(1)
        _settle(world)
    return run


def _disturb(world, name, revision, chance):
    if revision.deployment:
        world.run.counts[name] += 1
        DISTURBANCES[name](world, revision, chance)


def _settle(world):
    run, steady_since, problem = world.run, None, None
    stays_for_s = STAYS_FOR_S if world.setting.budget_limit is None else BUDGET_STAYS_FOR_S
    for second in range(SETTLES_WITHIN_S):
        writes = len(world.api.writes)
        run.run_for(1)
        written = (write.resource for write in world.api.writes[writes:])
        is_written = any(resource.startswith(("leases", "deployments", "pods")) for resource in written)
        if unsettled := _unsettled(world) or (is_written and "something is still being written"):
            steady_since, problem = None, unsettled
        elif steady_since is None:
            steady_since = second
        elif second - steady_since >= stays_for_s:
            return
    run.fail(f"{problem}, {SETTLES_WITHIN_S}s after the last fault")
    run.run_for(0)


def _unsettled(world):
    """What still keeps the cluster from being steady, if anything."""
    wanted = {each: each.wanted(world.clients[key].wanted) for key, each in world.revisions.items() if each.deployment}
    if world.evictions.tried:
        return "an eviction has not passed"
    if world.setting.budget_limit is not None:
        if problem := world.checks.budget.unfair(wanted):
            return problem
        world.run.counts["seconds with a revision short of its budget"] += any(r.replicas < wanted[r] for r in wanted)
        wanted = {revision: revision.replicas for revision in wanted}
    return next(filter(None, (_unsettled_revision(world, *each) for each in wanted.items())), None)


def _unsettled_revision(world, revision, count):
    pods, queues = revision.pods(), [activator.queues[revision.key] for activator in world.activators]
    if not revision.replicas == len(pods) == count:
        return f"{revision.key.name} has not settled at {count} pods"
    for pod in pods:
        if not is_ready(pod) or version_of(pod) != revision.template:
            return f"{name_of(pod)} is unready, or of an earlier template"
        if annotations_of(pod).keys() - {REMEMBERED}:
            return f"{name_of(pod)} is still detached or annotated"
        if world.kubelet.apps[name_of(pod)].stopped:
            return f"{name_of(pod)} has not been told to resume"
        if any(pod["metadata"]["uid"] in queue.cordons for queue in queues):
            return f"{name_of(pod)} is still cordoned"
    return "a request still waits" if count and any(queue.waiting for queue in queues) else None
