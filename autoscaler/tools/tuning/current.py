"""What a Service runs with today, and the same with some settings changed."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

from autoscaler.kube.podautoscalers import CLASS, CLASS_KEY
from autoscaler.policy.settings.keys import POLICY_KEY, PROFILE_KEY, dashed
from autoscaler.policy.settings.profiles import COUNTING_PROFILES
from autoscaler.tools.replay.policies import Recipe, full_keys, policy_name

# Knative's keys need no prefix.
Changes = Mapping[str, str]


@dataclass(frozen=True)
class Current:
    recipe: Recipe
    # The file and line of the Service's settings; empty if they are the defaults.
    location: str = ""
    # Why the Service's real settings cannot be replayed. Such a Service is not tuned.
    obstacle: str = ""

    @property
    def has_own_policy(self) -> bool:
        """A Service's own policy may hold guards, so it is never replaced."""
        annotations = self.recipe.annotations
        return POLICY_KEY in annotations or annotations.get(PROFILE_KEY, "default").strip() not in COUNTING_PROFILES

    def changed(self, changes: Changes) -> Recipe:
        annotations = {CLASS_KEY: CLASS} | {k: v for k, v in self.recipe.annotations.items() if k != CLASS_KEY}
        for key, value in full_keys(changes).items():
            # The change uses the spelling that the manifest has, since two that differ are a fault.
            annotations |= dict.fromkeys([each for each in annotations if dashed(each) == key] or [key], value)
        return replace(self.recipe, name=policy_name(annotations), annotations=annotations)
