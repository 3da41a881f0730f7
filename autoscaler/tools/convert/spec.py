"""A ScaledObject's bounds, delays and pauses, as podtide's annotations."""

from collections.abc import Iterator
from typing import NamedTuple

from autoscaler.kube.podautoscalers import PAUSED_KEY
from autoscaler.policy.settings.faults import quote
from autoscaler.policy.yaml_tree import Place
from autoscaler.tools.convert.trigger import BOOLEANS, LeftOutError, Note

KNATIVE, KEDA = "autoscaling.knative.dev/", "autoscaling.keda.sh/"
LONGEST_DELAY_S = 3600
POLL_S, COOLDOWN_S, STABILIZATION_S, MOST_PODS = 30, 300, 300, 100
_BEHAVIOR = ("advanced", "horizontalPodAutoscalerConfig", "behavior")
_CARRIED = (
    *("scaleTargetRef", "triggers", "minReplicaCount", "maxReplicaCount", "idleReplicaCount", "pollingInterval"),
    *("cooldownPeriod", "advanced.restoreToOriginalReplicaCount", "advanced.horizontalPodAutoscalerConfig.name"),
    ".".join((*_BEHAVIOR, "scaleDown", "stabilizationWindowSeconds")),
)
# By a field's last name: what podtide does instead.
_INSTEAD = {
    "fallback": "while a signal has no value, podtide keeps the count from falling",
    "policies": "podtide goes straight to the wanted count",
    "stabilizationWindowSeconds": "podtide scales up at once",
}
# The steps that let a HorizontalPodAutoscaler remove every pod at once, as podtide may.
_NO_LIMIT = [{"type": "Percent", "value": "100", "periodSeconds": "15"}]


class Timing(NamedTuple):
    """`delay_s` holds up any fall of the count, and the last pod stays for `last_pod_s` more."""

    delay_s: int
    last_pod_s: int


def whole_number(spec: Place, *path: str, default: int) -> int:
    if not (text := (field := spec(*path)).text.strip()) and not (field.is_map or field.is_list):
        return default
    if not (text.isdecimal() and len(text) < 11):
        raise LeftOutError(f"{path[-1]} is {quote(text)}; set a whole number, 0 or more")
    return int(text)


def bounds(spec: Place, notes: list[Note], *, can_sleep: bool) -> tuple[int, int, int]:
    """The fewest pods with no work, the fewest with work, and the most."""
    least = whole_number(spec, "minReplicaCount", default=0)
    if not (most := whole_number(spec, "maxReplicaCount", default=MOST_PODS)) or most < least:
        raise LeftOutError(f"maxReplicaCount is {most}; set at least 1, and at least minReplicaCount")
    if (idle := whole_number(spec, "idleReplicaCount", default=least)) not in (0, least):
        notes.append(Note(f"idleReplicaCount has an equal only if it is 0, so {least} pods stay when there is no work"))
    return 0 if can_sleep and not idle else max(least, 1), least, most


def timing(spec: Place, notes: list[Note], *, sleeps: bool) -> Timing:
    """KEDA's cooldown covers only the step to zero, and the HorizontalPodAutoscaler's window all the others."""
    path = (*_BEHAVIOR, "scaleDown", "stabilizationWindowSeconds")
    delay_s = whole_number(spec, *path, default=STABILIZATION_S)
    cooldown_s = whole_number(spec, "cooldownPeriod", default=COOLDOWN_S) if sleeps else delay_s
    if cooldown_s < delay_s and spec(*path).text:
        notes.append(Note(f"the last pod stays for the stabilization window, {delay_s} s, and not for cooldownPeriod"))
    elif cooldown_s < delay_s:
        notes.append(Note(f"cooldownPeriod delays every scale-down by {cooldown_s} s; KEDA's others wait {delay_s} s"))
        delay_s = cooldown_s
    wanted = Timing(delay_s, max(cooldown_s - delay_s, 0))
    if max(wanted) > LONGEST_DELAY_S:
        notes.append(Note("cooldownPeriod or the stabilization window is cut short, since a delay is at most 1h"))
    return Timing(*(min(each, LONGEST_DELAY_S) for each in wanted))


def pause(annotations: dict[str, str], notes: list[Note]) -> dict[str, str]:
    # KEDA takes a value that is no boolean for true.
    on = {
        key.removeprefix(KEDA)
        for key, text in annotations.items()
        if key.startswith(KEDA) and BOOLEANS.get(text.lower(), True)
    }
    if f"{KEDA}paused-replicas" in annotations:
        on.add("paused")
        notes.append(Note("paused-replicas becomes a pause at the present count; kubectl scale changes that", False))
    notes += (Note(f"{KEDA}{name} has no equal") for name in sorted(on - {"paused", "paused-replicas"}))
    return {PAUSED_KEY: "true"} if "paused" in on else {}


def not_carried(place: Place, path: str = "") -> Iterator[Note]:
    for name, field in place.fields():
        if (full := path + name) in _CARRIED or _does_nothing(full, field):
            continue
        if field.is_map and (
            any(each.startswith(f"{full}.") for each in _CARRIED) or full.endswith("behavior.scaleUp")
        ):
            yield from not_carried(field, f"{full}.")
        else:
            instead = f"; {_INSTEAD[name]}" if name in _INSTEAD else ", or is misspelt" * (not path)
            yield Note(f"{full.removeprefix('advanced.horizontalPodAutoscalerConfig.')} has no equal{instead}")


def _does_nothing(path: str, field: Place) -> bool:
    if path.endswith("scaleDown.policies") and [each.texts() for each in field.items()] == _NO_LIMIT:
        return True
    return not field.fields() and not field.items() and (field.is_null or field.text in ("", "0", "Max"))
