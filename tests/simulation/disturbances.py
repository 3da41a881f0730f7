"""What happens to a run from outside. The seed alone writes this script, so it is the same whatever podtide does."""

import math
import random
from functools import partial

from tests.simulation.faults import RATES
from tests.simulation.kubelet import CRASHES, NEVER_READY

FAULTY_S = 50
SYNC_S = 8
# These are no faults, and every run has them.
ORDINARY = {"load changes": 0.15, "bounds change": 0.12}
DISTURBANCES = {}


def script(seed, setting):
    """Yields the second of each disturbance, its name, its revision's key, and the chance that decides the rest."""
    chance = random.Random(f"script {seed}")
    rates = ORDINARY | {name: RATES[name] for name in setting.faults if name in DISTURBANCES}
    for second in range(FAULTY_S):
        for name, rate in rates.items():
            is_load = name == "load changes"
            for revision in setting.revisions if is_load else [chance.choice(setting.revisions)]:
                if chance.random() < rate or (is_load and not second):
                    yield second + chance.random(), name, revision.key, random.Random(chance.random())


def disturbance(function):
    DISTURBANCES[function.__name__.replace("_", " ")] = function
    return function


def _has(world, name, chance):
    """For a fault that shapes a disturbance."""
    has = chance.random() < RATES[name] and name in world.setting.faults
    world.run.counts[name] += has
    return has


def _apps(world, revision):
    return [app for app in world.kubelet.apps.values() if app.revision is revision]


@disturbance
def load_changes(world, revision, chance):
    # Under a heavy load max-scale leaves no room for standby.
    clients = (0, 0, 0, 1, 1, 3) if revision.setting.standby else (0, 0, 1, 2, 5, 9)
    world.clients[revision.key].set(chance.choice(clients))


@disturbance
def bounds_change(world, revision, chance):
    revision.set_bounds(*sorted((chance.choice((0, 0, 1, 3)), chance.choice((1, 2, 4, 6)))))


@disturbance
def controller_crashes(world, revision, chance):
    world.controllers.crash(chance.choice(list(world.controllers.processes.values())))


@disturbance
def controller_hands_over(world, revision, chance):
    if process := world.controllers.holder_of(revision.key):
        world.controllers.hand_over(process)


@disturbance
def controller_freezes(world, revision, chance):
    chance.choice(list(world.controllers.processes.values())).freeze(chance.uniform(1, 12))


@disturbance
def leases_cannot_be_written(world, revision, chance):
    seconds = chance.choice((4, 12, 20, 30, 80))
    for process in world.controllers.processes.values():
        if chance.random() < 0.8:
            world.run.tell(process.name, f"cannot write Leases for {seconds}s")
            process.leases_blocked_until = world.run.loop.now + seconds


@disturbance
def watch_expires(world, revision, chance):
    chance.choice(list(world.controllers.processes.values())).transport.expire_watches()


@disturbance
def link_drops(world, revision, chance):
    activator, seconds = chance.choice(world.activators), chance.uniform(0.1, 8)
    if _has(world, "link is down for long", chance):
        seconds *= 3
    world.run.tell(activator.name, f"loses its links for {seconds:.1f}s")
    activator.lose_links(seconds, silently=chance.random() < 0.3)


@disturbance
def controller_manager_stalls(world, revision, chance):
    seconds = chance.uniform(1, 15)
    world.run.tell(f"the controller manager stalls for {seconds:.1f}s")
    for manager in world.managers.values():
        manager.stall(seconds)


@disturbance
def deployment_is_edited(world, revision, chance):
    revision.edit_deployment({"spec": {"revisionHistoryLimit": chance.randrange(1000)}})


@disturbance
def pod_dies(world, revision, chance):
    if apps := _apps(world, revision):
        world.checks.budget.added_by_others(revision)
        world.kubelet.kill(chance.choice(apps))


@disturbance
def pod_fails(world, revision, chance):
    if running := [app for app in _apps(world, revision) if app.starts]:
        world.checks.budget.added_by_others(revision)
        world.kubelet.fail(chance.choice(running))


@disturbance
def pod_turns_unready(world, revision, chance):
    if ready := [app for app in _apps(world, revision) if app.is_ready]:
        world.turn_unready(chance.choice(ready), chance.uniform(1, 10))


@disturbance
def container_restarts(world, revision, chance):
    if revision.setting.has_workers and (running := [app for app in _apps(world, revision) if app.starts]):
        world.kubelet.restart(chance.choice(running))


