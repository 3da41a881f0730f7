"""The ConfigMap keys that the activator follows. The controller reads them too, to report a bad value."""

import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any, NamedTuple

from autoscaler.kube.podautoscalers import parse_boolean

# In podtide's own namespace; the others are Knative's.
OWN_CONFIG_MAP = "podtide-config"
NETWORK_CONFIG_MAP = "config-network"
OBSERVABILITY_CONFIG_MAP = "config-observability"
TRACING_PROTOCOLS = ("none", "grpc", "http/protobuf", "stdout")

# Each key's default, and its parser, which raises ValueError with the remedy.
Keys = dict[str, tuple[Any, Callable[[str], Any]]]


class Tracing(NamedTuple):
    protocol: str
    endpoint: str
    rate: float


def is_enabled(text: str) -> bool:
    return text.lower() == "enabled"


def _protocol(text: str) -> str:
    if (protocol := text.lower() or "none") in TRACING_PROTOCOLS:
        return protocol
    raise ValueError("set 'none', 'grpc', 'http/protobuf' or 'stdout'")


def _endpoint(text: str) -> str:
    if re.fullmatch(r"((https?://)?([\w.-]{1,253}|\[[0-9a-fA-F:]+\])(:[0-9]{1,5})?(/[!-~]{0,1000})?)?", text, re.ASCII):
        return text
    raise ValueError("set a collector's URL, such as 'http://collector.observability:4318/v1/traces'")


def parse_rate(text: str) -> float:
    with suppress(ValueError):
        if 0 <= (rate := float(text)) <= 1:
            return rate
    raise ValueError("set a share from 0 to 1, such as '0.1'")


TLS_KEYS: Keys = {"system-internal-tls": (False, is_enabled), "internal-encryption": (False, parse_boolean)}
METRICS_KEYS: Keys = {"public-metrics": (False, parse_boolean)}
OBSERVABILITY_KEYS: Keys = {
    "tracing-protocol": ("none", _protocol),
    "tracing-endpoint": ("", _endpoint),
    "tracing-sampling-rate": (0.0, parse_rate),
    "logging.enable-request-log": (False, parse_boolean),
}


def uses_internal_tls(values: Mapping[str, Any]) -> bool:
    return any(values[key] for key in TLS_KEYS)


def tracing_of(values: Mapping[str, Any]) -> Tracing | None:
    tracing = Tracing(values["tracing-protocol"], values["tracing-endpoint"], values["tracing-sampling-rate"])
    return None if tracing.protocol == "none" else tracing
