"""Works the figures out from the contestants' records, and prints them."""

import math
from collections import Counter
from statistics import median

from benchmarks.jobs.clusters import Cluster
from benchmarks.jobs.contestant import Contestant, PodHistory
from benchmarks.jobs.disturbances import Disturbances

LONGEST_DELETION_S = 5.0


class Table:
    """Prints each row as it is given. A target is podtide's, whose column is the first."""

    def __init__(self, contestants: list[Contestant]) -> None:
        self.contestants, self.all_met = contestants, True
        print(f"| | {' | '.join(each.name for each in contestants)} | Target | Met |")
        print(f"|---|{'--:|' * len(contestants)}--:|---|")

    def row(self, title: str, values: list[object], target: str = "", met: bool = True) -> None:
        self.all_met &= met
        blanks = [""] * (len(self.contestants) - len(values))
        cells = [title, *values, *blanks, target, target and ("yes" if met else "no")]
        print(f"| {' | '.join(map(str, cells))} |")

    def none_of(self, title: str, counts: list[int]) -> None:
        self.row(title, list(counts), "0", counts[0] == 0)


def job_rows(table: Table, jobs: int, left: dict[str, int]) -> None:
    """`left` has each queue's final length."""
    contestants, row, none_of = table.contestants, table.row, table.none_of
    row("Jobs finished", [len(_finished(each)) for each in contestants])
    none_of("Jobs lost", [jobs - len(_finished(each)) - left[each.name] for each in contestants])
    none_of("Jobs run twice", [_run_twice(each) for each in contestants])
    none_of("Jobs still in the queue", [left[each.name] for each in contestants])
    row("Pods deleted", [sum(pod.deleted < math.inf for pod in each.histories.values()) for each in contestants])
    none_of("Pods deleted before their last job ended", [len(_deleted_working(each)) for each in contestants])


def report(cluster: Cluster, disturbances: Disturbances, jobs: int, left: dict[str, int], began: float) -> bool:
    """Returns whether podtide has met every target."""
    contestants, ours = cluster.contestants, cluster.contestants[0]
    print(f"{cluster.settings}. {jobs:,} jobs for each class.\n")
    table = Table(contestants)
    row, none_of = table.row, table.none_of
    job_rows(table, jobs, left)
    row("Pods evicted", [sum(pod.evicted < math.inf for pod in each.histories.values()) for each in contestants])
    row("Pods detached", [sum(pod.detached < math.inf for pod in ours.histories.values())])

    waiting = [pod for pod in ours.histories.values() if pod.detached < pod.last_job_end <= pod.deleted]
    waiting = [pod for pod in waiting if pod.evicted == math.inf and pod.last_job_end < math.inf]
    during_kill = [
        pod
        for pod in waiting
        if any(outage.start < pod.deleted and pod.last_job_end < outage.end for outage in disturbances.outages)
    ]
    undisturbed = [pod for pod in waiting if pod not in during_kill]
    for title, pods in (("both controllers up", undisturbed), ("during a controller kill", during_kill)):
        met = all(_wait(pod) <= LONGEST_DELETION_S for pod in pods)
        row(f"Job's end until its detached pod is deleted, {title}", [_spread(pods)], f"{LONGEST_DELETION_S:g} s", met)
    evicted = [pod for pod in ours.histories.values() if pod.first_eviction < pod.last_job_end < pod.evicted < math.inf]
    row("Job's end until its pod's eviction passes, tried every 5 s", [_spread(evicted)])

    writes = cluster.pod_writes()
    needless = list(ours.to_steady_pods(writes))
    row("Writes to pods", [len(writes)])
    none_of("Writes to steady pods", [len(needless)])
    for kind in disturbances.kinds:
        row(kind, [disturbances.done[kind]] * (1 if kind == "Controller kills" else len(contestants)))
    none_of("Disturbances that did not end in time", [disturbances.stuck.total()])

    print()
    for kind, count in disturbances.stuck.items():
        print(f"{kind}: {count} did not end in time")
    for outage in disturbances.outages:
        print(f"At {outage.start - began:.1f} s a controller was killed; back in {outage.end - outage.start:.1f} s")
    for pod in waiting:
        if pod in during_kill or _wait(pod) > LONGEST_DELETION_S:
            kill = ", during a controller kill" * (pod in during_kill)
            print(f"At {pod.last_job_end - began:.1f} s {pod.name} was done; deleted {_wait(pod):.1f} s later{kill}")
    for pod in _deleted_working(ours):
        print(f"At {pod.deleted - began:.1f} s {pod.name} was deleted before its last job ended")
    for at, name in needless:
        print(f"At {at - began:.1f} s {name} was written while steady")
    return table.all_met


def _finished(contestant: Contestant) -> set[int]:
    return {run.job for run in contestant.runs if run.finished < math.inf}


def _run_twice(contestant: Contestant) -> int:
    return sum(count > 1 for count in Counter(run.job for run in contestant.runs).values())


def _deleted_working(contestant: Contestant) -> list[PodHistory]:
    """Their jobs were saved, if at all, only by the grace period."""
    return [pod for pod in contestant.histories.values() if pod.deleted < pod.last_job_end]


def _wait(pod: PodHistory) -> float:
    return pod.deleted - pod.last_job_end


def _spread(pods: list[PodHistory]) -> str:
    return spread([_wait(pod) for pod in pods])


def spread(waits: list[float]) -> str:
    return f"median {median(waits):.1f} s, longest {max(waits):.1f} s, of {len(waits)}" if waits else "no case"
