"""Reads a policy's `standby`."""

import math

from autoscaler.kube.quantities import parse_quantity
from autoscaler.policy.settings.fields import FieldReader
from autoscaler.policy.settings.values import ADDRESS_KEYS, Parser, duration, whole
from autoscaler.policy.yaml_tree import Place
from decider.removal.standby_facts import HttpCall
from decider.standby.reserve import StandbyPolicy

METHODS = ("POST", "PUT", "PATCH", "DELETE", "GET")


def _period(text: str) -> float:
    try:
        return math.inf if text.strip().lower() == "always" else float(duration("1h", 1)(text))
    except ValueError as error:
        raise ValueError(f"{error}, or 'always'") from None


def _cpu(text: str) -> float:
    if 0.001 <= (cores := parse_quantity(text)) <= 1000:
        return cores
    raise ValueError("set an amount of CPU from '1m', such as '10m'")


def _method(text: str) -> str:
    if text.upper() in METHODS:
        return text.upper()
    raise ValueError(f"set one of {', '.join(METHODS)}")


STANDBY_KEYS: dict[str, Parser] = {"pods": whole("1", 0, 1000), "for": _period, "cpu": _cpu}
CALL_KEYS: dict[str, Parser] = {**ADDRESS_KEYS, "method": _method}
CALLS = ("sleep", "wake")


def read_standby(reader: FieldReader, part: Place) -> StandbyPolicy | None:
    """`pods: 0` turns off a profile's standby."""
    fields = reader.fields("standby", part, (*STANDBY_KEYS, *CALLS))
    values = reader.values("standby", fields, STANDBY_KEYS)
    if "for" in values:
        values["for_s"] = values.pop("for")
    for name in (name for name in CALLS if name in fields):
        where = f"standby.{name}"
        given = reader.values(where, reader.fields(where, fields[name], CALL_KEYS), CALL_KEYS)
        if "port" not in given:
            reader.fault(fields[name], f"{where} lacks 'port'; set one, as in {{port: 8081, path: /{name}}}")
        values[name] = HttpCall(given.get("method", "POST"), given.get("port", 0), given.get("path", f"/{name}"))
    policy = StandbyPolicy(**values)
    return policy if policy.pods else None
