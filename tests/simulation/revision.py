"""One revision as its owner sees it: the objects that the owner applies, and the edits that the owner makes."""

import json
import math

from autoscaler.sandbox.demo.manifests import workload
from tests.controller.rig import annotations
from tests.in_memory.store import merged
from tests.simulation.pods import GPU, is_active

TARGET = 2
REQUEST_TIMEOUT_S = 60
DRAIN_PORT = 8081


class Revision:
    def __init__(self, run, api, setting, *, has_budget):
        self._run, self._api, self.setting, self.key = run, api, setting, setting.key
        self._has_budget, self._has_signal = has_budget, "signal is missing" in run.faults.names
        self.min_scale, self.max_scale, self.priority = setting.min_scale, setting.max_scale, setting.priority
        # Since when each has been so, or None.
        self.paused_since = self.signal_missing_since = None
        self.max_scale_changed_at = 0.0
        self.has_typo = run.faults("policy is unreadable")
        self.template = 1
        self._apply()

    @property
    def deployment(self):
        return self._api.find("deployments", *self.key)

    @property
    def replicas(self):
        return self.deployment["spec"]["replicas"] if self.deployment else 0

    def pods(self, *, terminating=False):
        own = (pod for pod in self._api.all("pods") if pod["metadata"]["labels"].get("app") == self.key.name)
        return [pod for pod in own if terminating or is_active(pod)]

    def wanted(self, clients):
        return min(max(math.ceil(clients / TARGET), self.min_scale), self.max_scale or math.inf)

    def set_bounds(self, least, most):
        self.max_scale_changed_at = self._run.loop.now
        self.edit(min_scale=least, max_scale=most)

    def edit(self, **changes):
        self._run.tell(self.key.name, "is edited:", changes)
        vars(self).update(changes)
        if self._api.find("podautoscalers", *self.key):
            self._api.edit("podautoscalers", *self.key, {"metadata": {"annotations": self._annotations()}})

    def edit_deployment(self, change):
        if self.deployment:
            self._api.edit("deployments", *self.key, change)

    def roll_out(self):
        self.template += 1
        self._run.tell(self.key.name, "rolls out version", self.template)
        self.edit_deployment({"spec": {"template": {"metadata": {"labels": {"version": str(self.template)}}}}})

    def delete(self):
        self._run.tell(self.key.name, "is deleted")
        for plural in ("podautoscalers", "deployments", "services", "endpoints"):
            if self._api.find(plural, *self.key):
                self._api.remove(plural, *self.key)

    def _apply(self):
        setting = self.setting
        deployment, autoscaler = workload(
            self.key.name,
            self.key.namespace,
            annotations=merged({}, self._annotations()),
            replicas=0 if self._has_budget else self.min_scale,
            resources={"requests": {GPU: str(setting.gpus)}},
        )
        spec = deployment["spec"]
        spec["strategy"] = {"type": "Recreate" if setting.recreates else "RollingUpdate"}
        spec["template"]["metadata"]["labels"]["version"] = "1"
        spec["template"]["spec"]["terminationGracePeriodSeconds"] = REQUEST_TIMEOUT_S
        if setting.target_burst_capacity >= 0:
            spec["template"]["spec"]["containers"].append({"name": "queue-proxy"})
            autoscaler["metadata"]["ownerReferences"] = [{"kind": "Revision", "name": "", "controller": True}]
            autoscaler["spec"]["reachability"] = "Reachable"
        self._api.put("deployments", deployment)
        self._api.put("podautoscalers", autoscaler)

    def _annotations(self):
        setting = self.setting
        return annotations(
            {
                "target": TARGET,
                "target-utilization-percentage": 100,
                "window": "6s",
                "panic-window-percentage": 33.4,
                "initial-scale": 0,
                "min-scale": self.min_scale,
                "max-scale": self.max_scale,
                "scale-down-delay": f"{setting.scale_down_delay_s}s",
                "target-burst-capacity": setting.target_burst_capacity,
                "podtide.dev/timeout": f"{REQUEST_TIMEOUT_S}s",
                "podtide.dev/paused": None if self.paused_since is None else "true",
                "podtide.dev/policy": json.dumps(self._policy()),
            }
        )

    def _policy(self):
        setting, prefix = self.setting, "remote-" * self.setting.has_remote_plugins
        policy = {
            "recommenders": ["window", "backlog", *["remote-no-opinion"] * setting.has_recommender],
            "guards": [{"use": f"{prefix}metric-above{'e' * self.has_typo}", "metric": "jobs"}],
            "scorers": [f"{prefix}any-order"],
        }
        if setting.has_workers:
            policy["drain"] = {"port": DRAIN_PORT}
        if self._has_signal:
            policy["signals"] = {"waiting": {"source": "queue"}}
            policy["recommenders"].append({"use": "signal", "name": "waiting", "target": 1})
        if self._has_budget:
            policy["budget"] = {"name": "gpus", "priority": self.priority, "weight": setting.weight}
        return policy
