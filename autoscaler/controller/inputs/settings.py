"""A revision's settings as they were last resolved, with the last good annotations to fall back on."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

from autoscaler.kube.containers import NO_LAYOUT, PortLayout
from autoscaler.kube.podautoscalers import PodAutoscaler
from autoscaler.kube.questions import QUESTION_KEYS
from autoscaler.policy.settings.engine_config import engine_config
from autoscaler.policy.settings.keys import is_meant_for_podtide, setting_annotations
from autoscaler.policy.settings.resolve import POLICY_ANNOTATIONS, Defaults, Settings, Subject, resolve
from decider.engine.config import Config


@dataclass(frozen=True, slots=True)
class ResolvedSettings:
    subject: Subject
    defaults: Defaults
    settings: Settings
    config: Config
    # Each annotation as it last was without fault.
    good_annotations: Mapping[str, str]

    def stand_for(self, subject: Subject, defaults: Defaults) -> bool:
        return self.defaults is defaults and self.subject == subject


def subject_of(autoscaler: PodAutoscaler, layout: PortLayout = NO_LAYOUT) -> Subject:
    """Asking a question changes nothing, and nor does anyone else's annotation."""
    given = autoscaler.annotations.items()
    annotations = {key: text for key, text in given if is_meant_for_podtide(key) and key not in QUESTION_KEYS}
    return Subject(annotations, autoscaler.container_concurrency, autoscaler.reachable, autoscaler.from_knative, layout)


def first_settings(subject: Subject, defaults: Defaults, saved_good: Mapping[str, str]) -> ResolvedSettings:
    last_good = None
    if saved_good:
        # A saved policy is kept even if it cannot be read just now, as when its plugin is missing.
        texts = {key: saved_good[key] for key in POLICY_ANNOTATIONS if key in saved_good}
        last_good = replace(resolve(replace(subject, annotations=saved_good), defaults), good_policy_texts=texts)
    return _resolved(subject, defaults, last_good, saved_good)


def next_settings(before: ResolvedSettings, subject: Subject, defaults: Defaults) -> ResolvedSettings:
    if before.stand_for(subject, defaults):
        return before
    return _resolved(subject, defaults, before.settings, before.good_annotations)


def _resolved(
    subject: Subject, defaults: Defaults, last_good: Settings | None, earlier_good: Mapping[str, str]
) -> ResolvedSettings:
    settings = resolve(subject, defaults, last_good)
    bad = {fault.key for fault in settings.faults}
    good = {key: text for key, text in setting_annotations(subject.annotations).items() if key not in bad}
    good |= {key: text for key, text in earlier_good.items() if key in bad}
    good |= settings.good_policy_texts
    # A plugin file that does not load may be why the policy cannot be read.
    faults = tuple(defaults.broken_modules.values()) if settings.policy_unreadable else ()
    return ResolvedSettings(subject, defaults, settings, engine_config(settings, settings.policy.entries, faults), good)
