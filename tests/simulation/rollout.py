"""How the Deployment controller sizes its ReplicaSets."""

import math

from tests.simulation.pods import is_ready


def surge_of(rolling_update, replicas):
    return _pods(rolling_update[0], replicas, math.ceil) if rolling_update else 0


def _pods(amount, replicas, rounded):
    return rounded(replicas * int(amount[:-1]) / 100) if isinstance(amount, str) else amount


class ReplicaSetSizes:
    def __init__(self, rolling_update):
        # By version, oldest first, and the Deployment's replicas when they were last scaled.
        self.sizes, self._replicas, self._rolling_update = {}, 0, rolling_update

    def follow(self, replicas, new, pods, *, has_old_pods):
        """`pods` has a list of active pods for each version that has any. Returns the sizes."""
        sizes = self.sizes = {version: size for version, size in self.sizes.items() if size}
        most = replicas + surge_of(self._rolling_update, replicas)
        if replicas != self._replicas and sizes:
            self._scale(replicas if len(sizes) == 1 or not replicas else most)
        self._replicas = replicas
        if self._rolling_update is None:
            self.sizes = {new: 0 if has_old_pods else replicas}
        elif sizes.keys() <= {new}:
            sizes[new] = replicas
        else:
            sizes[new] = min(replicas, sizes.get(new, 0) + max(most - sum(sizes.values()), 0))
            self._shrink_the_old(new, replicas - _pods(self._rolling_update[1], replicas, math.floor), pods)
        return self.sizes

    def _scale(self, total):
        sizes, former = self.sizes, sum(self.sizes.values())
        left = total - former
        order = sorted(sizes, key=lambda version: (-sizes[version], -version if left > 0 else version))
        for version in order:
            share = int(sizes[version] * total / former + 0.5) - sizes[version]
            share = min(share, left) if left > 0 else max(share, left)
            sizes[version] += share
            left -= share
        sizes[order[0]] = max(sizes[order[0]] + left, 0)

    def _shrink_the_old(self, new, least_ready, pods):
        sizes = self.sizes
        ready = {each: min(sum(map(is_ready, pods.get(each, ()))), size) for each, size in sizes.items()}
        old = [version for version in sizes if version != new]
        room = sum(sizes.values()) - least_ready - (sizes[new] - ready[new])
        spare = sum(ready.values()) - least_ready if room > 0 else 0
        for version in old:
            unready = max(min(room, sizes[version] - ready[version]), 0)
            sizes[version] -= unready
            room -= unready
        for version in old:
            taken = max(min(spare, sizes[version]), 0)
            sizes[version] -= taken
            spare -= taken
