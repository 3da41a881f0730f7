"""Chooses the requests to trace, and tells the pod of the choice by W3C Trace Context.

OpenTelemetry's sampler and propagator would add half to the CPU of every request, sampled or not.
"""

import logging
import os
import re
from binascii import hexlify
from random import getrandbits
from typing import NamedTuple

from activator.request import ProxiedRequest
from autoscaler.wire.activator_settings import Tracing, parse_rate

log = logging.getLogger(__name__)

SAMPLED, RANDOM_TRACE_ID = 1, 2
# Versions after 00 may add fields. Version ff and ids of all zeros are invalid.
_TRACEPARENT = re.compile(
    rb"(?:00(?=.{53}$)|(?!00|ff)[0-9a-f]{2})-(?!0{32})([0-9a-f]{32})-(?!0{16})([0-9a-f]{16})-([0-9a-f]{2})(?:-.*)?"
)
# As in OpenTelemetry, a trace id's low 64 bits decide, so that components with the same rate choose the same traces.
_DECIDING_BITS = 2**64 - 1
_NEITHER_ZERO = 1 << 128 | 1


class Parent(NamedTuple):
    """What a sampled request's spans continue. `span_id` is 0 when the trace begins here."""

    trace_id: int
    span_id: int
    flags: int


class Sampler:
    def __init__(self, settings: Tracing) -> None:
        self._follows_caller, rate = _rule(settings)
        self._bound = round(rate * 2**64)

    def sample(self, request: ProxiedRequest) -> Parent | None:
        """None for a request that is not sampled, which is then ready for the pod."""
        if (header := request.field(b"traceparent")) is not None:
            if caller := _TRACEPARENT.fullmatch(header):
                flags = int(caller[3], 16)
                if flags & SAMPLED if self._follows_caller else int(caller[1], 16) & _DECIDING_BITS < self._bound:
                    return Parent(int(caller[1], 16), int(caller[2], 16), flags & RANDOM_TRACE_ID | SAMPLED)
                return None
            request.drop_field(b"traceparent")
        # A `tracestate` with no valid `traceparent` belongs to no trace.
        request.drop_field(b"tracestate")
        # The trace id, and then the span id.
        ids = getrandbits(192) | _NEITHER_ZERO
        if ids >> 64 & _DECIDING_BITS < self._bound:
            return Parent(ids >> 64, 0, RANDOM_TRACE_ID | SAMPLED)
        # Without our decision, the pod would make its own, and start a trace that lacks its first spans.
        request.add_field(b"traceparent", b"00-%b-02" % hexlify(ids.to_bytes(24), b"-", -16))
        return None


def _rule(settings: Tracing) -> tuple[bool, float]:
    """Whether to follow a caller's choice, and the share of other requests to trace.

    As Knative's components sample, so that a trace has all of their spans and ours, or none.
    """
    if os.getenv("OTEL_SDK_DISABLED", "").strip().lower() == "true":
        return False, 0
    if name := os.getenv("OTEL_TRACES_SAMPLER", "").lower():
        kind = name.removeprefix("parentbased_")
        if kind in ("always_on", "always_off", "traceidratio"):
            return kind != name, _rate_or(1) if kind == "traceidratio" else float(kind == "always_on")
        log.warning("OTEL_TRACES_SAMPLER is %r, which is unknown, so parentbased_always_on applies", name)
        return True, 1
    rate = 1 if settings.protocol == "stdout" else _rate_or(settings.rate)
    return 0 < rate < 1, rate


def _rate_or(default: float) -> float:
    if text := os.getenv("OTEL_TRACES_SAMPLER_ARG"):
        try:
            return parse_rate(text)
        except ValueError as remedy:
            log.warning("OTEL_TRACES_SAMPLER_ARG is %r, so the rate is %g; %s", text, default, remedy)
    return default
