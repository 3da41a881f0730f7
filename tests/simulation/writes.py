"""One step's writes, as in autoscaler.controller.reconcile. Each is yielded as a request, and gets its result back."""

from functools import partial

from decider.removal.sequence import CLEARANCE_S
from decider.removal.workload import Outcome, WriteResult
from tests.simulation.api_server import Clearance, Status


def scale(world, sources, actions, workload):
    """The count, the fence and the deletion costs. Returns the outcome, and each write's result."""
    api, replicas, seen = world.api, actions.replicas, sources.deployment
    pods = [pod for pod in sources.pods.values() if not pod.detached]
    raised = lowered = fence = None
    results, unanswered = [], {}

    def if_unchanged(version, **changes):
        return api.edit_deployment(**changes) if api.deployment.version == version else None

    def lower():
        stored = if_unchanged(seen.version, replicas=replicas)
        if stored:
            world.node.note_lower_count(workload, actions.lowest_cost, app_instances)
        return stored

    def raise_count():
        return api.edit_deployment(replicas=replicas) if api.deployment.replicas == seen.replicas else None

    def patch(pod, what, **changes):
        results.append((yield "pod", pod.name, f"{what} {pod.name}", partial(api.patch_pod, pod, **changes)))
        if results[-1] is WriteResult.UNKNOWN:
            unanswered[pod.name] = str(pod.version)

    app_instances = {pod.name: pod.app_instance for pod in pods}
    if replicas is not None and replicas > seen.replicas:
        results.append(raised := (yield "deployment", "", f"count {seen.replicas} to {replicas}", raise_count))
    if actions.fence:
        version = sources.deployment.version if raised is WriteResult.DONE else seen.version
        results.append(fence := (yield "deployment", "", "fence", lambda: if_unchanged(version)))
    for pod in pods:
        if pod.has_lowest_cost != (lowest := pod.name in actions.lowest_cost):
            yield from patch(pod, "cost on" if lowest else "cost off", has_lowest_cost=lowest, cost_clearance=None)
    if replicas is not None and replicas < seen.replicas:
        lowered = WriteResult.CONFLICT
        for pod in pods if world.setting.has_webhook else ():
            if pod.name in actions.lowest_cost:
                clearance = Clearance(world.clock.now + CLEARANCE_S, pod.app_instance)
                yield from patch(pod, "clearance for", cost_clearance=clearance)
                if world.faults("eviction comes at the worst moment"):
                    world.evictions.evict(pod.name)
        if all(result is WriteResult.DONE for result in results):
            if wanted_back := world.faults("load returns at the worst moment"):
                world.want_the_victims_back(seen.replicas)
            late = wanted_back and world.faults("write lands late", times=4)
            lowered = yield "deployment", "", f"count {seen.replicas} to {replicas}", lower, late
        results.append(lowered)
    return Outcome(raised, lowered, fence, unanswered) if results else None, results


def removals(world, sources, actions, judged):
    """Each pod's status, and the deletion of detached pods. `judged` has the pods as the step saw them."""
    api, results = world.api, []

    def delete(pod):
        if api.pods.get(pod.name) is not pod:
            return None
        world.node.remove(pod, "podtide")
        return pod

    for name, seen in judged.items():
        if name in actions.delete:
            results.append((yield None, name, f"delete {name}", partial(delete, seen)))
        elif pod := sources.pods.get(name):
            status, request = None, pod.current_request(world.clock.now)
            if wanted := actions.removal_statuses.get(name):
                clearance = wanted.cleared_until and Clearance(wanted.cleared_until, seen.app_instance)
                status, request = Status(wanted.reason, wanted.cordoned, clearance), pod.request
            if (status, request) != (pod.status, pod.request):
                write = partial(api.patch_pod, pod, status=status, request=request)
                results.append((yield "pod", name, f"{name} has {status}", write))
    return results
