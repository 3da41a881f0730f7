"""Takes up a revision where its last controller, or its last class, left off."""

from collections.abc import Callable
from dataclasses import replace

from autoscaler.controller.publishing.status import resumed_phase
from autoscaler.controller.revisions import saved
from autoscaler.controller.revisions.revision import NO_PLAN, Revision
from autoscaler.controller.scaling.marks import is_marked
from autoscaler.kube.podautoscalers import PodAutoscaler
from autoscaler.kube.pods import PodRecord
from autoscaler.plugins.panel import Panel
from autoscaler.settings.resolve import Defaults, Subject, resolve
from decider.counting.lifecycle import Phase
from decider.counting.table import Table
from decider.removal.planner import Descent


def adopt(
    autoscaler: PodAutoscaler,
    source: tuple[Subject, Defaults],
    pods: list[PodRecord],
    replicas: int,
    table: Table,
    panel: Panel,
    now: float,
    warn: Callable[[str], None],
) -> Revision:
    try:
        timers = saved.read_timers(autoscaler)
    except saved.UnreadableError as error:
        warn(str(error))
        timers = saved.Timers(version=1)
    subject, defaults = source
    good = timers.good_annotations
    settings = resolve(*source, resolve(replace(subject, annotations=good), defaults) if good else None)
    spec, resumed = settings.spec, resumed_phase(autoscaler, now)

    # Empty windows say nothing about the load that the pods were started for, so that count stands for one.
    needed = max(replicas - len(timers.holds), 0) if resumed else sum(pod.ready for pod in pods)
    delayed = bool(timers.peaks) and timers.peaks[0][0] >= needed
    row = table.add(spec, now, ready=0 if delayed else needed, replicas=replicas)
    if resumed:
        table.resume(row, resumed.phase, resumed.since, initialized=resumed.initialized, timed_out=resumed.timed_out)
        if delayed:
            soonest = now + spec.stable_window_s - spec.scale_down_delay_s
            table.delay.restore(row, [(count, max(at, soonest)) for count, at in timers.peaks])
        elif resumed.phase is Phase.ACTIVE:
            table.delay.restore(row, [(needed, now)])

    revision = Revision(autoscaler, row, settings, source, now, panel, learned_saved_at=now)
    revision.good_annotations, revision.stored = good or {}, (saved.stored_in(autoscaler),)
    revision.earlier_holds, revision.lingering_since = dict(timers.holds), timers.lingering_since
    revision.follow(pods, now, first_look=True)
    # Marks mean that a scale-down was under way, and those pods get no requests until it is settled.
    if cordons := {pod.uid: now for pod in pods if is_marked(pod)}:
        revision.plan = replace(NO_PLAN, descent=Descent(cordons=cordons))
    panel.seat(settings.policy)
    try:
        saved.restore_learned(revision)
    except saved.UnreadableError as error:
        warn(str(error))
        revision.has_learned = True
    return revision
