"""What can go wrong in a run, and how often. Each seed turns on its own subset, so that rare mixtures come up."""

# The chance of each fault at each opportunity, in a run that has it. Those in disturbances.py have one each second.
ANY_RUN = {
    "controller cache lags": 0.1,
    "replica set cache lags": 0.5,
    "activator cache lags": 0.2,
    "watch expires": 0.03,
    "link is slow": 0.05,
    "link drops": 0.02,
    "link is down for long": 0.5,
    "write is refused": 0.15,
    "write is slow": 0.2,
    "write is lost": 0.05,
    "reply is lost": 0.05,
    "write lands late": 0.25,
    "scrape fails": 0.1,
    "scrape is slow": 0.7,
    "plugin is slow": 0.4,
    "plugin fails": 0.05,
    "controller crashes": 0.02,
    "controller hands over": 0.02,
    "controller is away for long": 0.25,
    "leases cannot be written": 0.02,
    "controller freezes": 0.02,
    "clocks differ": 0.5,
    "controller manager stalls": 0.02,
    "pod turns unready": 0.04,
    "pod dies": 0.02,
    "pod fails": 0.02,
    "kubelet is slow to report": 0.5,
    "pod is slow to stop": 0.5,
    "deployment is edited": 0.1,
    "drain call fails": 0.2,
    "drain call is slow": 0.4,
    "container restarts": 0.1,
}
ONE_REVISION = {
    "load returns at the worst moment": 0.5,
    "policy is unreadable": 0.4,
    "revision is paused": 0.06,
    "signal is missing": 0.06,
}
# Only the webhook can guard against these.
WITH_WEBHOOK = {
    "node is drained": 0.06,
    "eviction is given up": 0.4,
    "evictions come in bursts": 0.4,
    "evictions come one by one": 0.4,
    "template changes": 0.04,
    "template and policy change": 0.03,
    "new pods are refused": 0.5,
    "new pods do not start": 0.5,
    "new version crashes": 0.3,
    "new version never gets ready": 0.3,
    "another writer lowers the count": 0.05,
    "gitops syncs the count": 0.03,
    "autoscaler is recreated": 0.015,
    "deployment is orphaned": 0.015,
    "deployment is recreated": 0.01,
    "controllers freeze at the worst moment": 0.2,
    "admitted removal is slow": 0.5,
    "eviction comes at the worst moment": 0.3,
    "other pods fail at the worst moment": 0.5,
}
WITH_BUDGET = {
    "limit changes": 0.08,
    "priority changes": 0.05,
    "another writer raises the count": 0.05,
    "revision is deleted": 0.02,
}
WITH_STANDBY = {
    "resize is slow": 0.4,
    "node is full": 0.4,
    "sleep or wake call fails": 0.3,
    "sleep or wake call is slow": 0.5,
    "sleep or wake call hangs": 0.15,
    "sleep or wake call arrives late": 0.3,
    "load returns as a pod falls asleep": 0.5,
}
RATES = ANY_RUN | ONE_REVISION | WITH_WEBHOOK | WITH_BUDGET | WITH_STANDBY


class Faults:
    def __init__(self, names, chance, counts):
        self.names, self._chance, self._counts = tuple(names), chance, counts
        self._rates = {name: RATES[name] for name in names}

    @property
    def are_on(self):
        return bool(self._rates)

    def start(self, name):
        """At every opportunity."""
        self._rates[name] = 1

    def stop(self):
        self._rates = {}

    def __call__(self, name, times=1):
        """Whether this fault happens now. `times` makes it that much more likely."""
        if name in self._rates and self._chance.random() < self._rates[name] * times:
            self._counts[name] += 1
            return True
        return False

    def delay(self, name, usual_s, longest_s):
        """A function that gives each next delay."""
        return lambda: self._chance.random() * (longest_s if self(name) else usual_s)
