"""The nodes, and the scheduler that gives their GPUs to pods."""

from tests.simulation.pods import gpus_of, is_active, key_of, name_of, node_of, takes_room

UNSCHEDULABLE = {"type": "PodScheduled", "status": "False", "reason": "Unschedulable", "message": "no GPU is free"}


class Scheduler:
    def __init__(self, run, api, gpus, on_scheduled):
        self._run, self._api, self._on_scheduled, self._is_due = run, api, on_scheduled, False
        self.gpus = {f"node-{number}": count for number, count in enumerate(gpus, 1)}
        for name in self.gpus:
            ready = {"type": "Ready", "status": "True"}
            api.put("nodes", {"metadata": {"name": name}, "spec": {}, "status": {"conditions": [ready]}})
        api.listen("nodes", lambda *_: self._queue())
        api.listen("pods", lambda old, new, _: None if old and new and takes_room(new) else self._queue())

    def set_unschedulable(self, node, unschedulable):
        self._run.tell(node, "is cordoned" if unschedulable else "is uncordoned")
        self._api.edit("nodes", None, node, {"spec": {"unschedulable": unschedulable or None}})

    def free_gpus(self):
        """By node, of those that take pods."""
        free = {node: gpus for node, gpus in self.gpus.items() if not self._api.find("nodes", None, node)["spec"]}
        for pod in self._api.all("pods"):
            if node_of(pod) in free and takes_room(pod):
                free[node_of(pod)] -= gpus_of(pod)
        return free

    def _queue(self):
        if not self._is_due:
            self._is_due = True
            self._run.loop.after(0.01, self._schedule)

    def _schedule(self):
        self._is_due, free = False, self.free_gpus()
        for pod in [pod for pod in self._api.all("pods") if is_active(pod) and not node_of(pod)]:
            if fitting := [node for node, gpus in free.items() if gpus >= gpus_of(pod)]:
                node = self._run.chance.choice(fitting)
                free[node] -= gpus_of(pod)
                self._run.tell(name_of(pod), "is scheduled to", node)
                self._api.edit("pods", *key_of(pod), {"spec": {"nodeName": node}, "status": {"conditions": []}})
                self._on_scheduled(name_of(pod))
            else:
                self._api.edit("pods", *key_of(pod), {"status": {"conditions": [UNSCHEDULABLE]}})
