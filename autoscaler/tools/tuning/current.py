"""What a Service runs with today, and the same with some settings changed."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from textwrap import dedent

from autoscaler.kube.podautoscalers import CLASS, CLASS_KEY
from autoscaler.policy.settings.keys import POLICY_KEY, PROFILE_KEY, dashed
from autoscaler.policy.settings.profiles import COUNTING_PROFILES
from autoscaler.tools.replay.policies import Recipe, full_keys, policy_name

# Knative's keys need no prefix.
Changes = Mapping[str, str]
# This change is no annotation: its value is added to the policy, under this key.
STANDBY = "standby"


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
        for key, value in full_keys({key: value for key, value in changes.items() if key != STANDBY}).items():
            # The change uses the spelling that the manifest has, since two that differ are a fault.
            annotations |= dict.fromkeys([each for each in annotations if dashed(each) == key] or [key], value)
        if STANDBY in changes:
            annotations[POLICY_KEY] = _with_line(annotations.get(POLICY_KEY, ""), f"{STANDBY}: {changes[STANDBY]}")
        return replace(self.recipe, name=policy_name(annotations), annotations=annotations)


def _with_line(policy: str, line: str) -> str:
    """Edits the text, so that the policy keeps its comments and layout."""
    policy = dedent(policy).strip()
    return f"{{{line}, {policy[1:]}" if policy.startswith("{") else f"{policy}\n{line}".lstrip()
