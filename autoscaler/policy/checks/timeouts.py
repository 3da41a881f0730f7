"""Warns of a raised `timeoutSeconds` that Knative's default for the start of a reply cuts short."""

from collections.abc import Iterator, Sequence

from autoscaler.kube.podautoscalers import CLASS, CLASS_KEY, DEFAULT_TIMEOUT_S
from autoscaler.policy.checks.files import Problem, revision_of
from autoscaler.policy.checks.pod_templates import KNATIVE_GROUP
from autoscaler.policy.yaml_tree import Place

START_FIELD = "responseStartTimeoutSeconds"
# Keys of config-defaults. The first defaults to the second.
START_KEYS = ("revision-response-start-timeout-seconds", "revision-timeout-seconds")


def timeout_warnings(place: Place, everything: Sequence[Place]) -> Iterator[Problem]:
    """Only for files: Knative fills the field in before podtide's webhook sees the object."""
    total = revision_of(place)("spec", "timeoutSeconds")
    if not (place("apiVersion").text.startswith(KNATIVE_GROUP) and (total_s := _seconds(total))):
        return
    # A patch and its base are parts of one object.
    parts = [revision_of(each) for each in everything if _kind_and_name(each) == _kind_and_name(place)]
    is_ours = any(each("metadata", "annotations", CLASS_KEY).text == CLASS for each in parts)
    if not is_ours or any(each("spec", START_FIELD).text for each in parts):
        return
    if 0 < (start_s := _default_start_s(everything)) < total_s:
        text = (
            f"timeoutSeconds is {total_s}, but Knative defaults {START_FIELD} to {start_s:g}, so a request that waits "
            f"that long for a pod or for its reply gets a 504; add {START_FIELD}: {total_s}"
        )
        yield Problem(total.line, text, is_warning=True)


def _default_start_s(everything: Sequence[Place]) -> float:
    configs = [each("data") for each in everything if _kind_and_name(each) == ("ConfigMap", "config-defaults")]
    operators = (each("spec", "config") for each in everything if each("kind").text == "KnativeServing")
    configs += (each(name) for each in operators for name in ("defaults", "config-defaults"))
    given = (_seconds(config(key)) for key in START_KEYS for config in configs)
    return next((seconds for seconds in given if seconds is not None), DEFAULT_TIMEOUT_S)


def _kind_and_name(place: Place) -> tuple[str, str]:
    return place("kind").text, place("metadata", "name").text


def _seconds(field: Place) -> int | None:
    return int(field.text) if field.text.isdecimal() and len(field.text) < 10 else None