@disturbance
def revision_is_paused(world, revision, chance):
    if revision.paused_since is None:
        revision.edit(paused_since=world.run.loop.now)
        world.run.loop.after(chance.uniform(0.5, 40), revision.resume)


@disturbance
def signal_is_missing(world, revision, chance):
    if revision.signal_missing_since is None:
        revision.edit(signal_missing_since=world.run.loop.now)
        world.run.loop.after(chance.uniform(0.5, 40), lambda: revision.edit(signal_missing_since=None))


@disturbance
def node_is_drained(world, revision, chance):
    world.evictions.drain(
        chance.choice(list(world.kubelet.scheduler.gpus)),
        tries=chance.randint(1, 4) if _has(world, "eviction is given up", chance) else math.inf,
        in_bursts=_has(world, "evictions come in bursts", chance),
        one_by_one=_has(world, "evictions come one by one", chance),
    )


@disturbance
def template_changes(world, revision, chance):
    revision.roll_out()
    version, later_s = revision.template, chance.uniform(3, 25)
    if _has(world, "new pods are refused", chance):
        revision.refused_until[version] = world.run.loop.now + later_s
    elif _has(world, "new pods do not start", chance):
        revision.pulling_until[version] = world.run.loop.now + later_s
    elif _has(world, "new version crashes", chance):
        revision.defects[version] = CRASHES
    elif _has(world, "new version never gets ready", chance):
        revision.defects[version] = NEVER_READY
    if version in revision.defects and chance.random() < 0.6:
        # Its owner notices, and mends it.
        world.run.loop.after(later_s, revision.roll_out)


@disturbance
def template_and_policy_change(world, revision, chance):
    """The app's metric is renamed, or it gains one with a guard. The two edits come seconds apart."""
    renames, is_policy_first, apart_s = chance.random() < 0.5, chance.random() < 0.5, chance.uniform(0, 8)
    version = revision.template + 1
    jobs, *others = before = revision.metrics_of(version)
    world.run.loop.after(apart_s if is_policy_first else 0, revision.roll_out)
    # Not covered: a policy that podtide has not recorded, or whose record goes with its PodAutoscaler.
    is_recorded = revision.is_policy_recorded and "autoscaler is recreated" not in world.run.faults.names
    if is_recorded and before == revision.guarded and version not in revision.metrics:
        # Nor can a guard with `missing: 0` see a new pod's renamed metric until the policy follows.
        renames = renames and (is_policy_first or not jobs.startswith("renamed"))
        after = revision.metrics[version] = (f"renamed_{version}", *others) if renames else (jobs, f"added_{version}")
        world.run.loop.after(0 if is_policy_first else apart_s, partial(revision.edit, guarded=after))
        world.run.counts["policy changes with its app"] += 1


@disturbance
def another_writer_lowers_the_count(world, revision, chance):
    revision.set_count(int(chance.random() * revision.replicas))


@disturbance
def gitops_syncs_the_count(world, revision, chance):
    replicas = chance.choice((0, 1, 1, 2))
    for after_s in range(0, int(FAULTY_S - world.run.loop.now), SYNC_S):
        world.run.loop.after(after_s, revision.set_count, replicas)


@disturbance
def another_writer_raises_the_count(world, revision, chance):
    world.checks.budget.added_by_others(revision)
    revision.set_count(revision.replicas + 1)


@disturbance
def autoscaler_is_recreated(world, revision, chance):
    revision.delete_autoscaler()
    world.run.loop.after(chance.uniform(0.1, 20), revision.apply_autoscaler)


@disturbance
def deployment_is_orphaned(world, revision, chance):
    world.run.loop.after(chance.uniform(0.1, 20), revision.apply_deployment, revision.replicas)
    revision.delete_deployment(orphan=True)


@disturbance
def deployment_is_recreated(world, revision, chance):
    world.run.loop.after(chance.uniform(1, 10), revision.apply_deployment, 1)
    revision.delete_deployment()
    world.managers[revision.key].collect_garbage()


@disturbance
def limit_changes(world, revision, chance):
    world.set_budget(chance.randint(0, 8))


@disturbance
def priority_changes(world, revision, chance):
    revision.edit(priority=chance.choice((0, 5, 10)))


@disturbance
def revision_is_deleted(world, revision, chance):
    revision.is_deleted = True
    revision.delete_autoscaler()
    revision.delete_deployment()
    world.managers[revision.key].collect_garbage()
    world.clients[revision.key].set(0)
