"""The run that a seed stands for: faults for a while, and then calm, in which everything has to settle."""

import random
from contextlib import contextmanager
from dataclasses import replace

from tests.simulation import settling
from tests.simulation.disturbances import DISTURBANCES, FAULTY_S, script
from tests.simulation.run import Run
from tests.simulation.setting import setting_of
from tests.simulation.world import World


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
        _play_script(seed, world)
        stuck = settling.settle(world)
    if stuck:
        # Its pods may lie otherwise than the yardstick's, which `settle` has allowed for. Both counts are reported.
        yardstick = replace(setting, is_guarded=False, has_webhook=False)
        with open_world(seed, yardstick) as unguarded:
            _play_script(seed, unguarded)
            is_stuck_too = settling.is_stuck(unguarded)
        world.run.counts[
            f"stuck with or without podtide, and {'also' if is_stuck_too else 'not'} in the yardstick"
        ] += 1
    return world.run


def _play_script(seed, world):
    """Returns once the faults have stopped, and both controllers run."""
    run, chance = world.run, random.Random(f"end {seed}")
    for at, name, key, its_chance in script(seed, world.setting):
        run.loop.after(at, _disturb, world, name, world.revisions[key], its_chance)
    for revision in world.revisions.values():
        corrected_at = chance.uniform(5, 45)
        if revision.has_typo:
            run.loop.after(corrected_at, lambda revision=revision: revision.edit(has_typo=False))
    run.run_for(FAULTY_S)
    run.tell("faults stop")
    run.faults.stop()
    run.run_for(0.01)
    for key, revision in world.revisions.items():
        world.clients[key].steady(chance.choice((0, 0, 1, 5)) * (not revision.is_deleted))
    while not world.controllers.are_running:
        run.run_for(1)


def _disturb(world, name, revision, chance):
    if revision.deployment and revision.has_autoscaler:
        world.run.counts[name] += 1
        DISTURBANCES[name](world, revision, chance)
